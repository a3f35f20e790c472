//! Signals that a process outside a container sends to its main process.

use aya_ebpf::{
    helpers::bpf_get_current_comm, macros::raw_tracepoint, programs::RawTracePointContext,
};

use crate::{
    abi::{Kind, Signal},
    cgroups::container_of,
    kernel::{Task, field},
    maps::{Record, header, send_if_room},
    processes::container_of_main,
    rate_limit::send_within_limit,
    traffic::pods,
};

const TRACE_SIGNAL_IGNORED: u32 = 1;

#[raw_tracepoint(tracepoint = "signal_generate")]
fn ew_signal(context: RawTracePointContext) -> i32 {
    let target = Task(context.arg(2));
    generated(context.arg(0), context.arg(1), target, context.arg(4));
    0
}

/// Timers, terminals and the like raise signals in whichever task happens to be running.
#[inline(always)]
fn was_sent_by_current_task(info: u64) -> bool {
    const SEND_SIG_NOINFO: u64 = 0;
    const SEND_SIG_PRIV: u64 = 1;
    const SI_USER: i32 = 0;
    const SI_QUEUE: i32 = -1;
    const SI_TKILL: i32 = -6;
    match info {
        SEND_SIG_NOINFO => true,
        SEND_SIG_PRIV => false,
        _ => matches!(field!(info, siginfo_code), SI_USER | SI_QUEUE | SI_TKILL),
    }
}

#[inline(always)]
fn generated(number: u8, info: u64, target: Task, result: u32) -> Option<()> {
    let cgroup = container_of_main(target, target.process_id())?;
    was_sent_by_current_task(info).then_some(())?;
    let sender = container_of(Task::current().cgroup());
    let ignored = result == TRACE_SIGNAL_IGNORED;
    // The kernel also drops signals to a process that is already on its way out.
    if sender == Some(cgroup) || ignored && target.is_group_exiting() {
        return None;
    }
    let signal = Signal {
        sender: bpf_get_current_comm().ok()?,
        number,
        ignored,
        from_container: sender.is_some(),
        padding: [0; _],
    };
    let record = Record(header(Kind::Signalled, cgroup), signal);
    match sender {
        Some(sender) => send_within_limit(sender, &record)?,
        None => {
            pods::signalled(cgroup, number, record.0.at);
            send_if_room(&record);
        }
    }
    Some(())
}
