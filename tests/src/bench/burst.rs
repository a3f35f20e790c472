//! Every pod of a full node exits at once.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::try_join_all;

use super::latency::{self, readiness_patch};
use super::report::{Results, Row, Target, Timing};
use super::usage;
use crate::harness::*;
use crate::trial::between;

const BARE_ROUNDS: usize = 3;

pub fn measure(count: usize) -> Results {
    let node = Lease::stock_exclusive();
    let pods = deleted(&node, count);
    let round = |_| {
        let sent = patch_all(&pods, "False");
        let took = until_unready(&pods, sent);
        patch_all(&pods, "True");
        usage::wait_for_quiet();
        took
    };
    // The first round opens the connections.
    let rounds: Vec<_> = (0..=BARE_ROUNDS).map(round).skip(1).collect();
    let bare = Timing::new(&format!("{count} bare concurrent patches"), rounds);

    exit_together(&pods);
    let contended = until_unready(&pods, patch_all(&pods, "False"));
    let contended = Timing::new(
        "The same, while the runtime handles as many exits",
        [contended],
    );
    latency::finish(&pods);
    drop(node);

    let node = latency::on("ebpf");
    let pods = deleted(&node, count);
    exit_together(&pods);
    let exits = pods.iter().map(|pod| pod.wait_report("app", "exit"));
    let took = until_unready(&pods, exits.min().expect("a pod"));
    for pod in &pods {
        pod.wait_withdrawn("Exit");
    }
    latency::finish(&pods);
    let ours = Timing::new(
        &format!("{count} exits at once, to the last withdrawal"),
        [took],
    );

    let single = |timing: &Timing| Row::new(&timing.name, timing.median(), "ms");
    let rows = vec![
        bare.row(50),
        single(&contended),
        single(&ours),
        ours.over(&bare, "That over the bare patches")
            .target(Target::AtMost(1.5)),
    ];
    Results {
        rows,
        ..Results::default()
    }
}

/// Replicas that have had their stop signal, so that none restarts.
pub fn deleted(node: &Lease, count: usize) -> Vec<Pod> {
    let manifest = pod("web")
        .with(app().on_stop("stay"))
        .with(side())
        .service(8080)
        .grace(600);
    let pods =
        node.start_all((0..count).map(|index| manifest.clone().named(&format!("web-{index}"))));
    pods.iter().for_each(Pod::delete);
    for pod in &pods {
        pod.wait_report("app", "signal");
    }
    usage::wait_for_quiet();
    pods
}

/// Returns at the moment at which they exit.
fn exit_together(pods: &[Pod]) {
    let moment = SystemTime::now() + Duration::from_secs(3);
    let script = format!("until:{},exit:0", between(UNIX_EPOCH, moment).as_millis());
    pods.iter().for_each(|pod| pod.tell(8080, &script));
    sleep(between(SystemTime::now(), moment));
}

/// Returns when the first was sent.
fn patch_all(pods: &[Pod], status: &str) -> SystemTime {
    let patch = readiness_patch(status);
    let paths: Vec<_> = pods.iter().map(|pod| pod.path() + "/status").collect();
    let sent = SystemTime::now();
    let requests = paths
        .iter()
        .map(|path| cluster::send("PATCH", path, &patch));
    block_on(try_join_all(requests)).expect("the patches");
    sent
}

/// Until a watcher of pods has seen each one unready.
fn until_unready(pods: &[Pod], since: SystemTime) -> Duration {
    let unready = |pod: &Pod| {
        pod.wait_seen("to be unready", |s| s.at > since && !s.ready())
            .at
    };
    between(since, pods.iter().map(unready).max().expect("a pod"))
}
