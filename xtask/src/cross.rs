//! Lints the command line for the platforms that a release builds it for. Nothing is linked or run.

use std::env;

use anyhow::Result;

use crate::ebpf::library_source;
use crate::packages;
use crate::shell::{CommandExt, cargo, target_dir};

/// As Rust and zig name them. Microsoft's own headers are not free to fetch, so Windows is MinGW.
const TARGETS: [(&str, &str); 3] = [
    ("aarch64-apple-darwin", "aarch64-macos"),
    ("x86_64-pc-windows-gnu", "x86_64-windows-gnu"),
    ("x86_64-unknown-linux-musl", "x86_64-linux-musl"),
];

pub fn run() -> Result<()> {
    // It compiles the dependencies' C, and has each platform's headers.
    let zig = packages::conda("zig-0.13", &["zig=0.13"])?.program("zig")?;
    // rustc makes Windows' import libraries with its dlltool.
    let mut path = packages::debian("binutils-mingw", &["binutils-mingw-w64-x86-64"])?.bin_dirs();
    path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let mut clippy = cargo();
    clippy.args(["clippy", "--locked", "--package=exitwatch", "-Zbuild-std"]);
    for (target, in_zig) in TARGETS {
        clippy.args(["--target", target]);
        for (variable, tool) in [("CC", &*format!("cc -target {in_zig}")), ("AR", "ar")] {
            let command = format!("{} {tool}", zig.display());
            clippy.env(format!("{variable}_{target}"), command);
        }
    }
    clippy
        .arg("--target-dir")
        .arg(target_dir().join("cross"))
        .args(["--", "-Dwarnings"])
        .env("PATH", env::join_paths(path)?)
        // The usual flags name the target in a way that zig does not take.
        .env("CRATE_CC_NO_DEFAULTS", "1")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source()?)
        .run()
}
