//! The two experiments that the demo and the benchmark share.

use std::thread;
use std::time::{Duration, SystemTime};

use crate::harness::*;

/// An app behind a Service, and a sidecar that lingers for the default grace period.
pub fn lingering(name: &str, app: Container) -> Manifest {
    pod(name).with(app).with(side()).service(8080).grace(30)
}

pub fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later
        .duration_since(earlier)
        .expect("an effect after its cause")
}

/// From the app's exit, by its own clock, to `serving=false` at a watcher of EndpointSlices.
pub fn exit_to_not_serving(pod: &Pod) -> Duration {
    let exited = pod.wait_report("app", "exit");
    let stopped = wait_for(&format!("{} to stop serving", pod.name), || {
        let mut changes = pod.endpoints().into_iter();
        changes.find(|change| !change.serving && change.at > exited)
    });
    between(exited, stopped.at)
}

/// What a client of two replicas suffered while one of them was evicted.
pub struct Loss {
    pub requests: usize,
    /// From the first lost request to the last.
    pub span: Duration,
    pub still_serving: Duration,
}

/// Evicts one replica of each manifest by node pressure, under traffic to the ClusterIP.
pub fn eviction(node: &Lease, manifests: &[Manifest], pressure: fn() -> DiskPressure) -> Vec<Loss> {
    let start = |manifest: &Manifest| {
        let spared = manifest
            .clone()
            .named(&format!("{}-spared", manifest.name()));
        let pods = node.start_all([manifest.clone(), spared.critical()]);
        (node.traffic(manifest.name(), &pods), pods[0].clone())
    };
    let victims: Vec<_> = manifests.iter().map(start).collect();
    let _pressure = pressure();
    thread::scope(|scope| {
        let follow = |(traffic, victim)| scope.spawn(move || loss(traffic, &victim));
        let followers: Vec<_> = victims.into_iter().map(follow).collect();
        let losses = followers.into_iter().map(|follower| follower.join());
        losses.map(|loss| loss.expect("an eviction")).collect()
    })
}

fn loss(traffic: Traffic, victim: &Pod) -> Loss {
    // The kubelet evicts one pod at a time, and each may take its whole grace period.
    wait_within(Duration::from_secs(300), "its turn to be evicted", || {
        victim.reports("app", "exit").pop()
    });
    let still_serving = exit_to_not_serving(victim);
    // To the pod's end, so that a withdrawal which did not hold would show.
    // An evicted pod whose containers all exit with 0 has succeeded.
    victim.wait_seen("to have ended", |state| {
        ["Failed", "Succeeded"].contains(&state.phase())
    });
    traffic.wait_for_clean_run(100);
    let lost = traffic.stop().lost;
    let ends = lost.iter().min().zip(lost.iter().max());
    Loss {
        requests: lost.len(),
        span: ends.map_or(Duration::ZERO, |(&first, &last)| between(first, last)),
        still_serving,
    }
}

/// To three figures or so, in the unit that suits.
pub fn spoken(time: Duration) -> String {
    match time.as_secs_f64() * 1e3 {
        millis if millis >= 1e3 => format!("{:.1} s", millis / 1e3),
        millis if millis >= 100.0 => format!("{millis:.0} ms"),
        millis => format!("{millis:.1} ms"),
    }
}
