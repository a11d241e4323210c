//! What a run says of faults that did less than they claim.

use firmware::gate::Value;
use firmware::intervention::Intervention;
use firmware::time::Time;
use sim::faults::{Action, ExpectedCount, FaultSpec, Review};
use sim::{
    Address, Input, NodeId, NodeKind, NodeSpec, Output, Outside, PeerKind, PeerSpec, Spec, World,
};
use std::time::Duration;

const SERVER: NodeId = NodeId(1);
const RST: Action = Action::Connection(Intervention::Rst);
const SECOND: Duration = Duration::from_secs(1);

/// Keeps what the peers print.
#[derive(Default)]
struct Printed(String);

impl Outside for Printed {
    fn dma_read(&mut self, _: NodeId, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn dma_write(&mut self, _: NodeId, _: u64, _: &[u8]) -> bool {
        false
    }

    fn output(&mut self, _: Time, output: Output) {
        if let Output::Print { text, .. } = output {
            self.0 += text;
        }
    }
}

/// A client, its server and a card with no driver, run until nothing is in flight.
fn ping(faults: &[FaultSpec]) -> (World, Printed) {
    let address = |host| Address { ip: [192, 0, 2, host].into(), prefix: 24 };
    let client =
        PeerSpec { server: address(2).ip, ..PeerSpec::new(PeerKind::RpingClient, address(1)) };
    let nodes = vec![
        NodeSpec::new("client", NodeKind::Peer(client)),
        NodeSpec::new("server", NodeKind::Peer(PeerSpec::new(PeerKind::RpingServer, address(2)))),
        NodeSpec::new("card", NodeKind::Card(cards::ALL[0])),
    ];
    let mut world = World::new(Spec { faults: faults.into(), ..Spec::new(nodes) }).unwrap();
    let mut printed = Printed::default();
    world.handle(Input::Start, &mut printed);
    while !world.is_quiet() {
        world.handle(Input::Advance(world.deadline().unwrap()), &mut printed);
    }
    (world, printed)
}

fn review(faults: &[FaultSpec]) -> Review {
    ping(faults).0.review_faults()
}

fn at(on: &str, action: Action) -> FaultSpec {
    FaultSpec::new(SERVER, on, action)
}

fn need_not_act(fault: FaultSpec) -> FaultSpec {
    FaultSpec { expect_seen: Some(ExpectedCount::Any), ..fault }
}

fn edit(on: &str, fields: &[(&str, u64)]) -> FaultSpec {
    at(
        on,
        Action::Edit(
            fields.iter().map(|&(name, value)| (name.into(), Value::Number(value))).collect(),
        ),
    )
}

#[test]
fn a_world_is_quiet_once_the_last_frame_has_arrived_though_timers_run() {
    let (world, printed) = ping(&[]);
    assert_eq!(printed.0.matches("disconnected: orderly").count(), 2, "{}", printed.0);
    assert!(world.now() < Time::ZERO + SECOND);
    let (world, _) = ping(&[at("rx.syn", Action::Drop)]);
    assert!(world.is_quiet() && world.deadline().is_some());
}

#[test]
fn a_fault_has_fired_only_once_its_delay_has_passed() {
    let late = FaultSpec { delay: Some(SECOND), ..at("rx.mpa-request", RST) };
    let failure = "fault 1 (`rst` on `rx.mpa-request`) never fired: the run ended before its `delay` of 1s had passed";
    let (mut world, mut printed) = ping(std::slice::from_ref(&late));
    assert_eq!((world.rules()[0].fired, world.review_faults().failures), (0, vec![failure.into()]));

    world.handle(Input::Advance(Time::ZERO + 2 * SECOND), &mut printed);
    let after = world.review_faults();
    assert_eq!((world.rules()[0].fired, after.failures.len()), (1, 1));
    assert!(after.failures[0].ends_with("changed nothing: there was no open connection"));

    for (count, failures) in [(ExpectedCount::Any, 0), (ExpectedCount::Exactly(1), 1)] {
        assert_eq!(
            review(&[FaultSpec { expect_seen: Some(count), ..late.clone() }]).failures.len(),
            failures
        );
    }
}

#[test]
fn actions_that_were_still_to_come_are_counted() {
    let delay = Some(Duration::from_micros(35));
    let Review { failures, notes } =
        review(&[FaultSpec { delay, times: None, ..at("rx.frame", Action::Resume) }]);
    assert!(
        failures.is_empty()
            && notes[1].ends_with("times: the run ended before the last `delay` had passed"),
        "{notes:?}"
    );
}

#[test]
fn a_fault_that_changes_nothing_is_noted_with_the_reason_and_fails_if_it_has_missed_its_aim() {
    let start = |action| at("start", action);
    let of_card = |action| FaultSpec::new(NodeId(2), "start", action);
    let twice = |fault: FaultSpec| vec![fault.clone(), fault];
    let marks = FaultSpec { mark: Some("go".into()), ..start(Action::Pass) };
    let behind = |action| FaultSpec { delay: Some(Duration::ZERO), ..at("tx.mpa-reply", action) };
    let raise = Action::Raise { event: "abort-req-rss".into(), set: Vec::new() };
    for (faults, why) in [
        (vec![edit("tx.fpdu", &[("code", 9)])], "the message has no field `code`"),
        (vec![edit("tx.frame", &[("seq", 9)])], "the message has no field `seq`"),
        (vec![edit("tx.mpa-reply", &[("reject", 0)])], "the message had these values already"),
        (vec![edit("tx.fpdu", &[])], "`set` is empty"),
        (vec![behind(Action::Connection(Intervention::Inject(Vec::new())))], "`hex` is empty"),
        (vec![at("rx.syn", Action::HoldFor(Duration::ZERO))], "`for` is zero"),
        (
            vec![marks, at("rx.syn", Action::HoldUntil("go".into()))],
            "the mark `go` was set already",
        ),
        (vec![start(RST)], "there was no open connection"),
        (
            twice(behind(Action::Connection(Intervention::Mute))),
            "the connection was mute or had sent its FIN already",
        ),
        (vec![start(Action::LinkUp)], "the link was up"),
        (vec![start(Action::Resume)], "the firmware was not stalled"),
        (twice(start(Action::LinkDown)), "the link was down already"),
        (twice(start(Action::Stall)), "the firmware was stalled already"),
        (twice(start(Action::Die)), "the node was dead already"),
        (twice(of_card(Action::Fatal)), "the firmware had died already"),
        (twice(of_card(Action::Vanish)), "the card had left the bus"),
        (vec![of_card(Action::Vanish), of_card(raise)], "the card had left the bus"),
    ] {
        let failed = review(&faults).failures;
        let Review { failures, mut notes } =
            review(&Vec::from_iter(faults.iter().cloned().map(need_not_act)));
        notes.retain(|note| !note.contains("contract"));
        assert!(failures.is_empty() && notes.len() == 1, "{why}: {failures:?} {notes:?}");
        assert!(notes[0].starts_with(&format!("fault {} (", faults.len())), "{notes:?}");
        assert!(notes[0].ends_with(&format!(") changed nothing: {why}")), "{notes:?}");
        let has_missed = why.contains("no field") || why.contains("no open connection");
        assert_eq!(failed, if has_missed { notes } else { Vec::new() });
    }
}

#[test]
fn a_fault_that_does_a_part_is_noted() {
    for (fault, note) in [
        (edit("tx.fpdu", &[("last", 0), ("code", 9)]), "could not set `code`"),
        (at("rx.arp", RST), "did no more than take its message: there was no open connection"),
        (
            FaultSpec { times: Some(2), ..edit("tx.frame", &[("window", 9999)]) },
            "changed nothing 1 of 2 times",
        ),
        (
            FaultSpec { delay: Some(SECOND), ..at("rx.syn", Action::Pass) },
            "has no action for its `delay`",
        ),
    ] {
        let notes = review(&[fault]).notes;
        assert!(notes.len() == 1 && notes[0].contains(note), "{notes:?}");
    }
}

#[test]
fn a_fault_that_works_has_no_note() {
    for fault in [
        edit("tx.fpdu", &[("crc", 1)]),
        edit("tx.syn-ack", &[("window", 9999)]),
        at("rx.syn", RST),
        at("rx.fpdu", RST),
        at("tx.fpdu", Action::Truncate(3)),
        at("rx.syn", Action::LinkDown),
        at("rx.syn", Action::Pass),
    ] {
        let Review { failures, notes } = review(&[fault]);
        assert!(failures.is_empty() && notes.is_empty(), "{failures:?} {notes:?}");
    }
}

#[test]
fn split_segments_carry_the_same_stream_and_a_frame_without_data_does_not_count() {
    let of_all = |fault| FaultSpec { times: None, ..fault };
    let with_length = |length, fault| FaultSpec {
        matches: vec![("length".into(), Value::Number(length))],
        ..fault
    };
    // No segment is so short by itself: this is half of an MPA request's 24 bytes.
    let half = with_length(12, at("rx.frame", Action::Pass));
    let split = of_all(FaultSpec::new(NodeId(0), "tx.frame", Action::Split));
    assert_eq!(review(std::slice::from_ref(&half)).failures.len(), 1);
    let (world, printed) = ping(&[split, of_all(at("rx.frame", Action::Split)), half]);
    assert_eq!(world.review_faults().failures, [""; 0]);
    assert_eq!(printed.0, ping(&[]).1.0);
    assert_eq!(review(&[with_length(0, at("rx.frame", Action::Split))]).failures.len(), 1);
}

#[test]
fn a_reset_right_behind_the_last_fin_is_too_late_and_one_in_its_place_is_not() {
    // The server itself is told of a reset either way.
    let resets = |delay| {
        let printed = ping(&[FaultSpec { delay, ..at("tx.fin", RST) }]).1.0;
        printed.matches("disconnected: reset").count()
    };
    assert_eq!(resets(Some(Duration::ZERO)) + 1, resets(None));
}

#[test]
fn a_hold_has_a_note_until_its_time_is_up() {
    let (mut world, mut printed) = ping(&[at("rx.syn", Action::HoldFor(SECOND))]);
    assert!(world.review_faults().notes[0].ends_with("still held a message when the run ended"));
    while world.holds_for_a_time() {
        world.handle(Input::Advance(world.deadline().unwrap()), &mut printed);
    }
    let Review { failures, notes } = world.review_faults();
    assert!(failures.is_empty() && notes.is_empty(), "{failures:?} {notes:?}");
}

#[test]
fn a_mark_that_nobody_set_is_named() {
    let optional = |fault| FaultSpec { expect_seen: Some(ExpectedCount::Exactly(0)), ..fault };
    for (fault, how) in [
        (
            need_not_act(FaultSpec { after: Some("nosuch".into()), ..at("rx.fpdu", Action::Pass) }),
            "counts only after",
        ),
        (optional(at("mark.nosuch", Action::Die)), "waits for"),
        (at("rx.fpdu", Action::HoldUntil("nosuch".into())), "holds its message until"),
    ] {
        let Review { failures, notes } = review(&[fault]);
        assert!(failures.is_empty() && notes.len() == 1, "{failures:?} {notes:?}");
        assert!(notes[0].ends_with(&format!("{how} the mark `nosuch`, which nobody set")));
    }
}

#[test]
fn a_stopped_node_and_a_held_message_are_hindrances_and_the_wire_is_none() {
    for (fault, hindrance) in [
        (at("rx.syn", Action::Stall), Some("its firmware is stalled")),
        (FaultSpec::new(NodeId(2), "start", Action::Fatal), Some("its firmware has died")),
        (at("rx.fpdu", Action::HoldFor(SECOND)), Some("fault 1 has held `rx.fpdu` for 0 s")),
        (at("rx.syn", Action::HoldFor(SECOND)), None),
        (at("rx.syn", Action::LinkDown), None),
    ] {
        let node = fault.node;
        assert_eq!(ping(&[fault]).0.hindrance(node).as_deref(), hindrance);
    }
}
