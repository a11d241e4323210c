//! A pass must mean that nothing went wrong: the scenario's side, which needs no guest.

mod support;

use support::*;

fn case(name: &str) -> Run {
    Run::new(repo(&format!("tests/cases/{name}.toml")))
}

#[test]
fn a_run_ends_only_when_its_last_frame_has_arrived() {
    let reasons = case("must-fail/last-frame").failed();
    assert!(reasons.contains("`expect.no-output`: `disconnected: reset` matches"), "{reasons}");
    Run::of_text(&two_peers("count = 5", "expect.output = 'disconnected'")).passed();
}

#[test]
fn neither_a_short_settle_nor_a_hold_hides_the_last_frame() {
    let case = std::fs::read_to_string(repo("tests/cases/must-fail/last-frame.toml")).unwrap();
    let held = |span| {
        format!("{case}\n{}", fault("client", "tx.rst", "hold", &format!("{span}; times = 'all'")))
    };
    for scenario in [format!("settle = '0s'\n{case}"), held("for = '1ms'")] {
        assert!(Run::of_text(&scenario).failed().contains("`expect.no-output`"), "{scenario}");
    }
    let said = Run::of_text(&held("for = '1h'")).passed().said.out;
    assert!(
        said.contains("(`hold` on `tx.rst`) still held a message when the run ended"),
        "{said}"
    );
}

#[test]
fn what_a_killed_client_never_got_to_print_is_not_taken_for_checked() {
    let scenario = two_peers("expect.no-output = 'bad'", &fault("client", "start", "die", ""));
    let said = Run::of_text(&scenario).passed().said.out;
    assert!(said.contains("note: client: it was killed, so `expect.no-output` covers"), "{said}");
}

#[test]
fn a_killed_client_fails_a_status_that_was_written_and_no_other() {
    let reasons = case("must-fail/killed-client-exit").failed();
    assert_eq!(reasons, "client: it was killed, and `expect.exit` is 0\n");
    for keys in ["count = 5", "count = 5\nexpect.exit = 'any'"] {
        Run::of_text(&two_peers(keys, &fault("client", "rx.fpdu", "die", ""))).passed();
    }
}

#[test]
fn a_fault_that_never_acted_fails_and_one_that_changed_nothing_is_named() {
    assert!(case("must-fail/action-never-came").failed().starts_with("fault 1 (`rst` on "));
    for (name, said) in [("edit-changes-nothing", "fault 1"), ("mark-never-set", "nosuch")] {
        let run = run_in(
            &tempfile::TempDir::new().unwrap(),
            &["run", repo(&format!("tests/cases/must-say/{name}.toml")).to_str().unwrap()],
        );
        let is_named = |line: &str| {
            (line.contains("note: ") || line.contains("failed: ")) && line.contains(said)
        };
        assert!(
            run.out.lines().any(is_named) || run.status == 2 && run.err.contains(said),
            "{run:?}"
        );
    }
}

#[test]
fn a_scenario_in_which_nothing_runs_says_so() {
    assert!(case("must-say/nothing-runs").passed().said.out.contains("note: nothing runs: "));
    assert_eq!(Run::of_text(&two_peers("", "")).passed().result["notes"], serde_json::json!([]));
}

#[test]
fn an_audit_without_a_guest_is_not_called_one() {
    let run = Run::of_text(&format!("audit = true\n{}", two_peers("", ""))).passed();
    assert_eq!(run.result["audited"], false);
    assert!(run.said.out.contains("note: there was no audit: the scenario has no guest"));
}

#[test]
fn a_time_out_says_what_a_client_was_waiting_for() {
    let late = fault("server", "rx.fin", "pass", "mark = 'go'; expect.seen = 0");
    let run = Run::of_text(&two_peers("after = 'go'", &late));
    assert!(run.failed().starts_with("the time-out of 2m ran out before `client` ended"));
    let waits = "client did not end\n    it waits for the mark `go`, which nobody has set";
    assert!(run.said.out.contains(waits), "{}", run.said.out);

    let mute = fault("server", "rx.mpa-request", "mute", "");
    let run = Run::of_text(&two_peers("timers.mpa-reply = 'never'", &mute));
    assert!(run.said.out.contains("timer `mpa-reply` is never"), "{}", run.said.out);
}

#[test]
fn a_count_that_never_began_is_not_taken_for_zero() {
    let faults = fault("server", "rx.syn", "pass", "after = 'never'; expect.seen = 0")
        + &fault("server", "rx.rst", "pass", "mark = 'never'; match.seq = 7; expect.seen = 'any'");
    let reasons = Run::of_text(&two_peers("", &faults)).failed();
    assert!(reasons.ends_with("has counted nothing: nobody set the mark `never`\n"), "{reasons}");
}

#[test]
fn the_echo_of_an_earlier_ping_does_not_pass_for_a_lost_one() {
    let lost = fault("client", "rx.fpdu", "drop", "match.opcode = 'write'; nth = 2");
    let run = Run::of_text(&two_peers("count = 3\nsize = 8", &lost));
    assert!(run.failed().starts_with("client: it exited with"));
    assert!(run.file("client.out").contains("data mismatch"));
}
