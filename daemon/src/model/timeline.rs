//! How one pod stopped. This is a stored format: it rides on the `ShutdownSummary` Event, and
//! `explain` of any later release must read it. Add optional fields only.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, Reason, Role, SpecChange, TrafficMark, Trigger};

/// The Event annotation that holds a [`Timeline`] as JSON.
pub const TIMELINE_ANNOTATION: &str = "exitwatch.io/timeline";
/// The Event annotation that names the pod's workload as `deployment/NAME`; absent for a bare pod.
pub const WORKLOAD_ANNOTATION: &str = "exitwatch.io/workload";
/// The Event annotation that names the pod's Job, which may be one run of a CronJob.
pub const JOB_ANNOTATION: &str = "exitwatch.io/job";
/// The `reportingController` of every Event.
pub const REPORTING_CONTROLLER: &str = "exitwatch.io/exitwatch";

/// Every `*_ms` counts from `began`, and is negative before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    pub version: u32,
    pub began: Timestamp,
    pub stop: Stop,
    pub grace_seconds: u64,
    /// Absent where `grace_seconds` is the grace period of the pod's deletion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_basis: Option<GraceBasis>,
    /// The pod's own `terminationGracePeriodSeconds`, where `grace_seconds` was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_grace_seconds: Option<u64>,
    pub containers: Vec<ContainerTimeline>,
    pub withdrawal: Option<WithdrawalMark>,
    /// Every finding about the pod, also those whose own Event was rate-limited.
    pub findings: Vec<FindingNote>,
    /// The hash of the pod's template, where its controller labels it with one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// Absent for a pod with no Service port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<TrafficMark>,
    /// Tells a pod with no traffic to measure from one whose daemon is too old to measure any.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nothing_to_measure: bool,
}

impl Timeline {
    pub const VERSION: u32 = 1;
}

named! {
    /// What `grace_seconds` is, in a stop whose grace period the kubelet chose and did not publish.
    GraceBasis {
        /// The time from the start of the stop until the runtime killed a container.
        Measured = "measured",
        /// The pod's own value. The kubelet may have allowed less.
        Unknown = "unknown",
    }
}

named! {
    /// What began a pod's end.
    Stop {
        Deleted = "deleted",
        /// The runtime stopped every container of a pod that was not deleted: a node-pressure
        /// eviction, a node shutdown or an active deadline.
        Stopped = "stopped",
        /// Its main containers ran to their end, as a Job's do.
        Finished = "finished",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerTimeline {
    pub name: String,
    pub role: Role,
    /// It has a preStop hook, which runs from the start until the stop signal.
    pub hook: bool,
    pub signal: Option<SignalMark>,
    /// When it closed the last Service port that it listened on.
    pub listener_closed_ms: Option<i64>,
    pub exit: Option<ExitMark>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignalMark {
    pub at_ms: i64,
    /// `SIGTERM`, or the image's own stop signal.
    pub name: String,
    pub ignored: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitMark {
    pub at_ms: i64,
    pub code: Option<i32>,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WithdrawalMark {
    pub at_ms: i64,
    pub trigger: Trigger,
    /// False in observe mode.
    pub applied: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingNote {
    pub reason: Reason,
    pub container: Option<String>,
    /// Whether its Event is a Warning, for a reader that does not know the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<bool>,
    /// The reason of the finding that explains this one, and whose fix is to be applied first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows_from: Option<Reason>,
    /// Its fix, where that is a change to the pod's spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<SpecChange>,
    /// What happened, then `Fix: ` and the one change to make.
    pub note: String,
}
