//! What the daemon's list of Services costs the network and the API server.

use std::time::Duration;

use http_body_util::BodyExt;

use super::report::{Row, Target};
use super::usage::Process;
use crate::harness::{Metrics, block_on, cluster, kubectl};

const ROUNDS: usize = 5;
/// Enough in a row for the API server's collection of their garbage to fall among them.
const LISTS_IN_A_ROUND: u32 = 10;
const PLAIN: [&str; 2] = ["application/json", "identity"];
/// As the daemon asks.
const COMPACT: [&str; 2] = [
    "application/vnd.kubernetes.protobuf, application/json",
    "gzip",
];

/// By the API server's own count, in MiB.
pub fn sent_during(start: impl FnOnce()) -> f64 {
    let sent = || {
        let metrics = Metrics::parse(kubectl(&["get", "--raw", "/metrics"]));
        let labels = [
            ("resource", "services"),
            ("verb", "LIST"),
            ("scope", "cluster"),
        ];
        metrics.sum("apiserver_response_sizes_sum", &labels)
    };
    let before = sent();
    start();
    mebibytes(sent() - before)
}

pub fn rows(services: usize, sent: f64) -> [Row; 5] {
    assert!(sent > 0.0, "the API server counted no list");
    let server = Process::api_server();
    let mut spent = [Duration::ZERO; 2];
    for _ in 0..ROUNDS {
        for (form, spent) in [PLAIN, COMPACT].into_iter().zip(&mut spent) {
            let before = server.cpu().0;
            (0..LISTS_IN_A_ROUND).for_each(|_| _ = list(form));
            *spent += server.cpu().0.saturating_sub(before);
        }
    }
    let lists = ROUNDS * LISTS_IN_A_ROUND as usize;
    let [plain, compact] = spent.map(|spent| spent.as_secs_f64() * 1e3 / lists as f64);
    let row = |what, value, unit| Row::new(&format!("{services} Services: {what}"), value, unit);
    [
        row("listed at start-up", sent, "MiB").target(Target::Under(1.0)),
        row("their list as JSON", mebibytes(list(PLAIN) as f64), "MiB"),
        row("the API server's CPU for the daemon's list", compact, "ms").trials(lists),
        row("the API server's CPU for the list as JSON", plain, "ms").trials(lists),
        row("the first over the second", compact / plain, "×")
            .trials(lists)
            .target(Target::AtMost(1.0)),
    ]
}

fn mebibytes(bytes: f64) -> f64 {
    bytes / f64::from(1 << 20)
}

/// Returns its size in bytes.
fn list([accept, encoding]: [&str; 2]) -> usize {
    let request = http::Request::get("/api/v1/services?resourceVersion=0")
        .header("accept", accept)
        .header("accept-encoding", encoding)
        .body(Vec::new().into());
    block_on(async {
        let reply = cluster::client()
            .send(request.expect("a valid request"))
            .await;
        let reply = reply.expect("a reply");
        assert!(reply.status().is_success(), "{}", reply.status());
        reply
            .into_body()
            .collect()
            .await
            .expect("a whole list")
            .to_bytes()
            .len()
    })
}
