//! The MPA exchange in each revision, and the ways in which a connection ends.

use crate::noise;
use crate::pair::*;
use rnicsim_firmware::gate::Value;
use rnicsim_firmware::intervention::TerminateCode;
use rnicsim_firmware::iwarp::cm::{CloseReason, CmEvent, ConnectError, Offer};
use rnicsim_firmware::iwarp::ddp::opcode;
use rnicsim_firmware::iwarp::engine::{self, RdmaOptions};
use rnicsim_firmware::iwarp::mpa::{Enhanced, REPLY_KEY, REQUEST_KEY, Rtr, Startup};
use rnicsim_firmware::iwarp::tcp;
use rnicsim_firmware::layout::Layout;
use rnicsim_firmware::net::Flow;
use rnicsim_firmware::time::{Timeouts, Timer};
use rnicsim_firmware::verbs::CompletionStatus;
use rnicsim_firmware::{ConnId, ListenerId};
use std::net::SocketAddrV4;

fn offer(revision: u8, crc: bool, markers: bool) -> Offer {
    Offer { revision: Some(revision), crc: Some(crc), markers: Some(markers) }
}

#[test]
fn every_pair_of_offers_agrees_and_moves_data() {
    let offers = || (0..12).map(|n| offer(n / 4, n & 1 != 0, n & 2 != 0));
    for (ours, theirs) in offers().flat_map(|a| offers().map(move |b| (a, b))) {
        let case = format!("{ours:?} to {theirs:?}");
        let mut pair = Pair::offering(ours, theirs, Timeouts::of(&Timer::OF_IWARP));
        pair.connect(params(1, 1, &noise(1, 200)));
        if ours.revision == Some(2) && theirs.revision < Some(2) {
            assert_eq!(pair.client.outcomes(), [Err(ConnectError::Reset)], "{case}");
            continue;
        }
        assert_eq!(pair.server.requests()[0].1, noise(1, 200), "{case}");
        assert!(pair.accept(params(1, 1, b"welcome")));
        assert_eq!(pair.client.outcomes(), [Ok(b"welcome".to_vec())], "{case}");

        let sent = |station: &Station| station.cm.state(station.now).connections[0].sent;
        let before = [sent(&pair.client), sent(&pair.server)];
        for station in [&mut pair.client, &mut pair.server] {
            station.fill(0, &noise(2, 1202));
            station.receive_into(1, &[sge(5000, 1202)]);
            station.post(2, send(&[sge(0, 1202)]));
        }
        pair.settle();
        let old = ours.revision == Some(0) || theirs.revision == Some(0);
        let sides = [(&pair.client, theirs), (&pair.server, ours)];
        for ((station, other), before) in sides.into_iter().zip(before) {
            assert_eq!(station.ram.0[5000..6202], noise(2, 1202), "{case}");
            let has_crc = station.gate.values("rx.fpdu", "crc").iter().any(|&crc| crc != 0);
            assert_eq!(
                has_crc,
                old || ours.crc == Some(true) || theirs.crc == Some(true),
                "{case}"
            );
            let has_markers = sent(station) - before > 1228;
            assert_eq!(has_markers, old || other.markers == Some(true), "{case}");
        }
    }
}

/// Starts RDMA from a bare engine that offers `offered` and will open with `sent`.
fn open_with(offered: Rtr, sent: Option<Rtr>) -> (Pair, ConnId) {
    let mut pair = Pair::new();
    pair.client.bare = Some(Vec::new());
    let flow = Flow { local: (CLIENT, 4000).into(), remote: SERVER.into() };
    let options = tcp::TcpOptions { iss: 1, mss: 1460, window: 65_535, scale: None, tos: 0 };
    let conn = pair.client.with(|cm, env| cm.engine.connect(flow, None, options, env)).unwrap();
    pair.settle();
    let enhanced = Some(Enhanced { ird: 1, ord: 1, ..Enhanced::zero() }.with_rtr(Some(offered)));
    let request = Startup { revision: 2, enhanced, ..Startup::default() };
    pair.client.cm.engine.send_startup(conn, request.emit(REQUEST_KEY));
    pair.settle();
    pair.server.receive_into(1, &[sge(0, 10)]);
    pair.server.post(2, send(&[sge(0, 10)]));
    assert!(pair.accept(params(1, 1, b"")));
    assert_eq!(pair.server.gate.values("tx.fpdu", "opcode"), [], "the responder must wait");
    let reply = pair.client.bare.iter().flatten().find_map(|event| match event {
        engine::EngineEvent::Startup { bytes, .. } => Startup::parse(bytes, REPLY_KEY).unwrap(),
        _ => None,
    });
    assert_eq!(reply.unwrap().enhanced, enhanced);
    pair.client.receive_into(3, &[sge(0, 10)]);
    let options = RdmaOptions { ord: 1, ird: 1, rtr: sent, ..RdmaOptions::default() };
    pair.client.with(|cm, env| cm.engine.start_rdma(conn, QP, &options, env)).unwrap();
    (pair, conn)
}

