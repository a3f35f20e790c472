//! The cache that all checkouts share, and the folders of programs in it.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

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
