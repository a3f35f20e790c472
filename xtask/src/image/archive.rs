//! An image as a tarball that is both an OCI layout and what `docker load` reads.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header, HeaderMode};

const MEDIA: &str = "application/vnd.oci.image";

/// An image of one layer.
pub struct Image {
    layer: Builder<Vec<u8>>,
    /// The `config` object of the OCI image configuration.
    config: Value,
}

impl Image {
    pub fn new(config: Value) -> Self {
        let layer = Builder::new(Vec::new());
        Self { layer, config }
    }

    pub fn program(mut self, path: &str, source: &Path) -> Result<Self> {
        let bytes =
            fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        append(&mut self.layer, path, 0o755, &bytes)?;
        Ok(self)
    }

    pub fn link(mut self, path: &str, target: &str) -> Result<Self> {
        let mut header = header(0o777, 0);
        header.set_entry_type(EntryType::Symlink);
        self.layer.append_link(&mut header, path, target)?;
        Ok(self)
    }

    /// Adds all that is under `root`, in the order of its names.
    pub fn tree(mut self, root: &Path) -> Result<Self> {
        self.layer.mode(HeaderMode::Deterministic);
        self.layer.follow_symlinks(false);
        let mut pending = vec![root.to_owned()];
        while let Some(path) = pending.pop() {
            if path != root {
                let name = path.strip_prefix(root)?;
                self.layer.append_path_with_name(&path, name)?;
            }
            if path.symlink_metadata()?.is_dir() {
                let entries = fs::read_dir(&path)?.map(|entry| Ok(entry?.path()));
                let mut entries = entries.collect::<Result<Vec<_>>>()?;
                entries.sort_by(|a, b| b.cmp(a));
                pending.extend(entries);
            }
        }
        Ok(self)
    }

    /// `name` is in full, as in `docker.io/library/exitwatch:dev`.
    pub fn write(self, name: &str, destination: &Path) -> Result<()> {
        self.write_variants(&[(name.to_owned(), json!({}))], destination)
    }

    /// Writes one image for each name, with those fields added to its configuration.
    pub fn write_variants(self, variants: &[(String, Value)], destination: &Path) -> Result<()> {
        let folder = destination.parent().context("an image needs a folder")?;
        fs::create_dir_all(folder)?;
        let mut archive = Builder::new(tempfile::NamedTempFile::new_in(folder)?);

        let layer = blob(&mut archive, "layer.v1.tar", &self.layer.into_inner()?)?;
        let (mut manifests, mut docker) = (Vec::new(), Vec::new());
        for (name, fields) in variants {
            let mut config = self.config.clone();
            for (key, value) in fields.as_object().into_iter().flatten() {
                config[key] = value.clone();
            }
            let config = json!({
                "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
                "os": "linux",
                "config": config,
                "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            });
            let config = blob(&mut archive, "config.v1+json", &text(&config))?;
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": format!("{MEDIA}.manifest.v1+json"),
                "config": config,
                "layers": [layer],
            });
            let mut manifest = blob(&mut archive, "manifest.v1+json", &text(&manifest))?;
            manifest["annotations"] = json!({
                "io.containerd.image.name": name,
                "org.opencontainers.image.ref.name": name.rsplit(':').next(),
            });
            manifests.push(manifest);
            let (config, layer) = (path(&config), path(&layer));
            docker.push(json!({"Config": config, "RepoTags": [name], "Layers": [layer]}));
        }
        let index = json!({"schemaVersion": 2, "manifests": manifests});
        for (file, content) in [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", index),
            ("manifest.json", docker.into()),
        ] {
            append(&mut archive, file, 0o644, &text(&content))?;
        }
        archive.into_inner()?.persist(destination)?;
        Ok(rustix::fs::chmod(destination, 0o644.into())?)
    }
}

/// Adds a blob, and returns its descriptor.
fn blob(archive: &mut Builder<impl Write>, kind: &str, bytes: &[u8]) -> Result<Value> {
    let descriptor = json!({
        "mediaType": format!("{MEDIA}.{kind}"),
        "digest": format!("sha256:{}", sha256(bytes)),
        "size": bytes.len(),
    });
    append(archive, &path(&descriptor), 0o644, bytes)?;
    Ok(descriptor)
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

fn path(descriptor: &Value) -> String {
    let digest = descriptor["digest"].as_str().unwrap_or_default();
    format!("blobs/{}", digest.replace(':', "/"))
}

fn text(value: &Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

fn append(archive: &mut Builder<impl Write>, path: &str, mode: u32, bytes: &[u8]) -> Result<()> {
    Ok(archive.append_data(&mut header(mode, bytes.len()), path, bytes)?)
}

/// No owner and no date, so that the same files give the same digest.
fn header(mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
