//! Follows each path that a module writes, through re-exports and globs, to where it is defined.

use super::{
    paths::{GLOB, Path},
    source::Crate,
};

/// First segments that are in lower case and yet name no crate.
const NOT_CRATES: [&str; 19] = [
    "bool", "char", "str", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16",
    "u32", "u64", "u128", "usize", "clippy", "rustfmt",
];

pub struct Import {
    pub file: String,
    pub from: Path,
    /// The path as the file has it.
    pub written: String,
    pub target: Target,
}

#[derive(Clone, PartialEq)]
pub enum Target {
    Module(Path),
    /// An item that this module defines.
    Item(Path),
    /// The full path of something in another crate.
    External(Path),
}

/// An import as the nearest module that holds both of its ends sees it. Each end is a child's name,
/// or `None` for that module's own file.
pub struct Crossing<'a> {
    pub parent: &'a [String],
    pub from: Option<&'a str>,
    pub to: Option<&'a str>,
}

impl Import {
    pub fn crossing(&self) -> Option<Crossing<'_>> {
        let to = match &self.target {
            // A path that only passes through an enclosing module takes nothing from its file.
            Target::Module(to) if !self.from.starts_with(to) => to,
            Target::Item(to) if *to != self.from => to,
            _ => return None,
        };
        let shared = self.from.iter().zip(to).take_while(|(a, b)| a == b).count();
        Some(Crossing {
            parent: &to[..shared],
            from: self.from.get(shared).map(String::as_str),
            to: to.get(shared).map(String::as_str),
        })
    }
}

pub fn all(source: &Crate) -> Vec<Import> {
    let mut resolver = Resolver {
        source,
        pending: Vec::new(),
    };
    let mut imports = Vec::new();
    for (from, module) in &source.modules {
        let mut add = |written: String, targets: Vec<Target>| {
            imports.extend(targets.into_iter().map(|target| Import {
                file: module.file.clone(),
                from: from.clone(),
                written: written.clone(),
                target,
            }));
        };
        for path in &module.names.written {
            let mut targets = resolver.resolve(from, path);
            // The modules on the way count too, or a re-export would hide an upward import.
            for end in 1..path.len() {
                let passed = resolver.resolve(from, &path[..end]).into_iter();
                targets.extend(passed.filter(|target| matches!(target, Target::Module(_))));
            }
            add(path.join("::"), targets);
        }
        for name in &module.names.bare {
            if module.names.bindings.iter().all(|b| b.name != *name) {
                let mut targets = resolver.lookup(from, name, from);
                // A variable may share a module's name.
                targets.retain(|target| !matches!(target, Target::Module(_)));
                add(name.clone(), targets);
            }
        }
    }
    imports
}

struct Resolver<'a> {
    source: &'a Crate,
    /// The lookups under way, since globs may import each other.
    pending: Vec<(Path, String)>,
}

impl Resolver<'_> {
    /// Several targets, where a module and a function share a name.
    fn resolve(&mut self, from: &[String], path: &[String]) -> Vec<Target> {
        let Some((last, prefix)) = path.split_last() else {
            return Vec::new();
        };
        if prefix.is_empty() {
            let found = self.step(from, last, from);
            let is_crate = found.is_empty()
                && last.starts_with(char::is_lowercase)
                && !NOT_CRATES.contains(&last.as_str());
            return match is_crate {
                true => vec![Target::External(path.to_vec())],
                false => found,
            };
        }
        let mut owners = self.resolve(from, prefix);
        let is_module = |target: &Target| matches!(target, Target::Module(_));
        if owners.iter().any(is_module) {
            owners.retain(is_module);
        }
        let inside = |owner| match owner {
            Target::Module(module) if last != GLOB => self.step(&module, last, from),
            Target::External(outer) => vec![Target::External([outer, vec![last.clone()]].concat())],
            other => vec![other],
        };
        owners.into_iter().flat_map(inside).collect()
    }

    fn step(&mut self, module: &[String], segment: &str, asker: &[String]) -> Vec<Target> {
        let module = match segment {
            "crate" => &[],
            "self" => module,
            "super" => module.split_last().map_or(module, |(_, parent)| parent),
            name => return self.lookup(module, name, asker),
        };
        vec![Target::Module(module.to_vec())]
    }

    /// What `name` means in `module`, as far as `asker` may see.
    fn lookup(&mut self, module: &[String], name: &str, asker: &[String]) -> Vec<Target> {
        let child = [module, &[name.into()]].concat();
        let mut found = Vec::new();
        if self.source.modules.contains_key(&child) {
            found.push(Target::Module(child));
        }
        let key = (module.to_vec(), name.to_owned());
        let scope = self.source.modules.get(module);
        let Some(scope) = scope.filter(|_| !self.pending.contains(&key)) else {
            return found;
        };
        self.pending.push(key);
        let bindings = scope.names.bindings.iter();
        let visible = bindings.filter(|binding| !binding.private || asker.starts_with(module));
        for binding in visible.clone().filter(|binding| binding.name == name) {
            match &binding.source {
                Some(path) => found.extend(self.resolve(module, path)),
                None => found.push(Target::Item(module.to_vec())),
            }
        }
        if found.is_empty() {
            let globs = visible.filter(|binding| binding.name == GLOB);
            for path in globs.filter_map(|binding| binding.source.as_ref()) {
                for target in self.resolve(module, path) {
                    if let Target::Module(other) = target {
                        found.extend(self.lookup(&other, name, module));
                    }
                }
            }
        }
        self.pending.pop();
        found
    }
}
