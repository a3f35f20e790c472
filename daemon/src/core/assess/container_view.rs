//! One container as an assessment sees it.

use std::ops::Deref;

use super::{exits::ContainerEnd, owners::Claim};
use crate::{
    core::facts::{ContainerInstance, ContainerState, SentSignal},
    model::{Role, Time},
};

/// All of it is about the container's current instance.
pub struct ContainerView<'a> {
    pub(super) state: &'a ContainerState,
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

    /// When the runtime sent it its stop signal.
    pub fn runtime_signal(&self) -> Option<Time> {
        let sent = self.stop_signal?;
        sent.signal.from_runtime.then_some(sent.at)
    }

    pub fn has_listened_on(&self, port: u16) -> bool {
        let listeners = self.listeners();
        listeners.open().any(|open| open.port == port) || listeners.closed_at(port).is_some()
    }
}
