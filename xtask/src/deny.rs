//! Checks the dependencies' licences, sources and duplicates against `deny.toml`.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{
    packages,
    shell::{CommandExt, workspace},
};

pub fn run() -> Result<()> {
    cargo_deny(workspace())?.run()
}

/// Advisories are left out: their database needs a network, and changes without any commit.
fn cargo_deny(root: &Path) -> Result<Command> {
    let package = packages::conda("cargo-deny-0.19", &["cargo-deny=0.19"])?;
    let mut command = package.command("cargo-deny")?;
    command
        .current_dir(root)
        .args(["--locked", "--workspace", "check", "--config"])
        .arg(workspace().join("deny.toml"))
        .args(["licenses", "bans", "sources"]);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::shell::cargo;

    /// Checks a package that depends on each of these local crates: name, version and licence.
    fn check(dependencies: &[(&str, &str, &str)]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let create = |dir: &str, (name, version, licence), rest: &str| {
            let dir = folder.path().join(dir);
            fs::create_dir_all(dir.join("src"))?;
            fs::write(dir.join("src/lib.rs"), "")?;
            let package = format!("name = '{name}'\nversion = '{version}'\nlicense = '{licence}'");
            fs::write(
                dir.join("Cargo.toml"),
                format!("[package]\n{package}\n{rest}"),
            )
        };
        let mut table = "[dependencies]\n".to_owned();
        for (index, dependency @ (name, ..)) in dependencies.iter().enumerate() {
            create(&format!("d{index}"), *dependency, "")?;
            table += &format!("d{index} = {{ package = '{name}', path = '../d{index}' }}\n");
        }
        create("app", ("app", "1.0.0", "MIT"), &table)?;
        let app = folder.path().join("app");
        cargo()
            .current_dir(&app)
            .args(["generate-lockfile", "--offline"])
            .read()?;
        cargo_deny(&app)?.read()
    }

    #[test]
    fn an_unlisted_licence_or_a_second_version_fails() {
        let allowed = ("a", "1.0.0", "MIT");
        check(&[allowed]).unwrap();
        for (other, said) in [
            (("b", "1.0.0", "GPL-3.0-only"), "error[rejected]"),
            (("a", "2.0.0", "MIT"), "error[duplicate]"),
        ] {
            let error = check(&[allowed, other]).unwrap_err().to_string();
            assert!(error.contains(said), "{error}");
        }
    }
}
