//! When exitwatch connects to a pod: to run a readiness probe, or to check a Service port.

mod port_checks;
mod readiness;

pub use self::{port_checks::check_ports, readiness::run_readiness_probes};
