//! All that the Events say about one pod. This is also the output of `-o json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde::Serialize;

use super::timeline::Timeline;
use crate::model::{Reason, TIMELINE_ANNOTATION, WORKLOAD_ANNOTATION, text::printable};

/// Anyone who may create an Event may pose as exitwatch, so all text is made printable here.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub workload: Option<String>,
    pub timeline: Option<Timeline>,
    /// The timeline's findings, and every Event that adds to them.
    pub notes: Vec<Note>,
    /// It has a timeline that this release cannot read.
    #[serde(skip)]
    pub unreadable: bool,
    #[serde(skip)]
    last_seen: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Note {
    /// Text, since a later daemon may know more reasons.
    pub reason: String,
    pub warning: bool,
    pub container: Option<String>,
    pub note: String,
}

impl Report {
    /// One report a pod, by UID since names are reused; the latest comes last.
    pub fn gather(mut events: Vec<Event>) -> Vec<Self> {
        events.sort_by_key(time_of);
        let mut pods = BTreeMap::<_, Self>::new();
        for event in &events {
            let pod = &event.involved_object;
            pods.entry((&pod.uid, &pod.name)).or_default().add(event);
        }
        let mut reports: Vec<_> = pods.into_values().collect();
        reports.iter_mut().for_each(Self::add_findings);
        reports.sort_by_key(|r| r.timeline.as_ref().map(|t| t.began).or(r.last_seen));
        reports
    }

    fn add(&mut self, event: &Event) {
        let text = |field: &Option<String>| printable(field.as_deref().unwrap_or_default());
        let annotation = |key| event.metadata.annotations.as_ref()?.get(key);
        let pod = &event.involved_object;
        self.namespace = text(&event.metadata.namespace);
        self.name = text(&pod.name);
        self.uid = text(&pod.uid);
        self.last_seen = time_of(event);
        if let Some(workload) = annotation(WORKLOAD_ANNOTATION) {
            self.workload = Some(printable(workload));
        }
        if let Some(stored) = annotation(TIMELINE_ANNOTATION) {
            match Timeline::read(stored) {
                Some(timeline) => return self.timeline = Some(timeline),
                None => self.unreadable = true,
            }
        }
        // Such as spec.containers{app}.
        let path = pod.field_path.as_deref().unwrap_or_default();
        let container = path.split_once('{').and_then(|(_, c)| c.strip_suffix('}'));
        self.notes.push(Note {
            reason: text(&event.reason),
            warning: event.type_.as_deref() == Some("Warning"),
            container: container.map(printable),
            note: text(&event.message),
        });
    }

    /// A finding whose own Event was rate-limited is only in the timeline.
    fn add_findings(&mut self) {
        for finding in self.timeline.iter().flat_map(|t| &t.findings) {
            let reason = finding.reason.to_string();
            let same = |note: &Note| {
                note.reason == reason
                    && (note.container == finding.container || note.note == finding.note)
            };
            if reason != Reason::ShutdownSummary.as_str() && !self.notes.iter().any(same) {
                self.notes.push(Note {
                    reason,
                    warning: finding.is_warning(),
                    container: finding.container.clone(),
                    note: finding.note.clone(),
                });
            }
        }
    }
}

fn time_of(event: &Event) -> Option<Timestamp> {
    let created = event.metadata.creation_timestamp.as_ref();
    let exact = event.event_time.as_ref().map(|time| time.0);
    exact.or(created.map(|time| time.0))
}
