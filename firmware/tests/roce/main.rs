//! The RoCEv2 transport, without a card.

mod seeded;
mod wire;

use rnicsim_firmware::gate::{Message, Value};
use rnicsim_firmware::net::{Hop, Mac};
use rnicsim_firmware::roce::engine::{Destination, Extras, Sending};
use rnicsim_firmware::roce::event::RoceError;
use rnicsim_firmware::roce::packet::{MULTICAST_QP, Path};
use rnicsim_firmware::roce::points::PacketMessage;
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::{CompletionStatus, Payload, SendRequest, Sge, VerbsError, Work};
use std::time::Duration;
use wire::*;

const PATIENCE: Duration = Duration::from_secs(30);
const SENDING: Sending = Sending { psn: 0xff_fff0, ord: 2, retries: 7, rnr_retries: 2 };

fn connected() -> Wire {
    Wire::connected(Some(PATIENCE), 1024, false, SENDING)
}

fn send(source: Sge) -> Work {
    Work::Send { payload: Payload::Gather(vec![source]), solicited: false, invalidate: None }
}

fn write(source: Sge, sink: Sge) -> Work {
    Work::Write { payload: Payload::Gather(vec![source]), stag: sink.stag, offset: sink.offset }
}

fn read(sink: Sge, source: Sge) -> Work {
    Work::Read { sink, stag: source.stag, offset: source.offset, invalidate: false }
}

fn post(wire: &mut Wire, id: u64, work: Work) {
    wire.nodes[0].roce.post_send(QP, SendRequest::signalled(id, work));
}

#[test]
fn a_bad_request_fails_in_its_turn_and_each_side_hears_why() {
    use {RoceError::*, VerbsError::*};
    let private = Sge { stag: PRIVATE, ..open(SIZE, 8) };
    let invalidating = Work::Send {
        payload: Payload::Inline(Vec::new()),
        solicited: false,
        invalidate: Some(OPEN),
    };
    for (work, ours, theirs) in [
        (write(open(0, 8), private), RemoteAccess, Some(Access(NoRights))),
        (write(open(0, 2000), open(SIZE - 1500, 0)), RemoteAccess, Some(Access(OutOfBounds))),
        (read(open(0, 8), private), RemoteAccess, Some(Access(NoRights))),
        (invalidating, RemoteAccess, Some(Access(CannotInvalidate))),
        (send(open(0, 101)), RemoteInvalid, Some(Receive(TooLong))),
        (send(open(SIZE, 1)), Local(OutOfBounds), None),
        (read(open(SIZE, 1), open(0, 1)), Local(OutOfBounds), None),
        (Work::Malformed, Local(BadRequest), None),
    ] {
        let mut wire = connected();
        wire.nodes[0].ram.0.fill(1);
        wire.nodes[1].receive(9, open(0, 100));
        post(&mut wire, 1, write(open(0, 8), open(0, 8)));
        post(&mut wire, 2, work);
        post(&mut wire, 3, write(open(0, 8), open(500, 8)));
        wire.settle();
        assert_eq!(wire.nodes.each_ref().map(|node| node.error), [Some(ours), theirs]);
        let mut all = Vec::from_iter(wire.nodes[0].done.iter().map(|done| done.0));
        all.extend(wire.nodes[0].roce.flush(QP));
        let statuses =
            Vec::from_iter(all.iter().map(|done| (done.id, done.status == CompletionStatus::Done)));
        assert_eq!(statuses, [(1, true), (2, false), (3, false)], "{ours}");
        assert!(wire.nodes[1].ram.0[8..].iter().all(|byte| *byte == 0), "{ours}");
    }
}

#[test]
fn the_retries_take_the_timers_length_together() {
    let (mut wire, mut sent) = (connected(), 0);
    post(&mut wire, 1, send(open(0, 8)));
    wire.run(2 * PATIENCE, |_, _, _| {
        sent += 1;
        false
    });
    assert_eq!((sent, wire.nodes[0].error), (8, Some(RoceError::Retries)));
    assert_eq!((wire.now.0 as f64 / 1e6).round(), 30_000.0);
}

