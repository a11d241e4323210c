//! A test drives a run step by step, as far as that needs no guest.

mod support;

use serde_json::Value;
use support::*;
use tempfile::TempDir;

/// The client waits for the mark `go`. Without a guest, only a mark that a fault could set may be waited for.
fn driven(keys: &str) -> Driven {
    let never = fault("server", "rx.mpa-reply", "pass", "mark = 'go'; expect.seen = 0");
    Driven::start(&two_peers(&format!("after = 'go'\n{keys}"), &never))
}

fn json(said: Said) -> Value {
    serde_json::from_str(&said.out).unwrap_or_else(|_| panic!("{said:?}"))
}

#[test]
fn time_stands_still_between_steps_and_each_wait_takes_the_next_event() {
    let mut run = driven("count = 2");
    assert_eq!(run.ctl(&["wait", "--mark", "go", "--within", "7s"]).status, 124);
    assert_eq!(json(run.ctl(&["--json", "show"]))["seconds"], 7.0);
    run.ctl(&["mark", "go"]);
    assert_eq!(run.ctl(&["wait", "--mark", "go"]).status, 0);
    // The ready-to-receive message, and one for each ping.
    let request =
        || run.ctl(&["wait", "--event", r#""rx.fpdu".*"read-request""#, "--within", "1s"]);
    let times = [(); 3].map(|()| json(request())["ns"].as_u64().unwrap());
    assert!(7_000_000_000 < times[0] && times[0] < times[1] && times[1] < times[2], "{times:?}");
    assert_eq!(request().status, 124);

    let end = run.ctl(&["end"]);
    assert!(end.status == 0 && end.out.starts_with("PASS"), "{end:?}");
    assert_eq!(run.child.status(), Some(0));
}

#[test]
fn the_end_waits_for_the_clients_and_has_their_verdict() {
    let mut run = driven("");
    run.ctl(&["fault", "add", "node = 'server', on = 'rx.syn', do = 'rst'"]);
    run.ctl(&["mark", "go"]);
    let end = run.ctl(&["end", "--json"]);
    assert_eq!(end.status, 1);
    assert_eq!(json(end)["verdict"], "fail");
    assert_eq!(run.child.status(), Some(1));
}

#[test]
fn a_run_that_its_test_abandons_or_outwaits_fails() {
    let mut abandoned = Driven::start(&format!("timeout = '200ms'\n{}", IDLE));
    abandoned.child.out_until("ran out before the steps of `ctl` ended");
    assert_eq!(abandoned.child.status(), Some(1));

    let mut run = Driven::start(IDLE);
    let never = run.ctl(&["wait", "--mark", "never"]);
    assert!(never.status == 2 && never.err.contains("the run has ended"), "{never:?}");
    assert_eq!(run.child.status(), Some(1));
}

const IDLE: &str = "node.a = { peer = 'idle', address = '192.0.2.1/24' }";

#[test]
fn a_step_that_cannot_be_taken_is_refused_and_the_run_goes_on() {
    let run = Driven::start(&format!("record = false\n{IDLE}"));
    for (step, why) in [
        (&["exec", "true"][..], "no guest"),
        (&["wait", "--event", "."], "record = false"),
        (&["wait", "--mark", "a b"], "mark"),
    ] {
        let said = run.ctl(step);
        assert!(said.status == 2 && said.err.contains(why), "{said:?}");
    }
    assert_eq!(run.ctl(&["end"]).status, 0);

    let several = run_in(&TempDir::new().unwrap(), &["run", "--driven", "lossy-link", "rping"]);
    assert!(several.status == 2 && several.err.contains("takes one run"), "{several:?}");
}
