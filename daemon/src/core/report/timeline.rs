//! The timeline of a pod that has stopped, and its summary in words.

use std::time::Duration;

use super::{note::render, traffic, withdrawals::LatestWithdrawal};
use crate::{
    core::{
        assess::{Assessment, ContainerView, Deadline, PodStop, Traffic},
        findings::Finding,
    },
    model::{
        Cause, ContainerTimeline, ExitMark, FindingNote, GraceBasis, SignalMark, Stop, Time,
        Timeline, WithdrawalMark,
        wording::{listed, signal_name, spoken},
    },
};

/// As Deployments, Argo Rollouts, and StatefulSets and DaemonSets label their pods.
const REVISION_LABELS: [&str; 3] = [
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "controller-revision-hash",
];

/// The grace period that a stopped pod really had.
#[derive(Clone, Copy)]
pub enum Grace {
    Stated(Duration),
    /// Shown by a kill at its end.
    Measured(Duration),
    /// The kubelet chose it, and the pod ended in time.
    Unknown,
}

impl Grace {
    pub fn of(pod: &Assessment, stop: PodStop) -> Self {
        let stated = pod.pod.stated_grace();
        let containers = pod.long_running();
        let deadlines = containers.filter_map(|c| pod.deadline(c, c.instance?, c.end?));
        match deadlines.filter_map(Deadline::grace).max() {
            Some(shown) if shown != stated || stop.how == Stop::Stopped => Self::Measured(shown),
            None if stop.how == Stop::Stopped => Self::Unknown,
            _ => Self::Stated(stated),
        }
    }

    pub fn known(self) -> Option<Duration> {
        match self {
            Self::Stated(grace) | Self::Measured(grace) => Some(grace),
            Self::Unknown => None,
        }
    }
}

pub fn timeline(
    pod: &Assessment,
    stop: PodStop,
    grace: Grace,
    withdrawal: Option<LatestWithdrawal>,
    findings: &[Finding],
) -> Timeline {
    let stated = pod.pod.stated_grace();
    // A withdrawal from an earlier crash is no part of this shutdown.
    let exits = pod.long_running().filter_map(|c| c.ended_at());
    let first_event = exits
        .chain(pod.node_shutdown_at)
        .fold(stop.began, Time::min);
    let withdrawal = withdrawal.filter(|w| w.at + Duration::from_secs(1) >= first_event);
    let labels = &pod.pod.object.marks.labels;
    let rounded = |span: Duration| (span + Duration::from_millis(500)).as_secs();
    Timeline {
        version: Timeline::VERSION,
        began: stop.began.timestamp(),
        stop: stop.how,
        grace_seconds: rounded(grace.known().unwrap_or(stated)),
        grace_basis: match grace {
            Grace::Stated(_) => None,
            Grace::Measured(_) => Some(GraceBasis::Measured),
            Grace::Unknown => Some(GraceBasis::Unknown),
        },
        pod_grace_seconds: matches!(grace, Grace::Measured(_)).then(|| stated.as_secs()),
        containers: pod
            .long_running()
            .filter(|container| container.instance.is_some())
            .map(|container| row(pod, container, stop.began))
            .collect(),
        withdrawal: withdrawal.map(|withdrawal| WithdrawalMark {
            at_ms: withdrawal.at.millis_from(stop.began),
            trigger: withdrawal.trigger,
            applied: withdrawal.applied,
        }),
        findings: findings.iter().map(finding_note).collect(),
        revision: REVISION_LABELS
            .iter()
            .find_map(|key| labels.get(*key))
            .cloned(),
        traffic: traffic::mark(pod),
        nothing_to_measure: matches!(pod.traffic, Traffic::NotApplicable),
    }
}

fn row(pod: &Assessment, container: &ContainerView, began: Time) -> ContainerTimeline {
    let closed = pod.closed_last_listener(container);
    ContainerTimeline {
        name: container.name().into(),
        role: container.role,
        hook: container.spec.pre_stop.is_some(),
        signal: container.stop_signal.map(|sent| SignalMark {
            at_ms: sent.at.millis_from(began),
            name: signal_name(sent.signal.number),
            ignored: sent.signal.ignored,
        }),
        listener_closed_ms: closed.map(|at| at.millis_from(began)),
        exit: container.end.map(|end| ExitMark {
            at_ms: end.time.at.millis_from(began),
            code: end.code,
            cause: end.cause,
        }),
    }
}

fn finding_note(finding: &Finding) -> FindingNote {
    FindingNote {
        reason: finding.reason,
        container: (!finding.subject.is_empty()).then(|| finding.subject.to_string()),
        warning: Some(finding.reason.is_warning()),
        follows_from: finding.follows_from,
        change: finding.fix.change().cloned(),
        note: render(finding),
    }
}

pub fn summary(pod: &Assessment, timeline: &Timeline, took: Duration, grace: Grace) -> String {
    let rows = timeline.containers.iter();
    let mut exits: Vec<_> = rows
        .filter_map(|row| Some((row.exit.as_ref()?, row)))
        .collect();
    exits.sort_by_key(|(exit, _)| exit.at_ms);
    let exits = exits.iter().map(|(exit, row)| {
        let how = match (exit.code, exit.cause) {
            (None, _) => String::new(),
            (Some(code), Cause::Completed) => format!(" with code {code}"),
            (Some(code), cause) => format!(" with code {code} ({cause})"),
        };
        let time = spoken(Duration::from_millis(exit.at_ms.unsigned_abs()));
        match exit.at_ms < 0 {
            true => format!("{} exited{how} {time} before", row.name),
            false => format!("{} exited{how} after {time}", row.name),
        }
    });
    let began = match timeline.stop {
        Stop::Deleted => "The pod was deleted",
        Stop::Stopped => "The kubelet stopped the pod",
        Stop::Finished => "The pod finished",
    };
    let stated = pod.pod.stated_grace();
    let of = match grace {
        Grace::Measured(allowed) if allowed != stated => format!(
            ", of the {} that the kubelet allowed in place of the pod's {}",
            spoken(allowed),
            spoken(stated),
        ),
        Grace::Stated(_) | Grace::Measured(_) => format!(" of its {} grace period", spoken(stated)),
        Grace::Unknown => ", within a grace period that the kubelet does not publish".into(),
    };
    let id = &pod.pod.object.id;
    format!(
        "{began}, and it ended after {}{of}: {}.{} For the timeline, run: exitwatch explain -n {} {}",
        spoken(took),
        listed(exits),
        traffic::summary(pod),
        id.namespace,
        id.name,
    )
}