#[test]
fn each_ready_to_receive_message_frees_the_responder_and_uses_no_receive() {
    let kinds =
        [(Rtr::Send, opcode::SEND), (Rtr::Write, opcode::WRITE), (Rtr::Read, opcode::READ_REQUEST)];
    for (rtr, opcode) in kinds {
        let (mut pair, _) = open_with(rtr, Some(rtr));
        pair.settle();
        assert_eq!(pair.server.gate.values("rx.fpdu", "opcode"), [opcode.into()]);
        assert_eq!(pair.server.statuses(), [(2, CompletionStatus::Done)], "{rtr:?}");
        pair.client.post(4, send(&[sge(0, 10)]));
        pair.settle();
        assert_eq!(pair.server.statuses()[1..], [(1, CompletionStatus::Done)], "{rtr:?}");
    }
}

#[test]
fn any_other_first_message_is_terminated() {
    for sent in [Some(Rtr::Write), Some(Rtr::Send), None] {
        let (mut pair, id) = open_with(Rtr::Read, sent);
        pair.client.post(4, send(&[sge(0, 10)]));
        pair.settle();
        assert_eq!(pair.client.gate.values("rx.fpdu", "length"), [4], "MPA quotes no header");
        let wanted = TerminateCode { layer: 2, kind: 0, code: 7 };
        assert!(pair.client.bare.iter().flatten().any(
            |e| matches!(e, engine::EngineEvent::Terminated { conn, code, .. } if (*conn, *code) == (id, wanted))
        ));
    }
}

#[test]
fn a_reply_that_asks_for_too_much_is_terminated() {
    for (field, value, code) in [("ord", 9, 6), ("rtr_read", 0, 7)] {
        let mut pair = Pair::new();
        pair.client.gate.edits.push(("rx.mpa-reply", field, Value::Number(value)));
        pair.connect(params(2, 2, b""));
        pair.accept(params(2, 2, b""));
        assert_eq!(pair.client.outcomes(), [Err(ConnectError::Protocol)]);
        assert_eq!(pair.server.gate.values("rx.fpdu", "code"), [code]);
        assert_eq!(pair.client.connections() + pair.server.connections(), 0);
    }
}

