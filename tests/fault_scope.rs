//! Which connections a fault is for, and for how long.

mod support;

use serde_json::Value;
use support::*;

const OTHER: &str = r#"
[node.other]
peer = "rping-client"
address = "192.0.2.9/24"
server = "192.0.2.2"
count = 3
expect.exit = "any"
"#;

/// Two clients ping one server three times each.
fn ping(faults: &str) -> Run {
    Run::of_text(&two_peers("count = 3\nexpect.exit = \"any\"", &format!("{OTHER}{faults}")))
        .passed()
}

fn exits(run: &Run) -> [i64; 2] {
    ["client", "other"].map(|name| run.node(name)["exit"].as_i64().unwrap())
}

fn millisecond(line: &Value) -> u64 {
    line["ns"].as_u64().unwrap() / 1_000_000
}

/// When each client has sent its FIN.
fn closes(run: &Run) -> [u64; 2] {
    ["client", "other"].map(|name| millisecond(&run.messages(name, "tx.fin")[0]))
}

fn ends(run: &Run) -> Vec<u64> {
    run.trace().iter().filter(|line| line["kind"] == "end").map(millisecond).collect()
}

fn notes(run: &Run) -> String {
    run.result["notes"].to_string()
}

#[test]
fn the_cases_of_one_connection_and_of_a_partition_pass() {
    for name in ["one-connection", "partition-heals"] {
        Run::new(repo(&format!("tests/cases/must-pass/{name}.toml"))).passed();
    }
}

