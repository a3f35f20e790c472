//! The ring buffer for process records, and each container's share of it.

use aya_ebpf::{bindings::BPF_RB_AVAIL_DATA, macros::map, maps::RingBuf};

use crate::{
    abi::Allowance,
    maps::now,
    process_abi::{Deed, ProcessHeader, ProcessKind},
};

const RING_BYTES: u32 = 128 * 1024;

#[map]
static PROCESS_RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[repr(C)]
struct Report(ProcessHeader, Deed);

#[inline(always)]
pub fn header(kind: ProcessKind, cgroup: u64) -> ProcessHeader {
    let at = now();
    ProcessHeader { at, cgroup, kind }
}

/// Returns whether it was sent. What can happen at any time leaves room for what happens in a stop,
/// and that leaves room to say that signals are missing.
#[inline(always)]
pub fn send<T: ?Sized>(kind: ProcessKind, record: &T) -> bool {
    let share = match kind {
        ProcessKind::Called | ProcessKind::OomKilled => RING_BYTES / 4,
        ProcessKind::SignalsOmitted => RING_BYTES,
        _ => RING_BYTES / 4 * 3,
    };
    PROCESS_RECORDS.query(BPF_RB_AVAIL_DATA.into()) < share.into()
        && PROCESS_RECORDS.output::<T>(record, 0).is_ok()
}

#[inline(always)]
pub fn send_deed(kind: ProcessKind, cgroup: u64, deed: Deed) -> bool {
    send(kind, &Report(header(kind, cgroup), deed))
}

impl Allowance {
    /// Takes one of the `most` that each period has. A race between processors only grants a few
    /// more.
    #[inline(always)]
    pub fn take(&mut self, most: u32, period_seconds: u64) -> bool {
        let period = (now() / (period_seconds * 1_000_000_000)) as u32;
        if self.period != period {
            (self.period, self.used) = (period, 0);
        }
        let is_granted = self.used < most;
        self.used += u32::from(is_granted);
        is_granted
    }
}
