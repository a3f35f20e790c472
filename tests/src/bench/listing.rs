//! What the daemon's list of Services costs the network and the API server.

use std::time::Duration;

use http_body_util::BodyExt;

use super::report::{Row, Target};
use super::usage::Process;
use crate::harness::{Metrics, block_on, cluster, kubectl};

const STARTS: usize = 4;
const ROUNDS: usize = 5;
/// Enough in a row for the API server's collection of their garbage to fall among them.
const LISTS_IN_A_ROUND: u32 = 10;
const PLAIN: [&str; 2] = ["application/json", "identity"];
/// As the daemon asks.
const COMPACT: [&str; 2] = [
    "application/vnd.kubernetes.protobuf, application/json",
    "gzip",
];

/// By the API server's own count, in MiB. It does not say whose lists it counts, so a start during
/// which another client lists Services is tried again.
pub fn sent_during(start: impl Fn()) -> f64 {
    let counted = || {
        let metrics = Metrics::parse(kubectl(&["get", "--raw", "/metrics"]));
        let labels = [
            ("resource", "services"),
            ("verb", "LIST"),
            ("scope", "cluster"),
        ];
        let part = |name| metrics.sum(&format!("apiserver_response_sizes_{name}"), &labels);
        (part("count"), part("sum"))
    };
    let alone = (0..STARTS).find_map(|_| {
        let before = counted();
        start();
        let after = counted();
        let (lists, sent) = (after.0 - before.0, mebibytes(after.1 - before.1));
        eprintln!("  lists of Services during the start: {lists}, of {sent:.2} MiB");
        (lists == 1.0).then_some(sent)
    });
    alone.expect("a start with no list but the daemon's")
}

pub fn rows(services: usize, sent: f64) -> [Row; 5] {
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
