//! Loads the probes and attaches them.

#![allow(unsafe_code, reason = "aya takes plain data on the word of its caller")]

use aya::{
    Ebpf, EbpfLoader, Pod,
    programs::{BtfTracePoint, FEntry, Iter, Program, ProgramError, RawTracePoint},
};
use rustix::thread::{CapabilitySet, capabilities};
use tracing::{info, warn};

use super::{
    btf::Btf,
    network,
    tuning::{self, TrimHeap},
};
use crate::kernel::{abi, cgroup::Tree, error::Error, process_abi::ProcessLayout, traffic_abi};

/// Built from `ebpf/` by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.o");

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
pub const PROCESSES: &str = "ew_processes";
pub const LISTENERS: &str = "ew_listeners";
pub const CALLERS: &str = "ew_callers";
/// Creation comes last, so that every later event of a container seen created is seen too.
const TRACEPOINTS: [(&str, &str); 4] = [
    ("ew_exec", "sched_process_exec"),
    ("ew_signal", "signal_generate"),
    ("ew_rmdir", "cgroup_rmdir"),
    ("ew_mkdir", "cgroup_mkdir"),
];
const SOCKET_STATE: &str = "inet_sock_set_state";
const MAX_RING_BYTES: u32 = 1 << 30;

// SAFETY: `repr(C)`, integers only, and no padding.
unsafe impl Pod for abi::Layout {}
// SAFETY: as above.
unsafe impl Pod for abi::Container {}
// SAFETY: as above.
unsafe impl Pod for abi::Main {}
// SAFETY: as above.
unsafe impl Pod for ProcessLayout {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::NetworkLayout {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::Constants {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::Destination {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::Route {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::Watched {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::ServicePort {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::Counts {}
// SAFETY: as above.
unsafe impl Pod for traffic_abi::ClosedPorts {}

/// Where in the kernel the probes see an exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitHook {
    /// `sched_process_exit`, where it fires before the process's memory is freed.
    TracepointEarly,
    /// The entry of `taskstats_exit`, which is as early.
    Fentry,
    /// `sched_process_exit`, wherever it fires.
    TracepointLate,
}

impl ExitHook {
    /// Best first.
    pub const LADDER: &[Self] = &[Self::TracepointEarly, Self::Fentry, Self::TracepointLate];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::TracepointEarly => "tracepoint_early",
            Self::Fentry => "fentry",
            Self::TracepointLate => "tracepoint_late",
        }
    }