/// Connects with an ORD of 2 and an IRD of 3 on both sides, and with these `fields` of the request set.
fn establish_with(fields: &[(&'static str, u64)]) -> Pair {
    let mut pair = Pair::new();
    for &(field, value) in fields {
        pair.client.gate.edits.push(("tx.mpa-request", field, Value::Number(value)));
    }
    pair.connect(params(2, 3, b""));
    assert!(pair.accept(params(2, 3, b"")));
    assert_eq!(pair.client.outcomes(), [Ok(vec![])]);
    pair
}

fn replied<const N: usize>(pair: &Pair, fields: [&str; N]) -> [u64; N] {
    fields.map(|field| pair.client.gate.values("rx.mpa-reply", field)[0])
}

#[test]
fn a_depth_of_all_ones_is_echoed_and_leaves_both_sides_their_own() {
    assert_eq!(replied(&establish_with(&[("ird", 0x3fff)]), ["ird", "ord"]), [3, 0x3fff]);
    assert_eq!(replied(&establish_with(&[("ord", 0x3fff)]), ["ird", "ord"]), [0x3fff, 2]);
    let mut pair = establish_with(&[("ird", 0x3fff), ("ord", 0x3fff)]);
    pair.cable = Box::new(|_| false);
    for station in [&mut pair.client, &mut pair.server] {
        station.gate.seen.clear();
        for id in 0..5 {
            station.post(id, read(sge(0, 10), OPEN, 0));
        }
    }
    pair.settle();
    for station in [&pair.client, &pair.server] {
        assert_eq!(station.gate.values("tx.fpdu", "opcode"), [1, 1]);
    }
}

#[test]
fn the_reply_has_flag_a_exactly_if_the_request_has_it() {
    let flags = ["peer_to_peer", "rtr_send", "rtr_write", "rtr_read"];
    assert_eq!(replied(&establish_with(&[("rtr_read", 0), ("rtr_write", 0)]), flags), [1, 0, 0, 1]);
    assert_eq!(replied(&establish_with(&[("peer_to_peer", 0)]), flags), [0; 4]);
}

#[test]
fn a_revision_1_responder_may_send_first() {
    let mut pair =
        Pair::offering(offer(1, true, false), Offer::default(), Timeouts::of(&Timer::OF_IWARP));
    pair.client.receive_into(1, &[sge(0, 10)]);
    pair.server.post(2, send(&[sge(0, 10)]));
    pair.establish(0);
    assert_eq!(pair.client.statuses(), [(1, CompletionStatus::Done)]);
}

#[test]
fn a_broken_frame_ends_the_connect_with_one_error() {
    let (key, number) = (Value::Text("HTTP/1.1 400".into()), Value::Number);
    for (field, value) in [("key", key), ("revision", number(3)), ("length", number(513))] {
        let mut pair = Pair::new();
        pair.server.gate.edits.push(("tx.mpa-reply", field, value.clone()));
        pair.connect(params(1, 1, b""));
        pair.accept(params(1, 1, b""));
        assert_eq!(pair.client.outcomes(), [Err(ConnectError::Protocol)], "{field}");

        let mut pair = Pair::new();
        pair.client.gate.edits.push(("tx.mpa-request", field, value));
        pair.connect(params(1, 1, b""));
        assert_eq!(pair.client.outcomes(), [Err(ConnectError::Reset)], "{field}");
        assert!(pair.server.events.is_empty());
    }
}

#[test]
fn refusal_rejection_and_a_missing_route_each_have_their_error() {
    let mut pair = Pair::new();
    pair.connect(params(1, 1, b""));
    let conn = pair.server.requests()[0].0;
    pair.server.with(|cm, env| cm.reject(conn, b"no".to_vec(), env));
    pair.settle();
    pair.server.cm.unlisten(ListenerId(1));
    pair.connect(params(1, 1, b""));
    let far = SocketAddrV4::new([198, 51, 100, 1].into(), 1);
    pair.client.with(|cm, env| cm.connect(QP, far, params(1, 1, b""), env));
    pair.settle();
    let errors = [ConnectError::Rejected, ConnectError::Refused, ConnectError::NoRoute];
    assert_eq!(pair.client.outcomes(), errors.map(Err));
    assert_eq!(pair.client.connections() + pair.server.connections(), 0);
}

#[test]
fn a_close_delivers_what_was_posted_and_flushes_the_rest_before_its_event() {
    let mut pair = Pair::established(1);
    (1..=2).for_each(|id| pair.server.receive_into(id, &[sge(0, 400_000)]));
    pair.client.post(3, send(&[sge(0, 400_000)]));
    pair.client.with(|cm, env| cm.disconnect(QP, env));
    pair.settle();
    assert_eq!(pair.client.statuses(), [(3, CompletionStatus::Done)]);
    assert_eq!(
        pair.server.statuses(),
        [(1, CompletionStatus::Done), (2, CompletionStatus::Flushed)]
    );
    for station in [&pair.client, &pair.server] {
        assert_eq!((station.closes(), station.connections()), (vec![CloseReason::Orderly], 0));
        assert!(matches!(station.events.last(), Some((_, CmEvent::Closed { .. }))));
    }
}

#[test]
fn both_sides_may_close_at_once() {
    let mut pair = Pair::established(1);
    pair.client.with(|cm, env| cm.disconnect(QP, env));
    pair.server.with(|cm, env| cm.disconnect(QP, env));
    pair.settle();
    assert_eq!([pair.client.closes(), pair.server.closes()], [[CloseReason::Orderly]; 2]);
}

#[test]
fn an_abort_is_a_reset_to_the_peer_and_a_flush_at_home() {
    let mut pair = Pair::established(1);
    pair.client.receive_into(1, &[]);
    pair.client.with(|cm, env| cm.abort(QP, env));
    pair.settle();
    assert_eq!(
        (pair.client.statuses(), pair.client.closes()),
        (vec![(1, CompletionStatus::Flushed)], vec![])
    );
    assert_eq!(pair.server.closes(), [CloseReason::Reset]);
}
