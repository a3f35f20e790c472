//! What a node keeps outside its namespaces: a few files in `target/cluster`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::shell::target_dir;

/// Holds the flags of the node, once it is ready.
pub const READY: &str = "ready";
/// Holds the ID of the process that owns the namespaces.
pub const PID: &str = "pid";

pub fn path(name: &str) -> PathBuf {
    target_dir().join("cluster").join(name)
}

pub fn log(component: &str) -> PathBuf {
    path("logs").join(format!("{component}.log"))
}

pub fn clear_logs() -> Result<()> {
    fs::remove_dir_all(path("logs"))?;
    Ok(fs::create_dir(path("logs"))?)
}

/// The lock that a supervisor holds all its life, or `None` while one does.
pub fn try_lock() -> Result<Option<File>> {
    fs::create_dir_all(path("logs"))?;
    let file = File::create(path("lock"))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

pub fn pid() -> Result<i32> {
    let text = fs::read_to_string(path(PID)).context("the node is not running")?;
    Ok(text.parse()?)
}

pub fn forget() {
    for name in [READY, PID] {
        // Either is absent after a start that failed.
        let _ = fs::remove_file(path(name));
    }
}

/// Polls `check` until it yields a value, for as long as an emulated machine may need.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        let waited = began.elapsed();
        ensure!(waited.as_secs() < 600, "gave up waiting for {what}");
        thread::sleep((waited / 20).clamp(Duration::from_millis(200), Duration::from_secs(2)));
    }
}

/// The end of a component's log, for an error message.
pub fn log_tail(component: &str) -> String {
    let text = fs::read_to_string(log(component)).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(20)..].join("\n")
}

/// Why each end-to-end test on the last node failed, as the harness noted it.
pub fn failures() -> String {
    fs::read_to_string(log("failures")).unwrap_or_default()
}
