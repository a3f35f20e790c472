//! Packages from conda-forge.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::{Prefix, cache_dir, cached};
use crate::shell::{CommandExt, find_program};

/// The quickest first. They take the same arguments.
const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

pub fn conda_installer() -> Result<PathBuf> {
    INSTALLERS.into_iter().find_map(find_program).context(
        "none of `micromamba`, `mamba` and `conda` is on PATH: install one, as \
         https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html shows",
    )
}

/// conda-forge packages, such as `rust-src=1.95.0`, cached as `name`.
pub fn conda(name: &str, specs: &[&str]) -> Result<Prefix> {
    cached(&format!("conda/{name}"), |root| {
        let own = cache_dir()?.join("mamba");
        Command::new(conda_installer()?)
            .args(["create", "--quiet", "--yes"])
            .args(["--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(root)
            .args(specs)
            // These keep our downloads out of the user's own installation.
            .env("CONDA_PKGS_DIRS", own.join("pkgs"))
            .env("CONDA_REGISTER_ENVS", "false")
            .env("MAMBA_ROOT_PREFIX", own)
            .read()
            .map(drop)
    })
}
