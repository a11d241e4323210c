//! A run is the same from another folder, with another cache.

mod support;

use std::fs;
use std::path::{Path, PathBuf};
use support::*;
use tempfile::TempDir;

/// Builds a module and runs a C program with it in `folder`, with a cache there that leads to the usual one's entries.
fn run_at(folder: &Path) -> Run {
    let entries = folder.join("cache/entries-1");
    fs::create_dir_all(&entries).unwrap();
    let usual = PathBuf::from(said(rnicsim().args(["cache", "path"])).out.trim());
    for entry in fs::read_dir(usual.join("entries-1")).unwrap().flatten() {
        if !entry.file_name().to_string_lossy().ends_with(".partial") {
            std::os::unix::fs::symlink(entry.path(), entries.join(entry.file_name())).unwrap();
        }
    }
    for name in ["Kbuild", "provoke.c"] {
        fs::copy(repo("tests/provoke").join(name), folder.join(name)).unwrap();
    }
    fs::write(
        folder.join("hello.c"),
        "#include <stdio.h>\nint main(void) { return puts(__FILE__) < 0; }\n",
    )
    .unwrap();
    let keys = "programs = 'hello.c'\nrun = 'hello; echo warn >/sys/module/provoke/parameters/act'\nexpect.kernel-log = 'provoke.c'";
    fs::write(folder.join("s.toml"), guest_and_server(keys, "")).unwrap();
    let command = |arguments: &[&str]| {
        let mut command = rnicsim();
        command.args(arguments).current_dir(folder).env("RNICSIM_CACHE", folder.join("cache"));
        command
    };
    let made = said(&mut command(&["kernel", "make", "."]));
    assert_eq!(made.status, 0, "{made:?}");
    Run::of_command(&mut command(&["run", "s.toml", "--clock=lockstep", "--module", "provoke.ko"]))
        .passed()
}

#[test]
fn a_c_program_and_a_module_give_the_same_run_wherever_they_are_built() {
    assert_eq!(said(rnicsim().args(["setup", "poll-after-destroy", "rping-siw"])).status, 0);
    let folder = TempDir::new().unwrap();
    let [first, second] =
        ["a", "b/with-a-much-longer-name"].map(|name| run_at(&folder.path().join(name)));
    assert!(first.result["digest"].is_string());
    assert_eq!(first.result["depends_on"], second.result["depends_on"]);
    assert_eq!(first.result["digest"], second.result["digest"]);
}

#[test]
fn a_driver_finds_a_header_by_its_path_from_the_kernels_trace_headers() {
    let top = TempDir::new().unwrap();
    let folder = top.path().join("drivers/net/ethernet/provoke");
    fs::create_dir_all(&folder).unwrap();
    fs::copy(repo("tests/provoke/Kbuild"), folder.join("Kbuild")).unwrap();
    fs::copy(repo("tests/provoke/provoke.c"), folder.join("body.h")).unwrap();
    fs::write(folder.join("provoke.c"), "#include <../../drivers/net/ethernet/provoke/body.h>\n")
        .unwrap();
    let made = said(rnicsim().args(["kernel", "make"]).arg(&folder));
    assert!(made.status == 0 && folder.join("provoke.ko").exists(), "{made:?}");
}
