//! The shape of the source: no cycle among modules, but for a parent and its children, and a boundary around cards.

mod boundary;
mod c_files;
mod cycles;
mod imports;
mod source;

use cycles::cycles;
use std::fs;
use std::path::{Path, PathBuf};

/// Each `lib.rs` and `main.rs` below `folder`.
fn crate_roots(folder: &Path) -> Vec<PathBuf> {
    let mut roots = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == "lib.rs" || name == "main.rs" {
            roots.push(entry.path());
        } else if entry.file_type().unwrap().is_dir() && name != "target" && !name.starts_with('.')
        {
            roots.extend(crate_roots(&entry.path()));
        }
    }
    roots.sort();
    roots
}

#[test]
fn the_modules_of_this_project_are_in_no_cycle() {
    // Tests start in the repository's root.
    let roots = crate_roots(Path::new("."));
    assert!(roots.iter().any(|root| root.ends_with("firmware/src/lib.rs")));
    let mut found = String::new();
    for root in roots {
        for cycle in cycles(&imports::graph(&source::read(&root))) {
            found += &format!("\n{}: {cycle}", root.display());
        }
    }
    assert!(
        found.is_empty(),
        "move what they share into their parent, or a module of its own:{found}"
    );
}

/// The cycles in a crate whose `a` imports `b`, with more for its root and for the file `b.rs`.
fn cycles_in(root: &str, b: &str) -> Vec<String> {
    let folder = tempfile::TempDir::new().unwrap();
    let a = "mod a { use crate::b::B; pub struct A; pub fn f() {} declare! { struct M } pub mod inner { pub struct I; } }";
    fs::write(folder.path().join("lib.rs"), format!("{a} mod b; {root}")).unwrap();
    fs::write(folder.path().join("b.rs"), format!("pub struct B; {b}")).unwrap();
    let lines = cycles(&imports::graph(&source::read(&folder.path().join("lib.rs"))));
    lines.iter().map(|line| line.split_once(": ").unwrap().0.to_owned()).collect()
}

#[test]
fn every_way_to_import_is_seen() {
    for (root, b) in [
        ("", "use crate::a::A;"),
        ("", "use super::{a::{self as other}};"),
        ("", "use crate::a::*;"),
        ("", "fn g() { use super::a::A; }"),
        ("", "fn g() { crate::a::f() }"),
        ("", "fn g() { for _ in 0..super::a::f() {} }"),
        ("", "macro_rules! m { () => { $crate::a::f() } }"),
        ("", "use crate::a::inner::I;"),
        ("", "#[cfg(test)] mod tests {} mod child { use crate::a::A; }"),
        ("pub use a::A;", "use crate::A;"),
        ("use a::A;", "use super::A;"),
        ("pub use a::A as Renamed;", "fn g(_: Option<super::Renamed>) {}"),
        ("pub use a::*;", "use crate::M;"),
        ("use a::A;", "use super::*; impl A {}"),
        ("", "use super::*; fn g() { assert!(a::f()) }"),
        ("mod c { pub use crate::a::A; }", "use crate::c::A;"),
    ] {
        assert_eq!(cycles_in(root, b), ["a, b"], "{root} | {b}");
    }
    let grandchild = "pub mod c { use crate::R; pub struct C; }";
    assert_eq!(cycles_in("struct R; use b::c::C;", grandchild), ["b::c, crate"]);
}

#[test]
fn a_cycle_of_any_length_is_seen() {
    let others =
        "mod c { use crate::d::D; pub struct C; } mod d { use crate::a::A; pub struct D; }";
    assert_eq!(cycles_in(others, "use crate::c::C;"), ["a, b, c, d"]);
    assert_eq!(cycles_in(others, ""), [""; 0]);
}

#[test]
fn parents_tests_and_mere_words_are_no_imports() {
    for (root, b) in [
        ("struct R; use b::B;", "use crate::R;"),
        ("", "#[cfg(test)] #[allow(unused)] mod tests { use crate::a::A; }"),
        ("", "/// See [`crate::a::A`].\nconst TEXT: &str = \"crate::a::A\";"),
        ("use a::{A, f};", "use super::*; struct A; fn g(a: A) { a.f() }"),
        ("use a::A;", "use other_crate::A;"),
    ] {
        assert_eq!(cycles_in(root, b), [""; 0], "{root} | {b}");
    }
}
