//! What came of exitwatch's own connections to a pod: readiness probes and port checks.

use std::time::Duration;

use crate::model::{Time, Verdict};

/// A container that fails on purpose as it drains does so within this time of its stop signal.
pub const DRAIN_SHOWS_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub began: Time,
    /// `None` while it is in flight.
    pub ended: Option<Time>,
}

/// The readiness probes of one container instance.
#[derive(Debug, Default)]
pub struct ProbeHistory {
    pub latest: Option<Attempt>,
    /// Since a pass was last given up as untrustworthy.
    pub attempts: u32,
    /// When the attempt that last passed began, if nothing has failed since.
    pub last_pass: Option<Time>,
    pub passes_in_a_row: u32,
    pub failures: Option<FailureStreak>,
}

/// Failures in a row that directly follow a pass. Any others prove nothing.
#[derive(Debug)]
pub struct FailureStreak {
    pub pass_began: Time,
    pub first_began: Time,
    pub first_ended: Time,
    pub count: u32,
    /// When `count` reached the probe's `failureThreshold`.
    pub confirmed: Option<Time>,
    pub last_reason: String,
}

impl ProbeHistory {
    pub(super) fn begin(&mut self, began: Time) {
        self.latest = Some(Attempt { began, ended: None });
        self.attempts = self.attempts.saturating_add(1);
    }

    pub(super) fn end(&mut self, verdict: Verdict, failure_threshold: u32, now: Time) {
        let Some(attempt) = self.latest.as_mut().filter(|a| a.ended.is_none()) else {
            return;
        };
        attempt.ended = Some(now);
        let began = attempt.began;
        match verdict {
            Verdict::Pass => {
                self.passes_in_a_row = self.passes_in_a_row.saturating_add(1);
                (self.last_pass, self.failures) = (Some(began), None);
            }
            Verdict::Fail(reason) => {
                self.passes_in_a_row = 0;
                self.add_failure(began, reason, failure_threshold, now);
            }
            Verdict::Unreachable(_) => {
                (self.last_pass, self.passes_in_a_row) = (None, 0);
                self.drop_unconfirmed_failures();
            }
            Verdict::NotRun(_) => self.drop_unconfirmed_failures(),
        }
    }

    fn add_failure(&mut self, began: Time, reason: String, threshold: u32, now: Time) {
        if let Some(pass_began) = self.last_pass.take() {
            self.failures = Some(FailureStreak {
                pass_began,
                first_began: began,
                first_ended: now,
                count: 0,
                confirmed: None,
                last_reason: String::new(),
            });
        }
        if let Some(streak) = &mut self.failures {
            streak.count = streak.count.saturating_add(1);
            streak.last_reason = reason;
            if streak.count >= threshold {
                streak.confirmed.get_or_insert(now);
            }
        }
    }

    /// A stop signal may have gone unseen, so an earlier pass no longer vouches for a failure.
    pub(super) fn distrust(&mut self) {
        (self.last_pass, self.attempts) = (None, 0);
        self.drop_unconfirmed_failures();
    }

    fn drop_unconfirmed_failures(&mut self) {
        self.failures.take_if(|streak| streak.confirmed.is_none());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortAnswer {
    Accepted,
    Refused,
    /// It timed out or was never made, which proves nothing.
    Silent,
}

/// The connections made to one Service port of a pod.
#[derive(Debug)]
pub struct PortCheck {
    pub latest: Attempt,
    /// The last answer, and when its connection was begun.
    pub answer: Option<(PortAnswer, Time)>,
    pub has_accepted: bool,
}

impl PortCheck {
    pub(super) fn end(&mut self, verdict: &Verdict, now: Time) {
        let answer = match verdict {
            Verdict::Pass => PortAnswer::Accepted,
            Verdict::Fail(_) => PortAnswer::Refused,
            Verdict::Unreachable(_) | Verdict::NotRun(_) => PortAnswer::Silent,
        };
        self.latest.ended = Some(now);
        self.has_accepted |= answer == PortAnswer::Accepted;
        self.answer = Some((answer, self.latest.began));
    }

    /// The answer to a connection that was begun at `since` or later.
    pub fn answer_since(&self, since: Time) -> Option<PortAnswer> {
        let (answer, began) = self.answer?;
        (began >= since).then_some(answer)
    }
}
