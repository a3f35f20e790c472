//! The `listener` trigger: a container that was told to stop has closed its Service ports.

use std::time::Duration;

use super::{
    evidence::{ContainerEvidence, against_a_group},
    exit::has_exited,
};
use crate::{
    core::{
        assess::{Assessment, ContainerView},
        facts::WATCH_LAG,
    },
    model::{Time, Trigger, wording::listed},
};

/// Longer than a reload keeps a port closed.
const CLOSED_FOR_GOOD_AFTER: Duration = Duration::from_secs(2);

pub fn evidence<'a>(pod: &'a Assessment) -> Option<Vec<ContainerEvidence<'a>>> {
    against_a_group(pod, Trigger::Listener, |container| {
        has_exited(container).or_else(|| has_closed(pod, container))
    })
}

pub fn has_closed<'a>(
    pod: &Assessment,
    container: &'a ContainerView,
) -> Option<ContainerEvidence<'a>> {
    let listeners = &container.alive()?.listeners;
    let all_are_visible = !pod.events_lost()
        && listeners.are_current()
        && !container.claim.unseen
        && pod.ports.iter().all(|port| port.tcp().is_some());
    if !all_are_visible || pod.has_traffic_listener(container) {
        return None;
    }
    let closed = listeners
        .closed()
        .filter(|(port, _)| pod.carries_traffic(container, *port));
    let (_, last_closed) = closed.clone().max_by_key(|(_, at)| *at)?;
    Some(ContainerEvidence {
        container,
        trigger: Trigger::Listener,
        at: counts_from(pod, container, last_closed)?,
        words: format!(
            "container {} closed port {} while stopping",
            container.name(),
            listed(closed.map(|(port, _)| port))
        ),
    })
}

/// When a close at that time becomes evidence, if it ever does. Before its stop signal a server
/// closes a port only to open it again, as in a reload.
fn counts_from(pod: &Assessment, container: &ContainerView, closed: Time) -> Option<Time> {
    let began = container.stop_began?;
    if let Some(sent) = container.stop_signal {
        // A container that outlived the grace period was not being stopped.
        let in_time = pod.pod.is_deleted() || closed <= sent.at + pod.pod.stated_grace();
        return (in_time && closed >= began).then_some(closed.max(sent.at));
    }
    // With no hook to run first, the kubelet signals a container as soon as the pod is deleted.
    let deleted = pod.pod.deletion?.at;
    let signal_was_due = deleted.before(WATCH_LAG);
    let may_be_missed = pod.signals_seen_since? >= signal_was_due;
    match () {
        () if !container.is_signalled_at_once() => None,
        () if may_be_missed => (closed >= signal_was_due).then_some(closed.max(deleted)),
        () => (closed >= began).then_some(closed + CLOSED_FOR_GOOD_AFTER),
    }
}
