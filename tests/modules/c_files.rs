//! No cycle among the C files of one program. The compiler says what each file defines and uses.

use crate::cycles::{Graph, cycles};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn graph(folder: &Path) -> Graph {
    let scratch = TempDir::new().unwrap();
    let object = scratch.path().join("file.o");
    let (mut definers, mut users) = (BTreeMap::new(), Vec::new());
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension() != Some("c".as_ref()) {
            continue;
        }
        let file = path.file_name().unwrap().to_str().unwrap().to_owned();
        output(Command::new("cc").args(["-D_GNU_SOURCE", "-c", "-o"]).arg(&object).arg(&path));
        for line in output(Command::new("nm").args(["-P", "-g"]).arg(&object)).lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [symbol, "U", ..] => users.push((file.clone(), symbol.to_owned())),
                [symbol, ..] => drop(definers.insert(symbol.to_owned(), file.clone())),
                [] => {}
            }
        }
    }
    let edge = |(user, symbol): (String, String)| {
        let evidence = format!("{user} uses `{symbol}`");
        Some(((user, definers.get(&symbol)?.clone()), evidence))
    };
    users.into_iter().filter_map(edge).collect()
}

#[test]
fn the_files_of_the_verbs_command_are_in_no_cycle() {
    let graph = graph(Path::new("guest/verbs"));
    assert!(graph.keys().any(|(user, _)| user == "main.c"), "{graph:?}");
    assert_eq!(cycles(&graph), [""; 0]);
}

#[test]
fn a_cycle_through_calls_and_variables_is_seen() {
    let folder = TempDir::new().unwrap();
    for (name, text) in [
        ("a.c", "int b(void); int count; int a(void) { return b(); }"),
        ("b.c", "int c(void); int b(void) { return c(); }"),
        ("c.c", "extern int count; int c(void) { return count; }"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(
        cycles(&graph(folder.path())),
        ["a.c, b.c, c.c: a.c uses `b`; b.c uses `c`; c.c uses `count`"]
    );
}
