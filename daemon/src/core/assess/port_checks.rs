//! The port checks that an assessment needs, and whether it is still waiting for one.
//!
//! The kernel shows listeners, not where a port leads. So where a Service port has no listener,
//! exitwatch connects to it: a refusal shows that nobody serves it.

use std::time::Duration;

use crate::{
    core::facts::{PodState, PortAnswer},
    model::Time,
};

/// The pod is on this node, so a connection that takes longer is being dropped.
pub const ANSWER_WITHIN: Duration = Duration::from_millis(750);

#[derive(Default)]
pub struct PortChecks {
    /// Each is a port, and the time at or after which a connection to it must be begun.
    pub wanted: Vec<(u16, Time)>,
    /// An answer is on its way that may change who serves.
    pub pending: bool,
    /// When an unanswered one is given up.
    pub timeout: Option<Time>,
}

impl PortChecks {
    /// Notes that a check is wanted, and gives its answer; `None` while that is still to come.
    pub fn require(
        &mut self,
        pod: &PodState,
        port: u16,
        since: Time,
        now: Time,
    ) -> Option<PortAnswer> {
        let check = pod.port_checks.get(&port);
        if let Some(answer) = check.and_then(|check| check.answer_since(since)) {
            return Some(answer);
        }
        let in_flight = check.filter(|check| check.latest.ended.is_none());
        let timeout = in_flight.map(|check| check.latest.began + ANSWER_WITHIN);
        if pod.object.ips.is_empty() || timeout.is_some_and(|timeout| timeout <= now) {
            return Some(PortAnswer::Silent);
        }
        self.wanted.push((port, since));
        self.pending |= since <= now;
        self.timeout = self.timeout.into_iter().chain(timeout).min();
        None
    }
}
