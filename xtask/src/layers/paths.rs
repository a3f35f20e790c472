//! Collects the names that one module defines and the paths that it writes.

use std::collections::BTreeSet;

use syn::{
    Attribute, Item, Meta, UseTree, Visibility,
    buffer::{Cursor, TokenBuffer},
    visit::{self, Visit},
};

pub type Path = Vec<String>;

/// The last segment of a glob import's path.
pub const GLOB: &str = "*";
const PRINTING_MACROS: [&str; 5] = ["print", "println", "eprint", "eprintln", "dbg"];

#[derive(Default)]
pub struct Names {
    pub bindings: Vec<Binding>,
    /// Every path in a `use`, in code, in an attribute or among a macro's tokens.
    pub written: BTreeSet<Path>,
    /// Names that stand alone, which a glob may have imported.
    pub bare: BTreeSet<String>,
}

/// A name in a module's scope, or a glob.
pub struct Binding {
    pub name: String,
    /// `None` if the module defines it.
    pub source: Option<Path>,
    pub private: bool,
}

/// Whether the item exists only in tests.
pub fn is_test(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        _ => false,
    })
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

impl Names {
    /// Records what an item at the top of the module defines.
    pub fn define(&mut self, item: &Item) {
        let (name, visibility) = match item {
            _ if is_test(attributes(item)) => return,
            Item::Const(item) => (&item.ident, &item.vis),
            Item::Enum(item) => (&item.ident, &item.vis),
            Item::Fn(item) => (&item.sig.ident, &item.vis),
            Item::Static(item) => (&item.ident, &item.vis),
            Item::Struct(item) => (&item.ident, &item.vis),
            Item::Trait(item) => (&item.ident, &item.vis),
            Item::Type(item) => (&item.ident, &item.vis),
            Item::Union(item) => (&item.ident, &item.vis),
            Item::Macro(item) if item.ident.is_none() => {
                return self.define_by_macro(TokenBuffer::new2(item.mac.tokens.clone()).begin());
            }
            _ => return,
        };
        let private = matches!(visibility, Visibility::Inherited);
        self.bind(name.to_string(), None, private);
    }

    /// Macros are not expanded, so `Name { ... }` in a call is taken to define `Name`.
    fn define_by_macro(&mut self, mut cursor: Cursor) {
        while let Some((_, next)) = cursor.token_tree() {
            if let Some((name, rest)) = cursor.ident()
                && rest.any_group().is_some()
            {
                self.bind(name.to_string(), None, false);
            }
            cursor = next;
        }
    }

    fn bind(&mut self, name: String, source: Option<Path>, private: bool) {
        self.written.extend(source.clone());
        self.bindings.push(Binding {
            name,
            source,
            private,
        });
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree, private: bool) {
        let with = |last: String| match last.as_str() {
            "self" if !prefix.is_empty() => prefix.to_vec(),
            _ => [prefix, &[last]].concat(),
        };
        match tree {
            UseTree::Path(step) => self.import(&with(step.ident.to_string()), &step.tree, private),
            UseTree::Name(leaf) => {
                let path = with(leaf.ident.to_string());
                let name = path.last().cloned().unwrap_or_default();
                self.bind(name, Some(path), private);
            }
            UseTree::Rename(leaf) => {
                let path = with(leaf.ident.to_string());
                self.bind(leaf.rename.to_string(), Some(path), private);
            }
            UseTree::Glob(_) => self.bind(GLOB.into(), Some(with(GLOB.into())), private),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.import(prefix, tree, private);
                }
            }
        }
    }

    fn write(&mut self, mut path: Path) {
        if path.len() > 1 {
            self.written.insert(path);
        } else {
            self.bare.extend(path.pop());
        }
    }

    /// Finds `a::b::c` and `a::{b, c}` among tokens that are not parsed.
    fn scan(&mut self, mut cursor: Cursor, prefix: &[String]) {
        let mut after_dollar = false;
        while let Some((_, mut next)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.scan(inside, &[]);
            } else if let Some((first, _)) = cursor.ident() {
                let mut path = [prefix, &[first.to_string()]].concat();
                while let Some(rest) = after_separator(next) {
                    if let Some((segment, rest)) = rest.ident() {
                        path.push(segment.to_string());
                        next = rest;
                    } else if let Some((inside, _, _, rest)) = rest.any_group() {
                        self.scan(inside, &path);
                        next = rest;
                    } else {
                        break;
                    }
                }
                let is_variable = after_dollar && first != "crate";
                if next.punct().is_some_and(|(mark, _)| mark.as_char() == '!') {
                    self.call_macro(&first.to_string());
                }
                if !is_variable {
                    self.write(path);
                }
            }
            after_dollar = cursor
                .punct()
                .is_some_and(|(mark, _)| mark.as_char() == '$');
            cursor = next;
        }
    }

    fn call_macro(&mut self, name: &str) {
        if PRINTING_MACROS.contains(&name) {
            self.write(vec!["std".into(), name.into()]);
        }
    }
}

/// What follows `::`, if that comes next.
fn after_separator(cursor: Cursor) -> Option<Cursor> {
    let (first, rest) = cursor.punct()?;
    let (second, rest) = rest.punct()?;
    (first.as_char() == ':' && second.as_char() == ':').then_some(rest)
}

impl Visit<'_> for Names {
    fn visit_item(&mut self, item: &Item) {
        if !is_test(attributes(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    /// A `use` inside a function counts for its whole module.
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_extern_crate(&mut self, item: &syn::ItemExternCrate) {
        let name = item.rename.as_ref().map_or(&item.ident, |(_, name)| name);
        self.bind(name.to_string(), Some(vec![item.ident.to_string()]), true);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.write(path.segments.iter().map(|s| s.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if let Some(name) = call.path.get_ident() {
            self.call_macro(&name.to_string());
        }
        self.visit_path(&call.path);
        self.scan(TokenBuffer::new2(call.tokens.clone()).begin(), &[]);
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.visit_path(&list.path);
        self.scan(TokenBuffer::new2(list.tokens.clone()).begin(), &[]);
    }

    /// `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
