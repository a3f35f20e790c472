//! The ways to know that a pod has stopped serving, one file each. In doubt, it has not.

mod evidence;
mod exit;
mod listener;
mod probe;

pub use self::evidence::ContainerEvidence;
use crate::{core::assess::Assessment, model::Trigger};

/// The containers whose state shows, by this trigger, that the pod has stopped serving.
pub fn evidence<'a>(trigger: Trigger, pod: &'a Assessment) -> Option<Vec<ContainerEvidence<'a>>> {
    match trigger {
        Trigger::Exit => exit::evidence(pod),
        Trigger::Listener => listener::evidence(pod),
        Trigger::Probe => probe::evidence(pod),
    }
}