#[test]
fn a_fault_picks_a_connection_at_each_kind_of_point() {
    let go = fault("server", "tx.fpdu", "pass", r#"match.opcode = "write"; mark = "go""#);
    for (on, keys) in [
        ("rx.fpdu", r#"match.src = "192.0.2.9"; nth = 3"#),
        ("tx.fpdu", r#"match = { dst = "192.0.2.9", src_port = 7174 }; nth = 3"#),
        ("tx.fpdu", r#"match.remote = "192.0.2.8/29"; nth = 3"#),
        ("rx.frame", r#"match = { remote = "192.0.2.9", length = "1.." }; nth = 3"#),
        ("mark.go", r#"match = { remote = ["::1", "192.0.2.5-192.0.2.9"], local-port = 7174 }"#),
    ] {
        assert_eq!(exits(&ping(&(fault("server", on, "rst", keys) + &go))), [0, 1], "{on} {keys}");
    }
}

#[test]
fn ranges_and_lists_count_what_their_values_count() {
    let cases = [
        (r#"opcode = "write""#, 6),
        (r#"opcode = ["write", "send"]"#, 18),
        (r#"opcode = "0-1""#, 12),
        (r#"opcode = "send", msn = "2..3""#, 4),
        (r#"opcode = "send", msn = "..=0x2""#, 4),
        (r#"opcode = "send", msn = [1, "5.."]"#, 6),
        (r#"opcode = "send", src_port = "7000 - 7174""#, 12),
        (r#"opcode = "send", src_port = "7175..""#, 0),
        (r#"opcode = "send", dst = "0.0.0.0/0""#, 12),
        (r#"opcode = "send", dst = "::/0""#, 0),
        (r#"opcode = "send", dst = "192.0.2.1/32""#, 6),
    ];
    let counts = |(fields, count)| {
        fault(
            "server",
            "tx.fpdu",
            "pass",
            &format!("match = {{ {fields} }}; expect.seen = {count}"),
        )
    };
    let on_wire = r#"match.src = ["192.0.2.8/30", "10.0.0.1"]; expect.seen = 1"#;
    ping(&(cases.map(counts).concat() + &fault("server", "rx.syn", "pass", on_wire)));
}

#[test]
fn a_partition_heals_when_its_time_is_up() {
    let keys = r#"match.src = "192.0.2.9"; nth = 5; for = "2s""#;
    let run = ping(&fault("server", "rx.frame", "drop", keys));
    let [client, other] = closes(&run);
    assert!(client == 0 && (2000..4000).contains(&other), "{client} {other}");
    assert_eq!((exits(&run), ends(&run), notes(&run)), ([0, 0], vec![2000], "[]".into()));

    let run = ping(&fault("server", "rx.frame", "drop", &format!("{keys}; times = 1")));
    assert!(closes(&run)[1] < 100 && notes(&run).contains("had not ended when the run did"));
}

#[test]
fn a_mute_connection_a_pulled_cable_and_a_stall_end_and_lose_nothing() {
    // The client's first ARP request that gets out is that of second 2.
    let timer = fault("client", "start", "link-down", r#"for = "1500ms""#)
        + &fault("client", "tx.arp", "pass", r#"mark = "go""#);
    for on in ["rx.fpdu", "tx.fpdu", "rx.frame", "tx.mpa-reply"] {
        for action in ["mute", "link-down", "stall"] {
            let which = if on == "rx.frame" { "nth = 4" } else { "" };
            let keys = format!(r#"match.remote = "192.0.2.9"; {which}"#);
            let run = ping(&fault("server", on, action, &format!(r#"{keys}; for = "1s""#)));
            assert_eq!((exits(&run), ends(&run)), ([0, 0], vec![1000]), "{action} at {on}");
            let [client, other] = closes(&run);
            assert!(other >= 1000 && (action != "mute" || client == 0), "{action} at {on}");

            let until = fault("server", on, action, &format!(r#"{keys}; until = "go""#));
            let run = ping(&(until + &timer));
            assert_eq!((exits(&run), ends(&run)), ([0, 0], vec![1500, 2000]), "{action} at {on}");
        }
    }
}

#[test]
fn a_connection_that_was_given_up_while_mute_is_reset_when_that_ends() {
    let keys = r#"match.remote = "192.0.2.9"; for = "3s""#;
    let run = Run::of_text(&two_peers(
        "",
        &format!(
            "timers.mpa-request = \"1s\"{OTHER}{}",
            fault("server", "rx.mpa-request", "mute", keys)
        ),
    ))
    .passed();
    assert_eq!(millisecond(&run.messages("other", "rx.rst")[0]), 3000);
}

#[test]
fn a_link_is_down_while_any_fault_has_it_down() {
    let down = |keys| fault("server", "start", "link-down", keys);
    let up = fault("server", "start", "link-up", r#"delay = "100ms""#);
    let short = down(r#"for = "1500ms""#);
    let run = ping(&(short.clone() + &down(r#"delay = "1s"; for = "1500ms""#)));
    assert_eq!((ends(&run), closes(&run)), (vec![1500, 2500], [3000, 3000]));
    for for_good in [down(r#"delay = "1s""#), up + &down(r#"delay = "200ms""#)] {
        let run = ping(&(short.clone() + &for_good));
        assert_eq!((ends(&run), exits(&run)), (vec![], [255, 255]));
    }
}

#[test]
fn a_fault_whose_mark_came_first_fails_the_run_and_says_so() {
    let faults = fault("server", "start", "pass", r#"mark = "go""#)
        + &fault("server", "rx.syn", "drop", r#"until = "go""#);
    let reasons = Run::of_text(&two_peers("", &faults)).failed();
    assert!(reasons.contains("never fired: 1 messages matched; the mark `go` has ended it"));
}

#[test]
fn a_fault_whose_mark_never_came_is_noted() {
    let run = ping(&fault("server", "rx.syn", "drop", r#"until = "go""#));
    assert!(exits(&run) == [255, 255] && notes(&run).contains("until the mark `go`, which nobody"));
}

#[test]
fn a_close_that_the_other_side_answers_late_ends_with_no_reset() {
    let run = ping(&fault(
        "server",
        "tx.fpdu",
        "mute",
        r#"match.opcode = "send"; nth = 11; delay = "0s"; for = "1s""#,
    ));
    assert_eq!(millisecond(&run.messages("client", "rx.fin")[0]), 1000);
    assert!(run.trace().iter().all(|line| line["point"] != "tx.rst"));
}