    fn fix(self) -> &'static str {
        match self {
            Self::TracepointEarly => "none needed if fentry attaches; else use Linux 6.16 or later",
            Self::Fentry | Self::TracepointLate => {
                "use Linux 6.16 or later, or a kernel with CONFIG_TASKSTATS and BPF trampolines; \
                 until then an exit is seen only once the process's memory is freed"
            }
        }
    }
}

/// What the probes need to know of the running kernel.
pub struct Kernel {
    layout: abi::Layout,
    has_early_tracepoint: bool,
    /// Only the counting of connections depends on this.
    network: Result<(traffic_abi::NetworkLayout, traffic_abi::Constants), Error>,
    /// Only the reports of processes depend on this.
    processes: Result<ProcessLayout, Error>,
}

impl Kernel {
    pub fn read() -> Result<Self, Error> {
        let bytes = std::fs::read(BTF_PATH);
        let bytes = bytes.map_err(|cause| Error::Btf(format!("{BTF_PATH}: {cause}")))?;
        let btf = Btf::parse(&bytes).ok_or_else(|| Error::Btf("its format is unknown".into()))?;
        let layout = abi::Layout::resolve(|path| match btf.offset(path) {
            Some(offset) => Ok(offset),
            // A kernel without IPv6 has no socket of which this would be read.
            None if path.ends_with("skc_v6_rcv_saddr") => Ok(0),
            None => Err(Error::KernelLacks(path)),
        })?;
        Ok(Self {
            layout,
            network: network::read(&btf),
            processes: ProcessLayout::resolve(|path| {
                btf.offset(path).ok_or(Error::KernelLacks(path))
            }),
            // The tracepoint gained `group_dead` in the release that moved it.
            has_early_tracepoint: btf.tracepoint_arguments("sched_process_exit") >= Some(2),
        })
    }
}

pub fn check_architecture() -> Result<(), Error> {
    let fits = cfg!(all(target_endian = "little", target_pointer_width = "64"));
    fits.then_some(()).ok_or(Error::Architecture)
}

pub fn check_capabilities() -> Result<(), Error> {
    // If they cannot be read, the kernel will say whether they suffice.
    let held = capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective);
    let has = |capability| held.intersects(capability | CapabilitySet::SYS_ADMIN);
    match (has(CapabilitySet::BPF), has(CapabilitySet::PERFMON)) {
        (true, true) => Ok(()),
        (true, false) => Err(Error::Capabilities("CAP_PERFMON")),
        (false, true) => Err(Error::Capabilities("CAP_BPF")),
        (false, false) => Err(Error::Capabilities("CAP_BPF and CAP_PERFMON")),
    }
}

/// What came of attaching the probes.
pub struct Attached {
    pub hook: ExitHook,
    /// An error if the probes that count connections are left out.
    pub traffic: Result<(), Error>,
    /// An error if processes cannot be reported. Their probes are loaded only on demand.
    pub processes: Result<(), Error>,
}

/// Attaches every probe, with the first of `hooks` that works. Dropping the result detaches them.
pub fn attach(tree: &Tree, ring_kib: u32, hooks: &[ExitHook]) -> Result<(Ebpf, Attached), Error> {
    check_architecture()?;
    check_capabilities()?;
    let _trim = TrimHeap::when_dropped();
    let kernel = Kernel::read()?;
    let page = u32::try_from(rustix::param::page_size()).unwrap_or(MAX_RING_BYTES);
    let ring_bytes = ring_kib.saturating_mul(1024).clamp(page, MAX_RING_BYTES);
    let mut loader = EbpfLoader::new();
    if let Ok((layout, constants)) = &kernel.network {
        loader
            .override_global("NETWORK_LAYOUT", layout, true)
            .override_global("CONSTANTS", constants, true);
    }
    if let Ok(layout) = &kernel.processes {
        loader.override_global("PROCESS_LAYOUT", layout, true);
    }
    let mut ebpf = loader
        .btf(None)
        .override_global("LAYOUT", &kernel.layout, true)
        .override_global("ROOT", &tree.root_id()?, true)
        .map_max_entries("RECORDS", ring_bytes.next_power_of_two())
        .load(OBJECT)
        .map_err(|error| Error::bpf("create the BPF maps", &error))?;
    // Read only now that the loader's own copy is freed: each takes some 20 MiB.
    let btf = aya::Btf::from_sys_fs().map_err(|error| Error::Btf(error.to_string()))?;

    for (name, target) in [(PROCESSES, "task"), (LISTENERS, "task_file")] {
        with_program(&mut ebpf, name, |iter: &mut Iter| iter.load(target, &btf))?;
    }
    let hook = attach_exit(&mut ebpf, &kernel, &btf, hooks)?;
    let traffic = kernel.network.and_then(|_| attach_traffic(&mut ebpf, &btf));
    if traffic.is_err() {
        attach_tracepoint(&mut ebpf, "ew_socket", SOCKET_STATE)?;
    }
    for (name, tracepoint) in TRACEPOINTS {
        attach_tracepoint(&mut ebpf, name, tracepoint)?;
    }
    if let Err(error) = tuning::shorten_time_slice() {
        info!(%error, "cannot shorten the time slice, so an exit may wait for a busy core");
    }
    let load_callers = |iter: &mut Iter| iter.load("task_file", &btf);
    let processes = kernel
        .processes
        .and_then(|_| with_program(&mut ebpf, CALLERS, load_callers));
    Ok((
        ebpf,
        Attached {
            hook,
            traffic,
            processes,
        },
    ))
}

/// Attaches both or neither. `ew_connection` does the work of `ew_socket` too.
fn attach_traffic(ebpf: &mut Ebpf, btf: &aya::Btf) -> Result<(), Error> {
    let mut attach = |name, tracepoint| {
        with_program(ebpf, name, |probe: &mut BtfTracePoint| {
            probe.load(tracepoint, btf)?;
            probe.attach().map(drop)
        })
    };
    attach("ew_drop", "kfree_skb")?;
    attach("ew_connection", SOCKET_STATE).inspect_err(|_| {
        let _ = with_program(ebpf, "ew_drop", |probe: &mut BtfTracePoint| probe.unload());
    })
}

fn attach_exit(
    ebpf: &mut Ebpf,
    kernel: &Kernel,
    btf: &aya::Btf,
    hooks: &[ExitHook],
) -> Result<ExitHook, Error> {
    const STEPPING_DOWN: &str = "exit hook unavailable, stepping down";
    let mut failure = Error::KernelLacks("exit hook to try");
    for &hook in hooks {
        let attached = match hook {
            ExitHook::TracepointEarly if !kernel.has_early_tracepoint => {
                Err(Error::KernelLacks("early sched_process_exit tracepoint"))
            }
            ExitHook::TracepointEarly | ExitHook::TracepointLate => {
                attach_tracepoint(ebpf, "ew_exit", "sched_process_exit")
            }
            ExitHook::Fentry => with_program(ebpf, "ew_exit_fentry", |probe: &mut FEntry| {
                probe.load("taskstats_exit", btf)?;
                probe.attach().map(drop)
            }),
        };
        let Err(error) = attached else {
            return Ok(hook);
        };
        let (exit_hook, cause, fix) = (hook.as_str(), error.to_string(), hook.fix());
        match hook {
            // Most kernels lack it, and the next hook is as good.
            ExitHook::TracepointEarly => info!(exit_hook, cause, fix, "{STEPPING_DOWN}"),
            _ => warn!(exit_hook, cause, fix, "{STEPPING_DOWN}"),
        }
        failure = error;
    }
    Err(failure)
}

pub fn attach_tracepoint(ebpf: &mut Ebpf, name: &str, tracepoint: &str) -> Result<(), Error> {
    with_program(ebpf, name, |probe: &mut RawTracePoint| {
        probe.load()?;
        probe.attach(tracepoint).map(drop)
    })
}

pub fn with_program<'a, P: 'a, T>(
    ebpf: &'a mut Ebpf,
    name: &str,
    action: impl FnOnce(&'a mut P) -> Result<T, ProgramError>,
) -> Result<T, Error>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    let program = ebpf.program_mut(name).ok_or(ProgramError::NotLoaded);
    program
        .and_then(|program| action(program.try_into()?))
        .map_err(|error| Error::bpf(format!("attach the probe {name}"), &error))
}
