//! Programs fetched by package name and unpacked into a cache that all checkouts share.
//! Nothing is installed on the machine.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{CommandExt, require};

/// A folder that holds unpacked packages.
pub struct Prefix {
    pub root: PathBuf,
}

impl Prefix {
    /// Where its programs are.
    pub fn bin_dirs(&self) -> Vec<PathBuf> {
        self.existing(&["bin", "sbin", "usr/bin", "usr/sbin"])
    }

    /// Where Debian puts shared libraries. conda-forge's programs find their own.
    pub fn library_dirs(&self) -> Vec<PathBuf> {
        let lib = format!("lib/{}-linux-gnu", env::consts::ARCH);
        self.existing(&[&lib, &format!("usr/{lib}")])
    }

    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let mut candidates = self.bin_dirs().into_iter().map(|dir| dir.join(name));
        candidates
            .find(|path| path.is_file())
            .with_context(|| format!("{} holds no program `{name}`", self.root.display()))
    }

    /// One of its programs, set up to find the libraries unpacked beside it.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(self.program(name)?);
        let libraries = self.library_dirs();
        if !libraries.is_empty() {
            command.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
        }
        Ok(command)
    }

    fn existing(&self, dirs: &[&str]) -> Vec<PathBuf> {
        let dirs = dirs.iter().map(|dir| self.root.join(dir));
        dirs.filter(|dir| dir.is_dir()).collect()
    }
}

/// `$XDG_CACHE_HOME/exitwatch`, or `~/.cache/exitwatch`.
pub fn cache_dir() -> Result<PathBuf> {
    let set = |name| env::var_os(name).filter(|value: &OsString| !value.is_empty());
    let base = set("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| set("HOME").map(|home| Path::new(&home).join(".cache")))
        .context("set HOME or XDG_CACHE_HOME, so that downloads have somewhere to go")?;
    Ok(base.join("exitwatch"))
}

/// The cache's folder `entry`, which `fill` is called to create unless an earlier call finished.
pub fn cached(entry: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Prefix> {
    let cache = cache_dir()?;
    let root = cache.join(entry);
    fs::create_dir_all(root.parent().unwrap_or(&cache))
        .with_context(|| format!("cannot create the cache {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{entry}.lock")))?;
    lock.lock()?;
    let complete = root.join(".complete");
    if !complete.exists() {
        eprintln!("Fetching {entry} into {}", cache.display());
        if root.exists() {
            fs::remove_dir_all(&root)?;
        }
        fill(&root).with_context(|| format!("cannot fetch {entry}"))?;
        File::create(complete)?;
    }
    Ok(Prefix { root })
}

/// conda-forge packages, such as `rust-src=1.95.0`, cached as `name`.
pub fn conda(name: &str, specs: &[&str]) -> Result<Prefix> {
    cached(&format!("conda/{name}"), |root| {
        let micromamba = require(
            "micromamba",
            "see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
        )?;
        Command::new(micromamba)
            .args(["create", "--quiet", "--yes", "--root-prefix"])
            .arg(cache_dir()?.join("mamba"))
            .args(["--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(root)
            .args(specs)
            .read()
            .map(drop)
    })
}

/// Debian packages, with whichever of their dependencies the machine lacks, cached as `name`.
pub fn debian(name: &str, packages: &[&str]) -> Result<Prefix> {
    cached(&format!("deb/{name}"), |root| {
        unpack_with_dependencies(&[], packages, root)
    })
}

/// Debian packages with all their dependencies, as a root file system needs them.
pub fn unpack_debian_root(packages: &[&str], root: &Path) -> Result<()> {
    let nothing_installed = ["--option", "Dir::State::status=/dev/null"];
    // The machine's own cache must not be rebuilt from that pretence.
    let no_cache = ["--option", "Dir::Cache::pkgcache="];
    unpack_with_dependencies(&[nothing_installed, no_cache].concat(), packages, root)
}

fn unpack_with_dependencies(apt_options: &[&str], packages: &[&str], root: &Path) -> Result<()> {
    let plan = apt_get()?
        .args(apt_options)
        .args(["install", "--simulate", "--no-install-recommends"])
        .args(packages)
        .read()
        .context(STALE_LISTS)?;
    let lacking = plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    let mut all: Vec<&str> = lacking.chain(packages.iter().copied()).collect();
    all.sort_unstable();
    all.dedup();
    unpack(apt_options, &all, root)
}

/// Exactly these Debian packages, without their dependencies, cached as `name`.
pub fn debian_alone(name: &str, packages: &[&str]) -> Result<Prefix> {
    cached(&format!("deb/{name}"), |root| unpack(&[], packages, root))
}

const STALE_LISTS: &str = "apt cannot supply the packages; `apt-get update` may fix that";

fn apt_get() -> Result<Command> {
    require("apt-get", "this task needs Debian 12 or a relative of it").map(Command::new)
}

fn unpack(apt_options: &[&str], packages: &[&str], root: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    apt_get()?
        .args(apt_options)
        .arg("download")
        .args(packages)
        .current_dir(&downloads)
        .read()
        .context(STALE_LISTS)?;
    for archive in fs::read_dir(&downloads)? {
        Command::new("dpkg-deb")
            .arg("--extract")
            .arg(archive?.path())
            .arg(root)
            .run()?;
    }
    Ok(())
}
