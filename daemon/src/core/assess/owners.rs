//! Which containers serve one Service port. A guess may add a container, and never leave one out.

use std::time::Duration;

use super::{
    port_checks::PortChecks,
    stop_in_progress::{StopInProgress, container_stop_began},
    traffic_ports::{declares, is_unexplained},
};
use crate::{
    core::facts::{ContainerState, PodState, Port, PortAnswer},
    model::{Kind, Time},
};

/// A dying process's sockets stay open for a moment after its exit is reported.
const SOCKETS_CLOSE_WITHIN: Duration = Duration::from_secs(1);

/// How sure it is that a container serves. Even `Possibly` keeps the pod in its Services.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Serving {
    #[default]
    No,
    Possibly,
    Probably,
    Certainly,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub serving: Serving,
    /// The traffic may reach it on a port that is no Service port.
    pub through_other_port: bool,
    /// It may serve a port whose listeners the node cannot show.
    pub unseen: bool,
}

/// A claim for each of a pod's containers, in their order.
#[derive(Clone)]
pub struct Claims<'a> {
    pod: &'a PodState,
    pub each: Vec<Claim>,
}

impl Claim {
    pub fn plain(serving: Serving) -> Self {
        Self {
            serving,
            ..Self::default()
        }
    }

    pub fn through_other_port(serving: Serving) -> Self {
        Self {
            through_other_port: true,
            ..Self::plain(serving)
        }
    }

    fn unseen(serving: Serving) -> Self {
        Self {
            unseen: true,
            ..Self::plain(serving)
        }
    }

    fn merge(&mut self, other: Self) {
        self.serving = self.serving.max(other.serving);
        self.through_other_port |= other.through_other_port;
        self.unseen |= other.unseen;
    }
}

impl<'a> Claims<'a> {
    pub fn none(pod: &'a PodState) -> Self {
        let each = vec![Claim::default(); pod.containers.len()];
        Self { pod, each }
    }

    /// Gives a claim to the chosen containers, and returns whether there was any.
    pub fn add(&mut self, claim: Claim, chosen: impl Fn(&ContainerState) -> bool) -> bool {
        let mut any = false;
        for (container, own) in self.pod.containers.iter().zip(&mut self.each) {
            if container.spec.kind.lasts() && chosen(container) {
                own.merge(claim);
                any = true;
            }
        }
        any
    }

    pub fn merge(&mut self, other: &Self) {
        let pairs = self.each.iter_mut().zip(&other.each);
        pairs.for_each(|(own, other)| own.merge(*other));
    }
}

pub struct Owners<'a> {
    pub claims: Claims<'a>,
    /// Some container has opened or declared the port.
    pub is_owned: bool,
}

/// Whether a container is an app, as far as its spec and the catalog say.
pub fn looks_like_an_app(pod: &PodState, container: &ContainerState) -> bool {
    container.spec.kind == Kind::Regular && !pod.is_known_sidecar(container)
}

pub fn owners<'a>(
    pod: &'a PodState,
    port: &Port,
    stop: Option<StopInProgress>,
    checks: &mut PortChecks,
    now: Time,
) -> Owners<'a> {
    use Serving::{Certainly, Possibly, Probably};
    let mut claims = Claims::none(pod);
    let Some(number) = port.tcp() else {
        let is_owned = claims.add(Claim::unseen(Certainly), |c| declares(c, port));
        if !is_owned {
            claims.add(Claim::unseen(Probably), |c| looks_like_an_app(pod, c));
            claims.add(Claim::unseen(Possibly), |c| !pod.is_annotated_sidecar(c));
        }
        return Owners { claims, is_owned };
    };

    let is_owned = true;
    if claims.add(Claim::plain(Certainly), |c| {
        c.listeners().listens_on(number)
    }) {
        return Owners { claims, is_owned };
    }
    // A mesh may forward the port to loopback.
    let on_loopback = claims.add(Claim::plain(Probably), |c| {
        c.listeners().listens_on_loopback(number)
    });
    if claims.add(Claim::plain(Certainly), |c| {
        closed_as_it_stopped(pod, c, number, stop)
    }) {
        return Owners { claims, is_owned };
    }

    let is_unseen = |c: &ContainerState| !c.listeners().are_followed();
    let taken_at_its_word = claims.add(Claim::unseen(Certainly), |c| {
        is_unseen(c) && declares(c, port)
    });
    let is_owned = taken_at_its_word
        | claims.add(Claim::plain(Probably), |c| {
            declares(c, port) || c.listeners().closed_at(number).is_some()
        });
    let any_unseen = pod.long_running().any(|c| c.is_running() && is_unseen(c));
    if any_unseen && !taken_at_its_word {
        claims.add(Claim::unseen(Probably), |c| {
            looks_like_an_app(pod, c) && (is_unseen(c) || !is_owned)
        });
    }
    let is_explained =
        on_loopback || (is_owned && pod.is_captured(number)) || (any_unseen && taken_at_its_word);
    if !is_explained {
        let answer = port_answer(pod, number, any_unseen, checks, now);
        add_redirect_targets(&mut claims, number, answer, stop);
    }
    Owners { claims, is_owned }
}

