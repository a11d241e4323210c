//! Selectors and actions between built-in peers. Those that need a card are in the boot tests.

mod support;

use serde_json::Value;
use support::*;

/// Three pings under `faults`, whatever comes of them.
fn ping(faults: &str) -> Run {
    Run::of_text(&two_peers("count = 3\nexpect.exit = \"any\"", faults)).passed()
}

fn ns(line: &Value) -> u64 {
    line["ns"].as_u64().unwrap()
}

fn assert_ends(run: &Run, status: i32, text: &str) {
    assert!(
        run.node("client")["exit"] == status && run.file("client.out").contains(text),
        "{}",
        run.said.out
    );
}

#[test]
fn lossy_link_is_the_same_for_one_seed_and_not_for_another() {
    let runs = [&[][..], &["--seed", "7"], &["--seed", "8"]]
        .map(|seed| Run::with("lossy-link", seed).passed());
    for file in ["trace.jsonl", "wire.pcapng", "recording.bin"] {
        let [first, again, other] =
            runs.each_ref().map(|run| std::fs::read(run.folder.join(file)).unwrap());
        assert!(first == again && first != other, "{file}");
    }
    // Pins the generator: another would change what every user's seed means.
    let trace = runs[0].trace();
    let first_loss = trace.iter().take_while(|line| line["kind"] != "fault").filter(|line| {
        line["node"] == "server"
            && line["point"].as_str().is_some_and(|point| point.starts_with("rx."))
            && line["fields"]["ethertype"].is_number()
    });
    assert_eq!(first_loss.count(), 53);
}

#[test]
fn tshark_reads_what_the_peers_send_in_each_revision() {
    for mpa in ["", "mpa.revision = 1"] {
        assert_wire_is_sound(
            &Run::of_text(&two_peers(&format!("count = 3\nsize = 5000\n{mpa}"), "")).passed(),
        );
    }
}

#[test]
fn a_frame_takes_ten_microseconds() {
    let run = ping("");
    assert_eq!(
        ns(&run.messages("server", "rx.syn")[0]) - ns(&run.messages("client", "tx.syn")[0]),
        10_000
    );
}

#[test]
fn a_drop_on_the_wire_is_mended_and_one_above_tcp_is_not() {
    let run = ping(&fault("server", "rx.syn", "drop", "times = 2"));
    let times: Vec<_> =
        run.messages("client", "tx.syn").iter().map(|syn| ns(syn) / 1_000_000_000).collect();
    assert_eq!(times, [0, 1, 3]);
    assert_ends(&run, 0, "rdma-ping-2");

    let run = ping(&fault("server", "tx.mpa-reply", "drop", ""));
    assert_ends(&run, 255, "UNREACHABLE");
    assert!(run.trace().iter().all(|line| line["text"] != "rto"));
}