#[test]
fn a_missing_receive_is_waited_for_as_often_as_was_asked() {
    for (rnr_retries, error) in [(2, Some(RoceError::RnrRetries)), (7, None)] {
        let mut wire =
            Wire::connected(Some(PATIENCE), 1024, false, Sending { rnr_retries, ..SENDING });
        post(&mut wire, 1, send(open(0, 3000)));
        wire.run(Duration::from_secs(1), |_, _, _| true);
        wire.nodes[1].receive(9, open(0, 3000));
        wire.settle();
        assert_eq!(
            (wire.nodes[0].error, wire.nodes[1].done.len()),
            (error, error.is_none().into())
        );
    }
}

#[test]
fn a_write_whose_ack_was_lost_is_not_placed_again() {
    let mut wire = connected();
    wire.nodes[0].ram.0[0] = 1;
    post(&mut wire, 1, write(open(0, 1), open(0, 1)));
    wire.run(Duration::from_millis(1), |_, _, to| to == 1);
    assert_eq!(std::mem::replace(&mut wire.nodes[1].ram.0[0], 2), 1);
    wire.settle();
    assert_eq!((wire.nodes[0].done.len(), wire.nodes[1].ram.0[0]), (1, 2));
}

#[test]
fn a_late_copy_of_a_read_does_not_count_against_the_next() {
    let mut wire = Wire::connected(Some(PATIENCE), 1024, false, Sending { ord: 1, ..SENDING });
    let requests = [1, 2].map(|id| {
        wire.settle();
        post(&mut wire, id, read(open(0, 8), open(0, 8)));
        wire.step(0, |_, _| {});
        wire.frames[0].1.clone()
    });
    wire.frames.clear();
    wire.step(1, |roce, env| requests.iter().for_each(|frame| _ = roce.receive(frame, env)));
    wire.settle();
    assert_eq!((wire.nodes[0].done.len(), wire.nodes[1].error), (2, None));
}

#[test]
fn a_packet_with_a_wrong_crc_is_dropped_and_counted() {
    let (mut wire, mut is_first) = (connected(), true);
    post(&mut wire, 1, write(open(0, 1), open(0, 1)));
    wire.run(PATIENCE, |frame, _, _| {
        if std::mem::take(&mut is_first) {
            PacketMessage::new(frame, true).unwrap().set(0, &Value::Number(0));
        }
        true
    });
    let counters = wire.nodes[1].roce.state(wire.now).counters;
    assert!(counters.iter().any(|counter| (counter.name, counter.value) == ("bad-icrcs", 1)));
    assert!(wire.nodes[0].done.len() == 1 && wire.now.0 > 0);
}

#[test]
fn a_datagram_needs_the_key_a_receive_with_room_and_for_multicast_a_group() {
    let group = [224, 0, 0, 9].into();
    let to_group = Path {
        remote: group,
        qp: MULTICAST_QP,
        hop: Hop { mac: Mac([1, 0, 0x5e, 0, 0, 9]), vlan: None },
        ..path(0, false)
    };
    for (path, qkey, len, is_member, arrivals) in [
        (path(0, false), 5, 60, false, [0, 1]),
        (path(0, true), 1 << 31, 60, false, [0, 1]),
        (path(0, false), 6, 60, false, [0, 0]),
        (path(0, false), 5, 61, false, [0, 0]),
        (to_group, 5, 60, false, [0, 0]),
        (to_group, 5, 60, true, [1, 1]),
    ] {
        let mut wire = Wire::new(None);
        for node in &mut wire.nodes {
            node.roce.open_for_datagrams(QP, 5);
            node.roce.set_group(group, Vec::from_iter(is_member.then_some(QP)));
            node.receive(9, open(100, 100));
        }
        wire.nodes[0].ram.0[..61].fill(1);
        let extras = Extras {
            immediate: Some(3),
            destination: Some(Destination { path, qkey }),
            ..Extras::default()
        };
        wire.nodes[0].roce.post(QP, SendRequest::signalled(1, send(open(0, len))), extras);
        wire.settle();
        for (node, wanted) in wire.nodes.iter().zip(arrivals) {
            let received = Vec::from_iter(node.done.iter().filter(|done| done.0.id == 9));
            assert_eq!((received.len(), node.error), (wanted, None));
            for (completion, arrival) in received {
                assert_eq!(
                    (completion.len, arrival.immediate, arrival.sender.unwrap().2),
                    (100, Some(3), path.local)
                );
                assert_eq!(node.ram.0[140..200], [1; 60]);
            }
        }
    }
}
