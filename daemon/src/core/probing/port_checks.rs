//! Makes the port checks that the assessment wants, at a bounded rate.

use std::time::Duration;

use crate::{
    core::{assess::Assessment, facts::Conclusion, messages::Action, output::Output},
    model::{Mode, ProbeMethod, ProbeTarget},
};

/// The least time between two connections to one port: once a withdrawal may be near, and before.
const URGENT_PAUSE: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_secs(5);

pub fn check_ports(pod: &Assessment, out: &mut Output) -> Vec<Conclusion> {
    let object = &pod.pod.object;
    let matters = pod.mode != Mode::Ignore
        && !pod.pod.is_past()
        && (object.is_ready() || object.conditions.standing.is_some());
    let Some(&ip) = object.ips.first().filter(|_| matters) else {
        return Vec::new();
    };
    let is_urgent = pod
        .long_running()
        .any(|c| c.end.is_some() || c.stop_began.is_some());
    let pause = if is_urgent { URGENT_PAUSE } else { PAUSE };

    let mut sent = Vec::new();
    for &(port, since) in &pod.port_checks.wanted {
        let latest = pod.pod.port_checks.get(&port).map(|check| check.latest);
        if sent.contains(&port) || latest.is_some_and(|latest| latest.ended.is_none()) {
            continue;
        }
        let due = latest.map_or(since, |latest| since.max(latest.began + pause));
        if due > pod.now {
            out.wake_at(due);
            continue;
        }
        let (timeout, method) = (Assessment::PORT_ANSWERS_WITHIN, ProbeMethod::Tcp);
        out.push(Action::CheckPort {
            pod: object.id.uid.clone(),
            target: ProbeTarget {
                ip,
                port,
                timeout,
                method,
            },
        });
        out.wake_at(pod.now + timeout);
        sent.push(port);
    }
    sent.into_iter().map(Conclusion::PortCheckSent).collect()
}
