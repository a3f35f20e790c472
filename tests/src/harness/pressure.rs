//! Node-pressure eviction, by filling the kubelet's small private disk.

use std::fs::{self, File};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::{NODE_NAME, Pod, cluster, wait_until};

const DISK: &str = "/var/lib/kubelet";
const FILLER: &str = "/var/lib/kubelet/filler";

/// While this lives, the kubelet evicts each pod that is not critical: one at a time, the lowest
/// priority first, after 10 to 20 s. It needs an exclusive lease.
pub struct DiskPressure(());

impl DiskPressure {
    /// Crosses the soft threshold, at which a pod has its own grace period.
    pub fn soft() -> Self {
        Self::fill(60)
    }

    /// Crosses the kubelet's default hard threshold, at which a pod has 2 s.
    pub fn hard() -> Self {
        Self::fill(93)
    }

    fn fill(percent: u64) -> Self {
        let disk = statvfs(DISK).expect("the kubelet's disk");
        let file = File::create(FILLER).expect("a writable disk");
        let size = disk.f_blocks * disk.f_frsize * percent / 100;
        fallocate(file, FallocateFlags::empty(), 0, size).expect("room on the disk");
        Self(())
    }
}

impl Drop for DiskPressure {
    fn drop(&mut self) {
        let _ = fs::remove_file(FILLER);
    }
}

impl Pod {
    /// Keeps the node under pressure until the kubelet starts to evict this pod. Any other pod
    /// that is to stay must be [critical](super::Manifest::critical).
    #[track_caller]
    pub fn evict_by_pressure(&self) {
        let _pressure = DiskPressure::soft();
        wait_until(&format!("the kubelet to evict {}", self.name), || {
            let events = self.all_events();
            events.iter().any(|event| event.reason == "Evicted")
        });
    }
}

/// The kubelet refuses new pods until it has seen the pressure go.
#[track_caller]
pub fn wait_until_relieved() {
    wait_until("the node's disk pressure to end", || {
        let node = cluster::get(&format!("/api/v1/nodes/{NODE_NAME}"));
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        conditions.any(|c| c["type"] == "DiskPressure" && c["status"] == "False")
            && node["spec"]["taints"].is_null()
    });
}
