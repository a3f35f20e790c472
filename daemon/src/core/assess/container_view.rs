//! One container as an assessment sees it.

use std::ops::Deref;

use super::{exits::ContainerEnd, owners::Claim};
use crate::{
    core::facts::{ContainerInstance, ContainerState, SentSignal},
    model::{Kind, Role, Time},
};

/// All of it is about the container's current instance.
pub struct ContainerView<'a> {
    pub(super) state: &'a ContainerState,
    /// Its place among the pod's containers.
    pub(super) position: usize,
    pub instance: Option<&'a ContainerInstance>,
    pub role: Role,
    pub claim: Claim,
    pub stop_signal: Option<SentSignal>,
    /// When the pod's stop or its own began, whichever was first.
    pub stop_began: Option<Time>,
    pub end: Option<ContainerEnd>,
    /// Its end is no evidence yet: it may have a successor, or a port check may contradict it.
    pub end_is_in_doubt: bool,
}

impl Deref for ContainerView<'_> {
    type Target = ContainerState;

    fn deref(&self) -> &ContainerState {
        self.state
    }
}

impl ContainerView<'_> {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn exit(&self) -> Option<NewExit<'_>> {
        Some(NewExit {
            container: self,
            instance: self.instance?,
            end: self.end.filter(|end| end.is_settled)?,
        })
    }

    /// When the runtime sent it its stop signal.
    pub fn runtime_signal(&self) -> Option<Time> {
        let sent = self.stop_signal?;
        sent.signal.from_runtime.then_some(sent.at)
    }

    /// Whether it still runs after the runtime's stop signal.
    pub fn is_being_stopped(&self) -> bool {
        self.is_running() && self.runtime_signal().is_some()
    }

    pub fn has_listened_on(&self, port: u16) -> bool {
        self.listeners().is_open(port) || self.listeners().closed_at(port).is_some()
    }
}

/// An exit that is known in full.
pub struct NewExit<'a> {
    pub container: &'a ContainerView<'a>,
    pub instance: &'a ContainerInstance,
    pub end: ContainerEnd,
}

impl NewExit<'_> {
    /// Whether it is this daemon's to count and to diagnose.
    pub fn counts(&self) -> bool {
        self.end.is_fresh && self.container.spec.kind != Kind::Ephemeral
    }
}
