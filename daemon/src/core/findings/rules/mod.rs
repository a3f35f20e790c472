//! Each rule is a pure function of one assessment. It states what was measured, and says so where
//! the cause is unknown.

mod connections;
mod consul;
mod cures;
mod hooks;
mod kills;
mod setup;
mod sidecar_exits;
mod sidecar_order;

use super::finding::Finding;
use crate::core::assess::Assessment;

pub const RULES: &[fn(&Assessment) -> Vec<Finding>] = &[
    setup::invalid_annotation,
    setup::sidecar_missing,
    hooks::pre_stop_unreachable,
    hooks::pre_stop_overran,
    kills::sigterm_ignored,
    kills::killed_at_deadline,
    kills::oom_killed,
    sidecar_exits::exited_on_sigterm,
    sidecar_exits::failed,
    sidecar_order::exited_early,
    sidecar_order::lingering,
    sidecar_order::holds_job,
    connections::refused,
    connections::cut,
    consul::stale_registration,
];
