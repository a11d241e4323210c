//! Scenarios whose scripts and clients run several times.

mod support;

use support::*;

fn in_rounds(count: u32, client: &str, faults: &str) -> Run {
    Run::of_text(&format!("rounds = {count}\n{}", two_peers(client, faults)))
}

fn starts(run: &Run) -> usize {
    run.trace().iter().filter(|event| event["kind"] == "start").count()
}

#[test]
fn a_fault_starts_anew_in_each_round_unless_it_names_one() {
    let each = fault("server", "rx.mpa-request", "pass", "mark = 'asked'");
    let behind_mark = fault("server", "tx.mpa-reply", "pass", "after = 'asked'\nround = 2");
    let second = fault("server", "rx.mpa-request", "pass", "nth = 2\nexpect.seen = 'any'");
    let run = in_rounds(3, "", &[each, behind_mark, second].concat()).passed();
    let fired = [0, 1, 2].map(|index| run.result["faults"][index]["fired"].as_u64().unwrap());
    assert_eq!((starts(&run), fired), (3, [3, 1, 0]));
    assert_eq!(run.trace().iter().filter(|event| event["kind"] == "mark").count(), 3);
}

#[test]
fn a_wrong_exit_fails_the_run_though_later_rounds_are_right() {
    for action in ["rst", "die", "link-down"] {
        let run = in_rounds(3, "", &fault("server", "rx.mpa-request", action, "round = 1"));
        assert!(run.failed().contains("it exited with 255"), "{action}");
        assert_eq!(run.file("client.out").matches("rdma-ping-0").count(), 2, "{action}");
    }
}

#[test]
fn a_run_of_rounds_replays() {
    let folder = tempfile::TempDir::new().unwrap();
    let faults = fault("server", "rx.fpdu", "hold", "for = '1s'\nround = 2");
    std::fs::write(folder.path().join("s.toml"), format!("rounds = 3\n{}", two_peers("", &faults)))
        .unwrap();
    assert_eq!(run_in(&folder, &["run", "s.toml", "--out", "out"]).status, 0);
    let replayed = run_in(&folder, &["replay", "out"]);
    assert_eq!(replayed.status, 0, "{replayed:?}");
}

#[test]
fn a_fault_for_a_round_that_never_comes_is_refused() {
    let folder = tempfile::TempDir::new().unwrap();
    let text = two_peers("", &fault("server", "rx.fpdu", "rst", "round = 3"));
    std::fs::write(folder.path().join("s.toml"), format!("rounds = 2\n{text}")).unwrap();
    let said = run_in(&folder, &["check", "s.toml"]);
    assert!(said.status == 2 && said.err.contains("for round 3, and `rounds` is 2"), "{said:?}");
}

#[test]
fn a_guest_boots_once_and_no_round_follows_one_that_has_left_the_card_dead() {
    let keys = "run = 'wait-mark go; echo round $ROUND; rping -s -a 192.0.2.1 & wait-listen 7174'";
    let faults = fault("client", "start", "pass", "mark = 'go'")
        + &fault("client", "command.close-listsrv-req", "stall", "round = 2");
    let run = Run::of_text(&format!(
        "clock = 'lockstep'\nrounds = 3\n{}",
        guest_and_server(keys, &faults)
    ));
    assert!(run.failed().contains("no round could follow round 2: client: "), "{}", run.failed());
    assert_eq!(run.file("client.out"), "round 1\nround 2\n");
}
