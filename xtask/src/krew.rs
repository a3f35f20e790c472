//! Packs a release's command-line binaries into archives, and writes the krew manifest for them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::shell::{CommandExt, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// As krew names them, and as the release workflow builds them.
const PLATFORMS: [(&str, &str); 5] = [
    ("darwin", "amd64"),
    ("darwin", "arm64"),
    ("linux", "amd64"),
    ("linux", "arm64"),
    ("windows", "amd64"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Has a folder for each platform, such as darwin-arm64, with its kubectl-exitwatch
    binaries: PathBuf,
    /// Where the archives and exitwatch.yaml are written
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// The repository whose release will hold the archives
    #[arg(long, value_name = "URL")]
    repository: String,
}

pub fn run(args: &Args) -> Result<()> {
    fs::create_dir_all(&args.out)?;
    let platforms = PLATFORMS.map(|(os, arch)| platform(args, os, arch));
    let manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "exitwatch"},
        "spec": {
            "version": format!("v{VERSION}"),
            "homepage": args.repository,
            "shortDescription": "Find and fix requests lost in pod shutdowns",
            "description": "Lists the workloads that lose connections when their pods stop, shows why, and prints the patch that fixes each.",
            "caveats": "It reads what the exitwatch DaemonSet records, so install that chart first.",
            "platforms": platforms.into_iter().collect::<Result<Vec<_>>>()?,
        },
    });
    // JSON is YAML.
    Ok(fs::write(
        args.out.join("exitwatch.yaml"),
        format!("{manifest:#}\n"),
    )?)
}

fn platform(args: &Args, os: &str, arch: &str) -> Result<Value> {
    let program = format!(
        "kubectl-exitwatch{}",
        if os == "windows" { ".exe" } else { "" }
    );
    let name = format!("exitwatch-{VERSION}-{os}-{arch}.tar.gz");
    let archive = args.out.join(&name);
    let folder = args.binaries.join(format!("{os}-{arch}"));
    pack(&folder, &program, &archive).with_context(|| format!("cannot pack {os}-{arch}"))?;
    Ok(json!({
        "selector": {"matchLabels": {"os": os, "arch": arch}},
        "uri": format!("{}/releases/download/v{VERSION}/{name}", args.repository),
        "sha256": format!("{:x}", Sha256::digest(fs::read(archive)?)),
        "bin": program,
    }))
}

fn pack(folder: &Path, program: &str, archive: &Path) -> Result<()> {
    // A workflow's artifacts lose their permissions on the way.
    Command::new("tar")
        .args([
            "--create",
            "--gzip",
            "--owner=0",
            "--group=0",
            "--mode=a+rx",
            "--file",
        ])
        .arg(archive)
        .arg("--directory")
        .arg(folder)
        .arg(program)
        .arg("--directory")
        .arg(workspace())
        .arg("LICENSE")
        .read()
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_of_the_workflow_gets_an_archive_that_the_manifest_describes() {
        let folder = tempfile::tempdir().unwrap();
        let args = Args {
            binaries: folder.path().into(),
            out: folder.path().join("out"),
            repository: "https://example.test/exitwatch".into(),
        };
        let missing = format!("{:#}", run(&args).unwrap_err());
        assert!(missing.contains("cannot pack darwin-amd64"), "{missing}");

        let workflow = include_str!("../../.github/workflows/ci.yaml");
        for line in workflow
            .lines()
            .filter_map(|line| line.split_once("{platform: "))
        {
            let built = folder.path().join(line.1.split(',').next().unwrap());
            fs::create_dir(&built).unwrap();
            let extension = if line.1.starts_with("windows") {
                "exe"
            } else {
                ""
            };
            fs::write(
                built.join("kubectl-exitwatch").with_extension(extension),
                line.1,
            )
            .unwrap();
        }
        run(&args).unwrap();
        let manifest = fs::read_to_string(args.out.join("exitwatch.yaml")).unwrap();
        let manifest: Value = manifest.parse().unwrap();
        for index in 0..PLATFORMS.len() {
            let field = |name: &str| manifest["spec"]["platforms"][index][name].as_str().unwrap();
            let archive = args.out.join(field("uri").rsplit('/').next().unwrap());
            let sum = Command::new("sha256sum").arg(&archive).read().unwrap();
            assert!(sum.starts_with(&format!("{} ", field("sha256"))));
            let listed = Command::new("tar")
                .arg("-tvf")
                .arg(&archive)
                .read()
                .unwrap();
            let program = listed.lines().find(|line| line.ends_with(field("bin")));
            assert!(
                program.is_some_and(|line| line.starts_with("-rwxr-xr-x")),
                "{listed}"
            );
        }
    }
}
