//! Debian's stock kernel and rdma-core on the Chelsio card.

mod provoke;
mod support;

use support::*;

/// A test for each bundled scenario whose own expectations say it all.
macro_rules! bundled {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            Run::new(stringify!($name)).passed_untainted();
        }
    )*};
}

bundled! {
    teardown_syn_filtered teardown_peer_mute teardown_address_deleted teardown_link_down
    neighbour_fails negative_advice reply_as_timer_fires wrong_rtr bad_request_then_fin late_reply
    disconnect_before_reply_acked fpdu_behind_reply established_and_closed_at_destroy
    flush_with_unpolled_completions reset_during_rtr reset_before_disconnect dead_at_probe
    failed_connects reply_cut_short firmware_crash close_never_ends chelsio_features
    answer_after_time_out card_drops_off_the_bus
}

/// Moves the run's recording to another folder, and repeats it where no QEMU can be found.
fn assert_replays(run: &Run) {
    let elsewhere = tempfile::TempDir::new().unwrap();
    std::fs::copy(run.folder.join("recording.bin"), elsewhere.path().join("recording.bin"))
        .unwrap();
    let replay = said(
        rnicsim()
            .args(["replay", "."])
            .current_dir(&elsewhere)
            .env_clear()
            .env("RNICSIM_CACHE", "/nonexistent"),
    );
    let events = format!(" {} events", run.file("trace.jsonl").lines().count());
    assert!(
        replay.status == 0
            && replay.out.starts_with("The same as recorded")
            && replay.out.contains(&events),
        "{replay:?}"
    );
}

#[test]
fn dead_peer() {
    let run = Run::new("dead-peer").passed_untainted();
    assert!(
        run.said.out.contains("fault 1: mute on rx.mpa-request at server: fired 1 of 2 seen"),
        "{}",
        run.said.out
    );
    assert_wire_is_sound(&run);
    assert_replays(&run);
}

#[test]
fn two_guests() {
    assert_replays(&Run::new("two-guests").passed_untainted());
}

#[test]
fn a_connect_that_is_never_answered_hangs_and_the_card_says_why() {
    let run = Run::new("connect-never-answered").passed();
    let owed = run.node("client")["owed"][0].as_str().unwrap();
    assert!(owed.starts_with("connect on tid 1 unanswered for "), "{owed}");
    assert!(
        owed.ends_with("SYN sent to 192.0.2.2:7174, no answer, timer `connect` is never"),
        "{owed}"
    );
    assert!(
        run.said.out.contains("is stuck, and cannot be killed") && run.said.out.contains(owed),
        "{}",
        run.said.out
    );
}

#[test]
fn both_roles_failed_connects_loopback_and_a_reload() {
    let run = Run::new(repo("tests/scenarios/chelsio/peers.toml")).passed_untainted();
    assert_eq!(run.messages("ucmatose", "rx.mpa-request").len(), 50);
    assert_eq!(run.messages("host", "command.pass-open-req6").len(), 1);
    assert_wire_is_sound(&run);
}

#[test]
fn perftest_and_the_guests_own_tcp() {
    let run = Run::new(repo("tests/scenarios/chelsio/pair.toml")).passed_untainted();
    let frames = run
        .messages("client", "tx.frame")
        .iter()
        .filter(|frame| frame["fields"]["dst_port"] == 5000)
        .count();
    assert!(
        run.messages("client", "command.eth-tx-pkt").len() < frames / 2,
        "the card did not cut up large sends"
    );
    assert_wire_is_sound(&run);
}

#[test]
fn stall_link_down_inject_die_unplug_and_vanish() {
    let run = Run::new(repo("tests/scenarios/chelsio/troubles.toml")).passed();
    let trace = run.trace();
    let at = |kind: &str, fault: u64| {
        trace.iter().position(|line| line["kind"] == kind && line["fault"] == fault).unwrap()
    };
    let sends = |lines: &[serde_json::Value]| {
        lines.iter().any(|line| line["node"] == "client" && line["point"] == "tx.frame")
    };
    assert!(!sends(&trace[at("fault", 1)..at("action", 2)]), "a stalled card sent a frame");
    assert!(!sends(&trace[at("fault", 3)..at("action", 4)]), "a frame left over a pulled cable");
    assert_eq!(run.messages("client", "command.hello").len(), 2, "the card was not probed again");
}

