//! Recordings. No test here fails because a card or the trace has changed since a file was stored.

mod support;

use firmware::crc::crc32c;
use firmware::gate::Value;
use firmware::intervention::{Intervention, TerminateCode};
use firmware::time::Timer;
use sim::faults::{Action, ExpectedCount, FaultSpec};
use sim::recording::{Reader, Recorder, ReplayEnd};
use sim::{Input, NodeId, NodeKind, Output, Outside, PeerKind, World};
use std::fs;
use std::time::Duration;
use support::*;
use tempfile::TempDir;

fn replay(recording: &[u8], arguments: &[&str]) -> (Said, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("recording.bin"), recording).unwrap();
    (said(rnicsim().arg("replay").arg(folder.path()).args(arguments)), folder)
}

fn stored(name: &str) -> Vec<u8> {
    fs::read(repo("tests/recordings").join(name)).unwrap()
}

fn of_peers(top: &str) -> Vec<u8> {
    let faults = fault("server", "rx.mpa-request", "hold", r#"for = "2s""#);
    fs::read(
        Run::of_text(&format!("{top}\n{}", two_peers("count = 200\nsize = 32768", &faults)))
            .passed()
            .folder
            .join("recording.bin"),
    )
    .unwrap()
}

/// The report of a stored recording, which today's cards may or may not repeat.
fn opened(name: &str) -> String {
    let (said, folder) = replay(&stored(name), &[]);
    assert!(
        (said.status == 0 && said.out.starts_with("The same as recorded"))
            || (said.status == 1 && said.out.starts_with("Different")),
        "{said:?}"
    );
    fs::read_to_string(folder.path().join("report.html")).unwrap()
}

/// All inputs of a recording that is whole.
fn inputs(recording: &[u8]) -> Vec<Input> {
    let mut reader = Reader::open(recording, cards::ALL).unwrap();
    let inputs = std::iter::from_fn(|| reader.next_input().ok()).collect();
    assert_eq!(reader.peek().as_ref().err(), Some(&ReplayEnd::Whole));
    inputs
}

/// The same recording, with `from` replaced in its header.
fn with_header(recording: &[u8], from: &str, to: &str) -> Vec<u8> {
    let end = 24 + u32::from_le_bytes(recording[12..16].try_into().unwrap()) as usize;
    let header = std::str::from_utf8(&recording[24..end]).unwrap();
    assert!(header.contains(from), "{header}");
    [&recording[..12], &block(header.replacen(from, to, 1).as_bytes()), &recording[end..]].concat()
}

fn block(content: &[u8]) -> Vec<u8> {
    let len = (content.len() as u32).to_le_bytes();
    let [len_crc, crc] = [&len, content].map(|bytes| crc32c(bytes).to_le_bytes());
    [&len, &len_crc, &crc, content].concat()
}

/// Each card's run of `tests/scenarios/recorded.toml` with its real driver, and a command in that.
/// These files are never made afresh: they stand for what users have stored.
const OF_FORMAT_2: [(&str, &str); 3] = [
    ("format-2-chelsio-t5.bin", "command.act-open-req"),
    ("format-2-amso1100.bin", "command.qp-connect"),
    ("format-2-intel-x722.bin", "command.modify-qp"),
];

#[test]
fn the_real_drivers_recordings_open_whole_and_render() {
    for (name, _) in OF_FORMAT_2 {
        assert_eq!(stored(name)[8..12], 2u32.to_le_bytes());
        let remarks = inputs(&stored(name))
            .into_iter()
            .filter(|input| matches!(input, Input::Remark { .. }))
            .count();
        let page = opened(name);
        let shown =
            ["kernel", "script"].map(|kind| page.matches(&format!(r#""kind":"{kind}""#)).count());
        assert!(remarks > 0 && shown[0] + shown[1] == remarks, "{name}: {shown:?} of {remarks}");
    }
}

#[test]
#[ignore = "it holds only while no card's behaviour has changed since the files were stored"]
fn the_real_drivers_recordings_replay_exactly() {
    for (name, command) in OF_FORMAT_2 {
        let (said, folder) = replay(&stored(name), &[]);
        assert!(said.status == 0 && said.out.starts_with("The same as recorded"), "{said:?}");
        assert!(fs::read_to_string(folder.path().join("report.html")).unwrap().contains(command));
    }
}

/// This file is never made afresh: it stands for what users have stored.
#[test]
fn a_recording_of_format_1_opens_and_renders() {
    let (said, folder) = replay(&stored("format-1.bin"), &[]);
    assert!(said.out.starts_with("The same") || said.out.starts_with("Different"), "{said:?}");
    assert!(fs::read_to_string(folder.path().join("report.html")).unwrap().contains("tx.arp"));
}

/// The faults that `format-1-card.bin` has in its header, adds one by one, and rearms with.
fn frozen_faults() -> Vec<FaultSpec> {
    let at = |on, action| FaultSpec {
        after: Some("never".into()),
        ..FaultSpec::new(NodeId(0), on, action)
    };
    let text = |field: &str, value: &str| (field.into(), Value::Text(value.into()));
    let number = |field: &str, value| (field.into(), Value::Number(value));
    let mut faults = vec![
        FaultSpec {
            node: NodeId(1),
            matches: vec![text("opcode", "send"), number("msn", 7)],
            nth: 3,
            times: None,
            chance: Some(0.25),
            delay: Some(Duration::from_millis(1500)),
            mark: Some("met".into()),
            expect_seen: Some(ExpectedCount::Any),
            ..at("rx.fpdu", Action::Pass)
        },
        FaultSpec {
            times: Some(2),
            expect_seen: Some(ExpectedCount::Exactly(0)),
            ..at("rx.frame", Action::Drop)
        },
        at("cqe", Action::HoldFor(Duration::from_millis(2500))),
        at("irq", Action::HoldUntil("go".into())),
        at("tx.mpa-reply", Action::Edit(vec![text("key", "bad"), number("revision", 3)])),
        at("tx.fpdu", Action::Truncate(300)),
    ];
    let terminate = Intervention::Terminate(TerminateCode { layer: 1, kind: 2, code: 5 });
    let inject = Intervention::Inject(vec![0, 2, 0xff]);
    for what in [Intervention::Mute, Intervention::Fin, Intervention::Rst, terminate, inject] {
        faults.push(at("rx.fpdu", Action::Connection(what)));
    }
    faults.push(at(
        "rx.fpdu",
        Action::Raise { event: "abort-req-rss".into(), set: vec![number("status", 30)] },
    ));
    use Action::{Die, Fatal, LinkDown, LinkUp, Resume, Stall, Unplug, Vanish};
    faults.extend(
        [Die, LinkDown, LinkUp, Stall, Resume, Fatal, Vanish, Unplug]
            .map(|action| at("start", action)),
    );
    faults
}

/// Release 0.1.1 made this file with our test driver, and it is never made afresh either.
#[test]
fn a_recording_of_format_1_with_a_card_and_every_input_opens_whole() {
    let file = stored("format-1-card.bin");
    let Reader { release, spec, .. } = Reader::open(&file[..], cards::ALL).unwrap();
    assert_eq!((&release[..], spec.seed, spec.mtu), ("0.1.1", 42, 1400));
    assert_eq!(spec.faults, frozen_faults());
    let kinds = spec.nodes.iter().map(|node| match &node.kind {
        NodeKind::Card(model) => model.name,
        NodeKind::Peer(peer) => peer.kind.name(),
        NodeKind::Port => "port",
    });
    assert_eq!(
        kinds.collect::<Vec<_>>().join(" "),
        "chelsio-t5 rping-server rping-client ucmatose-server rejecting-server idle port amso1100"
    );
    let NodeKind::Peer(client) = &spec.nodes[2].kind else { unreachable!() };
    assert_eq!(
        (client.kind, client.size, client.after.as_deref()),
        (PeerKind::RpingClient, 80, Some("go"))
    );
    let old = &spec.nodes[7];
    assert_eq!((old.firmware, old.offer.revision, old.offer.crc), (1, Some(1), Some(true)));
    assert_eq!(
        [old.timeouts[Timer::MPA_REPLY], old.timeouts[Timer::CLOSE]],
        [None, Some(Duration::from_millis(1250))]
    );

    let mut added = Vec::new();
    let mut others = String::new();
    for input in inputs(&file) {
        match input {
            Input::AddFault(fault) => added.push(*fault),
            Input::Rearm(faults) => {
                assert_eq!(faults, frozen_faults());
                others += "Rearm\n";
            }
            other => others += &format!("{other:?}\n"),
        }
    }
    assert_eq!(
        added,
        [frozen_faults(), vec![FaultSpec::new(NodeId(0), "mark.go", Action::Unplug)]].concat()
    );
    for input in [
        "Read { node: NodeId(0), space: Config, offset: 0, len: 4 }",
        "Write { node: NodeId(0), space: Config, offset: 4, bytes: [6, 0] }",
        "Write { node: NodeId(0), space: Bar(0), ",
        "Start",
        r#"Remark { node: NodeId(0), kind: Script, text: "rping -c" }"#,
        "Advance(Time(",
        r#"Mark("go")"#,
        "Frame { node: NodeId(6), bytes: [255, ",
        "ClearFault(3)\nRearm\nReset { node: NodeId(0) }\nRemark { node: NodeId(0), kind: Kernel, ",
    ] {
        assert!(others.contains(input), "{input}");
    }
    assert!(opened("format-1-card.bin").contains(r#"the last \"line\""#));
}

struct Nowhere;

impl Outside for Nowhere {
    fn dma_read(&mut self, _: NodeId, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn dma_write(&mut self, _: NodeId, _: u64, _: &[u8]) -> bool {
        false
    }

    fn output(&mut self, _: firmware::time::Time, _: Output) {}
}

#[test]
fn todays_format_keeps_every_input_action_limit_and_feature() {
    let old = stored("format-1-card.bin");
    let mut spec = Reader::open(&old[..], cards::ALL).unwrap().spec;
    spec.nodes[0].limits.insert("qps".into(), 3);
    spec.nodes[0].features.insert("srq".into(), false);
    let mut all = inputs(&old);
    let actions = Action::all().into_iter().chain([Action::Refuse { error: Some("full".into()) }]);
    all.extend(
        actions.map(|action| Input::AddFault(FaultSpec::new(NodeId(0), "cqe", action).into())),
    );

    let mut recorder = Recorder::new(Vec::new(), &spec, u64::MAX).unwrap();
    let mut world = World::new(spec.clone()).unwrap();
    all.iter().for_each(|input| recorder.handle(&mut world, input.clone(), &mut Nowhere));
    let new = recorder.finish().unwrap();
    assert_eq!(
        format!("{:?}", Reader::open(&new[..], cards::ALL).unwrap().spec),
        format!("{spec:?}")
    );
    assert_eq!(format!("{:?}", inputs(&new)), format!("{all:?}"));
    assert!(replay(&new, &[]).0.out.starts_with("The same as recorded"));
}

#[test]
fn a_recording_that_differs_is_read_and_rendered_to_its_end() {
    // With another MTU the peers cut the same pings into other frames.
    let other = with_header(&of_peers(""), r#""mtu":1500"#, r#""mtu":9000"#);
    let (said, folder) = replay(&other, &[]);
    let page = fs::read_to_string(folder.path().join("report.html")).unwrap();
    assert!(said.status == 1 && said.out.starts_with("Different"), "{said:?}");
    assert!(
        page.contains("the replay differs after event ") && page.contains(r#""point":"rx.fin""#)
    );

    let mut damaged = other;
    *damaged.last_mut().unwrap() ^= 1;
    let (said, _) = replay(&damaged, &[]);
    assert!(said.status == 2 && said.err.contains("fails its checksum"), "{said:?}");

    // A card that never sees a doorbell leaves the recording's memory unread, and then wants it too late.
    let hold = r#"{"node":0,"on":"doorbell","matches":[],"nth":1,"after":"power-on","action":{"HoldUntil":"go"}},"#;
    let other =
        with_header(&stored("format-1-card.bin"), r#""faults":["#, &format!(r#""faults":[{hold}"#));
    let (said, folder) = replay(&other, &[]);
    let page = fs::read_to_string(folder.path().join("report.html")).unwrap();
    assert!(said.out.contains("Release 0.1.1 recorded it"), "{said:?}");
    assert!(page.contains("the last") && !page.contains("unmapped-dma"));
}

#[test]
fn a_file_that_is_not_the_runs_own_report_is_left_alone() {
    let run = Run::of_text(&two_peers("", "")).passed();
    let path = |name: &str| run.folder.join(name);
    let again = |name: &str| said(rnicsim().arg("replay").arg(path(name)));
    let ours = run.file("report.html");

    fs::write(path("report.html"), &ours[..2000]).unwrap();
    assert_eq!((again("").status, run.file("report.html")), (0, ours.clone()));

    fs::write(path("other.bin"), stored("format-1.bin")).unwrap();
    assert!(again("other.bin").err.contains("other.bin.html"));
    assert!(
        run.file("report.html") == ours && run.file("other.bin.html").contains("no result.json")
    );

    fs::write(path("report.html"), "<h1>Our quarter</h1>").unwrap();
    assert!(again("").err.contains("recording.bin.html"));
    assert_eq!(run.file("recording.bin.html"), ours);

    fs::write(path("recording.bin.html"), "mine too").unwrap();
    assert!(again("").err.contains("no report is written"));
    assert_eq!(
        [run.file("report.html"), run.file("recording.bin.html")],
        ["<h1>Our quarter</h1>", "mine too"]
    );
}

#[test]
fn an_input_with_endless_effects_is_damage() {
    const START: [u8; 2] = [0, 5];
    const OUTPUT: [u8; 2] = [3, 0];
    let mut file = Vec::new();
    Recorder::new(&mut file, &sim::Spec::new(Vec::new()), u64::MAX).unwrap();
    file.extend(block(&[&START[..], &OUTPUT.repeat((1 << 22) + 1)].concat()));
    let (said, _) = replay(&file, &[]);
    assert!(said.status == 2 && said.err.contains("more than 4194304 effects"), "{said:?}");
}

#[test]
fn one_changed_byte_is_caught_wherever_it_is() {
    let whole = stored("format-2-chelsio-t5.bin");
    for at in (0..40).chain((40..whole.len()).step_by(whole.len() / 12)).chain([whole.len() - 1]) {
        let mut changed = whole.clone();
        changed[at] ^= 0x10;
        assert_eq!(replay(&changed, &[]).0.status, 2, "byte {at}");
    }
}

#[test]
fn the_first_difference_is_named() {
    // The header of a world with another seed, in front of the same records.
    let (seven, eight) = (of_peers("seed = 7"), of_peers("seed = 8"));
    let header = 24 + u32::from_le_bytes(seven[12..16].try_into().unwrap()) as usize;
    let (said, _) = replay(&[&eight[..header], &seven[header..]].concat(), &[]);
    assert!(
        said.status == 1
            && said.out.starts_with("Different: input ")
            && said.out.contains("at 0.000000 s, now gives a frame of 42 bytes"),
        "{said:?}"
    );
}

#[test]
fn a_cut_recording_replays_up_to_the_cut_and_says_so() {
    let whole = of_peers("");
    for (recording, why) in [
        (&whole[..whole.len() - 9], "the file ends early"),
        (&of_peers("record-limit = \"300K\""), "it reached its size limit"),
    ] {
        let (said, _) = replay(recording, &[]);
        assert!(
            said.status == 0
                && said.out.starts_with(&format!("The recording is cut off: {why}"))
                && said.out.contains("up to 2."),
            "{said:?}"
        );
    }
}

#[test]
fn it_stops_at_a_time_or_an_event_and_shows_the_state() {
    let whole = of_peers("");
    let at_one_second = replay(&whole, &["--until", "1s"]).0.out;
    assert!(
        at_one_second.contains("connect on QP 1 unanswered")
            && at_one_second.contains("has held `rx.mpa-request`"),
        "{at_one_second}"
    );
    let state: serde_json::Value =
        serde_json::from_str(&replay(&whole, &["--event", "500", "--json"]).0.out).unwrap();
    assert_eq!(state["nodes"]["server"]["connections"][0]["state"], "rdma");
}

#[test]
fn a_newer_format_and_another_file_are_refused() {
    let mut newer = stored("format-1.bin");
    newer[8] = 3;
    assert!(
        replay(&newer, &[])
            .0
            .err
            .contains("it has format 3, and this release knows formats up to 2")
    );
    assert!(replay(b"something else entirely", &[]).0.err.contains("it is not a recording"));
    let grown = with_header(&stored("format-1.bin"), r#""mtu""#, r#""latency":5,"mtu""#);
    assert!(
        replay(&grown, &[]).0.err.contains("may be a newer release's: unknown field `latency`")
    );
}
