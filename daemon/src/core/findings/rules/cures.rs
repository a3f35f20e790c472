//! The fixes and the words that more than one rule gives.

use crate::{
    core::{
        assess::{Assessment, ContainerView, Deadline},
        findings::finding::Fix,
    },
    model::{
        Kind, Reason, Role, SpecChange,
        wording::{listed, signal_name, spoken},
    },
};

pub const FIND_WHY_IT_WAS_STOPPED: &str =
    "find in the pod's Events why the kubelet stopped it, and remove that cause";
pub const DO_NOT_FORCE: &str = "give the pod a grace period, and delete it without --force";
/// What was seen, as a sentence to follow another, and the fix.
pub const CLOSE_KEPT_ALIVE: (&str, &str) = (
    ". Requests went on over kept-alive connections until the end, so no sleep or grace period can help",
    "while it drains, have it answer with `Connection: close` (GOAWAY in HTTP/2), and exit once those connections have closed",
);

/// An init such as tini is no cure: it would end the shell at once, and the program with it.
pub fn handle_the_signal(number: u8) -> Fix {
    Fix::Advice(format!(
        "have the program itself be the main process (in a shell command, start it with exec), and finish its work and exit on {}",
        signal_name(number),
    ))
}

pub fn limit_the_drain() -> Fix {
    Fix::advice(
        "give its shutdown a time limit within the grace period, at which it closes the connections that are still open and exits",
    )
}

pub fn ending_of(deadline: Deadline) -> String {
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

pub fn main_names(pod: &Assessment) -> String {
    listed(pod.with_role(Role::Main).map(|main| main.name()))
}

pub fn is_proxy(container: &ContainerView) -> bool {
    container.in_catalog(|sidecar| sidecar.proxy)
}

pub fn make_native(container: &ContainerView, drop_hook: bool) -> Fix {
    let change = SpecChange::MakeNativeSidecar {
        container: container.spec.name.clone(),
        drop_hook,
    };
    if !container.in_catalog(|sidecar| sidecar.may_be_injected()) {
        return Fix::Spec(change);
    }
    let words = format!(
        "run {} as a native sidecar (initContainers, with restartPolicy: Always){}; if a webhook injects it, that is a setting of the injector",
        container.name(),
        if drop_hook {
            " with no preStop hook"
        } else {
            ""
        },
    );
    Fix::SpecInWords(change, words)
}

pub fn remove_hook(container: &ContainerView) -> Fix {
    let container = container.spec.name.clone();
    Fix::Spec(SpecChange::RemovePreStopHook { container })
}

/// Whether the app is known to need it to the end, with no call seen.
pub fn is_needed_sidecar(pod: &Assessment, container: &ContainerView) -> bool {
    container.role == Role::Sidecar
        && (is_proxy(container) || pod.pod.is_annotated_sidecar(container))
}

/// How to keep a sidecar running until the main containers have exited.
pub fn outlive_its_callers(pod: &Assessment, sidecar: &ContainerView) -> Fix {
    let (reason, mains) = (Reason::SidecarExitedEarly, main_names(pod));
    let was_signalled = sidecar.stop_signal.is_some() || !sidecar.listeners().are_followed();
    let is_native = sidecar.spec.kind == Kind::NativeSidecar;
    match (is_native, sidecar.spec.pre_stop.is_some()) {
        (false, _) if was_signalled => make_native(sidecar, false).or_the_catalogs(reason, sidecar),
        (true, _) if sidecar.stop_signal.is_some() => Fix::Advice(format!(
            "have {mains} exit within the grace period, since after that the kubelet stops a native sidecar without waiting"
        )),
        (false, true) => make_native(sidecar, true),
        (true, true) => remove_hook(sidecar),
        (_, false) => Fix::advice("read its last log lines, since nothing was seen to stop it"),
    }
}
