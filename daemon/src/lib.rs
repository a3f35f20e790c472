//! exitwatch takes a pod out of its Services the moment its serving container exits, and records
//! how each shutdown went. `docs/architecture.md` follows one exit through these modules.

pub mod api;
pub mod catalog;
pub mod check;
pub mod cli;
pub mod clock;
pub mod consul;
pub mod core;
mod error_chain;
pub mod explain;
pub mod http;
pub mod kernel;
mod kubeconfig;
pub mod metrics;
pub mod model;
pub mod prober;
pub mod run;
pub mod settings;
