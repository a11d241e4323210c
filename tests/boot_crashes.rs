//! A guest's death or reboot erases nothing, and is no way around the verdict.

mod provoke;
mod support;

use std::collections::BTreeSet;
use support::*;

fn in_lockstep(keys: &str, rest: &str) -> String {
    format!("clock = 'lockstep'\naudit = true\n{}", guest_and_server(keys, rest))
}

#[test]
fn the_status_and_the_hung_tasks_of_an_earlier_boot_fail_the_run() {
    let script = "run = '''\n[ $BOOT = 1 ] || exit 0\nrping -c -a 192.0.2.2 -C 1 &\nsleep 10\nmark over\nexit 7\n'''";
    let faults = fault("client", "tx.syn", "drop", "mark = 'connecting'")
        + &fault("client", "mark.connecting", "fatal", "")
        + &fault("client", "mark.over", "reboot", "delay = '100ms'")
        // It keeps the run going until then.
        + "[node.late]\npeer = 'rping-client'\naddress = '192.0.2.3/24'\nserver = '192.0.2.2'\n\
           after = 'over'\nlink.latency = '100ms'";
    let run = Run::of_text(&in_lockstep(script, &faults));
    let reasons = run.failed();
    assert!(reasons.contains("client: in boot 1, it exited with 7"), "{reasons}");
    assert!(
        reasons.contains("client: in boot 1, task `kworker") && reasons.contains("cma_remove_one"),
        "{reasons}"
    );
    assert_eq!((&run.node("client")["exit"], &run.result["audited"]), (&0.into(), &false.into()));
}

#[test]
fn a_reboot_or_a_power_off_that_is_not_allowed_fails_the_run() {
    for (keys, why) in [
        ("run = 'reboot; sleep 3'", "a reboot, which needs `may-reboot = true`"),
        ("run = 'busybox reboot'", "a reboot"),
        ("run = 'poweroff; sleep 3'\nmay-reboot = true", "a power-off"),
        ("run = 'halt'", "a power-off"),
    ] {
        let reasons = Run::of_text(&in_lockstep(keys, "")).failed();
        assert!(reasons.contains(&format!("has stopped: its script asked for {why}")), "{reasons}");
    }
}

#[test]
fn each_boot_has_its_own_random_numbers_and_a_later_date() {
    let keys = "may-reboot = true\nrun = '''\n\
                echo $(date +%s) $(cat /proc/sys/kernel/random/boot_id) $(head -c8 /dev/urandom | xxd -p)\n\
                [ $BOOT = 4 ] || reboot\n'''";
    let run = Run::of_text(&format!("clock = 'lockstep'\n{}", guest_and_server(keys, ""))).passed();
    let output = run.file("client.out");
    let words: BTreeSet<_> = output.split_whitespace().collect();
    assert!(words.len() == 12 && output.lines().is_sorted(), "{output}");
}

#[test]
fn the_other_nodes_are_still_judged_after_a_panic_that_is_expected() {
    let keys = "run = 'echo c >/proc/sysrq-trigger'\nexpect.kernel-log = 'sysrq triggered'";
    let late = "[node.late]\npeer = 'rping-client'\naddress = '192.0.2.3/24'\nserver = '192.0.2.9'";
    let run = Run::of_text(&in_lockstep(keys, late));
    assert_eq!(run.failed(), "late: it exited with 255, and `expect.exit` is 0\n");
    assert_eq!(run.result["audited"], false);
}

#[test]
fn a_kernel_thread_that_never_rests_fails_the_run() {
    let keys = "run = 'echo spin-in-worker >/sys/module/provoke/parameters/act'";
    let scenario = format!("settle = '1s'\n{}", guest_and_server(keys, ""));
    let run = Run::of_text_with(&scenario, &["--module", &provoke::module()]);
    assert!(
        run.failed().contains("runs without end") && run.said.out.contains("[provoke]"),
        "{}",
        run.said.out
    );
}
