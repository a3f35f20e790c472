//! Every metric's name, type, labels and meaning. Names and labels are public: add, never change.

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    /// With its buckets' upper bounds, short of infinity.
    Histogram(&'static [f64]),
}

pub struct Description {
    pub name: &'static str,
    pub kind: Kind,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

macro_rules! families {
    ($($member:ident: $kind:expr, $name:literal, [$($label:ident),*], $help:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Family { $($member,)+ }

        impl Family {
            pub const ALL: &[Self] = &[$(Self::$member,)+];

            pub fn describe(self) -> Description {
                use Kind::*;
                match self {
                    $(Self::$member => Description {
                        name: $name,
                        kind: $kind,
                        labels: &[$(stringify!($label)),*],
                        help: $help,
                    },)+
                }
            }
        }
    };
}

const API_ROUND_TRIP: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];
const REACTION: &[f64] = &[0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005, 0.025, 0.1];
const SHUTDOWN: &[f64] = &[0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 600.0];
/// An alert reads the bucket 0.8.
const SHARE: &[f64] = &[0.1, 0.25, 0.5, 0.8, 0.95];

families! {
    Exits: Counter, "exitwatch_container_exits_total",
        [namespace, workload, container, role, exit_code, cause],
        "Container exits, each counted once.";
    Withdrawals: Counter, "exitwatch_withdrawals_total", [namespace, workload, trigger, result],
        "Decisions to take a pod out of its Services.";
    Findings: Counter, "exitwatch_findings_total", [namespace, workload, container, reason],
        "Findings, whether or not their Event was rate-limited.";
    ShutdownTime: Histogram(SHUTDOWN), "exitwatch_shutdown_seconds", [namespace, workload],
        "From the start of a pod's stop to its last container's exit.";
    GraceUsed: Histogram(SHARE), "exitwatch_grace_period_used_ratio", [namespace, workload],
        "Shutdown time as a share of the grace period.";

    WithdrawalTime: Histogram(API_ROUND_TRIP), "exitwatch_withdrawal_seconds", [trigger],
        "From the kernel's event to the API server's reply.";
    ReactionTime: Histogram(REACTION), "exitwatch_reaction_seconds", [],
        "From the kernel's event to the request being sent.";
    ReadyAvoided: Histogram(SHUTDOWN), "exitwatch_ready_avoided_seconds", [],
        "How much longer the kubelet would have left a withdrawn pod Ready. Terminating pods are left out.";
    Reverts: Counter, "exitwatch_reverts_total", [],
        "Times that a withdrawn pod was set Ready again.";

    Build: Gauge, "exitwatch_build_info", [version], "The daemon's version.";
    Source: Gauge, "exitwatch_source_info", [source], "Where exits are seen.";
    ExitHook: Gauge, "exitwatch_exit_hook_info", [hook], "The kernel hook that reports exits.";
    LostKernelEvents: Counter, "exitwatch_lost_kernel_events_total", [],
        "Kernel events that did not fit in the ring buffer.";
    Dropped: Counter, "exitwatch_queue_dropped_total", [queue], "Items dropped by a full queue.";
    ApiErrors: Counter, "exitwatch_api_errors_total", [call, error],
        "Failed calls to the API server.";
    WatchAge: Gauge, "exitwatch_watch_age_seconds", [call], "Time since a watch last showed life.";
    ConsulErrors: Counter, "exitwatch_consul_errors_total", [],
        "Queries to Consul that gave no usable answer.";
    Pods: Gauge, "exitwatch_tracked_pods", [], "Pods that the daemon holds state for.";
    Containers: Gauge, "exitwatch_tracked_containers", [],
        "Containers that the daemon holds state for.";
    MapEntries: Gauge, "exitwatch_bpf_map_entries", [], "Entries in the daemon's BPF maps.";
    Series: Gauge, "exitwatch_series", [], "Series with a workload label.";
    SeriesLimit: Gauge, "exitwatch_series_limit", [], "The cap on series with a workload label.";
    Overflow: Counter, "exitwatch_series_overflow_total", [metric],
        "Samples left uncounted because their series would have passed the cap.";

    Memory: Gauge, "process_resident_memory_bytes", [], "Resident memory.";
    OpenFiles: Gauge, "process_open_fds", [], "Open file descriptors.";
    Cpu: Counter, "process_cpu_seconds_total", [], "User and system CPU time.";
    StartTime: Gauge, "process_start_time_seconds", [], "When the daemon started, in Unix time.";
}

impl Family {
    /// Whether its series come and go with workloads, and so start at 0, expire and are capped.
    pub fn is_per_workload(self) -> bool {
        self.describe().labels.contains(&"workload")
    }

    pub fn bounds(self) -> &'static [f64] {
        match self.describe().kind {
            Kind::Histogram(bounds) => bounds,
            Kind::Counter | Kind::Gauge => &[],
        }
    }

    /// How many series Prometheus stores for one set of labels.
    pub fn width(self) -> usize {
        match self.bounds().len() {
            0 => 1,
            // The infinite bucket, the sum and the count.
            bounds => bounds + 3,
        }
    }
}
