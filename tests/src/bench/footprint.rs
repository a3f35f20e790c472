//! The daemon's memory and CPU on a full node.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::latency;
use super::report::{Results, Row, Target, Timing};
use super::usage::{self, Process};
use crate::harness::*;

const TRIALS_AFTER_IDLE: usize = 10;

/// Pods of an app and a sidecar, five to a Service.
fn fill(node: &Lease, count: usize) -> Vec<Pod> {
    let pods = node.start_all((0..count).map(|index| {
        let manifest = pod(&format!("web-{}", index / 5))
            .with(latency::drains())
            .with(side());
        manifest.service(8080).named(&format!("pod-{index}"))
    }));
    usage::wait_for_quiet();
    pods
}

pub fn idle(count: usize, seconds: u64) -> Results {
    let node = latency::on("ebpf");
    let pods = fill(&node, count);
    let process = Process::daemon();
    eprintln!("  leaving the daemon alone for {seconds} s");
    let (requests, before) = (usage::api_requests().len(), process.cpu());
    sleep(Duration::from_secs(seconds));
    let after = process.cpu();
    let requests = usage::api_requests().len() - requests;
    let per_second = |amount: f64| amount / seconds.max(1) as f64;
    let cpu = 100.0 * per_second(after.0.saturating_sub(before.0).as_secs_f64());
    let wakes = per_second(after.1.saturating_sub(before.1) as f64);

    for pod in pods.iter().take(TRIALS_AFTER_IDLE) {
        latency::delete(pod);
    }
    let expected = count.min(TRIALS_AFTER_IDLE);
    let reactions = wait_for("the daemon's log", || {
        Some(latency::reactions(&node)).filter(|logged| logged.len() >= expected)
    });
    let name = format!("Kernel event to request after {seconds} idle seconds");
    let first = Row::new(
        &format!("{name}, the first"),
        reactions[0].as_secs_f64() * 1e3,
        "ms",
    );
    let rows = vec![
        Row::new(&format!("CPU when idle, {count} pods"), cpu, "% of a core")
            .target(Target::Under(0.1)),
        Row::new(
            "Wake-ups when idle, health checks included",
            wakes,
            "a second",
        ),
        Row::new(
            "API requests when idle",
            60.0 * per_second(requests as f64),
            "a minute",
        ),
        first.target(Target::Under(2.0)),
        Timing::new(&name, reactions)
            .row(50)
            .target(Target::Under(0.5)),
    ];
    Results {
        rows,
        ..Results::default()
    }
}

pub fn memory(count: usize) -> Results {
    let node = latency::on("ebpf");
    fill(&node, count);
    let spec = daemon::pod().state().object.spec.clone();
    let limit = json!(spec)["containers"][0]["resources"]["limits"]["memory"].take();
    let limit = limit
        .as_str()
        .and_then(|limit| limit.strip_suffix("Mi")?.parse().ok());
    let limit = limit.expect("a memory limit in Mi");

    let (mut rows, mut services) = (Vec::new(), count.div_ceil(5));
    for (total, most, peak) in [(500, 20.0, 40.0), (5000, 32.0, limit)] {
        eprintln!("  {total} Services");
        create_services(&node, services..total);
        services = total;
        // The peak comes at start-up, when everything is listed.
        daemon::stop();
        daemon::start();
        wait_until("the daemon to know every pod", || {
            daemon::scrape().sum("exitwatch_tracked_pods", &[]) >= count as f64
        });
        usage::wait_for_quiet();
        let process = Process::daemon();
        let row = |what, mib| {
            Row::new(
                &format!("{count} pods, {total} Services: {what}"),
                mib,
                "MiB",
            )
        };
        rows.extend([
            row("resident", process.memory("VmRSS")).target(Target::AtMost(most)),
            row("peak at start-up", process.memory("VmHWM")).target(Target::AtMost(peak)),
            row("BPF maps", process.bpf_maps()),
            row(
                "their list, as JSON",
                cluster::get("/api/v1/services").to_string().len() as f64 / f64::from(1 << 20),
            ),
        ]);
    }
    Results {
        rows,
        ..Results::default()
    }
}

/// Labelled as a chart labels them, and headless, which spares kube-proxy and not the daemon.
pub fn create_services(node: &Lease, indices: Range<usize>) {
    let path = format!("/api/v1/namespaces/{}/services", node.name);
    let create = async |index| {
        let name = format!("service-{index}");
        let labels = json!({"app.kubernetes.io/name": name, "app.kubernetes.io/instance": "shop"});
        let ports = json!([
            {"name": "http", "port": 80, "targetPort": "http"},
            {"name": "metrics", "port": 9090},
        ]);
        let service = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"clusterIP": "None", "selector": labels, "ports": ports},
        });
        cluster::send("POST", &path, &service).await.map(drop)
    };
    let created = stream::iter(indices).map(create).buffer_unordered(8);
    block_on(created.try_collect::<()>()).expect("the Services");
}
