//! Sidecars that end too long before the main containers, or too long after them.

use std::time::Duration;

use super::cures::handle_the_signal;
use crate::{
    core::{
        assess::{Assessment, ContainerView, Start},
        facts::EndTime,
        findings::finding::{Finding, Fix, SpecChange},
        wording::{listed, spoken},
    },
    model::{Kind, Reason, Role, Stop, Time},
};

const EARLY_BY: Duration = Duration::from_secs(1);
const LINGERING_AFTER: Duration = Duration::from_secs(10);
/// A log shipper may flush and then leave by itself. It gets what the default grace period gives.
const FLUSH_WITHIN: Duration = Duration::from_secs(30);

/// One bound of the time at which the last main container exited, if all have.
fn mains_ended(pod: &Assessment, bound: fn(EndTime) -> Option<Time>) -> Option<Time> {
    let mut mains = pod.with_role(Role::Main);
    mains.try_fold(None, |last: Option<Time>, main| {
        Some(last.max(bound(main.end?.time)))
    })?
}

fn main_names(pod: &Assessment) -> String {
    listed(pod.with_role(Role::Main).map(|main| main.name()))
}

fn is_proxy(container: &ContainerView) -> bool {
    container.in_catalog(|sidecar| sidecar.proxy)
}

fn make_native(container: &ContainerView, drop_hook: bool) -> Fix {
    if container.in_catalog(|sidecar| sidecar.may_be_injected()) {
        return Fix::Advice(format!(
            "run {} as a native sidecar (initContainers, with restartPolicy: Always){}; if a webhook injects it, that is a setting of the injector",
            container.name(),
            if drop_hook {
                " with no preStop hook"
            } else {
                ""
            },
        ));
    }
    let container = container.spec.name.clone();
    Fix::Spec(SpecChange::MakeNativeSidecar {
        container,
        drop_hook,
    })
}

fn remove_hook(container: &ContainerView) -> Fix {
    let container = container.spec.name.clone();
    Fix::Spec(SpecChange::RemovePreStopHook { container })
}

pub fn exited_early(pod: &Assessment) -> Vec<Finding> {
    let stop = pod.stop.filter(|stop| stop.how != Stop::Finished);
    let Some((stop, mains_ended)) = stop.zip(mains_ended(pod, |time| time.earliest)) else {
        return Vec::new();
    };
    let finding = |sidecar: &ContainerView| {
        let (instance, ended) = (sidecar.instance?, sidecar.end?.time);
        let is_needed = is_proxy(sidecar) || pod.pod.is_annotated_sidecar(sidecar);
        let left_in_the_stop = sidecar.stop_signal.is_some()
            || (stop.start != Start::Estimated && ended.earliest? + EARLY_BY >= stop.began);
        let lead = mains_ended.since(ended.latest);
        let was_seen = instance.first_seen.is_some();
        (is_needed && was_seen && left_in_the_stop && lead > EARLY_BY).then_some(())?;

        let (reason, mains) = (Reason::SidecarExitedEarly, main_names(pod));
        let was_signalled = sidecar.stop_signal.is_some() || !instance.listeners.are_followed();
        let is_native = sidecar.spec.kind == Kind::NativeSidecar;
        let fix = match (is_native, sidecar.spec.pre_stop.is_some()) {
            (false, _) if was_signalled => {
                make_native(sidecar, false).or_the_catalogs(reason, sidecar)
            }
            (true, _) if sidecar.stop_signal.is_some() => Fix::Advice(format!(
                "have {mains} exit within the grace period, since after that the kubelet stops a native sidecar without waiting"
            )),
            (false, true) => make_native(sidecar, true),
            (true, true) => remove_hook(sidecar),
            (_, false) => Fix::advice("read its last log lines, since nothing was seen to stop it"),
        };
        let what = format!(
            "Sidecar {} exited {} before {mains}, which had to finish without it",
            sidecar.name(),
            spoken(lead),
        );
        Some(Finding::about(sidecar, reason, what, fix).of_instance(instance))
    };
    pod.with_role(Role::Sidecar).filter_map(finding).collect()
}