#[test]
fn memory_rules_next_hops_an_overrun_and_the_fast_paths() {
    let scenario = repo("tests/scenarios/chelsio/rules.toml");
    let run = Run::with(scenario, &["--module", &provoke::module()]).passed();
    let services = tshark(&run, "ip.src == 192.0.2.1 && tcp.dstport == 7471", &["ip.dsfield"]);
    assert!(!services.is_empty() && services.iter().all(|tos| tos == "0x60"), "{services:?}");
}

#[test]
#[ignore = "it is slow: cargo test --test boot_chelsio -- --ignored"]
fn a_users_tools_the_port_mapper_msi_and_intx() {
    let run = Run::new(repo("tests/scenarios/chelsio/tools.toml")).passed_untainted();
    let output = run.file("host.out");
    let shown = |name: &str| -> usize {
        let line = output.lines().find(|line| line.trim().starts_with(name)).unwrap();
        line.rsplit(':').next().unwrap().trim().parse().unwrap()
    };
    let trace = run.trace();
    for (direction, segments) in [("tx", "ip4OutSegs"), ("rx", "ip4InSegs")] {
        // The frames on the wire before a mark, and those of them that carry TCP.
        let counts_at = |mark: &str| {
            let earlier = trace.iter().take_while(|line| line["name"] != mark);
            let frames = earlier.filter(|line| {
                let point = line["point"].as_str().unwrap_or_default();
                line["node"] == "host"
                    && point.starts_with(direction)
                    && line["fields"]["ethertype"].is_number()
            });
            (
                frames.clone().count(),
                frames.filter(|line| line["fields"]["seq"].is_number()).count(),
            )
        };
        let (before, after) = (counts_at("before"), counts_at("after"));
        let kinds = ["unicast", "multicast", "broadcast"];
        let frames = kinds.iter().map(|kind| shown(&format!("{direction}_{kind}_frames"))).sum();
        assert!((before.0..=after.0).contains(&frames), "{before:?} {after:?}\n{output}");
        assert!((before.1..=after.1).contains(&shown(segments)), "{before:?} {after:?}\n{output}");
    }
}

#[test]
fn a_card_that_runs_out_or_refuses_breaks_no_contract() {
    let run = Run::new(repo("tests/scenarios/chelsio/scarce.toml")).passed_untainted();
    let faults = run.result["faults"].as_array().unwrap();
    assert!(faults.iter().all(|fault| fault["breaks_contract"] == false), "{faults:?}");
}

#[test]
fn an_event_that_no_card_would_send_is_labelled() {
    let run = Run::new("stream-bytes-in-rdma-mode").passed_untainted();
    assert_eq!([0, 1].map(|fault| &run.result["faults"][fault]["breaks_contract"]), [true, false]);
}

#[test]
fn each_unmet_expectation_and_each_surprise_is_named() {
    let keys = r#"
        timers.connect = "never"
        run = '''
        echo hello
        echo 'WARNING: CPU: 0 PID: 1 at made/up.c:1 on_purpose+0x0/0x1' >/dev/kmsg
        rping -c -a 192.0.2.2 -C 1 &
        wait-mark connecting
        kill -KILL $!
        exit 3'''
        expect.output = "goodbye"
        expect.no-output = "hel+o"
        expect.kernel-log = "nothing of the sort"
        expect.hang = "another_function"
        expect.violations = "leak"
    "#;
    let faults = fault("server", "rx.syn", "drop", r#"times = "all"; mark = "connecting""#)
        + &fault("server", "rx.fin", "drop", "");
    let reasons =
        Run::of_text(&format!("settle = \"1s\"\n{}", guest_and_server(keys, &faults))).failed();
    for reason in [
        "client: it exited with 3, and `expect.exit` is 0",
        "client: `expect.output`: nothing matches `goodbye`",
        "client: `expect.no-output`: `hel+o` matches `hello`",
        "client: `expect.kernel-log`: nothing matches `nothing of the sort`",
        "client: `expect.hang`: no task is stuck with `another_function` in its stack",
        "client: `expect.violations`: there was no `leak`",
        "client: the kernel reports: WARNING: CPU: 0 PID: 1 at made/up.c:1",
        "client: task `rping` is stuck in ",
        "fault 2 (`drop` on `rx.fin`) never fired",
    ] {
        assert!(reasons.contains(reason), "{reason}\nis not in\n{reasons}");
    }
}
