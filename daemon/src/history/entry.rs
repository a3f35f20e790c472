//! One thing that exitwatch or the kubelet said about a pod, whether in an Event or in a log.
//! Anyone who may create an Event may pose as either, so all of its text is printable.

use jiff::Timestamp;
use serde::Serialize;

use super::{pod_name, timeline::Timeline};
use crate::model::SpecChange;

#[derive(Debug)]
pub struct Entry {
    pub namespace: String,
    pub pod: String,
    /// Empty in the first release's log.
    pub uid: String,
    /// As `deployment/NAME`.
    pub workload: Option<String>,
    /// Otherwise the pod may have a workload that this record does not name.
    pub knows_workload: bool,
    pub job: Option<String>,
    pub node: Option<String>,
    pub at: Option<Timestamp>,
    pub said: Said,
}

#[derive(Debug)]
pub enum Said {
    Timeline(Box<Timeline>),
    /// A summary whose timeline is damaged, or of a later version.
    Unreadable(Note),
    Note(Note),
    Kubelet(KubeletEvent),
}

#[derive(Debug, Serialize)]
pub struct Note {
    /// Text, since a later daemon may know more reasons.
    pub reason: String,
    pub warning: bool,
    pub container: Option<String>,
    pub note: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows_from: Option<String>,
    #[serde(skip)]
    pub change: Option<SpecChange>,
}

/// Its times are whole seconds.
#[derive(Debug, PartialEq, Serialize)]
pub struct KubeletEvent {
    pub reason: String,
    pub container: Option<String>,
    pub message: String,
    pub count: u64,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
}

impl Entry {
    /// The workload that it names, or else the one that the pod's name gives away.
    pub fn likely_workload(&self) -> Option<String> {
        if self.knows_workload {
            return self.workload.clone();
        }
        pod_name::evident_owner(&self.pod).map(|owner| format!("{}/{}", owner.kind, owner.name))
    }
}

impl Note {
    /// The timeline's findings, some of which may have had no Event of their own.
    pub fn all_in(timeline: &Timeline) -> impl Iterator<Item = Self> {
        timeline.findings.iter().map(|finding| Self {
            reason: finding.reason.to_string(),
            warning: finding.is_warning(),
            container: finding.container.clone(),
            note: finding.note.clone(),
            follows_from: finding.follows_from.as_ref().map(ToString::to_string),
            change: finding.change(),
        })
    }

    /// What happened, and the fix from its first word on.
    pub fn account_and_fix(&self) -> (&str, &str) {
        self.note
            .split_at(self.note.find("Fix: ").unwrap_or(self.note.len()))
    }

    /// `Reason (container)`.
    pub fn title(&self) -> String {
        match &self.container {
            Some(container) => format!("{} ({container})", self.reason),
            None => self.reason.clone(),
        }
    }
}
