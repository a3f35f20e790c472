//! Containers that did not stop when asked, or were killed.

use super::{
    cures::{
        CLOSE_KEPT_ALIVE, COVER_THE_HOOK, DO_NOT_FORCE, FIND_WHY_IT_WAS_STOPPED, handle_the_signal,
        limit_the_drain,
    },
    hooks::overrun,
};
use crate::{
    core::{
        assess::{
            Assessment, ContainerView, Deadline, NewExit, Serving, Start, kept_alive_until, total,
        },
        findings::finding::{Finding, Fix, SpecChange},
        wording::{counted, signal_name, spoken},
    },
    model::{Cause, Kind, Reason},
};

pub fn sigterm_ignored(pod: &Assessment) -> Vec<Finding> {
    let finding = |container: &ContainerView| {
        let signal = container.stop_signal?.signal;
        (signal.ignored && signal.from_runtime).then_some(())?;
        let until = match pod.pod.deletion.map(|deletion| deletion.grace) {
            Some(grace) if !grace.is_zero() => ending_of(Deadline::Stated(grace)),
            _ => "the kubelet kills it".into(),
        };
        let what = format!(
            "The kernel dropped the {} sent to {}, as its main process has no handler for it: it can run on until {until}",
            signal_name(signal.number),
            container.name(),
        );
        let reason = Reason::SigtermIgnored;
        let fix = handle_the_signal(signal.number).or_the_catalogs(reason, container);
        Some(Finding::about(container, reason, what, fix).of_instance(container.instance?))
    };
    pod.containers.iter().filter_map(finding).collect()
}

pub fn killed_at_deadline(pod: &Assessment) -> Vec<Finding> {
    let finding = |exit: NewExit| {
        let deadline = pod.deadline(exit.container, exit.instance, exit.end)?;
        let (doubt, fix) = cure(pod, &exit, deadline);
        let what = format!(
            "{} was killed (137) at {}{}{doubt}",
            exit.container.name(),
            ending_of(deadline),
            time_spent(pod, &exit).unwrap_or_default(),
        );
        let finding = Finding::about(exit.container, Reason::KilledAtDeadline, what, fix);
        Some(finding.of_instance(exit.instance))
    };
    let exits = pod.new_exits().filter(NewExit::counts);
    exits.filter_map(finding).collect()
}

fn ending_of(deadline: Deadline) -> String {
    match deadline {
        Deadline::Stated(grace) => format!("the end of its {} grace period", spoken(grace)),
        Deadline::Forced => "the deadline of a deletion with no grace period".into(),
        Deadline::Probe(own) => {
            format!(
                "the end of its {}'s {} grace period",
                own.probe,
                spoken(own.grace)
            )
        }
        Deadline::Kubelet(grace) => {
            format!("a deadline of {} that the kubelet chose", spoken(grace))
        }
        Deadline::Unknown => "the kubelet's deadline".into(),
    }
}

/// How the time until a kill went, as a sentence to follow another.
fn time_spent(pod: &Assessment, exit: &NewExit) -> Option<String> {
    let sent = pod.pod.stop_signal_of(exit.instance)?;
    let after = format!(
        "{} after {}{}",
        spoken(exit.end.time.at.since(sent.at)),
        signal_name(sent.signal.number),
        match sent.signal.ignored {
            true => ", which it ignored",
            false => " without exiting",
        },
    );
    let spec = &exit.container.spec;
    let doing = match (spec.pre_stop.is_some(), spec.kind == Kind::NativeSidecar) {
        (true, true) => Some("in its preStop hook or waiting for other containers"),
        (true, false) => Some("in its preStop hook"),
        (false, true) => Some("waiting for other containers"),
        // Any delay was the kubelet's, and is not taken from the container's time.
        (false, false) => None,
    };
    let stop = pod.stop.filter(|stop| stop.start != Start::Estimated);
    let waited = stop.map(|stop| sent.at.since(stop.began));
    Some(match doing.zip(waited.filter(|time| time.as_secs() > 0)) {
        Some((doing, waited)) => format!(". It spent {} {doing}, then {after}", spoken(waited)),
        None => format!(". It spent {after}"),
    })
}

