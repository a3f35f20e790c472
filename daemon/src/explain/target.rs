//! What to explain, named as kubectl names it.

use std::fmt;

use k8s_openapi::api::core::v1::Event;

use super::error::Error;
use crate::model::{JOB_ANNOTATION, WORKLOAD_ANNOTATION};

/// Each kind, with its short name.
const KINDS: [(&str, &str); 6] = [
    ("pod", "po"),
    ("deployment", "deploy"),
    ("statefulset", "sts"),
    ("daemonset", "ds"),
    ("cronjob", "cj"),
    ("job", "job"),
];

#[derive(Debug, PartialEq)]
pub struct Target {
    kind: &'static str,
    name: String,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (written, name) = text.split_once('/').unwrap_or(("pod", text));
        let lower = written.to_ascii_lowercase();
        // `kubectl get -o name` prints deployment.apps/NAME.
        let word = lower.split_once('.').map_or(&*lower, |(word, _)| word);
        let singular = word.strip_suffix('s').unwrap_or(word);
        let (kind, _) = KINDS
            .into_iter()
            .find(|&(kind, short)| singular == kind || word == short)
            .ok_or_else(|| Error::Kind(written.into()))?;
        Ok(Self {
            kind,
            name: checked_name(name)?,
        })
    }

    pub fn pod(&self) -> Option<&str> {
        (self.kind == "pod").then_some(&self.name)
    }

    pub fn covers(&self, event: &Event) -> bool {
        let annotation = |key| event.metadata.annotations.as_ref()?.get(key);
        match self.kind {
            "pod" => event.involved_object.name.as_ref() == Some(&self.name),
            "job" if annotation(JOB_ANNOTATION) == Some(&self.name) => true,
            _ => annotation(WORKLOAD_ANNOTATION) == Some(&self.to_string()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Names go into URLs and field selectors.
pub fn checked_name(name: &str) -> Result<String, Error> {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = name.len() <= 253
        && name.starts_with(is_alphanumeric)
        && name.chars().all(|c| is_alphanumeric(c) || "-.".contains(c));
    match valid {
        true => Ok(name.into()),
        false => Err(Error::Name(name.into())),
    }
}
