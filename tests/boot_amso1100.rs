//! The AMSO1100 with the unmodified `iw_c2`, and the five original reports.
//!
//! Without the kernel named `iw_c2`, the tests that need it say that they were skipped.

mod support;

use serde_json::Value;
use std::fmt::Write;
use support::{Run, repo};

fn passes(scenario: &str) -> Option<Run> {
    Run::new(scenario).unless_skipped().map(Run::passed)
}

fn own_passes(name: &str) -> Option<Run> {
    let path = repo(&format!("tests/scenarios/amso1100/{name}.toml"));
    Run::new(path).unless_skipped().map(Run::passed_untainted)
}

/// The messages of one node, in order.
fn points(trace: &[Value], node: &str) -> Vec<String> {
    let own = trace.iter().filter(|line| line["kind"] == "message" && line["node"] == node);
    own.map(|line| line["point"].as_str().unwrap().to_string()).collect()
}

#[test]
fn every_verb_works_and_the_driver_reloads() {
    let Some(run) = own_passes("verbs") else { return };
    let points = points(&run.trace(), "guest");
    let count = |name: &str| points.iter().filter(|point| *point == name).count();
    assert_eq!(count("command.term"), 2);
    assert!(count("command.nsmr-pbl") > 16, "no page list was longer than the request ring");
    assert_eq!(count("command.qp-connect"), count("event.active-connect-results"));
}

#[test]
fn programs_see_each_limit_and_each_refusal() {
    let Some(run) = Run::new(repo("tests/scenarios/amso1100/runs-out.toml")).unless_skipped()
    else {
        return;
    };
    let out = run.passed().said.out;
    assert!(!out.contains("no real card"), "{out}");
}

#[test]
#[ignore = "it is slow: cargo test --test boot_amso1100 -- --ignored"]
fn two_cards_ping_and_hold_fifty_connections() {
    own_passes("pair");
}

#[test]
#[ignore = "it is slow: cargo test --test boot_amso1100 -- --ignored"]
fn it_runs_rping_with_a_chelsio_in_both_directions() {
    own_passes("with-chelsio");
}

#[test]
fn a_kill_cannot_come_between_a_disconnect_and_its_close_event() {
    own_passes("killed-while-closing");
}

#[test]
fn a_silent_address_hangs_only_the_old_firmware() {
    passes("silent-address-2006");
    passes("silent-address");
}

#[test]
fn a_server_that_dies_before_accepting_hangs_only_the_old_firmware() {
    if let Some(run) = passes("server-dies-before-accept-2006") {
        let report = run.file("report.html");
        for text in [&run.said.out, &report] {
            assert!(text.contains("destroy_cm_id") && text.contains("ucma_close"), "{text}");
            assert!(text.contains("MPA request acknowledged, no reply"), "{text}");
        }
    }
    passes("server-dies-before-accept");
}

#[test]
fn a_qp_destroyed_in_mid_connect_gives_the_original_stack_only_with_the_old_firmware() {
    if let Some(run) = passes("destroy-while-connecting-2006") {
        let out = &run.said.out;
        assert!(out.contains("c2_free_qp") && out.contains("ib_uverbs_close"), "{out}");
        assert!(out.contains("destroyed the QP without a result"), "{out}");
    }
    passes("destroy-while-connecting");
}

#[test]
fn an_interrupted_client_exits_on_both_cards() {
    passes("interrupt-while-connected");
    passes("interrupt-while-connected-amso1100");
}

#[test]
fn no_completion_follows_the_teardown_on_either_card() {
    for (name, end) in [
        ("poll-after-destroy", "event.abort-rpl-rss"),
        ("poll-after-destroy-amso1100", "reply.qp-destroy"),
    ] {
        let Some(run) = passes(name) else { continue };
        let points = points(&run.trace(), "client");
        let last = |name| points.iter().rposition(|point| point == name).unwrap();
        assert!(last("cqe") < last(end), "{points:?}");
    }
}

#[test]
#[ignore = "it is slow: cargo test --test boot_amso1100 -- --ignored"]
fn dapltest_frees_everything_before_the_close_event() {
    passes("free-during-disconnect");
}

