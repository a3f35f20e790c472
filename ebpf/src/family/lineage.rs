//! Tells a container's own processes from those that the runtime puts beside them.

use crate::{
    abi::Family, cgroups::container_of, kernel::Task, maps::CONTAINERS,
    processes::container_of_main,
};

const MAX_GENERATIONS: usize = 16;

#[inline(always)]
pub fn family_of(container: u64) -> Option<&'static mut Family> {
    // SAFETY: the map is preallocated. A race between processors only miscounts a few records.
    unsafe { Some(&mut (*CONTAINERS.get_ptr_mut(container)?).family) }
}

/// Whether `task`, which is in a container, comes from `kubectl exec`, a probe or a hook.
#[inline(always)]
pub fn is_exec(mut task: Task, family: &Family) -> bool {
    let cgroup = task.cgroup();
    for _ in 0..MAX_GENERATIONS {
        let parent = task.parent();
        if parent.cgroup() != cgroup {
            break;
        }
        task = parent;
    }
    let (id, parent) = (task.process_id(), task.parent());
    if id == family.exited_main || container_of_main(task, id).is_some() {
        return false;
    }
    // With `hostPID`, an orphan goes to the runtime, which is the parent of what it starts too.
    let is_orphan = family.runtime_execs != 0
        && task.execs_before_fork() > family.runtime_execs
        && task.pid_namespace() == parent.pid_namespace();
    // With a shared PID namespace, it goes to the sandbox.
    !is_orphan && container_of(parent.cgroup()).is_none()
}
