//! Sidecars that end with a code other than 0.

use crate::{
    core::{
        assess::{Assessment, NewExit},
        findings::finding::{Finding, Fix},
        wording::spoken,
    },
    model::{Cause, Reason, Role},
};

fn sidecar_exits<'a>(pod: &'a Assessment) -> impl Iterator<Item = NewExit<'a>> {
    let exits = pod.new_exits().filter(NewExit::counts);
    exits.filter(|exit| exit.container.role == Role::Sidecar)
}

fn finding(exit: &NewExit, reason: Reason, rest: &str, fix: &str) -> Finding {
    let container = exit.container;
    let what = format!("Sidecar {} {}{rest}", container.name(), exit.end.describe());
    let fix = Fix::advice(fix).or_the_catalogs(reason, container);
    Finding::about(container, reason, what, fix).of_instance(exit.instance)
}

pub fn exited_on_sigterm(pod: &Assessment) -> Vec<Finding> {
    let rest = " when asked to stop, which kubectl shows as Error. exitwatch cannot tell whether it had finished its work";
    let fix =
        "have it handle its stop signal: finish its requests, flush what it holds, and then exit 0";
    sidecar_exits(pod)
        .filter(|exit| exit.end.cause == Cause::Sigterm)
        .map(|exit| finding(&exit, Reason::SidecarExitedOnSigterm, rest, fix))
        .collect()
}

pub fn failed(pod: &Assessment) -> Vec<Finding> {
    // A SIGKILL is never the process's own doing.
    let is_own = |NewExit { end, .. }: &NewExit| {
        end.cause == Cause::Error || (end.cause == Cause::Signal && end.code != Some(137))
    };
    let finding = |exit: NewExit| {
        let signal = pod.pod.stop_signal_of(exit.instance);
        let after = signal.map(|sent| spoken(exit.end.time.at.since(sent.at)));
        let when = after.map(|after| format!(", {after} after its stop signal"));
        let rest = format!("{}. exitwatch cannot tell why", when.unwrap_or_default());
        let fix = "read its last log lines, and correct the error that they show";
        finding(&exit, Reason::SidecarFailed, &rest, fix)
    };
    sidecar_exits(pod).filter(is_own).map(finding).collect()
}
