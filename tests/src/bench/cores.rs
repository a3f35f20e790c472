//! On a real cluster the control plane has machines of its own. Here it shares the node's cores, and
//! an exit sets the runtime to work on them just as the patch arrives.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, setpriority_process};

/// As `/proc` cuts their names. `measure` is the benchmark, which watches and sends the bare patches.
const CONTROL_PLANE: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller", "measure"];

/// While it lives, the scheduler serves the control plane before the kubelet and the runtime.
pub struct ControlPlaneFirst;

impl ControlPlaneFirst {
    pub fn apply() -> Self {
        renice(-20);
        Self
    }
}

impl Drop for ControlPlaneFirst {
    fn drop(&mut self) {
        renice(0);
    }
}

/// `/proc` is the node's own, so it lists no other program of these names.
fn renice(niceness: i32) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut changed = 0;
    for process in entries(Path::new("/proc")).map(|entry| entry.path()) {
        let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
        if CONTROL_PLANE.contains(&name.trim_end()) {
            let threads = entries(&process.join("task"));
            let ids = threads
                .filter_map(|thread| Pid::from_raw(thread.file_name().to_str()?.parse().ok()?));
            changed += ids
                .filter(|id| setpriority_process(Some(*id), niceness).is_ok())
                .count();
        }
    }
    assert!(
        changed >= CONTROL_PLANE.len(),
        "changing priorities needs CAP_SYS_NICE"
    );
}
