//! The Events that wait to be published. Workloads take turns, and each keeps its own order.

use std::{collections::VecDeque, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use crate::{
    core::Notice,
    model::{Time, Workload},
};

pub const NODE_LIMIT: usize = 1024;
/// Room for a full node of one workload's pods, with six Events each.
pub const WORKLOAD_LIMIT: usize = 768;
/// Lets the control plane carry a withdrawal to its watchers before it gets more to do.
pub const HELD_BACK: Duration = Duration::from_millis(250);

pub struct Queued {
    pub notice: Notice,
    /// No two are the same, so it can name the Event.
    pub at: Time,
    pub queued: Instant,
    pub not_before: Instant,
    /// `None` until its first attempt has failed.
    backoff: Option<ExponentialBackoff>,
}

impl Queued {
    pub fn is_retry(&self) -> bool {
        self.backoff.is_some()
    }

    /// Puts the next attempt off, for longer each time.
    pub fn back_off(&mut self, at_least: Duration) {
        let backoff = self.backoff.get_or_insert_with(|| {
            ExponentialBuilder::new()
                .with_max_delay(Duration::from_secs(8))
                .with_jitter()
                .without_max_times()
                .build()
        });
        self.not_before = Instant::now() + backoff.next().unwrap_or_default().max(at_least);
    }
}

/// One workload's Events. A namespace's bare pods count as one workload.
struct Lane {
    workload: Workload,
    waiting: VecDeque<Box<Queued>>,
    in_flight: bool,
}

impl Lane {
    fn len(&self) -> usize {
        self.waiting.len() + usize::from(self.in_flight)
    }

    fn due(&self, next_retry: Instant) -> Option<Instant> {
        let first = self.waiting.front().filter(|_| !self.in_flight)?;
        Some(if first.is_retry() {
            first.not_before.max(next_retry)
        } else {
            first.not_before
        })
    }
}

#[derive(Default)]
pub struct EventQueue {
    /// In the order of their turns. None is empty.
    lanes: Vec<Lane>,
    latest: Time,
}

impl EventQueue {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Returns the Event that there is no room for: the newest of the workload that has the most.
    pub fn push(&mut self, notice: Notice, now: Time) -> Option<Notice> {
        let workload = workload(&notice);
        let index = self.position(&workload).unwrap_or_else(|| {
            self.lanes.push(Lane {
                workload,
                waiting: VecDeque::new(),
                in_flight: false,
            });
            self.lanes.len() - 1
        });
        if self.lanes[index].len() >= WORKLOAD_LIMIT {
            return Some(notice);
        }
        self.latest = now.max(self.latest + Duration::from_nanos(1));
        let queued = Instant::now();
        self.lanes[index].waiting.push_back(Box::new(Queued {
            notice,
            at: self.latest,
            queued,
            not_before: queued + HELD_BACK,
            backoff: None,
        }));
        if self.lanes.iter().map(Lane::len).sum::<usize>() <= NODE_LIMIT {
            return None;
        }
        let longest = self.lanes.iter_mut().max_by_key(|l| l.waiting.len())?;
        let dropped = longest.waiting.pop_back()?;
        self.lanes.retain(|lane| lane.len() > 0);
        Some(dropped.notice)
    }

    /// When [`Self::take`] will next have an Event. No retry is due before `next_retry`.
    pub fn due(&self, next_retry: Instant) -> Option<Instant> {
        self.lanes.iter().filter_map(|l| l.due(next_retry)).min()
    }

    /// The Event whose turn it is. Its workload waits until it is finished or put back.
    pub fn take(&mut self, next_retry: Instant) -> Option<Box<Queued>> {
        let now = Instant::now();
        let is_due = |lane: &Lane| lane.due(next_retry).is_some_and(|due| due <= now);
        let index = self.lanes.iter().position(is_due)?;
        self.lanes[index..].rotate_left(1);
        let lane = self.lanes.last_mut()?;
        lane.in_flight = true;
        lane.waiting.pop_front()
    }

    pub fn finish(&mut self, event: &Queued) {
        if let Some(index) = self.position(&workload(&event.notice)) {
            self.lanes[index].in_flight = false;
            self.lanes.retain(|lane| lane.len() > 0);
        }
    }

    pub fn put_back(&mut self, event: Box<Queued>) {
        if let Some(index) = self.position(&workload(&event.notice)) {
            self.lanes[index].in_flight = false;
            self.lanes[index].waiting.push_front(event);
        }
    }

    fn position(&self, workload: &Workload) -> Option<usize> {
        self.lanes.iter().position(|l| l.workload == *workload)
    }
}

fn workload(notice: &Notice) -> Workload {
    let owner = notice.owner.as_ref();
    Workload {
        namespace: notice.pod.namespace.clone(),
        name: owner.map(|owner| owner.name.clone()).unwrap_or_default(),
    }
}
