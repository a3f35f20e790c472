//! Lists a crate's public API. Each line is a path, then one thing that a user may rely on there.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::{
    index::{Index, list, tagged, text},
    signatures::Printer,
};

/// The compiler implements these by itself, and few users rely on them.
const UNLISTED_TRAITS: [&str; 7] = [
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "TrivialClone",
    "Unpin",
    "UnsafeUnpin",
    "UnwindSafe",
];

struct Listing<'a> {
    index: &'a Index<'a>,
    printer: Printer<'a>,
    lines: BTreeSet<String>,
}

pub fn of(json: &Value, released: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let index = Index::new(json)?;
    let mut listing = Listing {
        index: &index,
        printer: Printer::new(&index, released),
        lines: BTreeSet::new(),
    };
    for (path, id) in &index.paths {
        listing.printer.own_type = "Self".into();
        listing.item(path, id);
    }
    Ok(listing.lines)
}

impl Listing<'_> {
    fn add(&mut self, path: &str, fact: impl AsRef<str>) {
        self.lines
            .insert(format!("{path} {}", fact.as_ref()).trim_end().into());
    }

    fn item(&mut self, path: &str, named: &Value) {
        let id = self.index.unaliased(named);
        let item = self.index.item(id);
        let (kind, inner) = tagged(&item["inner"]);
        let generics = self.printer.generics(&inner["generics"]);
        let ty = self.printer.ty(&inner["type"]);
        let exhaustive = !list(&item["attrs"]).any(|attribute| attribute == "non_exhaustive");
        match kind {
            "" => self.add(path, format!("re-exports {}", self.printer.name(id))),
            "function" => {
                self.add(path, self.printer.function(inner));
                if inner["header"]["is_const"] == true {
                    self.add(path, "is const");
                }
            }
            "constant" | "assoc_const" => self.add(path, format!("const: {ty}")),
            "static" => self.add(path, format!("static: {ty}")),
            "struct_field" => self.add(path, format!("field: {}", self.printer.ty(inner))),
            "type_alias" => self.add(path, format!("type{generics} = {ty}")),
            "assoc_type" | "trait" => {
                let bounds = self.printer.bounds(&inner["bounds"]);
                self.add(
                    path,
                    format!("{kind}{generics}: {bounds}").trim_end_matches([':', ' ']),
                );
                self.members(path, &inner["items"]);
            }
            "struct" | "enum" | "variant" => {
                if kind != "variant" {
                    self.printer.own_type = self.printer.name(id) + &parameters(&inner["generics"]);
                }
                self.add(path, format!("{kind}{generics}"));
                if kind == "enum" && exhaustive {
                    self.add(path, "is exhaustive");
                }
                self.members(path, &inner["variants"]);
                self.fields(path, &inner["kind"], exhaustive, named != id);
                for id in list(&inner["impls"]) {
                    self.implementation(path, &self.index.item(id)["inner"]["impl"]);
                }
            }
            other => self.add(path, other),
        }
    }

    fn members(&mut self, owner: &str, ids: &Value) {
        for id in list(ids) {
            let member = self.index.item(id);
            if let Some(name) = member["name"].as_str() {
                self.item(&format!("{owner}::{name}"), id);
            }
        }
    }

    fn fields(&mut self, path: &str, shape: &Value, exhaustive: bool, aliased: bool) {
        let (kind, inner) = tagged(shape);
        let fields = inner.get("fields").unwrap_or(inner);
        self.members(path, fields);
        let has_private = inner["has_stripped_fields"] == true || list(fields).any(Value::is_null);
        let literal = match kind {
            _ if has_private || !exhaustive || shape.is_null() => return,
            _ if inner.get("fields").is_some() => "{ .. }".into(),
            // A type alias cannot stand for a tuple struct's or a unit struct's constructor.
            _ if aliased => return,
            "tuple" => format!("({})", vec!["_"; list(fields).count()].join(", ")),
            _ => "a unit".into(),
        };
        self.add(path, format!("is built as {literal}"));
    }

    fn implementation(&mut self, path: &str, block: &Value) {
        if !block["blanket_impl"].is_null() || block["is_negative"] == true {
            return;
        }
        if block["trait"].is_null() {
            return self.members(path, &block["items"]);
        }
        let implemented = self.printer.path(&block["trait"]);
        if UNLISTED_TRAITS.contains(&implemented.as_str()) {
            return;
        }
        let generics = self.printer.generics(&block["generics"]);
        let mut line = format!("impl{generics} {implemented}");
        let implementor = self.printer.ty(&block["for"]);
        if implementor != self.printer.own_type {
            line += &format!(" for {implementor}");
        }
        for item in list(&block["items"]).map(|id| self.index.item(id)) {
            if let Some(associated) = item["inner"].get("assoc_type") {
                let (name, ty) = (text(&item["name"]), self.printer.ty(&associated["type"]));
                self.add(path, format!("{line}, type {name} = {ty}"));
            }
        }
        self.add(path, line);
    }
}

/// Such as `<'a, T>`.
fn parameters(generics: &Value) -> String {
    let names: Vec<_> = list(&generics["params"])
        .map(|p| text(&p["name"]))
        .collect();
    match names.is_empty() {
        true => String::new(),
        false => format!("<{}>", names.join(", ")),
    }
}
