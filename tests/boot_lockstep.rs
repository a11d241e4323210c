//! Guests in lock-step.

mod support;

use rustix::process::Signal;
use std::fs;
use std::path::Path;
use std::process::Command;
use support::*;
use tempfile::TempDir;

const PROCESSORS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/lockstep/processors.toml");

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

/// Runs a scenario from a boot, and then from the cache and in the debugger. All of it must repeat.
fn twice(scenario: &Path, function: &str) -> Option<Run> {
    let first = Run::with(scenario, &["--clock", "lockstep", "--fresh"]).unless_skipped()?.passed();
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
    let run = twice(PROCESSORS.as_ref(), "c4iw_connect").unwrap();
    let output = run.file("chelsio.out");
    let uptime = |line: &str| line.strip_prefix("up ")?.split(' ').next()?.parse::<f64>().ok();
    let uptimes: Vec<_> = output.lines().filter_map(uptime).collect();
    assert!((60.0..70.0).contains(&(uptimes[1] - uptimes[0])), "{output}");
}

#[test]
fn linux_3_10_repeats_with_its_intx() {
    twice("server-dies-before-accept-2006".as_ref(), "c2_llp_connect");
}

/// Runs `scenario` 20 times: the first from a boot, some on one core, and some of those beside a CPU hog.
fn twenty_times(scenario: &str, arguments: &[&str]) {
    let core = rustix::thread::sched_getcpu().to_string();
    let pinned = |program: &str| {
        let mut command = Command::new("taskset");
        command.args(["-c", &core, program]);
        command
    };
    let mut digests = Vec::new();
    for round in 0..20 {
        let _hog = (round % 4 == 3).then(|| Child::start(pinned("sha256sum").arg("/dev/zero")));
        let mut run =
            if round % 2 == 1 { pinned(env!("CARGO_BIN_EXE_rnicsim")) } else { rnicsim() };
        run.args(["run", scenario, "--clock", "lockstep"]).args(arguments);
        run.args((round == 0).then_some("--fresh"));
        let Some(run) = Run::of_command(&mut run).unless_skipped() else { return };
        digests.push(run.passed().result["digest"].as_str().unwrap().to_owned());
    }
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:#?}");
}

macro_rules! twenty_times {
    ($($name:ident: $scenario:expr, $arguments:expr;)*) => {$(
        #[test]
        #[ignore = "it takes minutes: cargo test --release --test boot_lockstep -- --ignored"]
        fn $name() {
            twenty_times($scenario, &$arguments);
        }
    )*};
}

twenty_times! {
    dead_peer_repeats_20_times: "dead-peer", [];
    two_guests_repeat_20_times: "two-guests", [];
    a_card_and_siw_repeat_20_times: "siw-access-error", [];
    a_lost_rtu_repeats_20_times: "roce-lost-rtu", [];
    a_duplicate_write_repeats_20_times: "roce-lost-ack", [];
    the_2006_hang_repeats_20_times: "server-dies-before-accept-2006", [];
    two_processors_repeat_20_times: PROCESSORS, [];
    two_processors_repeat_20_times_on_the_newest_kernel: PROCESSORS, ["--kernel", "backports"];
}

/// Its check passes, and with a kernel it never answers.
const FROZEN: &str = r#"[[ $* != *-kernel* ]] || { : >"$0.started"; exec sleep 600; }"#;

#[test]
fn a_limit_in_real_time_ends_a_busy_guest_and_a_frozen_qemu() {
    let folder = TempDir::new().unwrap();
    let frozen = wrapped_qemu(&folder, FROZEN);
    for qemu in [&[][..], &["--qemu", frozen.to_str().unwrap()]] {
        let arguments =
            [&["--clock", "lockstep", "--fresh", "--real-time-limit", "1s"], qemu].concat();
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
