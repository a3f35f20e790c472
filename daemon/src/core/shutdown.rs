//! Whether a pod is stopping, and what is done once it has stopped.

use std::time::Duration;

use super::{
    Action, Notice,
    context::{Context, notice},
    exits::{Death, signal_name},
    tracked::{Member, Tracked},
    wording::{listed, spoken},
};
use crate::{
    consul::Registration,
    model::{
        ContainerTimeline, ExitMark, Kind, Mode, Reason, Restart, Role, Sample, SignalMark, Stop,
        Time, Timeline, WithdrawalMark,
    },
};

/// How long past its grace period the containers of a pod that left the API are waited for.
const STRAGGLERS_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Stopping {
    pub how: Stop,
    pub began: Time,
}

#[derive(Default)]
pub struct Aftermath {
    /// When its last container exited, once that has been reported.
    pub stopped: Option<Time>,
    pub consul: Consul,
}

#[derive(Default)]
pub enum Consul {
    #[default]
    Unneeded,
    Due(Time),
    Asked,
    Answered(Vec<Registration>),
}

pub fn stopping(tracked: &Tracked, cx: &Context) -> Option<Stopping> {
    let signalled = |member: &Member| {
        let sent = member.current()?.stopped_by(false)?;
        sent.signal.from_runtime.then_some(sent.at)
    };
    let first_signal = tracked.lasting().filter_map(signalled).min();
    if let Some(deletion) = tracked.deletion {
        // The kubelet may have heard of the deletion a moment before we did.
        let just_before = |at: &Time| deletion.at.since(*at) < Duration::from_secs(1);
        let began = first_signal
            .filter(just_before)
            .map_or(deletion.at, |at| at.min(deletion.at));
        return Some(Stopping {
            how: Stop::Deleted,
            began,
        });
    }
    let all_told = tracked
        .lasting()
        .all(|member| signalled(member).is_some() || !member.is_running());
    let done =
        mains_done(tracked, cx).filter(|done| first_signal.is_none_or(|signal| *done <= signal));
    let last_exit = || tracked.lasting().filter_map(Member::ended).max();
    let (how, began) = match (done, first_signal) {
        (Some(done), _) if all_told => (Stop::Finished, done),
        // With one container, only the pod's end tells an eviction from a failed liveness probe.
        (_, Some(signal)) if all_told && tracked.lasting().count() > 1 => (Stop::Stopped, signal),
        _ if tracked.is_past() => (Stop::Stopped, first_signal.or_else(last_exit)?),
        _ => return None,
    };
    Some(Stopping { how, began })
}

/// When the last main container ended, if none of them will be restarted.
pub fn mains_done(tracked: &Tracked, cx: &Context) -> Option<Time> {
    let done = |member: &Member| {
        let death = Death::of(member.current()?, tracked, cx)?;
        let stays = match tracked.pod.restart {
            Restart::Always => false,
            Restart::OnFailure => death.code == Some(0),
            Restart::Never => true,
        };
        stays.then_some(death.at)
    };
    let mains = cx
        .roles
        .with_label(tracked, Role::Main)
        .filter(|member| member.spec.kind == Kind::Regular);
    mains
        .map(done)
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .max()
}

/// Once the pod has stopped: measures the shutdown and publishes its timeline.
pub fn report(tracked: &mut Tracked, cx: &Context, out: &mut Vec<Action>) {
    let is_final = tracked.is_deleted() || tracked.is_past();
    if !is_final || tracked.aftermath.stopped.is_some() || tracked.withdrawal.is_writing() {
        return;
    }
    let mut deaths = Vec::new();
    for run in tracked.lasting().filter_map(Member::current) {
        match Death::of(run, tracked, cx) {
            Some(death) if death.settled => deaths.push(death),
            // Nothing more will be heard of a hidden container whose pod has left the API.
            None if tracked.gone.is_some() && !run.is_alive() => {}
            _ => return,
        }
    }
    let Some(last) = deaths.iter().max_by_key(|death| death.at) else {
        return;
    };
    let Some(stop) = stopping(tracked, cx) else {
        return;
    };
    tracked.aftermath.stopped = Some(last.at);
    if !last.fresh || cx.mode == Mode::Ignore {
        return;
    }

    if let Some(delay) = cx.config.consul_delay {
        tracked.aftermath.consul = Consul::Due(last.at + delay);
    }
    let (took, grace) = (last.at.since(stop.began), tracked.grace());
    // Status alone does not say when an eviction began.
    if stop.how != Stop::Finished && last.at > stop.began && !grace.is_zero() {
        out.push(Action::Count(Sample::Shutdown {
            workload: tracked.pod.workload(),
            took,
            grace,
        }));
    }
    if cx.roles.labels.contains(&Role::Sidecar) || !tracked.raised.notes().is_empty() {
        let timeline = timeline(tracked, stop, cx);
        let note = summary(&timeline, took, tracked);
        let notice = notice(tracked, Reason::ShutdownSummary, None, note);
        out.push(Action::Publish(Notice {
            timeline: Some(Box::new(timeline)),
            ..notice
        }));
    }
}