/// What is not known, as a sentence to follow another, and the fix.
fn cure(pod: &Assessment, exit: &NewExit, deadline: Deadline) -> (String, Fix) {
    let container = exit.container;
    let signal = pod.pod.stop_signal_of(exit.instance);
    let stated = spoken(pod.pod.stated_grace());
    let find_out_why = Fix::advice(FIND_WHY_IT_WAS_STOPPED);
    let plain = |fix| (String::new(), fix);
    match (deadline, signal) {
        (_, Some(sent)) if sent.signal.ignored => {
            let fix = handle_the_signal(sent.signal.number);
            plain(fix.or_the_catalogs(Reason::KilledAtDeadline, container))
        }
        (Deadline::Forced, _) => plain(Fix::advice(DO_NOT_FORCE)),
        (Deadline::Probe(own), _) => plain(Fix::Advice(format!(
            "find in the pod's Events why its {} failed, and remove that cause",
            own.probe,
        ))),
        (Deadline::Kubelet(_), _) => (
            format!(
                ". The pod asks for {stated}, but an eviction, a node shutdown or a restart of all containers allows less, whatever the pod asks"
            ),
            find_out_why,
        ),
        (Deadline::Unknown, _) => (
            format!(
                ". The pod was not deleted, and exitwatch cannot tell whether the kubelet allowed the {stated} that it asks for"
            ),
            find_out_why,
        ),
        (Deadline::Stated(_), _) if overrun(pod, container).is_some() => {
            plain(Fix::advice(COVER_THE_HOOK))
        }
        (Deadline::Stated(grace), Some(sent))
            if container.spec.kind == Kind::NativeSidecar
                && exit.end.time.at.since(sent.at) < grace / 2 =>
        {
            plain(Fix::advice(
                "have what it waited for end sooner, since it gets only the rest of the grace period",
            ))
        }
        (Deadline::Stated(_), _) => {
            let (why, fix) = what_it_waited_for(pod, exit);
            (
                why,
                fix.or_the_catalogs(Reason::KilledAtDeadline, container),
            )
        }
    }
}

fn what_it_waited_for(pod: &Assessment, exit: &NewExit) -> (String, Fix) {
    let container = exit.container;
    let reading = pod
        .pod
        .traffic
        .latest()
        .filter(|_| container.claim.serving >= Serving::Probably);
    // The connections of a port that another container listened on are not this one's.
    let is_anothers = |port| {
        !container.has_listened_on(port)
            && pod.long_running().any(|other| other.has_listened_on(port))
    };
    let ports = reading.iter().flat_map(|reading| &reading.ports);
    let totals = total(ports.filter(|counted| !is_anothers(counted.port)));
    if container
        .stop_began
        .is_some_and(|began| kept_alive_until(&totals, began, exit.end.time.at))
    {
        let (why, fix) = CLOSE_KEPT_ALIVE;
        return (why.into(), Fix::advice(fix));
    }
    let why = match totals.open_at_exit {
        open @ 1.. if !pod.has_traffic_listener(container) => format!(
            ". Its port was closed, and {} still open",
            counted(open, "connection was", "connections were"),
        ),
        _ => {
            ". exitwatch cannot tell what it was waiting for, so a longer grace period may not help"
                .into()
        }
    };
    (why, limit_the_drain())
}

pub fn oom_killed(pod: &Assessment) -> Vec<Finding> {
    let finding = |exit: NewExit| {
        let (container, at) = (exit.container, exit.end.time.at);
        let mut what = format!(
            "{} ran out of memory and was killed (137)",
            container.name()
        );
        if let Some(stop) = pod
            .stop
            .filter(|s| s.start != Start::Estimated && s.began < at)
        {
            what += &format!(", {} into the pod's shutdown", spoken(at.since(stop.began)));
        }
        let raise = |container, limit: &String| {
            let above = limit.clone();
            Fix::Spec(SpecChange::RaiseMemoryLimit { container, above })
        };
        let fix = match (&container.spec.memory_limit, &pod.pod.object.memory_limit) {
            (Some(own), None) => raise(Some(container.spec.name.clone()), own),
            (None, Some(pods)) => raise(None, pods),
            (Some(own), Some(pods)) => {
                what += &format!(
                    ". exitwatch cannot tell whether it reached its own limit of {own} or the pod's of {pods}"
                );
                Fix::advice("raise the limit that its memory use had reached")
            }
            (None, None) => {
                what += ". It has no memory limit, so the node ran short";
                Fix::advice("set its resources.requests.memory to what it uses")
            }
        };
        let fix = fix.or_the_catalogs(Reason::OomKilled, container);
        Finding::about(container, Reason::OomKilled, what, fix).of_instance(exit.instance)
    };
    let exits = pod.new_exits().filter(NewExit::counts);
    let killed = exits.filter(|exit| exit.end.cause == Cause::Oom);
    killed.map(finding).collect()
}
