//! The cgroup under which the node keeps its pods: the one thing that no namespace takes away.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use sha2::{Digest, Sha256};

use super::state;
use crate::shell::target_dir;

const MOUNT: &str = "/sys/fs/cgroup";
/// On cgroup v2, the kubelet needs the first four, and the others wherever the kernel has them.
const CONTROLLERS: [&str; 6] = ["cpu", "cpuset", "memory", "pids", "hugetlb", "io"];
/// Lists those that were enabled at the root for the node's sake.
const ENABLED_BY_US: &str = "controllers";

/// Differs between checkouts, so that their nodes do not meet.
pub fn name() -> String {
    let digest = Sha256::digest(target_dir().as_os_str().as_bytes());
    format!("exitwatch-{digest:.8x}")
}

pub fn check() -> Result<()> {
    for hierarchy in hierarchies()? {
        rustix::fs::access(&hierarchy, Access::WRITE_OK)
            .with_context(|| format!("the node needs a writable {}", hierarchy.display()))?;
    }
    if let Ok(offered) = controllers(Path::new(MOUNT), "cgroup.controllers") {
        let lacking = CONTROLLERS[..4]
            .iter()
            .filter(|name| !offered.contains(name));
        let lacking = Vec::from_iter(lacking);
        ensure!(
            lacking.is_empty(),
            "{MOUNT} lacks the controllers {lacking:?}"
        );
    }
    Ok(())
}

pub fn create() -> Result<()> {
    for hierarchy in hierarchies()? {
        let ours = hierarchy.join(name());
        fs::create_dir_all(&ours)
            .with_context(|| format!("the node needs a writable {}", hierarchy.display()))?;
        // A v1 cpuset starts with no CPU and no memory.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if let Ok(all) = fs::read(hierarchy.join(file)) {
                fs::write(ours.join(file), all)?;
            }
        }
    }
    match controllers(Path::new(MOUNT), "cgroup.controllers") {
        Ok(offered) => hand_down(&offered).context("cannot enable the node's cgroup controllers"),
        Err(_) => Ok(()),
    }
}

fn hand_down(offered: &[&str]) -> Result<()> {
    let root = Path::new(MOUNT);
    let enabled = controllers(root, "cgroup.subtree_control")?;
    let new = offered.iter().filter(|name| !enabled.contains(name));
    fs::write(
        state::path(ENABLED_BY_US),
        Vec::from_iter(new.copied()).join(" "),
    )?;
    let all = String::from_iter(offered.iter().map(|name| format!("+{name} ")));
    // systemd disables at the root what no unit uses, but cannot once a child has it enabled too.
    for cgroup in [root, &root.join(name())] {
        fs::write(cgroup.join("cgroup.subtree_control"), &all)?;
    }
    Ok(())
}

fn take_back() {
    let ours = fs::read_to_string(state::path(ENABLED_BY_US)).unwrap_or_default();
    for name in ours.split_whitespace() {
        // The kernel refuses if another cgroup has come to use it, and then it should stay.
        let _ = fs::write(
            Path::new(MOUNT).join("cgroup.subtree_control"),
            format!("-{name}"),
        );
    }
    let _ = fs::remove_file(state::path(ENABLED_BY_US));
}

/// Those of ours that a file of cgroup v2 lists.
fn controllers(cgroup: &Path, file: &str) -> io::Result<Vec<&'static str>> {
    let listed = fs::read_to_string(cgroup.join(file))?;
    let is_listed = |name: &&str| listed.split_whitespace().any(|word| word == *name);
    Ok(CONTROLLERS.into_iter().filter(is_listed).collect())
}

/// Waits for the last processes to leave, if need be.
pub fn remove() -> Result<()> {
    for hierarchy in hierarchies()? {
        let ours = hierarchy.join(name());
        state::wait_for(&format!("{} to empty", ours.display()), || {
            // A container caught half made is frozen, and under v1 cannot die until it thaws.
            thaw(&Path::new(MOUNT).join("freezer").join(name()));
            Ok((remove_tree(&ours).is_ok() || !ours.exists()).then_some(()))
        })?;
    }
    take_back();
    Ok(())
}

fn thaw(cgroup: &Path) {
    if fs::write(cgroup.join("freezer.state"), "THAWED").is_ok() {
        subfolders(cgroup).iter().flatten().for_each(|c| thaw(c));
    }
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for child in subfolders(cgroup)? {
        remove_tree(&child)?;
    }
    fs::remove_dir(cgroup)
}

fn hierarchies() -> Result<Vec<PathBuf>> {
    let mount = Path::new(MOUNT);
    if mount.join("cgroup.controllers").exists() {
        return Ok(vec![mount.to_owned()]);
    }
    subfolders(mount).with_context(|| format!("the node needs cgroups at {MOUNT}"))
}

fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(folders.map(|entry| entry.path()).collect())
}
