use std::{fs, process::Command};

use serde_json::Value;

use super::{Lines, RUSTDOC_FLAGS, additions, check_recorded, listing};
use crate::shell::CommandExt;

const FIRST: &str = "
pub mod api {
    mod inner {
        #[derive(Clone)]
        pub struct Pod { pub name: String }
        impl Pod { pub fn new(name: &str) -> Self { todo!() } }
        pub struct Unit;
        pub enum Stop { Deleted, Killed(u8), Evicted { hard: bool } }
        pub trait Watch: Send { fn read(&self) -> Option<Pod>; }
        pub async fn stop(pod: &mut Pod) -> std::io::Result<Stop> { todo!() }
        pub const LIMIT: usize = 1;
    }
    pub use inner::*;
}";

fn rustdoc(source: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("lib.rs"), source).unwrap();
    Command::new("rustdoc")
        .args(["--edition=2024", "--crate-type=lib", "lib.rs"])
        .args(RUSTDOC_FLAGS.split(' '))
        .env("RUSTC_BOOTSTRAP", "1")
        .current_dir(&folder)
        .read()
        .unwrap();
    serde_json::from_slice(&fs::read(folder.path().join("doc/lib.json")).unwrap()).unwrap()
}

fn released() -> Lines {
    listing::of(&rustdoc(FIRST), &Lines::new()).unwrap()
}

#[test]
fn each_loss_or_change_fails_and_is_named() {
    let released = released();
    for (before, after, lost) in [
        ("pub use inner::*;", "", "api::Pod struct"),
        ("pub const", "pub(crate) const", "api::LIMIT const: usize"),
        ("#[derive(Clone)]", "", "api::Pod impl Clone"),
        (
            "name: String",
            "name: Box<str>",
            "api::Pod::name field: String",
        ),
        (
            "String }",
            "String, more: u8 }",
            "api::Pod is built as { .. }",
        ),
        (
            "String }",
            "String, pub more: *mut u8 }",
            "api::Pod impl Send",
        ),
        (
            "name: &str",
            "name: String",
            "api::Pod::new fn(&str) -> api::Pod",
        ),
        ("Deleted,", "", "api::Stop::Deleted variant"),
        ("(u8)", "(u8, u8)", "api::Stop::Killed is built as (_)"),
        (
            "hard: bool",
            "hard: u8",
            "api::Stop::Evicted::hard field: bool",
        ),
        (
            "pub enum",
            "#[non_exhaustive] pub enum",
            "api::Stop is exhaustive",
        ),
        (": Send", ": Send + Sync", "api::Watch trait: Send"),
        (
            "Option<Pod>",
            "Option<Unit>",
            "api::Watch::read fn(self: &Self) -> Option<api::Pod>",
        ),
        ("async fn", "fn", "api::stop async fn(&mut api::Pod)"),
        (
            "struct Unit;",
            "struct One; pub type Unit = One;",
            "api::Unit is built as a unit",
        ),
    ] {
        let changed = rustdoc(&FIRST.replace(before, after));
        let error = additions(&changed, &released).expect_err(after).to_string();
        assert!(error.contains(&format!("\n- {lost}")), "{error}");
    }
}

#[test]
fn private_changes_change_no_line() {
    let source = FIRST
        .replace("inner", "moved")
        .replace("(name: &str) -> Self", "(other: &str) -> Pod")
        .replace("pub const", "pub(crate) fn helper() {} pub const");
    assert_eq!(
        additions(&rustdoc(&source), &released()).unwrap(),
        Lines::new()
    );
}

#[test]
fn a_renamed_type_passes_with_a_re_export_or_an_alias() {
    let released = released();
    let renamed = FIRST.replace("Pod", "Apod");
    assert!(additions(&rustdoc(&renamed), &released).is_err());
    for old_path in [
        "pub use inner::Apod as Pod;",
        "#[deprecated] pub type Pod = Apod;",
    ] {
        let source = renamed.replace("pub use", &format!("{old_path} pub use"));
        let added = additions(&rustdoc(&source), &released).unwrap();
        assert!(added.contains("api::Apod struct"), "{added:?}");
        assert!(added.iter().all(|line| line.starts_with("api::Apod")));
    }
}

#[test]
fn an_addition_fails_until_it_is_recorded() {
    let source = format!("{FIRST} #[doc(hidden)] pub fn more() {{}}");
    let added = additions(&rustdoc(&source), &released()).unwrap();
    let error = check_recorded(&added, &Lines::new()).unwrap_err();
    assert!(error.to_string().contains("\n+ more fn()\n"), "{error}");
    assert!(check_recorded(&added, &added).is_ok());
    assert!(check_recorded(&Lines::new(), &added).is_err());
}
