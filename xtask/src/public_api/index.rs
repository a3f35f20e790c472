//! Finds each path by which another crate can reach an item, in rustdoc's JSON.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

/// That of Rust 1.95.
const FORMAT_VERSION: u64 = 57;

pub struct Index<'a> {
    json: &'a Value,
    /// Each public path, with its item's ID.
    pub paths: Vec<(String, &'a Value)>,
}

/// The members of a JSON array; none if it is absent.
pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The tag and content of one of rustdoc's enums.
pub fn tagged(value: &Value) -> (&str, &Value) {
    let entry = value.as_object().and_then(|map| map.iter().next());
    entry.map_or((text(value), &Value::Null), |(tag, inner)| (tag, inner))
}

impl<'a> Index<'a> {
    pub fn new(json: &'a Value) -> Result<Self> {
        let version = &json["format_version"];
        ensure!(
            *version == FORMAT_VERSION,
            "rustdoc wrote format {version}, and this task reads {FORMAT_VERSION}: use Rust 1.95"
        );
        let paths = Vec::new();
        let mut index = Self { json, paths };
        index.walk("", &mut vec![&json["root"]]);
        Ok(index)
    }

    /// Null for an item of another crate, or a private one.
    pub fn item(&self, id: &Value) -> &'a Value {
        &self.json["index"][id.to_string()]
    }

    /// Where an item of another crate is defined.
    pub fn foreign_path(&self, id: &Value) -> Option<Vec<&'a str>> {
        let summary = &self.json["paths"][id.to_string()];
        let is_foreign = summary["crate_id"].as_u64()? != 0;
        is_foreign.then(|| list(&summary["path"]).map(text).collect())
    }

    /// The item that a type alias only renames; any other item is itself.
    pub fn unaliased<'v>(&self, id: &'v Value) -> &'v Value
    where
        'a: 'v,
    {
        let alias = &self.item(id)["inner"]["type_alias"];
        let target = &alias["type"]["resolved_path"];
        let parameters = list(&alias["generics"]["params"]).map(|parameter| &parameter["name"]);
        let arguments = list(&target["args"]["angle_bracketed"]["args"]).map(|argument| {
            let lifetime = argument.get("lifetime");
            lifetime.unwrap_or(&argument["type"]["generic"])
        });
        match self.item(&target["id"])["crate_id"] == 0 && parameters.eq(arguments) {
            true => self.unaliased(&target["id"]),
            false => id,
        }
    }

    /// `enclosing` ends with the module to walk, and keeps a re-export of a parent from looping.
    fn walk(&mut self, prefix: &str, enclosing: &mut Vec<&'a Value>) {
        let Some(module) = enclosing.last() else {
            return;
        };
        for ((name, _), id) in self.exports(module, &mut Vec::new()) {
            let path = format!("{prefix}{name}");
            if self.item(id)["inner"].get("module").is_some() && !enclosing.contains(&id) {
                enclosing.push(id);
                self.walk(&format!("{path}::"), enclosing);
                enclosing.pop();
            }
            self.paths.push((path, id));
        }
    }

    /// By name, and by whether it is a value, since a function and a module may share a name.
    fn exports(
        &self,
        module: &'a Value,
        globbed: &mut Vec<&'a Value>,
    ) -> BTreeMap<(&'a str, bool), &'a Value> {
        let (mut named, mut from_globs) = (BTreeMap::new(), BTreeMap::new());
        let (_, inner) = tagged(&self.item(module)["inner"]);
        for id in list(&inner["items"]).chain(list(&inner["variants"])) {
            let item = self.item(id);
            let (name, id) = match tagged(&item["inner"]) {
                ("use", import) if import["is_glob"] == true => {
                    if !globbed.contains(&&import["id"]) {
                        globbed.push(&import["id"]);
                        from_globs.extend(self.exports(&import["id"], globbed));
                    }
                    continue;
                }
                ("use", import) => (&import["name"], &import["id"]),
                ("module", module) if module["is_stripped"] == true => continue,
                _ => (&item["name"], id),
            };
            let (kind, _) = tagged(&self.item(id)["inner"]);
            let is_value = matches!(kind, "function" | "constant" | "static");
            named.insert((text(name), is_value), id);
        }
        from_globs.extend(named);
        from_globs
    }
}
