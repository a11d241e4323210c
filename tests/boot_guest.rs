//! What a guest gives to a user's own software.

mod support;

use std::process::Command;
use support::*;
use tempfile::TempDir;

/// A copy of `tests/scenarios/guest`, in which `script` has run.
fn prepared(script: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let made = said(
        Command::new("sh")
            .args(["-ec", &format!("cp -r \"$0\"/. .\n{script}")])
            .arg(repo("tests/scenarios/guest"))
            .current_dir(&folder),
    );
    assert_eq!(made.status, 0, "{made:?}");
    folder
}

const BUILD_GREET: &str = "cc -shared -fPIC own/greeting.c -o own/libgreeting.so
    cc own/greet.c -o greet -Lown -lgreeting -Wl,-rpath,'$ORIGIN/own' /usr/lib/x86_64-linux-gnu/libapt-pkg.so.?.0";

#[test]
fn verbs_and_each_kind_of_program() {
    let folder = prepared(BUILD_GREET);
    Run::new(folder.path().join("programs.toml")).passed_untainted();
}

#[test]
fn verbs_after_error() {
    Run::new("verbs-after-error").passed_untainted();
}

#[test]
fn a_program_that_cannot_run_is_refused_before_any_boot() {
    let folder = prepared(&format!(
        "{BUILD_GREET}\nrm own/libgreeting.so; head -c 40 greet >cut; cp verbs.sh own/"
    ));
    for (programs, cause) in [
        ("'greet'", "this host has no libgreeting.so"),
        ("'cut'", "it is not for x86-64, or is cut short"),
        ("'crc.c'", "zlib.h: No such file"),
        ("['verbs.sh', 'own/verbs.sh']", "two `programs` that are called `verbs.sh`"),
    ] {
        let scenario = folder.path().join("bad.toml");
        std::fs::write(&scenario, guest_and_server(&format!("programs = {programs}"), "")).unwrap();
        let said = said(rnicsim().arg("setup").arg(scenario));
        assert!(said.status == 2 && said.err.contains(cause), "{said:?}");
    }
}