pub fn lingering(pod: &Assessment) -> Vec<Finding> {
    let Some((stop, mains_ended)) = pod.stop.zip(mains_ended(pod, |time| Some(time.latest))) else {
        return Vec::new();
    };
    let finding = |sidecar: &ContainerView| {
        let instance = sidecar.instance?;
        let is_native = sidecar.spec.kind == Kind::NativeSidecar;
        let has_hook = sidecar.spec.pre_stop.is_some();
        // Nothing asks a regular sidecar to stop when the main containers finish.
        let was_asked = is_native || stop.how != Stop::Finished;
        let was_running = instance.first_seen.is_some() || instance.first_listed.is_some();
        (was_asked && was_running).then_some(())?;

        // One that is waiting for its signal is held up, rather than holding up.
        let signal = sidecar.stop_signal;
        let awaits_signal = !has_hook && instance.listeners.are_followed();
        let asked = if awaits_signal {
            signal?.at
        } else {
            stop.began
        };
        let free_from = mains_ended.max(asked);
        let due = free_from + LINGERING_AFTER;
        let lingers = match sidecar.end {
            Some(end) => end.time.earliest > Some(due),
            None => instance.is_alive(),
        };
        lingers.then_some(())?;

        let reason = Reason::SidecarLingering;
        let in_hook = has_hook && signal.is_none_or(|s| s.at > free_from + LINGERING_AFTER / 2);
        let fix = match signal {
            Some(sent) if sent.signal.ignored => handle_the_signal(sent.signal.number),
            _ if in_hook && is_native => remove_hook(sidecar).or_the_catalogs(reason, sidecar),
            _ if in_hook => make_native(sidecar, true).or_the_catalogs(reason, sidecar),
            _ => Fix::advice(match is_native {
                true => "have it exit as soon as its work is done after its stop signal",
                // Without its delay, a regular sidecar would leave before the app.
                false => "make it a native sidecar (initContainers, with restartPolicy: Always) in place of whatever delays its exit",
            })
            .or_the_catalogs(reason, sidecar),
        };
        let what = format!(
            "Sidecar {} outlived {} by over {}, and held up the pod's end",
            sidecar.name(),
            main_names(pod),
            spoken(LINGERING_AFTER),
        );
        let finding = Finding::about(sidecar, reason, what, fix);
        Some(finding.of_instance(instance).due_at(due))
    };
    pod.with_role(Role::Sidecar).filter_map(finding).collect()
}

pub fn holds_job(pod: &Assessment) -> Vec<Finding> {
    let owner = pod.pod.object.owner.as_ref();
    let in_job = owner.is_some_and(|owner| owner.job.is_some());
    let is_held = in_job && pod.mains_done.is_some() && pod.stop.is_none();
    let Some(done) = mains_ended(pod, |time| Some(time.latest)).filter(|_| is_held) else {
        return Vec::new();
    };
    let holds = |sidecar: &&ContainerView| {
        sidecar.spec.kind == Kind::Regular
            && sidecar.is_running()
            && pod.pod.is_known_sidecar(sidecar)
    };
    let finding = |sidecar: &ContainerView| {
        let what = format!(
            "{} finished {} ago, and sidecar {name} still runs. The kubelet will not stop {name}, and the Job is not complete until {name} exits",
            main_names(pod),
            spoken(pod.now.since(done)),
            name = sidecar.name(),
        );
        let reason = Reason::JobHeldBySidecar;
        let fix = make_native(sidecar, false).or_the_catalogs(reason, sidecar);
        let wait = if is_proxy(sidecar) {
            LINGERING_AFTER
        } else {
            FLUSH_WITHIN
        };
        Finding::about(sidecar, reason, what, fix).due_at(done + wait)
    };
    let sidecars = pod.with_role(Role::Sidecar);
    sidecars.filter(holds).map(finding).collect()
}
