//! Real programs, from Debian's packages: the image `servers`, and the larger `programs`.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::archive::Image;
use crate::packages;

/// Names the images in the cache. Raise it with any change to what they hold.
const EDITION: u32 = 2;

/// Each image has these tags, which differ only in their stop signal.
const TAGS: [(&str, &str); 4] = [
    ("test", "SIGTERM"),
    ("sigint", "SIGINT"),
    ("sigquit", "SIGQUIT"),
    ("sigusr1", "SIGUSR1"),
];

const SERVERS: [&str; 9] = [
    "bash",
    "coreutils",
    "dash",
    "gunicorn",
    "haproxy",
    // Lets nginx answer late.
    "libnginx-mod-http-echo",
    "nginx",
    "nodejs",
    "tini",
];

/// What only the slow tests run.
const LARGE: [&str; 4] = [
    "npm",
    "openjdk-17-jdk-headless",
    "postgresql",
    "redis-server",
];

/// Every node imports the image into memory, so it goes without what no server reads.
/// Perl comes only for the packages' installation scripts.
const UNUSED_DATA: [&str; 5] = ["doc", "info", "locale", "man", "perl"];
const UNUSED_LIBRARIES: [&str; 3] = ["gconv", "perl", "perl-base"];

/// Installation scripts would write these, and none is run.
const FILES: [(&str, &str); 2] = [
    (
        "etc/passwd",
        "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    ),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
];

/// Makes `link` lead to the image `servers`.
pub fn link_at(link: &Path) -> Result<()> {
    let image = cached("servers", &SERVERS)?;
    if link.symlink_metadata().is_ok() {
        fs::remove_file(link)?;
    }
    Ok(symlink(image, link)?)
}

pub fn programs() -> Result<PathBuf> {
    cached("programs", &[&SERVERS[..], &LARGE].concat())
}

/// An image is built once for all checkouts.
fn cached(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let build = |root: &Path| build(name, packages, &root.join("image.tar"));
    let entry = packages::cached(&format!("{name}-image-{EDITION}"), build)?;
    Ok(entry.root.join("image.tar"))
}

fn build(name: &str, packages: &[&str], destination: &Path) -> Result<()> {
    let tree = tempfile::tempdir()?;
    let root = tree.path();
    packages::unpack_debian_root(packages, root)?;
    let data = UNUSED_DATA.map(|name| format!("usr/share/{name}"));
    let libraries = UNUSED_LIBRARIES.map(|name| format!("usr/lib/{ARCH}-linux-gnu/{name}"));
    for folder in data.iter().chain(&libraries).map(|name| root.join(name)) {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
    }
    for (path, text) in FILES {
        fs::write(root.join(path), text)?;
    }
    fs::create_dir_all(root.join("tmp"))?;
    let variants = TAGS.map(|(tag, signal)| {
        let name = format!("docker.io/library/{name}:{tag}");
        (name, json!({"StopSignal": signal}))
    });
    Image::new(json!({"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]}))
        .tree(root)?
        .write_variants(&variants, destination)
}
