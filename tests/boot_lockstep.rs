//! Guests in lock-step.

mod support;

use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// Runs a scenario again on a single core, stopped at `event`, with gdb at a breakpoint in `function`.
fn debug(scenario: &Path, event: usize, function: &str, folder: &Path) {
    let core = rustix::thread::sched_getcpu().to_string();
    let mut pinned = Command::new("taskset");
    pinned.args(["-c", &core, env!("CARGO_BIN_EXE_rnicsim"), "run", &format!("--gdb={event}")]);
    let mut run = Child::start(pinned.arg(scenario).arg("--out").arg(folder));
    run.err_until("gdb -x ");
    let events = fs::read_to_string(folder.join("trace.jsonl")).unwrap().lines().count();
    assert!((event..event + 50).contains(&events), "it has stopped at {events}, for {event}");
    let mut gdb = Command::new("timeout");
    gdb.args(["400", "gdb", "-nx", "-batch", "-x"]).arg(folder.join("gdb-commands"));
    let breakpoint = format!("break {function}");
    let look = ["x/i $pc", "stepi 300", "set {long}$sp = 1", "delete", "continue"];
    for command in [&breakpoint, "continue"].into_iter().chain(look) {
        gdb.args(["-ex", command]);
    }
    let gdb = said(&mut gdb);
    let hit = gdb.out.lines().find(|line| line.starts_with("Breakpoint 1, "));
    assert!(hit.is_some_and(|line| line.contains(function)), "{gdb:?}");
    assert!(gdb.out.contains("exited normally"), "{gdb:?}");
    assert!(gdb.err.contains("Cannot access memory"), "{gdb:?}");
    assert_eq!(run.status(), Some(0));
}

/// Runs a scenario twice, the second time in the debugger, and checks that all of it repeats.
fn twice(scenario: &Path, function: &str) -> Option<Run> {
    let first = Run::with(scenario, &["--clock", "lockstep"]).unless_skipped()?.passed();
    let start = first.trace().iter().position(|event| event["kind"] == "start").unwrap() + 1;
    let second = TempDir::new().unwrap();
    debug(scenario, start + 1, function, second.path());
    let diff = said(rnicsim().arg("diff").args([&first.folder, second.path()]));
    assert_eq!(diff.status, 0, "{diff:?}");
    for name in ["turns.tsv", "trace.jsonl", "wire.pcapng", "recording.bin", ".console", ".out"] {
        assert!(diff.out.contains(name), "{diff:?}");
    }
    assert_eq!(first.result["clock"], "lockstep");
    assert!(first.result["digest"].is_string());
    let again = fs::read(second.path().join("result.json")).unwrap();
    let again: serde_json::Value = serde_json::from_slice(&again).unwrap();
    assert_eq!(first.result["digest"], again["digest"]);
    assert_eq!(first.result["depends_on"], again["depends_on"]);
    let replay = said(rnicsim().arg("replay").arg(&first.folder));
    assert!(replay.out.starts_with("The same as recorded"), "{replay:?}");
    Some(first)
}

#[test]
fn two_processors_repeat_through_the_drivers_own_time_out() {
    let run = twice(&repo("tests/scenarios/lockstep/processors.toml"), "c4iw_connect").unwrap();
    let output = run.file("chelsio.out");
    let uptime = |line: &str| line.strip_prefix("up ")?.split(' ').next()?.parse::<f64>().ok();
    let uptimes: Vec<_> = output.lines().filter_map(uptime).collect();
    assert!((60.0..70.0).contains(&(uptimes[1] - uptimes[0])), "{output}");
}

#[test]
fn linux_3_10_repeats_with_its_intx() {
    twice("server-dies-before-accept-2006".as_ref(), "c2_llp_connect");
}

#[test]
#[ignore = "it boots eight guests"]
fn two_guests_repeat_with_a_card_each_and_against_siw() {
    for name in ["two-guests", "siw"] {
        let digest = || Run::with(name, &["--clock", "lockstep"]).passed().result["digest"].clone();
        let first = digest();
        assert!(first.is_string());
        assert_eq!(first, digest(), "{name}");
    }
}

/// A QEMU that is the usual one, once `script` has changed its arguments.
fn wrapped_qemu(folder: &TempDir, script: &str) -> PathBuf {
    let report = said(rnicsim().arg("setup")).out;
    let row = |name: &str| report.lines().find_map(|line| line.trim().strip_prefix(name));
    assert_eq!(row("lockstep ").map(str::trim), Some("works"), "{report}");
    let path = folder.path().join("qemu");
    let qemu = row("qemu-command ").unwrap();
    fs::write(&path, format!("#!/usr/bin/env bash\n{script}\nexec {qemu} \"$@\"\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn a_qemu_that_does_not_repeat_is_refused() {
    let folder = TempDir::new().unwrap();
    let slower_each_time = r#"echo >>"$0.count"; set -- "${@/shift=1/shift=$(wc -l <"$0.count")}""#;
    let qemu = wrapped_qemu(&folder, slower_each_time);
    let arguments = ["run", "rping", "--clock", "lockstep", "--qemu"];
    let refusal = said(rnicsim().args(arguments).arg(qemu).current_dir(&folder));
    assert!(refusal.status == 3 && refusal.err.contains("does not repeat a run"), "{refusal:?}");
}

#[test]
fn a_qemu_without_plugins_falls_back_to_the_real_clock() {
    let folder = TempDir::new().unwrap();
    let qemu = wrapped_qemu(&folder, "[[ $* != *-plugin* ]] || { echo no plugins here; exit 1; }");
    let text = format!("clock = 'lockstep'\n{}", guest_and_server("run = 'true'", ""));
    let run = Run::of_text_with(&text, &["--qemu", qemu.to_str().unwrap()]).passed();
    assert_eq!(run.result["clock"], "real");
    assert!(run.result["digest"].is_null() && run.result["command"].is_null());
    let note = run.said.out.lines().find(|line| line.contains("not in lock-step"));
    assert!(note.is_some_and(|note| note.contains("no plugins here")), "{:?}", run.said);
}

/// Its check passes, and with a kernel it never answers.
const FROZEN: &str = r#"[[ $* != *-kernel* ]] || { : >"$0.started"; exec sleep 600; }"#;

#[test]
fn a_limit_in_real_time_ends_a_busy_guest_and_a_frozen_qemu() {
    let folder = TempDir::new().unwrap();
    let frozen = wrapped_qemu(&folder, FROZEN);
    for qemu in [&[][..], &["--qemu", frozen.to_str().unwrap()]] {
        let arguments = [&["--clock", "lockstep", "--real-time-limit", "1s"], qemu].concat();
        let reasons = Run::with("rping", &arguments).failed();
        assert!(reasons.contains("their 1s of real time"), "{reasons}");
    }
}

#[test]
fn a_signal_ends_the_wait_for_a_frozen_qemu() {
    let folder = TempDir::new().unwrap();
    let qemu = wrapped_qemu(&folder, FROZEN);
    let arguments = ["run", "rping", "--clock", "lockstep", "--qemu"];
    let mut run = Child::start(rnicsim().args(arguments).arg(&qemu).current_dir(&folder));
    eventually(|| fs::metadata(qemu.with_extension("started")).ok());
    run.signal(Signal::INT);
    run.out_until("the run was interrupted");
    assert_eq!(run.status(), Some(1));
}
