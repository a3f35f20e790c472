//! Stays outside the node's namespaces, and cleans up once they are gone.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use anyhow::Result;

use super::{Options, cgroups, state};

/// Sent before the pipe closes, this keeps the node running.
pub const KEEP: &[u8] = b"keep";

pub fn run(options: &Options) -> Result<()> {
    let _lock = state::wait_for("the previous node to stop", state::try_lock)?;
    cgroups::remove()?;
    let outcome = cgroups::create().and_then(|()| run_node(options));
    state::forget();
    outcome.and(cgroups::remove())
}

fn run_node(options: &Options) -> Result<()> {
    let mut node = Command::new("unshare")
        .args(["--net", "--mount", "--uts", "--ipc", "--pid"])
        .args(["--fork", "--mount-proc"])
        .arg(env::current_exe()?)
        .args(["cluster", "boot"])
        .args(options.flags())
        .stdin(Stdio::piped())
        .spawn()?;
    fs::write(state::path(state::PID), node.id().to_string())?;
    let lifeline = Arc::new(Mutex::new(node.stdin.take()));
    let cut = move || drop(lifeline.lock().map(|mut pipe| pipe.take()));
    let cut_unless_kept = cut.clone();
    thread::spawn(move || {
        let mut message = Vec::new();
        if io::stdin().read_to_end(&mut message).is_err() || message != KEEP {
            cut_unless_kept();
        }
    });
    // `cluster down` kills `unshare`, which leaves process 1 to end the node in order.
    node.wait()?;
    cut();
    Ok(())
}
