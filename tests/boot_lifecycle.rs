//! Guests that the user talks to, resets, or loses.

mod support;

use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// A run in mid-transfer, with the process id of its QEMU.
fn busy_run() -> (Child, i32, TempDir) {
    let folder = TempDir::new().unwrap();
    let script = guest_and_server(
        "run = 'rping -c -a 192.0.2.2 -S 9000'",
        &fault("server", "rx.fpdu", "pass", r#"nth = 500; mark = "busy""#),
    );
    fs::write(folder.path().join("s.toml"), script).unwrap();
    fs::create_dir(folder.path().join("tmp")).unwrap();
    let run = Child::start(
        rnicsim()
            .args(["run", "s.toml", "--out", "out"])
            .current_dir(&folder)
            .env("TMPDIR", folder.path().join("tmp")),
    );
    eventually(|| {
        fs::read_to_string(folder.path().join("out/trace.jsonl"))
            .ok()
            .filter(|trace| trace.contains("\"busy\""))
    });
    let threads = fs::read_dir(format!("/proc/{}/task", run.id())).unwrap();
    let children: String = threads
        .map(|thread| fs::read_to_string(thread.unwrap().path().join("children")).unwrap())
        .collect();
    (run, children.trim().parse().unwrap(), folder)
}

fn assert_nothing_is_left(qemu: i32, folder: &TempDir) {
    eventually(|| {
        fs::read_to_string(format!("/proc/{qemu}/stat"))
            .map_or(Some(()), |stat| stat.contains(") Z ").then_some(()))
    });
    assert_eq!(fs::read_dir(folder.path().join("tmp")).unwrap().count(), 0);
}

fn replay(folder: &TempDir) -> String {
    said(rnicsim().arg("replay").arg(folder.path().join("out"))).out
}

#[test]
fn ctrl_c_ends_the_guest_and_writes_the_results_so_far() {
    let (mut run, qemu, folder) = busy_run();
    let table = said(rnicsim().args(["ctl", "--pid", &run.id(), "show", "--node", "client"])).out;
    assert!(
        ["connections", "qps", "cqs", "regions", "counters"]
            .iter()
            .all(|topic| table.contains(&format!("client: {topic}\n"))),
        "{table}"
    );
    run.signal(Signal::INT);
    run.out_until("failed: the run was interrupted");
    assert_eq!(run.status(), Some(1));
    assert_nothing_is_left(qemu, &folder);
    assert!(replay(&folder).starts_with("The same as recorded"));
}

#[test]
fn a_crash_takes_qemu_with_it_and_leaves_a_recording_up_to_there() {
    let (mut run, qemu, folder) = busy_run();
    run.signal(Signal::KILL);
    assert_eq!(run.status(), None);
    assert_nothing_is_left(qemu, &folder);
    assert!(replay(&folder).starts_with("The recording is cut off"));
    assert!(
        fs::read_to_string(folder.path().join("out/client.console")).unwrap().contains("iw_cxgb4")
    );
}

#[test]
fn a_qemu_that_is_killed_in_mid_transfer_fails_the_run() {
    let (mut run, qemu, folder) = busy_run();
    kill_process(Pid::from_raw(qemu).unwrap(), Signal::KILL).unwrap();
    run.out_until("guest `client` has stopped: its QEMU ended (signal: 9");
    assert_eq!(run.status(), Some(1));
    assert_nothing_is_left(qemu, &folder);
}

#[test]
fn after_a_function_reset_the_card_is_as_new_and_a_reboot_ends_the_run() {
    let script = r#"run = '''
        set -e
        card=$(readlink -f /sys/class/net/$NETDEV/device)
        rping -c -a 192.0.2.2 -C 1
        rmmod iw_cxgb4 cxgb4
        echo 1 >$card/reset
        modprobe iw_cxgb4
        ip address add 192.0.2.1/24 dev $NETDEV
        ip link set $NETDEV up
        until [ -e /dev/infiniband/uverbs0 ] && grep -q up /sys/class/net/$NETDEV/operstate; do sleep 0.1; done
        rping -c -a 192.0.2.2 -C 1 -v
        stty -F /dev/ttyS2 raw
        reboot -f'''
        expect.output = "rdma-ping-0""#;
    let run = Run::of_text(&guest_and_server(script, ""));
    assert_eq!(run.failed(), "guest `client` has stopped: it rebooted or powered off\n");
    assert!(run.trace().iter().any(|line| line["text"] == "reset"));
}

#[test]
fn files_programs_and_scripts_survive_odd_paths_and_crlf() {
    let folder = TempDir::new().unwrap();
    let odd = folder.path().join("a b, é'");
    fs::create_dir(&odd).unwrap();
    fs::write(odd.join("da ta,.txt"), "content\n").unwrap();
    fs::write(
        odd.join("hé llo.c"),
        "#include <stdio.h>\nint main(void) { puts(\"compiled \\033[2J\"); }\n",
    )
    .unwrap();
    let keys = "programs = 'hé llo.c'\nfiles.'/etc/a b' = 'da ta,.txt'\nkill-after = '5 s'\nrun = '''\ncat '/etc/a b'\n'hé llo'\nsleep 1000\n'''\nexpect.output = '^content\\ncompiled'";
    fs::write(
        odd.join("s.toml"),
        guest_and_server(keys, "")
            .replace("node.client", "node.\"a,b=c $(reboot)'\"")
            .replace('\n', "\r\n"),
    )
    .unwrap();
    let run = Run::new(odd.join("s.toml")).passed();
    assert!(
        run.said.out.contains("was killed") && run.said.out.contains("compiled \\u{1b}[2J"),
        "{}",
        run.said.out
    );
}

#[test]
fn the_shell_has_a_terminal_a_peer_and_the_current_folder() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("greeting"), "hello from outside").unwrap();
    let mut terminal = Command::new("script");
    let mut shell = Child::start(
        terminal
            .args(["-qec", "exec \"$RNICSIM\" shell", "/dev/null"])
            .env("RNICSIM", env!("CARGO_BIN_EXE_rnicsim"))
            .current_dir(&folder),
    );
    shell.out_until("/mnt # ");
    // One process prints and then waits. A Ctrl-C that comes while a shell starts it can be lost.
    shell.type_line("rping -c -a 192.0.2.2 -C 1 -v >result; cat greeting -");
    shell.out_until("hello from outside");
    shell.type_line("\x03");
    shell.out_until("/mnt # ");
    shell.type_line("exit 0");
    assert_eq!(shell.status(), Some(0));
    assert!(fs::read_to_string(folder.path().join("result")).unwrap().contains("rdma-ping-0:"));
}
