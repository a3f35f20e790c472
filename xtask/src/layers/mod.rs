//! Checks that the daemon's modules import in one direction, and that its core does no I/O.

mod cycles;
mod imports;
mod order;
mod paths;
mod purity;
mod source;
#[cfg(test)]
mod tests;

use std::fs;

use anyhow::{Result, ensure};

use crate::shell::workspace;
use source::Crate;

pub fn run() -> Result<()> {
    let src = workspace().join("daemon/src");
    let daemon = Crate::read(&|file| fs::read_to_string(src.join(file)).ok())?;
    let problems = problems(&daemon);
    for problem in &problems {
        eprintln!("{problem}");
    }
    ensure!(
        problems.is_empty(),
        "daemon/src breaks the rules in xtask/src/layers (problems: {})",
        problems.len()
    );
    eprintln!("layers: {} modules are in order", daemon.modules.len());
    Ok(())
}

fn problems(daemon: &Crate) -> Vec<String> {
    let imports = imports::all(daemon);
    let mut problems = purity::problems(&imports);
    problems.extend(order::problems(daemon, &imports));
    problems.extend(cycles::problems(&imports));
    problems.dedup();
    problems
}
