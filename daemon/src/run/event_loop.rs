//! The loop that feeds the core. It shares its thread with the kernel's ring buffer, the pod watch
//! and the patches alone, so an exit reaches the wire with no hand-over between threads.

use std::convert::Infallible;

use tokio::sync::watch;

use super::{effects::Effects, error::Error, scheduler::Scheduler};
use crate::{
    clock,
    core::{Action, Core},
    kernel::Node,
};

pub struct EventLoop {
    pub core: Core,
    pub node: Node,
    pub scheduler: Scheduler,
    pub effects: Effects,
    /// Changes at each step, to whether the core owes a summary.
    pub steps: watch::Sender<bool>,
}

impl EventLoop {
    /// Runs until something that it needs has failed.
    pub async fn run(&mut self) -> Result<Infallible, Error> {
        loop {
            let wake_in = self.core.next_wake().map(|at| at.since(clock::now()));
            let (node, replies) = (&mut self.node, &mut self.effects.replies);
            let input = self.scheduler.next(node, replies, wake_in).await?;
            for action in self.core.step(input, clock::now()) {
                let is_patch = matches!(action, Action::Patch(_));
                self.effects.carry_out(action, &mut self.node);
                if is_patch {
                    // Lets the request be written before anything else is done.
                    tokio::task::yield_now().await;
                }
            }
            self.steps.send_replace(self.core.owes_a_summary());
        }
    }
}
