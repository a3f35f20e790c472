//! Public names. They may gain members, and never lose or change them.

/// The pod condition that marks a withdrawal.
pub const WITHDRAWN: &str = "exitwatch.io/Withdrawn";

named! {
    /// Where exits are seen, best first.
    Source {
        Ebpf = "ebpf",
        Pidfd = "pidfd",
        Status = "status",
    }
}

named! {
    /// What a container is to its pod.
    Role {
        Main = "main",
        Sidecar = "sidecar",
        Init = "init",
    }
}

named! {
    /// Why a container ended.
    Cause {
        Completed = "completed",
        /// By the stop signal that it was sent, or with 128 plus that signal's number.
        Sigterm = "sigterm",
        Error = "error",
        Signal = "signal",
        Oom = "oom",
        /// By the runtime's SIGKILL at the end of the grace period.
        Deadline = "deadline",
        Unknown = "unknown",
    }
}

named! {
    /// The evidence on which a pod is withdrawn.
    Trigger {
        Exit = "exit",
        Listener = "listener",
        Probe = "probe",
        Stop = "stop",
    }
}

named! {
    /// How a withdrawal ended.
    Outcome {
        Applied = "applied",
        /// Observe mode: nothing was written.
        Observed = "observed",
        /// The pod changed or went before the patch could land.
        Superseded = "superseded",
        Failed = "failed",
    }
}
