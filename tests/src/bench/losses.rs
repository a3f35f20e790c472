//! Requests lost in a node-pressure eviction.

use super::latency;
use super::report::{Results, Row, Target};
use crate::harness::*;
use crate::trial::{self, lingering};

pub fn measure() -> Results {
    let manifests = [
        lingering("unprobed", app()),
        lingering("probed", app().http_readiness(8080)),
    ];
    let stock = trial::eviction(&Lease::stock_exclusive(), &manifests);
    let ours = trial::eviction(&latency::on("ebpf"), &manifests);
    let mut results = Results::default();
    for (kind, (stock, ours)) in ["no probe", "probe 5 s × 3"]
        .iter()
        .zip(stock.iter().zip(&ours))
    {
        let (stock, ours) = (stock.requests as f64, ours.requests as f64);
        let row = |who, value, unit| {
            Row::new(
                &format!("Requests lost in an eviction, {kind}: {who}"),
                value,
                unit,
            )
        };
        results.rows.extend([
            row("stock", stock, ""),
            row("exitwatch", ours, ""),
            row("share of stock's", 100.0 * ours / stock, "%").target(Target::Under(1.0)),
        ]);
    }
    results
}
