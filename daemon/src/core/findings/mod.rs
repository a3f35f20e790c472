//! Shutdown faults, as data. To add one: write its rule, list it in `rules/mod.rs`, give its reason
//! a row in `model/reason.rs`, and add a test and a section of `docs/events.md`.

mod finding;
mod reported;
mod rules;

pub use self::{
    finding::{Finding, Fix},
    reported::ReportedFindings,
};
