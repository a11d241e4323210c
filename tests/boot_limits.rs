//! A guest that floods, falls silent or never starts. A script stands in for its QEMU: a real serial port is too slow to flood.

mod support;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// A run whose "guest" does `body`, with each channel's descriptor in a variable of its name.
fn stand_in(folder: &TempDir, body: &str) -> Command {
    let (qemu, scenario) = (folder.path().join("qemu"), folder.path().join("s.toml"));
    let start = r#"#!/bin/bash
        [ "$1" != --version ] || exec echo QEMU emulator version 10.1.0
        for word; do [[ $word =~ ^socket,id=(.*),fd=([0-9]+)$ ]] && declare "${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"; done
        echo 'qemu: warning: harmless' >&2"#;
    std::fs::write(&qemu, format!("{start}\n{body}\nexec cat <&$Agent >/dev/null\n")).unwrap();
    std::fs::set_permissions(&qemu, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(&scenario, format!("record = false\n{}", guest_and_server("", ""))).unwrap();
    let mut run = rnicsim();
    run.arg("run").arg(scenario).arg("--qemu").arg(qemu).env("RNICSIM_ACCEL", "tcg");
    run
}

fn run_with_stand_in(body: &str) -> Run {
    Run::of_command(&mut stand_in(&TempDir::new().unwrap(), body))
}

#[test]
fn an_early_end_is_blamed_on_whichever_of_qemu_and_the_kernel_caused_it() {
    for (body, cause) in [
        ("exit 0", "its kernel reset the machine before it printed anything"),
        ("echo booting >&$Console; exit 0", "it rebooted or powered off"),
        ("echo Kernel panic >&$Console; exit 0", "its kernel panicked"),
        ("echo booting >&$Console; exit 1", "its QEMU ended (exit status: 1)"),
        ("echo booting >&$Console; echo terminating on signal 15; exit 0", "its QEMU ended"),
    ] {
        let reasons = run_with_stand_in(body).failed();
        assert!(reasons.starts_with(&format!("guest `client` has stopped: {cause}")), "{reasons}");
    }
    let folder = TempDir::new().unwrap();
    let refusal = said(stand_in(&folder, "echo no such device; exit 1").current_dir(&folder));
    assert_eq!(refusal.status, 3);
    assert!(refusal.err.contains("QEMU did not start") && refusal.err.contains("no such device"));
}

#[test]
fn output_and_kernel_log_are_cut_at_32_mib_and_a_silent_init_fails_the_run() {
    let run = run_with_stand_in(
        r#"echo ready >&$Agent
        read -r start <&$Agent
        for channel in $Output $Console; do yes "$(printf %01023d 0)" | head -c 33M >&$channel; done
        echo exit 0 >&$Agent"#,
    );
    assert_eq!(run.failed(), "guest `client` has hung: it did not list its tasks within 30 s\n");
    for name in ["client.out", "client.console"] {
        let note = format!("{name} is cut short: it reached its size limit");
        assert!(run.result["notes"].as_array().unwrap().contains(&note.into()), "{name}");
        assert!(((31 << 20)..=32 << 20).contains(&run.file(name).len()), "{name}");
    }
}

#[test]
#[ignore = "it waits for five minutes: cargo test --test boot_limits -- --ignored"]
fn a_guest_that_never_comes_up_fails_the_run() {
    let reasons = run_with_stand_in("").failed();
    assert_eq!(reasons, "guest `client` has hung: it did not come up within 300 s\n");
}
