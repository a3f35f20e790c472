//! The virtual machines, and the Debian packages that they are made of.

use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::packages::{self, Prefix};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    /// As Debian names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// As `uname` and QEMU name it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn busybox(self) -> Result<PathBuf> {
        self.unpack("busybox", "busybox-static")?.program("busybox")
    }

    fn unpack(self, name: &str, package: &str) -> Result<Prefix> {
        let arch = self.name();
        packages::debian_foreign(&format!("{name}-{arch}"), arch, &[package])
    }
}

pub struct Guest {
    pub arch: Arch,
    pub series: &'static str,
    /// It depends on the newest build of the series.
    package: &'static str,
    /// The exit hook that the daemon must step down to. None of these has the early tracepoint.
    pub best_hook: &'static str,
}

pub const LATE_HOOK: &str = "tracepoint_late";

pub const GUESTS: [Guest; 3] = [
    Guest {
        arch: Arch::Amd64,
        series: "6.1",
        package: "linux-image-cloud-amd64",
        best_hook: "fentry",
    },
    Guest {
        arch: Arch::Amd64,
        series: "6.12",
        package: "linux-image-6.12-cloud-amd64",
        best_hook: "fentry",
    },
    Guest {
        arch: Arch::Arm64,
        series: "6.1",
        package: "linux-image-cloud-arm64",
        // On arm64, this release cannot attach fentry to a function of the kernel.
        best_hook: LATE_HOOK,
    },
];

impl Guest {
    pub fn kernel(&self) -> Result<PathBuf> {
        let (series, package) = (self.series, self.package);
        let depends = packages::debian_dependencies(self.arch.name(), package)?;
        let image = depends
            .iter()
            .find(|name| name.starts_with(&format!("linux-image-{series}.")))
            .with_context(|| format!("{package} is not of Linux {series} here: use Debian 12"))?;
        let prefix = self.arch.unpack(&format!("linux-{series}"), image)?;
        let mut files = fs::read_dir(prefix.root.join("boot"))?.flatten();
        let kernel = files.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"));
        Ok(kernel.context("the package holds no kernel")?.path())
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Linux {} on {}", self.series, self.arch.name())
    }
}
