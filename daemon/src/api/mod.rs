//! The daemon's side of the Kubernetes API: watches in, patches and Events out.

mod client;
mod error;
mod event_body;
mod event_queue;
mod events;
mod list;
pub mod objects;
mod patch;
mod patch_body;
mod rights;
mod watch;
mod watched;

pub use self::{
    client::{Client, configuration},
    error::Error,
    events::Publisher,
    patch::write_status,
    patch_body::patch_body,
    rights::{confirm_rights, missing_rights},
    watch::watch,
    watched::{WatchState, Watched},
};
pub(crate) use self::{list::Lister, watch::watch_with};