/// Whether it is time to ask Consul about the pod. It says yes once.
pub fn consul_is_due(tracked: &mut Tracked, cx: &Context) -> bool {
    let due = matches!(tracked.aftermath.consul, Consul::Due(at) if cx.reached(at));
    if due {
        tracked.aftermath.consul = Consul::Asked;
    }
    due
}

/// Whether nothing more can happen to the pod.
pub fn is_over(tracked: &Tracked, cx: &Context) -> bool {
    let Some(gone) = tracked.gone else {
        return false;
    };
    let mut runs = tracked.members.iter().flat_map(|member| &member.runs);
    !tracked.withdrawal.is_writing()
        && !matches!(tracked.aftermath.consul, Consul::Due(_) | Consul::Asked)
        && (!runs.any(|run| run.is_alive())
            || cx.reached(gone + tracked.grace().max(tracked.pod.grace) + STRAGGLERS_FOR))
}

fn timeline(tracked: &Tracked, stop: Stopping, cx: &Context) -> Timeline {
    let offset = |at: Time| at.millis_from(stop.began);
    let row = |(member, role): (&Member, &Role)| {
        let run = member.current().filter(|_| member.spec.kind.lasts())?;
        let ports = cx.roles.tcp_ports();
        let listens = ports.clone().any(|port| run.listens_on(port));
        let closed = ports
            .filter_map(|port| run.closed.get(&port).copied())
            .max();
        Some(ContainerTimeline {
            name: member.spec.name.to_string(),
            role: *role,
            hook: member.spec.pre_stop.is_some(),
            signal: run.stopped_by(tracked.is_deleted()).map(|sent| SignalMark {
                at_ms: offset(sent.at),
                name: signal_name(sent.signal.number),
                ignored: sent.signal.ignored,
            }),
            listener_closed_ms: closed.filter(|_| !listens).map(offset),
            exit: Death::of(run, tracked, cx).map(|death| ExitMark {
                at_ms: offset(death.at),
                code: death.code,
                cause: death.cause,
            }),
        })
    };
    // A withdrawal from an earlier crash is no part of this shutdown.
    let earliest_exit = tracked
        .lasting()
        .filter_map(Member::ended)
        .chain([stop.began])
        .min();
    let withdrawal = tracked
        .withdrawal
        .latest
        .filter(|(at, ..)| Some(*at + Duration::from_secs(1)) >= earliest_exit);
    Timeline {
        version: Timeline::VERSION,
        began: stop.began.timestamp(),
        stop: stop.how,
        grace_seconds: tracked.grace().as_secs(),
        grace_basis: None,
        pod_grace_seconds: None,
        containers: tracked
            .members
            .iter()
            .zip(&cx.roles.labels)
            .filter_map(row)
            .collect(),
        withdrawal: withdrawal.map(|(at, trigger, applied)| WithdrawalMark {
            at_ms: offset(at),
            trigger,
            applied,
        }),
        findings: tracked.raised.notes().to_vec(),
    }
}

fn summary(timeline: &Timeline, took: Duration, tracked: &Tracked) -> String {
    let mut exits: Vec<_> = timeline
        .containers
        .iter()
        .filter_map(|row| Some((row.exit.as_ref()?, row)))
        .collect();
    exits.sort_by_key(|(exit, _)| exit.at_ms);
    let exits = exits.iter().map(|(exit, row)| {
        let code = exit.code.map_or("?".into(), |code| code.to_string());
        let when = spoken(Duration::from_millis(exit.at_ms.unsigned_abs()));
        let side = if exit.at_ms < 0 { "before" } else { "in" };
        format!("{} exited {code} ({}) {when} {side}", row.name, exit.cause)
    });
    format!(
        "Pod {}, and ended {} into its {} grace period: {}. For the timeline, run: exitwatch explain -n {} {}",
        timeline.stop,
        spoken(took),
        spoken(tracked.grace()),
        listed(exits),
        tracked.pod.id.namespace,
        tracked.pod.id.name,
    )
}
