//! Furnishes the new namespaces, so that nothing the node writes reaches the machine.

use std::ffi::CString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};

use super::{ADDRESS, NAME, SERVICE_NETWORK};
use crate::shell::CommandExt;

/// The node's own files, and the working folder of its components.
pub const HOME: &str = "/run/node";

/// The kubelet insists on these machine-wide settings, so it gets private copies.
const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

pub fn prepare() -> Result<()> {
    rustix::system::sethostname(NAME.as_bytes())?;
    mounts().context("cannot set up the node's mounts")?;
    network().context("cannot set up the node's network")
}

fn mounts() -> Result<()> {
    let recursive = MountPropagationFlags::REC;
    mount_change("/", MountPropagationFlags::PRIVATE | recursive)?;
    mount_new("tmpfs", "/run", "mode=755")?;
    mount_new("tmpfs", "/var/log", "mode=755")?;
    for folder in ["upper", "work", "manifests"] {
        fs::create_dir_all(Path::new(HOME).join(folder))?;
    }
    let layers = format!("lowerdir=/var/lib,upperdir={HOME}/upper,workdir={HOME}/work");
    mount_new("overlay", "/var/lib", &layers)?;
    // Small, so that a test can fill it. Images live apart, or pressure here would delete them.
    mount_new("tmpfs", "/var/lib/kubelet", "size=256m")?;
    mount_new("tmpfs", "/var/lib/containerd", "mode=755")?;
    for (name, value) in KUBELET_SYSCTLS {
        let real = Path::new("/proc/sys").join(name);
        let copy = Path::new(HOME).join(name.replace('/', "."));
        if real.exists() {
            fs::write(&copy, value)?;
            mount_bind(&copy, &real)?;
        }
    }
    Ok(mount_change(
        "/",
        MountPropagationFlags::SHARED | recursive,
    )?)
}

pub fn mount_new(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)?;
    let options = CString::new(options)?;
    mount(kind, target, kind, MountFlags::empty(), options.as_c_str())
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

/// `eth0` is a bridge with no ports: no packet can leave the node.
fn network() -> Result<()> {
    for line in [
        "link set lo up",
        "link add eth0 type bridge",
        &format!("address add {ADDRESS}/24 dev eth0"),
        "link set eth0 up",
        "route add default dev eth0",
    ] {
        Command::new("ip").args(line.split(' ')).run()?;
    }
    // Conntrack forgets what is dropped. If it kept an attempt on a Service that kube-proxy has yet
    // to route, the next client to get that port would not be routed either.
    let unrouted = format!("-t mangle -A POSTROUTING -d {SERVICE_NETWORK} -j DROP");
    Command::new("iptables").args(unrouted.split(' ')).run()?;
    Ok(fs::write("/proc/sys/net/ipv4/ip_forward", "1")?)
}
