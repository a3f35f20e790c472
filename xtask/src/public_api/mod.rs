//! Keeps the daemon's public API: nothing released is lost, and nothing is added by accident.

mod index;
mod listing;
mod signatures;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{CommandExt, cargo, target_dir, workspace};

/// The API of the last release.
const RELEASED: &str = "xtask/public-api/released.txt";
/// What has been made public since. These lines may still change.
const ADDED: &str = "xtask/public-api/added.txt";
const RUSTDOC_FLAGS: &str =
    "-Z unstable-options --output-format json --document-hidden-items --cap-lints allow";

type Lines = BTreeSet<String>;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Record what has been made public since the last release
    #[arg(long)]
    record: bool,
    /// Record all of today's API as released, so that it can never be lost
    #[arg(long, conflicts_with = "record")]
    release: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (json, released) = (rustdoc_json()?, read(RELEASED)?);
    let added = additions(&json, &released)?;
    if args.release {
        write(RELEASED, &listing::of(&json, &Lines::new())?)?;
        write(ADDED, &Lines::new())
    } else if args.record {
        write(ADDED, &added)
    } else {
        check_recorded(&added, &read(ADDED)?)?;
        let (released, added) = (released.len(), added.len());
        eprintln!("public API: {released} released lines are kept, and {added} added");
        Ok(())
    }
}

/// Fails if a released line is gone.
fn additions(json: &Value, released: &Lines) -> Result<Lines> {
    let current = listing::of(json, released)?;
    let lost = prefixed("-", released, &current);
    ensure!(
        lost.is_empty(),
        "released items were lost or changed:{lost}\nKeep each at its path with its signature. \
         After a rename, leave a re-export or a deprecated alias at the old path."
    );
    Ok(&current - released)
}

fn check_recorded(added: &Lines, recorded: &Lines) -> Result<()> {
    let changes = prefixed("-", recorded, added) + &prefixed("+", added, recorded);
    ensure!(
        changes.is_empty(),
        "the public API differs from {ADDED}:{changes}\nMake new items pub(crate) unless another \
         crate needs them. Then run `cargo xtask public-api --record`."
    );
    Ok(())
}

/// The lines that are in `these` and not in `those`.
fn prefixed(sign: &str, these: &Lines, those: &Lines) -> String {
    let lines = these.difference(those);
    lines.map(|line| format!("\n{sign} {line}")).collect()
}

fn rustdoc_json() -> Result<Value> {
    // JSON output is unstable. Set for all of cargo, RUSTC_BOOTSTRAP would rerun the build scripts
    // that watch it and rebuild their dependants, so a wrapper sets it for rustdoc only.
    let wrapper = target_dir().join("unstable-rustdoc");
    fs::create_dir_all(target_dir())?;
    fs::write(
        &wrapper,
        "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n",
    )?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;

    // An earlier run's file must not pass for this one's.
    let output = target_dir().join("doc/exitwatch.json");
    if output.exists() {
        fs::remove_file(&output)?;
    }
    cargo()
        .args("rustdoc --quiet --locked --package exitwatch --lib --".split(' '))
        .args(RUSTDOC_FLAGS.split(' '))
        .env("RUSTDOC", wrapper)
        .run()?;
    let text = fs::read(&output).with_context(|| format!("cannot read {}", output.display()))?;
    Ok(serde_json::from_slice(&text)?)
}

fn read(file: &str) -> Result<Lines> {
    let text = fs::read_to_string(workspace().join(file));
    let text = text.with_context(|| format!("cannot read {file}"))?;
    Ok(text.lines().map(String::from).collect())
}

fn write(file: &str, lines: &Lines) -> Result<()> {
    let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
    fs::write(workspace().join(file), text).with_context(|| format!("cannot write {file}"))
}
