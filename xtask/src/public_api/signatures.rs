//! Writes types and signatures so that a rename or a move within the crate does not change them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::index::{Index, list, tagged, text};

/// Names that one crate often defines more than once.
const AMBIGUOUS: [&str; 4] = ["Error", "Result", "Sender", "Receiver"];

pub struct Printer<'a> {
    index: &'a Index<'a>,
    /// The one path by which each of the crate's items is written, by ID.
    names: BTreeMap<String, &'a str>,
    /// The type that `Self` stands for.
    pub own_type: String,
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}

/// Nothing if `inside` is empty.
fn wrapped(before: &str, inside: String, after: &str) -> String {
    match inside.is_empty() {
        true => inside,
        false => format!("{before}{inside}{after}"),
    }
}

fn flag<'t>(value: &Value, word: &'t str) -> &'t str {
    if *value == true { word } else { "" }
}

impl<'a> Printer<'a> {
    /// An item with several paths goes by a released one, so that a new path changes no old line.
    pub fn new(index: &'a Index<'a>, released: &BTreeSet<String>) -> Self {
        let released: BTreeSet<_> = released
            .iter()
            .filter_map(|l| l.split(' ').next())
            .collect();
        let mut paths: Vec<_> = index.paths.iter().collect();
        paths.sort_by_key(|(path, _)| (!released.contains(path.as_str()), path));
        let mut names = BTreeMap::new();
        for (path, id) in paths {
            let id = index.unaliased(id).to_string();
            names.entry(id).or_insert(path.as_str());
        }
        let own_type = "Self".into();
        Self {
            index,
            names,
            own_type,
        }
    }

    pub fn name(&self, id: &Value) -> String {
        let id = self.index.unaliased(id);
        match self.index.foreign_path(id).as_deref() {
            Some(["core", "result", name]) => (*name).into(),
            Some(["core", module, name]) if AMBIGUOUS.contains(name) => {
                format!("std::{module}::{name}")
            }
            Some(path @ [.., name]) if AMBIGUOUS.contains(name) => path.join("::"),
            Some(["core" | "alloc" | "std", .., name]) => (*name).into(),
            Some([package, .., name]) => format!("{package}::{name}"),
            // `_` is a type that no other crate can name.
            _ => self
                .names
                .get(&id.to_string())
                .map_or("_", |name| name)
                .into(),
        }
    }

    pub fn path(&self, path: &Value) -> String {
        self.name(&path["id"]) + &self.arguments(&path["args"])
    }

    pub fn ty(&self, ty: &Value) -> String {
        match tagged(ty) {
            ("resolved_path", path) => self.path(path),
            ("generic", name) if name == "Self" => self.own_type.clone(),
            ("generic" | "primitive" | "lifetime", name) => text(name).into(),
            ("tuple", members) => format!("({})", self.types(members)),
            ("slice", member) => format!("[{}]", self.ty(member)),
            ("array", array) => format!("[{}; {}]", self.ty(&array["type"]), text(&array["len"])),
            (kind @ ("borrowed_ref" | "raw_pointer"), pointer) => format!(
                "{}{}{}{}",
                if kind == "raw_pointer" { "*" } else { "&" },
                wrapped("", text(&pointer["lifetime"]).into(), " "),
                flag(&pointer["is_mutable"], "mut "),
                self.ty(&pointer["type"]),
            ),
            ("impl_trait", bounds) => format!("impl {}", self.bounds(bounds)),
            ("dyn_trait", object) => {
                let traits = list(&object["traits"]).map(|bound| self.path(&bound["trait"]));
                let lifetime = object["lifetime"].as_str().map(String::from);
                format!("dyn {}", joined(traits.chain(lifetime), " + "))
            }
            ("function_pointer", pointer) => self.function(pointer),
            ("qualified_path", path) => {
                format!("{}::{}", self.ty(&path["self_type"]), text(&path["name"]))
            }
            // A generic argument, or the value of an associated type.
            ("type", inner) => self.ty(inner),
            ("const", constant) => text(&constant["expr"]).into(),
            ("", _) => "_".into(),
            _ => ty.to_string(),
        }
    }

    fn types(&self, types: &Value) -> String {
        joined(list(types).map(|ty| self.ty(ty)), ", ")
    }

    fn arguments(&self, arguments: &Value) -> String {
        let (kind, inner) = tagged(arguments);
        if kind == "parenthesized" {
            let inputs = self.types(&inner["inputs"]);
            return format!("({inputs}){}", self.output(&inner["output"]));
        }
        let constraints = list(&inner["constraints"]).map(|constraint| {
            let name = text(&constraint["name"]);
            match tagged(&constraint["binding"]) {
                ("equality", term) => format!("{name} = {}", self.ty(term)),
                (_, bounds) => format!("{name}: {}", self.bounds(bounds)),
            }
        });
        let types = list(&inner["args"]).map(|argument| self.ty(argument));
        wrapped("<", joined(types.chain(constraints), ", "), ">")
    }

    pub fn bounds(&self, bounds: &Value) -> String {
        let bounds = list(bounds).filter_map(|bound| match tagged(bound) {
            ("trait_bound", bound) if bound["modifier"] == "maybe" => {
                Some(format!("?{}", self.path(&bound["trait"])))
            }
            ("trait_bound", bound) => Some(self.path(&bound["trait"])),
            ("outlives", lifetime) => Some(text(lifetime).into()),
            _ => None,
        });
        joined(bounds, " + ")
    }

    /// Such as `<T: Clone>`, with `where` clauses after the parameters.
    pub fn generics(&self, generics: &Value) -> String {
        let bounded = |name: String, bounds| name + &wrapped(": ", self.bounds(bounds), "");
        let parameters = list(&generics["params"])
            .filter(|parameter| parameter["kind"]["type"]["is_synthetic"] != true)
            .map(|p| bounded(text(&p["name"]).into(), &p["kind"]["type"]["bounds"]));
        let clauses = list(&generics["where_predicates"])
            .filter_map(|clause| clause.get("bound_predicate"))
            .map(|clause| bounded(self.ty(&clause["type"]), &clause["bounds"]));
        wrapped("<", joined(parameters.chain(clauses), ", "), ">")
    }

    /// Without the parameters' names, which no caller depends on.
    pub fn function(&self, function: &Value) -> String {
        let inputs = list(&function["sig"]["inputs"]).map(|input| {
            let receiver = if input[0] == "self" { "self: " } else { "" };
            format!("{receiver}{}", self.ty(&input[1]))
        });
        format!(
            "{}{}fn{}({}){}",
            flag(&function["header"]["is_async"], "async "),
            flag(&function["header"]["is_unsafe"], "unsafe "),
            self.generics(&function["generics"]),
            joined(inputs, ", "),
            self.output(&function["sig"]["output"]),
        )
    }

    fn output(&self, ty: &Value) -> String {
        match ty.is_null() {
            true => String::new(),
            false => format!(" -> {}", self.ty(ty)),
        }
    }
}
