//! Runs the daemon's kernel tests on Debian's kernels, in virtual machines with pure cgroup v2.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell::{CommandExt, cargo};
use crate::{emulator, packages};

/// Each series, with the package that depends on its newest build.
const KERNELS: [(&str, &str); 2] = [
    ("6.1", "linux-image-cloud-amd64"),
    ("6.12", "linux-image-6.12-cloud-amd64"),
];
/// The variables of each run, and the tests that it takes by default. Neither kernel has the early
/// tracepoint, so the first run steps down to fentry.
const RUNS: [(&str, &str); 2] = [
    ("", ""),
    ("EXITWATCH_TEST_EXIT_HOOK=tracepoint_late", "exits::"),
];
const TIME_LIMIT: &str = "20m";

#[derive(clap::Args, Default)]
pub struct Args {
    /// Boot this kernel only
    #[arg(long, value_parser = KERNELS.map(|(series, _)| series))]
    kernel: Option<String>,
    /// Run this build of daemon/tests/kernel, and compile nothing
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Run only the tests whose names hold this
    #[arg(value_parser = test_name)]
    filter: Option<String>,
}

fn test_name(text: &str) -> Result<String, &'static str> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "_:".contains(c);
    let name = text.chars().all(fits).then(|| text.to_owned());
    name.ok_or("a test's name has only letters, digits, `_` and `:`")
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the virtual machines are x86-64, and run this machine's build of the tests"
    );
    let tests = args.binary.map_or_else(build_tests, Ok)?;
    let folder = tempfile::tempdir()?;
    let initrd = initrd(folder.path(), &tests, args.filter.as_deref())?;
    for (series, package) in KERNELS {
        if args.kernel.as_deref().is_none_or(|only| only == series) {
            boot(&kernel(series, package)?, &initrd)
                .with_context(|| format!("the kernel tests failed on Linux {series}"))?;
        }
    }
    Ok(())
}

fn build_tests() -> Result<PathBuf> {
    let messages = cargo()
        .args(["test", "--workspace", "--test", "kernel"])
        // Each test parses the kernel's BTF, which unoptimised and emulated takes seconds.
        .args(["--config", "profile.dev.package.aya-obj.opt-level=2"])
        .args(["--no-run", "--message-format", "json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .read()?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        (message["target"]["name"] == "kernel").then_some(())?;
        message["executable"].as_str().map(PathBuf::from)
    };
    let found = messages.lines().find_map(executable);
    found.context("cargo built no kernel tests")
}

fn kernel(series: &str, package: &str) -> Result<PathBuf> {
    let depends = packages::debian_dependencies("amd64", package)?;
    let image = depends
        .iter()
        .find(|word| word.starts_with(&format!("linux-image-{series}.")))
        .with_context(|| format!("{package} is not of Linux {series} here: use Debian 12"))?;
    let prefix = packages::debian_alone(&format!("linux-{series}"), &[image])?;
    let mut files = fs::read_dir(prefix.root.join("boot"))?.flatten();
    let kernel = files.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"));
    Ok(kernel.context("the package holds no kernel")?.path())
}

fn inittab(filter: Option<&str>) -> String {
    let setup = [
        "mount -t proc proc /proc",
        "mount -t sysfs sysfs /sys",
        "mount -t devtmpfs dev /dev",
        "mount -t cgroup2 cgroup2 /sys/fs/cgroup",
        "cp /controllers /sys/fs/cgroup/cgroup.subtree_control",
        // With no controller, and elsewhere: only the test of v1 nodes looks at it.
        "mount -t cgroup -o none,name=test cgroup /run/cgroup-v1",
        "uname -r",
    ];
    let runs = RUNS.map(|(variables, default)| {
        let filter = filter.unwrap_or(default);
        format!("env {variables} /tests --color never {filter}")
    });
    let commands = setup.map(String::from).into_iter().chain(runs);
    let commands = commands.chain(["reboot -f".into()]);
    commands
        .map(|command| format!("::sysinit:/bin/busybox {command}\n"))
        .collect()
}

fn initrd(folder: &Path, tests: &Path, filter: Option<&str>) -> Result<PathBuf> {
    let busybox = packages::debian_alone("busybox", &["busybox-static"])?;
    let busybox = busybox.program("busybox")?;
    let root = folder.join("root");
    for name in ["bin", "dev", "etc", "proc", "run/cgroup-v1", "sys", "tmp"] {
        fs::create_dir_all(root.join(name))?;
    }
    fs::copy(&busybox, root.join("bin/busybox"))?;
    for name in ["init", "bin/sh"] {
        symlink("/bin/busybox", root.join(name))?;
    }
    fs::write(root.join("etc/inittab"), inittab(filter))?;
    fs::write(root.join("controllers"), "+memory")?;
    fs::copy(tests, root.join("tests")).with_context(|| tests.display().to_string())?;
    let libraries = Command::new("ldd").arg(tests).read()?;
    for library in libraries.split_whitespace() {
        if let Some(relative) = library.strip_prefix('/') {
            let copy = root.join(relative);
            fs::create_dir_all(copy.parent().unwrap_or(&root))?;
            fs::copy(library, copy)?;
        }
    }

    let (list, archive) = (folder.join("list"), folder.join("initrd"));
    let in_root = |arguments: &[&str]| {
        let mut command = Command::new(&busybox);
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

fn boot(kernel: &Path, initrd: &Path) -> Result<()> {
    let qemu = emulator::command("x86_64")?;
    let mut machine = Command::new("timeout");
    machine
        .args(["--foreground", TIME_LIMIT])
        .arg(qemu.get_program());
    machine.envs(
        qemu.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    machine
        .args(qemu.get_args())
        .args(["-smp", "2", "-m", "1024", "-serial", "stdio"])
        .args([
            "-append",
            "console=ttyS0 loglevel=1 panic=-1 mitigations=off",
        ])
        .arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initrd);
    let mut machine = machine
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut passed = 0;
    let console = machine.stdout.take().context("QEMU has no output")?;
    for line in BufReader::new(console).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        let result = line.strip_prefix("test result: ok. ");
        passed += usize::from(result.is_some_and(|counts| !counts.starts_with("0 passed")));
    }
    let status = machine.wait()?;
    ensure!(
        status.success(),
        "QEMU failed, or ran over {TIME_LIMIT} ({status})"
    );
    ensure!(
        passed == RUNS.len(),
        "{passed} of {} runs passed",
        RUNS.len()
    );
    Ok(())
}
