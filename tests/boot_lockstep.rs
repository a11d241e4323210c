//! Guests in lock-step.

mod support;

use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// Runs a scenario twice, once on a single core, and checks that all of it repeats.
fn twice(scenario: &Path) -> Option<Run> {
    let first = Run::with(scenario, &["--clock", "lockstep"]).unless_skipped()?.passed();
    let core = rustix::thread::sched_getcpu().to_string();
    let mut pinned = Command::new("taskset");
    pinned.args(["-c", &core, env!("CARGO_BIN_EXE_rnicsim"), "run", "--clock", "lockstep"]);
    let second = Run::of_command(pinned.arg(scenario)).passed();
    let diff = said(rnicsim().arg("diff").args([&first.folder, &second.folder]));
    assert_eq!(diff.status, 0, "{diff:?}");
    for name in ["turns.tsv", "trace.jsonl", "wire.pcapng", "recording.bin", ".console", ".out"] {
        assert!(diff.out.contains(name), "{diff:?}");
    }
    assert_eq!(first.result["clock"], "lockstep");
    assert!(first.result["digest"].is_string());
    assert_eq!(first.result["digest"], second.result["digest"]);
    assert_eq!(first.result["depends_on"], second.result["depends_on"]);
    let replay = said(rnicsim().arg("replay").arg(&first.folder));
    assert!(replay.out.starts_with("The same as recorded"), "{replay:?}");
    Some(first)
}

#[test]
fn two_processors_a_card_and_siw_repeat_through_the_drivers_own_time_out() {
    let run = twice(&repo("tests/scenarios/lockstep/mixed.toml")).unwrap();
    let output = run.file("chelsio.out");
    let uptime = |line: &str| line.strip_prefix("up ")?.split(' ').next()?.parse::<f64>().ok();
    let uptimes: Vec<_> = output.lines().filter_map(uptime).collect();
    assert!((60.0..70.0).contains(&(uptimes[1] - uptimes[0])), "{output}");
}

#[test]
fn linux_3_10_repeats_with_its_intx() {
    twice("server-dies-before-accept-2006".as_ref());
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