/// Where a peer fails: its own point, and whether the message gets through first.
type Step = (&'static str, bool);

const SERVER_STEPS: &[Step] = &[
    ("rx.syn", false),
    ("tx.syn-ack", true),
    ("rx.mpa-request", false),
    ("tx.mpa-reply", true),
    ("rx.fpdu", false),
    ("rx.fin", false),
    ("tx.fin", false),
];
const CLIENT_STEPS: &[Step] = &[
    ("rx.syn-ack", false),
    ("tx.mpa-request", false),
    ("tx.mpa-request", true),
    ("rx.mpa-reply", false),
    ("rx.fpdu", false),
    ("tx.fin", false),
    ("tx.fin", true),
];

/// A peer for every step and every way to fail, each with an rping of its own in one guest.
/// With `kill`, that process is killed when its peer fails. Those that are left are killed later.
fn failing_peers(kill: bool) -> String {
    let [mut script, mut rest, mut ends] = [const { String::new() }; 3];
    let mut case = 1;
    for (serves, steps) in [(true, SERVER_STEPS), (false, CLIENT_STEPS)] {
        for (point, passes) in steps {
            for action in ["die", "rst", "fin", "mute"] {
                if *point == "rx.syn" && matches!(action, "fin" | "mute") {
                    continue; // There is no connection yet.
                }
                case += 1;
                let (port, delay) = (7000 + case, if *passes { "delay = '0s'" } else { "" });
                let peer = if serves {
                    writeln!(script, "start {case} -c -a 192.0.2.{case} -p {port} &").unwrap();
                    "peer = 'rping-server'".to_string()
                } else {
                    writeln!(script, "start {case} -s -a 192.0.2.1 -p {port} &").unwrap();
                    writeln!(script, "wait-listen {port} && mark go-{case}").unwrap();
                    // A client that is mute or waits for a message would keep the run going.
                    writeln!(ends, "[[fault]]\nnode = 'peer-{case}'\non = 'mark.done'\ndo = 'rst'\nexpect.seen = 'any'")
                        .unwrap();
                    format!(
                        "peer = 'rping-client'\nserver = '192.0.2.1'\nafter = 'go-{case}'\nexpect.exit = 'any'"
                    )
                };
                writeln!(script, "wait-mark failed-{case}").unwrap();
                write!(
                    rest,
                    "[node.peer-{case}]\n{peer}\naddress = '192.0.2.{case}/24'\nport = {port}
                     timers.close = '2s'\ntimers.mpa-reply = '2s'\ntimers.connect = '2s'
                     [[fault]]\nnode = 'peer-{case}'\non = '{point}'\ndo = '{action}'\n{delay}\nmark = 'failed-{case}'\n"
                )
                .unwrap();
            }
        }
    }
    let timers = ["connect", "mpa-request", "mpa-reply", "accept", "close", "retransmit"];
    let timers = timers.map(|timer| format!("timers.{timer} = '2s'\n")).concat();
    format!(
        "timeout = '1m'\n[node.guest]\ncard = 'amso1100'\naddress = '192.0.2.1/24'\n{timers}run = '''
start() {{
    name=$1
    shift
    rping -C 1 \"$@\" >/dev/null 2>&1 &
    {kill} && wait-mark failed-$name && kill -KILL $!
    wait
}}
{script}
sleep 4 # Twice the timers: nothing tells a script that a server will wait for ever.
killall -KILL rping
wait
rmmod iw_c2
mark done
'''\n{rest}{ends}"
    )
}

#[test]
fn no_peer_that_fails_at_any_step_leaves_a_task_stuck() {
    for kill in [false, true] {
        let Some(run) = Run::of_text(&failing_peers(kill)).unless_skipped() else { return };
        let points = points(&run.passed_untainted().trace(), "guest");
        let count = |name: &str| points.iter().filter(|point| *point == name).count();
        assert_eq!(count("command.qp-connect"), 26);
        assert_eq!(count("event.active-connect-results"), 26);
        assert_eq!(count("command.qp-create"), count("reply.qp-destroy"));
    }
}
