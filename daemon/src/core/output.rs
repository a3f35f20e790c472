//! What the steps that look at one pod ask for: actions, and the time of their next look.

use super::messages::Action;
use crate::model::{Sample, Time};

pub struct Output<'a> {
    actions: &'a mut Vec<Action>,
    wake: Option<Time>,
}

impl<'a> Output<'a> {
    pub fn new(actions: &'a mut Vec<Action>) -> Self {
        let wake = None;
        Self { actions, wake }
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn count(&mut self, sample: Sample) {
        self.push(Action::Count(sample));
    }

    /// Has the pod assessed again at that time, even if nothing happens.
    pub fn wake_at(&mut self, at: Time) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    pub fn wake(&self) -> Option<Time> {
        self.wake
    }
}
