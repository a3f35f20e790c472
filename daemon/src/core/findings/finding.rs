//! A finding: what was measured, and the one change that follows from it.

use std::sync::Arc;

use crate::{
    core::{assess::ContainerView, facts::ContainerInstance, messages::ContainerRef},
    model::{ContainerId, Reason, SpecChange, Time},
};

#[derive(Clone, Debug)]
pub struct Finding {
    pub reason: Reason,
    /// The `container` label: a container, one that is missing, or empty for the whole pod.
    pub subject: Arc<str>,
    pub container: Option<ContainerRef>,
    /// A pod gets a finding once for each instance that it is about.
    pub instance: Option<ContainerId>,
    /// What happened, with its figures. It has no final full stop.
    pub what: String,
    pub fix: Fix,
    /// The fault that explains this one.
    pub follows_from: Option<Reason>,
    /// It holds only if nothing has changed by then.
    pub due: Option<Time>,
}

#[derive(Clone, Debug)]
pub enum Fix {
    /// A change to the pod's spec.
    Spec(SpecChange),
    /// The same, in words that suit a sidecar which may not be in the pod's template.
    SpecInWords(SpecChange, String),
    /// One that belongs in the image, the code or the cluster, or whose value is not known.
    Advice(String),
    /// The same, with shell commands that undo the harm done so far.
    AdviceAndCommands(String, Vec<String>),
}

impl Fix {
    pub fn advice(text: impl Into<String>) -> Self {
        Self::Advice(text.into())
    }

    /// The catalog's own fix for this sidecar if it has one, and otherwise this one.
    pub fn or_the_catalogs(self, reason: Reason, container: &ContainerView) -> Self {
        let sidecar = container.catalog.as_ref();
        match (sidecar.and_then(|s| s.fix(reason)), self.change()) {
            (None, _) => self,
            (Some(words), None) => Self::advice(words),
            (Some(words), Some(change)) => Self::SpecInWords(change.clone(), words.into()),
        }
    }

    pub fn change(&self) -> Option<&SpecChange> {
        match self {
            Self::Spec(change) | Self::SpecInWords(change, _) => Some(change),
            Self::Advice(_) | Self::AdviceAndCommands(..) => None,
        }
    }
}

impl Finding {
    pub fn about_pod(reason: Reason, what: String, fix: Fix) -> Self {
        Self {
            reason,
            subject: Arc::default(),
            container: None,
            instance: None,
            what,
            fix,
            follows_from: None,
            due: None,
        }
    }

    pub fn about(container: &ContainerView, reason: Reason, what: String, fix: Fix) -> Self {
        Self {
            subject: container.spec.name.clone(),
            container: Some(container.reference()),
            ..Self::about_pod(reason, what, fix)
        }
    }

    pub fn of_instance(self, instance: &ContainerInstance) -> Self {
        let instance = Some(instance.id.clone());
        Self { instance, ..self }
    }

    /// Puts it down to `cause`, if there is one, whose fix then replaces its own.
    pub fn following(self, cause: Option<Finding>) -> Self {
        let Some(cause) = cause else {
            return self;
        };
        Self {
            what: format!("{}. This follows from {}", self.what, cause.reason),
            fix: cause.fix,
            follows_from: Some(cause.reason),
            ..self
        }
    }

    pub fn due_at(self, at: Time) -> Self {
        let due = Some(at);
        Self { due, ..self }
    }
}
