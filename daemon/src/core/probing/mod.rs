//! What exitwatch goes and asks: a readiness probe, a Service port, the node's connection counters.

mod port_checks;
mod readiness;
mod traffic;

pub use self::{port_checks::check_ports, readiness::run_readiness_probes, traffic::count_traffic};
