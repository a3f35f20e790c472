//! Gets exitwatch in each way that a user can, and sees each result withdraw a pod. Then
//! upgrades to it from the last release.

mod dockerfile;
mod trial;
mod upgrade;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::cluster::{Node, Options, Tools};
use crate::shell::{CommandExt, cargo, target_dir, workspace};
use crate::stages::Stages;
use crate::{image, prerequisites};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stages: Stages,
    #[command(flatten)]
    node: Options,
}

pub fn run(args: &Args) -> Result<()> {
    prerequisites::to_run(&args.node)?;
    if !args.stages.no_build {
        build()?;
    }
    if args.stages.build_only {
        return Ok(());
    }
    let node = Node::get(&args.node)?;
    node.import(&image::workload_tarballs())?;
    node.import(&[product("image.tar")])?;
    for way in ["from-git", "from-archive"] {
        let mut plugin = Command::new(product(way).join("bin/kubectl-exitwatch"));
        plugin.arg("--version").run()?;
        trial::on_the_node(&node, way, &product(way).join("bin/exitwatch"))?;
    }
    let chart = product("chart").join(format!("exitwatch-{VERSION}.tgz"));
    trial::by_chart(&node, &chart, dockerfile::IMAGE)?;
    upgrade::run(&node, &chart, &format!("{}:dev", dockerfile::IMAGE))
}

fn product(name: &str) -> PathBuf {
    target_dir().join("ship").join(name)
}

/// Shared by the builds, so that each dependency is compiled once for each profile. exitwatch
/// itself is always compiled again, since its files are newer or elsewhere each time.
fn build_dir() -> PathBuf {
    product("build")
}

/// Everything comes from a clone of the last commit, so a file that was never added is missed.
fn build() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let clone = outside.path().join("clone");
    Command::new("git")
        .args(["-c", "advice.detachedHead=false", "clone", "--quiet"])
        .args([workspace(), &clone])
        .run()?;
    fs::create_dir_all(build_dir())?;

    let url = format!("file://{}", clone.display());
    install(outside.path(), "from-git", &["--git", &url, "exitwatch"])?;
    dockerfile::build(&clone, &build_dir(), &product("image.tar"))?;

    cargo_in(&clone)
        .args(["package", "--locked", "--no-verify", "--package=exitwatch"])
        .run()?;
    let unpacked = format!("exitwatch-{VERSION}");
    Command::new("tar")
        .args(["--extract", "--touch", "--file"])
        .arg(build_dir().join(format!("package/{unpacked}.crate")))
        .current_dir(&outside)
        .run()?;
    install(outside.path(), "from-archive", &["--path", &unpacked])?;

    let tools = Tools::fetch(&Options::default())?;
    Command::new("helm")
        .envs(tools.environment()?)
        .args(["package", "charts/exitwatch", "--destination"])
        .arg(product("chart"))
        .current_dir(&clone)
        .run()?;
    upgrade::build()?;
    image::workloads()
}

fn install(folder: &Path, way: &str, source: &[&str]) -> Result<()> {
    cargo_in(folder)
        .args(["install", "--locked", "--force", "--root"])
        .arg(product(way))
        .args(source)
        .run()
}

/// cargo with stable Rust alone.
fn cargo_in(folder: &Path) -> Command {
    let mut cargo = cargo();
    cargo
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", build_dir())
        .env_remove("RUSTC_BOOTSTRAP")
        .env_remove("RUSTFLAGS");
    cargo
}
