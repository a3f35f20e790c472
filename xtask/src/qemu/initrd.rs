//! Packs a guest's whole file system: BusyBox, the programs and a script.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::build::Programs;
use super::guest::Arch;
use crate::shell::CommandExt;

const INITTAB: &str = "\
::sysinit:/bin/sh /script
::sysinit:/bin/busybox reboot -f
";

pub fn pack(folder: &Path, arch: Arch, programs: &Programs, script: &str) -> Result<PathBuf> {
    let root = folder.join("root");
    for name in ["bin", "dev", "etc", "proc", "run/cgroup-v1", "sys", "tmp"] {
        fs::create_dir_all(root.join(name))?;
    }
    fs::copy(arch.busybox()?, root.join("bin/busybox"))?;
    for name in ["init", "bin/sh", "bin/mount", "bin/uname"] {
        symlink("/bin/busybox", root.join(name))?;
    }
    fs::write(root.join("etc/inittab"), INITTAB)?;
    fs::write(root.join("script"), script)?;
    let daemon = programs.daemon.iter().map(|daemon| (daemon, "exitwatch"));
    for (program, name) in daemon.chain([(&programs.tests, "tests")]) {
        fs::copy(program, root.join(name)).with_context(|| program.display().to_string())?;
        // The programs for arm64 are static.
        if arch == Arch::Amd64 {
            copy_libraries(program, &root)?;
        }
    }

    let (list, archive) = (folder.join("list"), folder.join("initrd"));
    let own_busybox = Arch::Amd64.busybox()?;
    let in_root = |arguments: &[&str]| {
        let mut command = Command::new(&own_busybox);
        command.args(arguments).current_dir(&root);
        command
    };
    fs::write(&list, in_root(&["find", "."]).read()?)?;
    in_root(&["cpio", "-o", "-H", "newc"])
        .stdin(File::open(list)?)
        .stdout(File::create(&archive)?)
        .run()?;
    Ok(archive)
}

fn copy_libraries(program: &Path, root: &Path) -> Result<()> {
    let libraries = Command::new("ldd").arg(program).read()?;
    for library in libraries.split_whitespace() {
        if let Some(relative) = library.strip_prefix('/') {
            let copy = root.join(relative);
            fs::create_dir_all(copy.parent().unwrap_or(root))?;
            fs::copy(library, copy)?;
        }
    }
    Ok(())
}
