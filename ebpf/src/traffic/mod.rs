//! Counts the connections that a stopping pod loses. Clients set the rate of these events, so
//! nothing here writes a record.

mod calls;
mod connections;
mod crossed;
mod own;
pub mod pods;
mod refusals;
pub mod socket;
