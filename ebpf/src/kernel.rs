//! Kernel objects, read through offsets that the loader supplies. A read that faults gives zero.

use core::{ffi::c_void, ptr};

use aya_ebpf::helpers::{bpf_get_current_task, bpf_seq_write, generated};

use crate::abi::Layout;

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::UNSET;

/// Reads a global that the loader sets, which the compiler must not take for a constant.
#[inline(always)]
pub fn setting<T: Copy>(global: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { ptr::read_volatile(global) }
}

macro_rules! offset {
    ($field:ident) => {
        u64::from($crate::kernel::setting(&$crate::kernel::LAYOUT.$field))
    };
}

macro_rules! field {
    ($object:expr, $field:ident) => {
        $crate::kernel::read($object + $crate::kernel::offset!($field))
    };
}

pub(crate) use {field, offset};

/// `T` must be an integer or an array of them.
#[inline(always)]
pub fn read<T: Copy>(address: u64) -> T {
    let mut value = core::mem::MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address, and fills `value` with zeros if it faults.
    unsafe {
        let size = size_of::<T>() as u32;
        generated::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, address as _);
        value.assume_init()
    }
}

/// Copies a string with its NUL, cut to fit, and returns its length without the NUL.
#[inline(always)]
pub fn read_text<const N: usize>(address: u64, into: &mut [u8; N]) -> u64 {
    // SAFETY: the helper checks the address, and writes at most `N` bytes.
    let size = unsafe {
        generated::bpf_probe_read_kernel_str(into.as_mut_ptr().cast(), N as u32, address as _)
    };
    if size > 0 { size as u64 - 1 } else { 0 }
}

#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn process_id(self) -> u32 {
        field!(self.0, task_tgid)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field!(self.0, task_leader))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(field!(self.0, task_parent))
    }

    /// When its process began. An exec keeps this, even from a thread other than the leader.
    #[inline(always)]
    pub fn started(self) -> u64 {
        field!(self.leader().0, task_start_time)
    }

    #[inline(always)]
    pub fn signal(self) -> u64 {
        field!(self.0, task_signal)
    }

    /// Whether any thread of its process has yet to begin its exit.
    #[inline(always)]
    pub fn is_alive(self) -> bool {
        let threads: u32 = field!(self.signal(), signal_live);
        threads != 0
    }

    /// Whether this thread has begun its exit.
    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        const PF_EXITING: u32 = 4;
        let flags: u32 = field!(self.0, task_flags);
        flags & PF_EXITING != 0
    }

    /// How many times its ancestors had called exec when its process was forked.
    #[inline(always)]
    pub fn execs_before_fork(self) -> u32 {
        field!(self.leader().0, task_parent_execs)
    }

    /// Whether its process as a whole has been told to exit.
    #[inline(always)]
    pub fn is_group_exiting(self) -> bool {
        const SIGNAL_GROUP_EXIT: u32 = 4;
        let flags: u32 = field!(self.signal(), signal_flags);
        flags & SIGNAL_GROUP_EXIT != 0
    }

    #[inline(always)]
    pub fn css_set(self) -> u64 {
        field!(self.0, task_css_set)
    }

    #[inline(always)]
    pub fn cgroup(self) -> Cgroup {
        Cgroup(field!(self.css_set(), css_set_cgroup))
    }

    #[inline(always)]
    pub fn mount_namespace(self) -> u64 {
        let namespaces: u64 = field!(self.0, task_namespaces);
        field!(namespaces, namespaces_mount)
    }

    #[inline(always)]
    pub fn pid_namespace(self) -> u64 {
        const UPID_SIZE: u64 = 16;
        let pid: u64 = field!(self.leader().0, task_pid);
        let level: u32 = field!(pid, pid_level);
        let innermost = pid + offset!(pid_numbers) + UPID_SIZE * u64::from(level);
        field!(innermost, upid_namespace)
    }

    /// Process 1 of its PID namespace.
    #[inline(always)]
    pub fn init(self) -> Self {
        Self(field!(self.pid_namespace(), pid_namespace_init))
    }

    #[inline(always)]
    pub fn is_pid_one(self) -> bool {
        self.init().process_id() == self.process_id()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Cgroup(pub u64);

impl Cgroup {
    #[inline(always)]
    fn node(self) -> u64 {
        field!(self.0, cgroup_node)
    }

    /// The inode number of its directory, which is unique within one hierarchy only.
    #[inline(always)]
    pub fn id(self) -> u64 {
        field!(self.node(), node_id)
    }

    #[inline(always)]
    pub fn name(self) -> u64 {
        field!(self.node(), node_name)
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let css: u64 = field!(self.0, cgroup_parent_css);
        (css != 0).then(|| Self(field!(css, css_cgroup)))
    }

    #[inline(always)]
    pub fn is_v2(self) -> bool {
        let root: u64 = field!(self.0, cgroup_root);
        let hierarchy: u32 = field!(root, root_hierarchy);
        hierarchy == 0
    }
}

/// The context of an iterator program: its output, then its arguments, 8 bytes each.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Iteration(*const *const *mut c_void);

impl Iteration {
    /// Read as a number, since the verifier would hold a pointer to the kernel's own types.
    #[inline(always)]
    pub fn argument(self, index: u64) -> u64 {
        read(self.0 as u64 + 8 * (index + 1))
    }

    #[inline(always)]
    pub fn write<T>(self, row: &T) {
        // SAFETY: the context begins with `meta`, and that with `seq`. If the output is full, the
        // kernel calls the program again for the same object.
        unsafe {
            let output = **self.0;
            bpf_seq_write(
                output.cast(),
                ptr::from_ref(row).cast(),
                size_of::<T>() as u32,
            );
        }
    }
}
