//! A stored timeline as the commands read it. [`model::Timeline`] is what this release writes; a newer
//! daemon may add values and fields, and these types keep them for `-o json`.

use std::{fmt, iter::successors};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::{
    self, Cause, GraceBasis, Reason, Role, ShutdownResult, SpecChange, Stop, TrafficCounts,
    Trigger, text::printable,
};

/// A member of one of the daemon's enums, or one that only a newer daemon has.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Word<T> {
    Known(T),
    Newer(String),
}

impl<T: fmt::Display> fmt::Display for Word<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(member) => member.fmt(f),
            Self::Newer(word) => word.fmt(f),
        }
    }
}

type NewerFields = Map<String, Value>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Timeline {
    version: u32,
    pub began: Timestamp,
    pub stop: Word<Stop>,
    grace_seconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    grace_basis: Option<Word<GraceBasis>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_grace_seconds: Option<u64>,
    pub containers: Vec<Container>,
    pub withdrawal: Option<Withdrawal>,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nothing_to_measure: bool,
    #[serde(flatten)]
    newer: NewerFields,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub role: Word<Role>,
    pub hook: bool,
    pub signal: Option<Signal>,
    pub listener_closed_ms: Option<i64>,
    pub exit: Option<Exit>,
    #[serde(flatten)]
    newer: NewerFields,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Signal {
    pub at_ms: i64,
    pub name: String,
    pub ignored: bool,
    #[serde(flatten)]
    newer: NewerFields,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exit {
    pub at_ms: i64,
    pub code: Option<i32>,
    pub cause: Word<Cause>,
    #[serde(flatten)]
    newer: NewerFields,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Withdrawal {
    pub at_ms: i64,
    pub trigger: Word<Trigger>,
    pub applied: bool,
    #[serde(flatten)]
    newer: NewerFields,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Word<Reason>,
    pub container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows_from: Option<Word<Reason>>,
    /// As stored, since a newer daemon may ask for a kind of change that this release cannot make.
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<Value>,
    pub note: String,
    #[serde(flatten)]
    newer: NewerFields,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub result: Word<ShutdownResult>,
    #[serde(flatten)]
    pub counts: Option<TrafficCounts>,
    #[serde(flatten)]
    newer: NewerFields,
}

/// What a timeline knows of its grace period, in seconds.
pub enum Grace<'a> {
    /// The pod's deletion, or its spec, set it.
    Stated(u64),
    /// The kubelet chose it, and a kill showed when it ended.
    Measured { seconds: u64, pod: Option<u64> },
    /// The kubelet chose it, and may have allowed less than the pod's own value.
    Unknown { pod: u64 },
    /// A newer daemon's basis, so this release cannot tell whether the figure is a deadline.
    Newer { seconds: u64, basis: &'a str },
}

impl Timeline {
    /// Anyone who may create an Event can write one, so all of its text is made printable.
    pub fn read(stored: &str) -> Option<Self> {
        // Most hold no such text, and `report` reads very many.
        let mut escapes = stored.split('\\').skip(1);
        let is_plain = stored.bytes().all(|byte| (b' '..=b'~').contains(&byte))
            && escapes.all(|rest| rest.starts_with('"'));
        let timeline: Self = match is_plain {
            true => serde_json::from_str(stored).ok()?,
            false => serde_json::from_value(sanitised(serde_json::from_str(stored).ok()?)).ok()?,
        };
        (timeline.version <= model::Timeline::VERSION).then_some(timeline)
    }

    /// `None` if they were not measured.
    pub fn counts(&self) -> Option<&TrafficCounts> {
        self.traffic.as_ref()?.counts.as_ref()
    }

    pub fn is_unmeasured(&self) -> bool {
        self.counts().is_none() && !self.nothing_to_measure
    }

    /// From the start to the last exit.
    pub fn took_ms(&self) -> Option<i64> {
        let exits = self.containers.iter().flat_map(|container| &container.exit);
        exits.map(|exit| exit.at_ms.max(0)).max()
    }

    /// The share of its grace period that it took, where that period was running and is known.
    pub fn grace_used(&self) -> Option<f64> {
        let grace = self.grace().deadline().filter(|seconds| *seconds > 0)?;
        let took = self
            .took_ms()
            .filter(|_| self.stop != Word::Known(Stop::Finished))?;
        Some(took as f64 / 1000.0 / grace as f64)
    }

    /// The Warning to fix first: the root cause of any lost connections, or else the first root.
    pub fn main_finding(&self) -> Option<&Finding> {
        let warnings = || self.findings.iter().filter(|finding| finding.is_warning());
        let loss = self.counts().and_then(|counts| {
            let cut = counts.cut.saturating_add(counts.queued);
            let losses = [
                (counts.refused, Reason::ConnectionsRefused),
                (cut, Reason::ConnectionsCut),
                (counts.proxied, Reason::DependencyExitedEarly),
            ];
            let (lost, reason) = losses.into_iter().max_by_key(|(lost, _)| *lost)?;
            warnings().find(|finding| lost > 0 && finding.reason == Word::Known(reason))
        });
        let first = || warnings().min_by_key(|finding| finding.follows_from.is_some());
        let causes = successors(loss.or_else(first), |finding| self.cause_of(finding));
        // A forged timeline could lead in a circle.
        causes.take(self.findings.len()).last()
    }

    /// The finding that explains this one, of the same container if there is such.
    pub fn cause_of(&self, finding: &Finding) -> Option<&Finding> {
        let reason = finding.follows_from.as_ref()?;
        let causes = self.findings.iter().filter(|cause| cause.reason == *reason);
        causes.min_by_key(|cause| cause.container != finding.container)
    }

    pub fn grace(&self) -> Grace<'_> {
        let seconds = self.grace_seconds;
        match (&self.grace_basis, &self.stop) {
            (Some(Word::Known(GraceBasis::Measured)), _) => Grace::Measured {
                seconds,
                pod: self.pod_grace_seconds,
            },
            // The first release stored the pod's own value, with no basis.
            (Some(Word::Known(GraceBasis::Unknown)), _) | (None, Word::Known(Stop::Stopped)) => {
                Grace::Unknown { pod: seconds }
            }
            (Some(Word::Newer(basis)), _) => Grace::Newer { seconds, basis },
            (None, _) => Grace::Stated(seconds),
        }
    }
}

impl Container {
    /// How long its preStop hook held its stop signal back.
    pub fn hook_ms(&self) -> Option<i64> {
        let signal = self.signal.as_ref().filter(|_| self.hook)?;
        Some(signal.at_ms.max(0))
    }
}

impl Grace<'_> {
    /// The end of the grace period, where that is a fact.
    pub fn deadline(&self) -> Option<u64> {
        match *self {
            Self::Stated(seconds) | Self::Measured { seconds, .. } => Some(seconds),
            Self::Unknown { .. } | Self::Newer { .. } => None,
        }
    }
}

impl Finding {
    pub fn change(&self) -> Option<SpecChange> {
        SpecChange::deserialize(self.change.as_ref()?).ok()
    }

    pub fn is_warning(&self) -> bool {
        match self.reason {
            Word::Known(reason) => reason.is_warning(),
            // Most findings are Warnings, and a fault must not pass for a harmless note.
            Word::Newer(_) => self.warning.unwrap_or(true),
        }
    }
}

/// serde_json limits the depth of what it parses, and so of this recursion.
pub(super) fn sanitised(value: Value) -> Value {
    match value {
        Value::String(text) => printable(&text).into(),
        Value::Array(items) => items.into_iter().map(sanitised).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (printable(&key), sanitised(value)))
            .collect(),
        other => other,
    }
}
