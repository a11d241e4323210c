//! A guest that floods or falls silent. A script stands in for its QEMU: a real serial port is too slow to flood.

mod support;

use std::os::unix::fs::PermissionsExt;
use support::*;

/// A run whose "guest" does `body`, with each channel's descriptor in a variable of its name.
fn run_with_stand_in(body: &str) -> Run {
    let folder = tempfile::TempDir::new().unwrap();
    let (qemu, scenario) = (folder.path().join("qemu"), folder.path().join("s.toml"));
    let start = r#"#!/bin/bash
        [ "$1" != --version ] || exec echo QEMU emulator version 10.1.0
        for word; do [[ $word =~ ^socket,id=(.*),fd=([0-9]+)$ ]] && declare "${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"; done
        echo booting >&$Console"#;
    std::fs::write(&qemu, format!("{start}\n{body}\nexec cat <&$Agent >/dev/null\n")).unwrap();
    std::fs::set_permissions(&qemu, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(&scenario, format!("record = false\n{}", guest_and_server("", ""))).unwrap();
    Run::of_command(
        rnicsim().arg("run").arg(scenario).arg("--qemu").arg(qemu).env("RNICSIM_ACCEL", "tcg"),
    )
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
