//! A guest that floods, falls silent or never starts. A script stands in for its QEMU: a real serial port is too slow to flood.

mod support;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// A run whose "guest" does `body`, with each channel's descriptors in `$NAME` and `$ToNAME`.
fn stand_in(folder: &TempDir, body: &str) -> Command {
    stand_in_with(folder, body, "")
}

/// The same, with `keys` for the guest.
fn stand_in_with(folder: &TempDir, body: &str, keys: &str) -> Command {
    let (qemu, scenario) = (folder.path().join("qemu"), folder.path().join("s.toml"));
    let start = r#"#!/bin/bash
        [ "$1" != --version ] || exec echo QEMU emulator version 10.1.0
        for word; do
            [[ $word =~ ^file,id=(.*),path=(.*),input-path=(.*)$ ]] || continue
            exec {out}>"${BASH_REMATCH[2]}" {in}<"${BASH_REMATCH[3]}"
            declare "${BASH_REMATCH[1]}=$out" "To${BASH_REMATCH[1]}=$in"
        done
        echo 'qemu: warning: harmless' >&2"#;
    std::fs::write(&qemu, format!("{start}\n{body}\nexec cat <&$ToAgent >/dev/null\n")).unwrap();
    std::fs::set_permissions(&qemu, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(&scenario, format!("record = false\n{}", guest_and_server(keys, ""))).unwrap();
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
        read -r start <&$ToAgent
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

/// An init that does `script` at the start, and has nothing to tell afterwards.
fn agent(script: &str, unloaded: &str) -> String {
    format!(
        r#"echo ready >&$Agent
        while read -r command argument <&$ToAgent; do
            case $command in
            start) {script}; echo exit 0 >&$Agent ;;
            scan) echo scanned 0 >&$Agent ;;
            stamp) echo "$argument" >&$Console ;;
            kill) echo killed >&$Agent ;;
            timers) echo timers 0 >&$Agent ;;
            unload) echo unloaded {unloaded} >&$Agent ;;
            leaks) echo leaks-scanned >&$Agent ;;
            esac
        done"#
    )
}

#[test]
fn what_lies_past_the_cut_is_not_taken_for_clean() {
    let flood = r#"for channel in $Output $Console; do yes "$(printf %04000d 0)" | head -n 8500 >&$channel; done
        echo 'BUG: at the very end' >&$Console"#;
    let keys = "run = 'flood'\nexpect.no-output = 'bad'\nexpect.no-kernel-log = 'worse'";
    let run =
        Run::of_command(&mut stand_in_with(&TempDir::new().unwrap(), &agent(flood, ""), keys));
    assert_eq!(
        run.failed(),
        "client: the kernel reports: BUG: at the very end\n\
         client: `expect.no-output`: `bad` was checked only in the first 32 MiB, which is all that is kept\n\
         client: `expect.no-kernel-log`: `worse` was checked only in the first 32 MiB, which is all that is kept\n"
    );
}

#[test]
fn an_unload_that_fails_fails_the_audit() {
    let folder = TempDir::new().unwrap();
    Run::of_command(stand_in(&folder, &agent(":", "")).arg("--audit")).passed();
    let run = Run::of_command(stand_in(&folder, &agent(":", "it is in use")).arg("--audit"));
    assert_eq!(run.failed(), "client: audit: the driver's unload failed: it is in use\n");
}

#[test]
fn an_expected_panic_excuses_the_guests_end_and_no_expectation() {
    let script = "printf '%s\\n' 'BUG: kernel NULL pointer dereference' 'Oops: 0000 [#1]' '---[ end trace ]---' \
                  'Kernel panic - not syncing: Fatal exception' >&$Console; exit 0";
    let run = |keys: &str| {
        Run::of_command(&mut stand_in_with(&TempDir::new().unwrap(), &agent(script, ""), keys))
    };
    let expected = run("expect.kernel-log = 'NULL pointer'").passed();
    assert!(expected.said.out.contains("note: client: its kernel panicked, and the run went on"));
    let with_status = run("expect.kernel-log = 'NULL pointer'\nexpect.exit = 0");
    assert_eq!(with_status.failed(), "client: it was killed, and `expect.exit` is 0\n");
    let known = run("expect.known-reports = 'NULL pointer'");
    assert_eq!(known.failed(), "guest `client` has stopped: its kernel panicked\n");
    assert!(run("").failed().contains("the kernel reports: BUG: kernel NULL pointer dereference"));
}

#[test]
#[ignore = "it waits for five minutes: cargo test --test boot_limits -- --ignored"]
fn a_guest_that_never_comes_up_fails_the_run() {
    let reasons = run_with_stand_in("").failed();
    assert_eq!(reasons, "guest `client` has hung: it did not come up within 300 s\n");
}
