use super::{problems, source::Crate};

/// The problems of a crate whose modules are all inline, one a line.
fn check(lib: &str) -> String {
    let source = Crate::read(&|file| (file == "lib.rs").then(|| lib.into()));
    problems(&source.unwrap()).join("\n")
}

#[track_caller]
fn refused(lib: &str, words: &str) {
    let found = check(lib);
    assert!(found.contains(words), "{lib}\ngave: {found}");
}

#[test]
fn io_is_found_however_it_is_written() {
    for (code, named) in [
        ("use tokio::time::sleep;", "tokio::time::sleep"),
        ("use std::{fmt, fs::{self as disk}};", "std::fs"),
        ("use std::time::*;", "std::time::*"),
        (
            "use std::net; type S = net::TcpStream;",
            "std::net::TcpStream",
        ),
        ("use std as s; fn f() { s::env::args(); }", "std::env::args"),
        ("fn f() { use std::time::Instant; }", "std::time::Instant"),
        (
            "fn f() -> Vec<std::time::SystemTime> {}",
            "std::time::SystemTime",
        ),
        ("fn f() { ::std::thread::spawn(g); }", "std::thread::spawn"),
        (
            "use jiff::Timestamp as T; fn f() { T::now(); }",
            "jiff::Timestamp::now",
        ),
        ("fn f() { tracing::info!(\"a\"); }", "tracing::info"),
        (
            "fn f() { vec![(1, std::process::id())]; }",
            "std::process::id",
        ),
        ("fn f() { eprintln!(); }", "std::eprintln"),
        (
            "macro_rules! m { () => { use std::{fmt, io}; } }",
            "std::io",
        ),
        (
            "#[derive(kube::CustomResource)] struct S;",
            "kube::CustomResource",
        ),
        ("extern crate aya;", "aya"),
        (
            "#[cfg(not(test))] mod real { use rustix::fs; }",
            "rustix::fs",
        ),
        ("mod deep { fn f() { brand_new::g(); } }", "brand_new::g"),
    ] {
        for module in ["core", "model"] {
            let lib = format!("mod {module} {{ {code} }}");
            refused(&lib, &format!("{module} may not use {named}."));
        }
        assert_eq!(check(&format!("mod api {{ {code} }}")), "");
    }
}

#[test]
fn a_re_export_does_not_hide_io() {
    let catalog = "mod catalog { mod a { pub use std::fs::File; } pub use a::*; }";
    for core in [
        "use crate::catalog::File;",
        "use crate::catalog::*; type F = File;",
    ] {
        refused(&format!("{catalog} mod core {{ {core} }}"), "std::fs::File");
    }
}

#[test]
fn plain_data_and_tests_pass() {
    let lib = "mod core {
        use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};
        use jiff::Timestamp;
        fn f(now: Timestamp) { u16::MAX; format!(\"{}\", all.collect::<Vec<_>>()); Self::g(); }
        macro_rules! m { ($name:ident) => { $name::new() } }
        #[cfg(test)] use std::fs;
        #[cfg(test)] mod tests;
    }";
    assert_eq!(check(lib), "");
}

#[test]
fn top_level_modules_import_only_downward() {
    let imports = |from: &str, to: &str| {
        format!("mod {from} {{ use crate::{to}::Item; }} mod {to} {{ pub struct Item; }}")
    };
    assert_eq!(check(&imports("core", "model")), "");
    refused(
        &imports("model", "catalog"),
        "catalog, which is above model",
    );
    refused(&imports("core", "clock"), "clock, which is above core");
    refused(
        &imports("check", "explain"),
        "explain, which is beside check",
    );
    refused("mod novel {}", "novel has no layer");
    refused(
        "mod model { pub struct A; } mod api { pub use crate::model::A; }
         mod core { macro_rules! m { () => { $crate::api::A } } }",
        "api, which is above core",
    );
}

#[test]
fn the_core_has_its_own_order() {
    let imports = |from: &str, to: &str| {
        format!(
            "mod core {{ pub use {to}::Item;
                mod {from} {{ use super::Item; }} mod {to} {{ pub struct Item; }} }}"
        )
    };
    assert_eq!(check(&imports("report", "findings")), "");
    assert_eq!(check(&imports("messages", "config")), "");
    refused(&imports("facts", "assess"), "assess, which is above facts");
    refused(&imports("findings", "probing"), "beside findings");
    refused(&imports("report", "unlisted"), "above report");
    refused(
        "mod core { struct Core; mod facts { use super::Core; } }",
        "the parent module, which is above facts",
    );
}

#[test]
fn siblings_in_a_cycle_are_found_through_globs_and_macros() {
    let lib = |c: &str| {
        format!(
            "mod api {{ mod deep {{
                pub use a::*; pub use b::*; pub use c::*;
                mod a {{ use super::B; named! {{ A {{ One }} }} }}
                mod b {{ use super::*; pub struct B(C); }}
                mod c {{ pub struct C({c}); }}
            }} }}"
        )
    };
    assert_eq!(check(&lib("u8")), "");
    for words in ["cycle in crate::api::deep:", "a -> b", "b -> c", "c -> a"] {
        refused(&lib("super::A"), words);
    }
}

#[test]
fn a_child_and_its_parent_can_form_a_cycle() {
    let lib = |parent: &str| {
        format!("mod api {{ struct Error; {parent} mod a {{ pub fn f(_: super::Error) {{}} }} }}")
    };
    assert_eq!(check(&lib("fn g(a: u8) { a; }")), "");
    refused(&lib("fn g() { a::f(); }"), "a -> (parent)");
}

#[test]
fn modules_are_read_from_their_files() {
    let files = |file: &str| match file {
        "lib.rs" => Some("mod core;".to_owned()),
        "core/mod.rs" => Some("mod facts;".to_owned()),
        "core/facts.rs" => Some("use std::fs;".to_owned()),
        _ => None,
    };
    let found = problems(&Crate::read(&files).unwrap());
    assert!(found[0].starts_with("core/facts.rs: "), "{found:?}");
    assert!(Crate::read(&|file| files(file).filter(|_| file != "core/facts.rs")).is_err());
}
