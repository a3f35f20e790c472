//! `servers:test`: real servers, from Debian's packages.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::archive::Image;
use crate::packages;

/// The image's place in the cache. Raise the number with any change to what it holds.
const ENTRY: &str = "servers-image-1";

const PACKAGES: [&str; 7] = [
    "coreutils",
    "dash",
    "gunicorn",
    "haproxy",
    // Lets nginx answer late.
    "libnginx-mod-http-echo",
    "nginx",
    "nodejs",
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

/// Makes `link` lead to the image, which is built once for all checkouts.
pub fn link_at(link: &Path) -> Result<()> {
    let cached = packages::cached(ENTRY, |root| build(&root.join("servers.tar")))?;
    if link.symlink_metadata().is_ok() {
        fs::remove_file(link)?;
    }
    Ok(symlink(cached.root.join("servers.tar"), link)?)
}

fn build(destination: &Path) -> Result<()> {
    let tree = tempfile::tempdir()?;
    let root = tree.path();
    packages::unpack_debian_root(&PACKAGES, root)?;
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
    Image::new(json!({"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]}))
        .tree(root)?
        .write("docker.io/library/servers:test", destination)
}