/// A port that it closed earlier, as at start-up, says little about who serves now.
fn closed_as_it_stopped(
    pod: &PodState,
    container: &ContainerState,
    port: u16,
    stop: Option<StopInProgress>,
) -> bool {
    let before_exit = container.ended_at().map(|at| at.before(pod.object.grace));
    let began = container_stop_began(pod, container, stop).or(before_exit);
    let closed = container.listeners().closed_at(port);
    closed.zip(began).is_some_and(|(at, began)| at >= began)
}

/// What is known of a port on which the node shows no listener.
fn port_answer(
    pod: &PodState,
    port: u16,
    any_unseen: bool,
    checks: &mut PortChecks,
    now: Time,
) -> PortAnswer {
    let containers = pod.long_running();
    let opened = containers.clone().filter_map(|container| {
        let started = container.current()?.first_seen;
        started.max(container.listeners().last_opened())
    });
    let gone = containers.clone().flat_map(|container| {
        let closed = container.listeners().closed().map(|(_, at)| at);
        closed.chain(container.ended_at())
    });
    let (opened, gone) = (opened.max(), gone.max());
    let has_other_listener = |c: &ContainerState| c.listeners().open().next().is_some();
    let matters = containers.clone().count() > 1 || containers.clone().any(has_other_listener);
    // A mesh accepts every connection. Where listeners are unseen, only an exit makes it matter.
    let Some(changed) = opened
        .max(gone)
        .filter(|_| matters && !pod.is_captured(port) && (gone.is_some() || !any_unseen))
    else {
        return PortAnswer::Silent;
    };

    let answer = checks.require(pod, port, changed, now);
    if gone == Some(changed) && answer == Some(PortAnswer::Accepted) {
        checks.require(pod, port, changed + SOCKETS_CLOSE_WITHIN, now);
    }
    answer.unwrap_or(match pod.accepts_connections_on(port) {
        true => PortAnswer::Accepted,
        false => PortAnswer::Silent,
    })
}

/// Adds whoever may be answering on a port that nobody listens on, as under an iptables redirect.
fn add_redirect_targets(
    claims: &mut Claims,
    port: u16,
    answer: PortAnswer,
    stop: Option<StopInProgress>,
) {
    use Serving::{Possibly, Probably};
    let (pod, accepted) = (claims.pod, answer == PortAnswer::Accepted);
    if answer == PortAnswer::Refused {
        return;
    }
    let is_target = |container: &ContainerState| {
        let listeners = container.listeners();
        // A redirect reaches loopback only by special arrangement.
        let open = listeners.open().filter(|open| accepted || !open.loopback);
        let closed = listeners.closed().map(|(closed, _)| closed);
        let closed = closed.filter(|closed| closed_as_it_stopped(pod, container, *closed, stop));
        let mut ports = open.map(|open| open.port).chain(closed);
        !pod.is_captured_by(container, port) && ports.any(|p| is_unexplained(pod, container, p))
    };
    let any_target = claims.add(Claim::through_other_port(Possibly), is_target);
    claims.add(Claim::through_other_port(Probably), |container| {
        accepted && looks_like_an_app(pod, container) && is_target(container)
    });
    claims.add(Claim::unseen(Possibly), |container| {
        let may_hide_a_listener = !container.listeners().are_followed()
            || (accepted && (container.spec.may_leave_cgroup || !any_target));
        may_hide_a_listener && container.is_running() && !pod.is_annotated_sidecar(container)
    });
}