#[test]
fn what_follows_a_held_fpdu_waits_and_later_frames_overtake_a_held_frame() {
    let run = ping(&fault("server", "tx.fpdu", "hold", r#"match.opcode = "write"; for = "2s""#));
    let late: Vec<_> = run
        .messages("client", "rx.fpdu")
        .into_iter()
        .filter(|fpdu| ns(fpdu) > 2_000_000_000)
        .collect();
    assert_eq!([&late[0]["fields"]["opcode"], &late[1]["fields"]["opcode"]], ["write", "send"]);

    let run = ping(&fault("server", "tx.frame", "hold", r#"match.length = 84; for = "1ms""#));
    let lengths: Vec<_> = run
        .messages("client", "rx.frame")
        .iter()
        .map(|frame| frame["fields"]["length"].as_u64().unwrap())
        .collect();
    let write = lengths.iter().position(|&length| length == 84).unwrap();
    assert_eq!(lengths[..write].iter().filter(|&&length| length == 40).count(), 2, "{lengths:?}");
    assert_ends(&run, 0, "rdma-ping-2");
}

#[test]
fn marks_release_holds_trigger_faults_and_arm_them() {
    let faults = [
        fault("server", "rx.mpa-request", "hold", r#"until = "retried"; mark = "waiting""#),
        fault("client", "mark.waiting", "inject", r#"delay = "1s"; hex = "00""#),
        fault(
            "server",
            "rx.frame",
            "pass",
            r#"after = "waiting"; match.length = 1; mark = "retried"; expect.seen = 1"#,
        ),
    ];
    let run = ping(&faults.concat());
    assert_eq!(ns(&run.messages("server", "tx.mpa-reply")[0]) / 1_000_000, 1000);
}

#[test]
fn edits_reach_the_other_side() {
    for (point, keys, status, text) in [
        ("tx.mpa-reply", "set.reject = true", 255, "REJECTED, error -111"),
        ("tx.mpa-reply", r#"set.key = "MPA ID Bad Frame""#, 255, "CONNECT_ERROR"),
        ("tx.mpa-reply", "set.revision = 3", 255, "CONNECT_ERROR"),
        ("tx.mpa-reply", "set.ord = 999", 255, "CONNECT_ERROR"),
        ("tx.mpa-reply", "set.markers = true", 1, "received Terminate"),
        (
            "tx.fpdu",
            r#"match.opcode = "write"; set.stag = 0x999900"#,
            1,
            "sent Terminate: layer 1, type 1, code 0",
        ),
        (
            "tx.fpdu",
            r#"match.opcode = "write"; set.offset = 1"#,
            1,
            "sent Terminate: layer 1, type 1, code 1",
        ),
        (
            "tx.fpdu",
            r#"match.opcode = "send"; set.msn = 9"#,
            1,
            "sent Terminate: layer 1, type 2, code 3",
        ),
        ("tx.fpdu", "set.crc = 1", 1, "sent Terminate: layer 2, type 0, code 2"),
        ("rx.fpdu", "set.crc = 1", 1, "received Terminate: layer 2, type 0, code 2"),
        ("tx.syn-ack", "set.flags = 0x14", 255, "REJECTED, error -104"),
    ] {
        assert_ends(&ping(&fault("server", point, "edit", keys)), status, text);
    }
}

#[test]
fn truncate_sends_only_the_first_bytes() {
    let run = ping(&fault("server", "tx.mpa-reply", "truncate", "bytes = 7"));
    assert_eq!(
        run.messages("client", "rx.frame")
            .iter()
            .map(|frame| frame["fields"]["length"].as_u64().unwrap())
            .sum::<u64>(),
        7
    );
    assert_ends(&run, 255, "UNREACHABLE");
}

#[test]
fn a_mute_server_acknowledges_and_never_closes() {
    let run = ping(&format!(
        "timers.mpa-request = \"1s\"\n{}",
        fault("server", "rx.mpa-request", "mute", "")
    ));
    assert_eq!(run.messages("server", "tx.frame").len(), 1);
    assert!(
        run.messages("server", "tx.rst").is_empty() && run.messages("server", "tx.fin").is_empty()
    );
    assert_ends(&run, 255, "UNREACHABLE");
}

#[test]
fn fin_rst_terminate_and_inject_end_a_transfer_each_in_its_way() {
    for (action, keys, text) in [
        ("fin", "", "disconnected: orderly"),
        ("rst", "", "disconnected: reset"),
        (
            "terminate",
            "layer = 1; type = 2; code = 5",
            "received Terminate: layer 1, type 2, code 5",
        ),
        ("inject", r#"hex = "0002 4143 00000000""#, "sent Terminate: layer 2, type 0, code 2"),
        ("die", "", "disconnected: lost"),
    ] {
        let point = if action == "die" { "rx.frame" } else { "rx.fpdu" };
        let which = if action == "die" {
            "match.length = 40; nth = 3"
        } else {
            r#"match.opcode = "send"; nth = 3"#
        };
        let run = ping(&fault("server", point, action, &format!("{which}; {keys}")));
        assert_ends(&run, 1, text);
        assert_eq!(run.file("client.out").matches("ping data").count(), 1, "{action}");
    }
    assert_ends(&ping(&fault("server", "rx.syn", "rst", "")), 255, "REJECTED, error -104");
}

#[test]
fn with_a_delay_the_message_passes_first() {
    assert_ends(&ping(&fault("server", "tx.mpa-reply", "rst", "")), 255, "REJECTED");
    assert_ends(
        &ping(&fault("server", "tx.mpa-reply", "rst", r#"delay = "0s""#)),
        1,
        "disconnected: reset",
    );
}

#[test]
fn a_pulled_cable_and_a_stall_last_until_they_are_undone() {
    for (stop, go) in [("link-down", "link-up"), ("stall", "resume")] {
        let faults = fault("server", "rx.mpa-request", stop, r#"mark = "stopped""#)
            + &fault("server", "mark.stopped", go, r#"delay = "3s""#);
        let run = ping(&faults);
        assert_eq!(ns(&run.messages("client", "rx.mpa-reply")[0]) / 1_000_000_000, 3, "{stop}");
        assert_ends(&run, 0, "rdma-ping-2");
    }
}

#[test]
fn nth_times_and_the_files_order_choose_the_messages() {
    let faults = [
        fault("server", "rx.fpdu", "pass", r#"match.opcode = "send"; nth = 2; times = 3"#),
        fault("server", "rx.syn", "drop", ""),
        fault("server", "rx.syn", "pass", r#"times = "all""#),
        fault("server", "rx.rst", "pass", "expect.seen = 0"),
        fault("server", "start", "pass", ""),
        fault("server", "power-on", "pass", ""),
    ];
    let run = ping(&faults.concat());
    let counts: Vec<_> = run.result["faults"]
        .as_array()
        .unwrap()
        .iter()
        .map(|fault| ["seen", "fired"].map(|key| fault[key].as_u64().unwrap()))
        .collect();
    assert_eq!(counts, [[6, 3], [2, 1], [1, 1], [0, 0], [1, 1], [1, 1]]);
}

#[test]
fn a_wrong_count_a_wrong_order_and_the_time_out_fail_the_run() {
    let faults = fault("server", "rx.syn", "pass", "expect.seen = 2")
        + &fault("server", "rx.fpdu", "mute", "");
    let reasons = Run::of_text(&format!(
        "timeout = \"1h\"\nexpect.trace = ['tx.mpa-reply', 'tx.syn']\n{}",
        two_peers("", &faults)
    ))
    .failed();
    let expected = "the time-out of 1h ran out before `client` ended\n\
                    fault 1 (`pass` on `rx.syn`) saw 1 messages, and `expect.seen` is 2\n\
                    `expect.trace`: no line matches `tx.syn` after the one for `tx.mpa-reply`\n";
    assert_eq!(reasons, expected);
}

#[test]
fn a_fault_that_expects_any_count_need_not_fire() {
    let optional = |on| fault("server", on, "pass", r#"expect.seen = "any""#);
    let run = Run::of_text(&two_peers("", &(optional("tx.rst") + &optional("rx.syn")))).passed();
    assert_eq!([0, 1].map(|fault| &run.result["faults"][fault]["fired"]), [0, 1]);
}

#[test]
fn expect_trace_sees_what_the_trace_file_has_no_room_for() {
    let with = |pattern: &str| {
        let top = format!("record-limit = \"300K\"\nexpect.trace = ['tx.syn', '{pattern}']");
        Run::of_text(&format!("{top}\n{}", two_peers("count = 100\nsize = 5000", "")))
    };
    let run = with("tx.fin").passed();
    assert!(
        !run.file("trace.jsonl").contains("tx.fin") && run.file("report.html").contains("tx.fin")
    );
    assert!(with("tx.rst").failed().contains("no line matches `tx.rst`"));
}

#[test]
fn only_a_cards_command_can_be_refused_and_only_with_its_errors() {
    let model = cards::ALL.iter().find(|model| model.refusable().next().is_some()).unwrap();
    let command = &model.refusable().next().unwrap().to_string()[..];
    for (node, on, keys, error) in [
        ("server", "rx.syn", "", "it needs an emulated card"),
        ("client", "rx.syn", "", &format!("this card can refuse {command}")[..]),
        ("client", command, r#"delay = "1s""#, "the message has passed already"),
        ("client", command, r#"error = "sulking""#, "unknown error `sulking`"),
    ] {
        let text = guest_and_server(r#"run = "true""#, &fault(node, on, "refuse", keys));
        let refused = rnicsim::parse_scenario(
            ::cards::ALL,
            text.replace("chelsio-t5", model.name).as_bytes(),
        );
        assert!(refused.as_ref().is_err_and(|why| why.contains(error)), "{refused:?}");
    }
}
