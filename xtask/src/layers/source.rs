//! Reads a crate's modules, without their tests.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use syn::{Item, visit::Visit};

use super::paths::{Names, Path, is_test};

pub struct Crate {
    /// By path from the crate's root, whose own path is empty.
    pub modules: BTreeMap<Path, Module>,
}

pub struct Module {
    pub file: String,
    pub names: Names,
}

/// Gives the text of a file under `src`, if there is such a file.
type Files<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Crate {
    pub fn read(files: Files) -> Result<Self> {
        let modules = BTreeMap::new();
        let mut read = Self { modules };
        read.add_file(files, Path::new(), &["lib.rs".into()])?;
        Ok(read)
    }

    fn add_file(&mut self, files: Files, path: Path, candidates: &[String]) -> Result<()> {
        let (file, text) = candidates
            .iter()
            .find_map(|file| Some((file, files(file)?)))
            .with_context(|| format!("cannot read {}", candidates.join(" or ")))?;
        let parsed = syn::parse_file(&text).with_context(|| format!("cannot parse {file}"))?;
        self.add(files, path, file, &parsed.items)
    }

    fn add(&mut self, files: Files, path: Path, file: &str, items: &[Item]) -> Result<()> {
        let mut names = Names::default();
        for item in items {
            let Item::Mod(child) = item else {
                names.define(item);
                names.visit_item(item);
                continue;
            };
            if is_test(&child.attrs) {
                continue;
            }
            let child_path = [path.clone(), vec![child.ident.to_string()]].concat();
            if let Some((_, items)) = &child.content {
                self.add(files, child_path, file, items)?;
            } else {
                let stem = child_path.join("/");
                let candidates = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
                self.add_file(files, child_path, &candidates)?;
            }
        }
        let file = file.into();
        self.modules.insert(path, Module { file, names });
        Ok(())
    }
}
