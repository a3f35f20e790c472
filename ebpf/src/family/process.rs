//! What is read of one process, through offsets that the loader supplies.

use crate::{
    kernel::{Task, field, read},
    process_abi::ProcessLayout,
};

#[unsafe(no_mangle)]
pub static PROCESS_LAYOUT: ProcessLayout = ProcessLayout::UNSET;

macro_rules! process_offset {
    ($field:ident) => {
        u64::from($crate::kernel::setting(
            &$crate::family::process::PROCESS_LAYOUT.$field,
        ))
    };
}

macro_rules! process_field {
    ($object:expr, $field:ident) => {
        $crate::kernel::read($object + $crate::family::process::process_offset!($field))
    };
}

pub(super) use {process_field, process_offset};

/// The set that holds `signal` alone.
#[inline(always)]
pub const fn only(signal: u8) -> u64 {
    1 << (signal.wrapping_sub(1) % 64)
}

/// Its process's command name, since a program can give each thread its own.
#[inline(always)]
pub fn name(task: Task) -> [u8; 16] {
    field!(task.leader().0, task_name)
}

/// The signals that it has a handler for.
#[inline(always)]
pub fn handled_signals(task: Task) -> u64 {
    let handlers: u64 = process_field!(task.0, task_handlers);
    let first = handlers + process_offset!(handlers_actions) + process_offset!(action_handler);
    // The mask is one word, and an action's last member.
    let size = process_offset!(action_mask) + 8;
    let mut signals = 0;
    for index in 0..64 {
        // 0 is the default action, and 1 ignores the signal.
        let handler = read::<u64>(first + index * size) >> 1;
        // A branch would have the verifier follow each of the sets.
        signals |= core::hint::black_box(handler.wrapping_neg()) >> 63 << index;
    }
    signals
}

/// The address of its array of open files, and that array's length.
#[inline(always)]
pub fn open_files(task: Task) -> (u64, u32) {
    let files: u64 = process_field!(task.0, task_files);
    let table: u64 = process_field!(files, files_table);
    (
        process_field!(table, table_files),
        process_field!(table, table_size),
    )
}

/// Whether a connection came from a listener, whose backlog it keeps a copy of.
#[inline(always)]
pub fn was_accepted(sock: u64) -> bool {
    let backlog: u32 = process_field!(sock, sock_backlog);
    backlog != 0
}
