//! Each fault of a peer gets the Terminate that the RFCs give it, and touches no memory.

use crate::framing::frame;
use crate::pair::*;
use rnicsim_firmware::intervention::Intervention;
use rnicsim_firmware::iwarp::cm::{CloseReason, CmEvent, Offer};
use rnicsim_firmware::iwarp::ddp::opcode::*;
use rnicsim_firmware::iwarp::ddp::{Control, ReadRequest, Tagged, Untagged};
use rnicsim_firmware::iwarp::mpa::{Framer, Framing};
use rnicsim_firmware::layout::Layout;
use rnicsim_firmware::net::Packet;
use rnicsim_firmware::time::{Timeouts, Timer};
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::{CompletionStatus, Region, Rights, VerbsError};
use rnicsim_firmware::{Pd, Stag};
use std::cell::RefCell;
use std::rc::Rc;

const FOREIGN: Stag = Stag(0x0300);
const PRIVATE: Stag = Stag(0x0400);
const INVALID: Stag = Stag(0x0500);
const END: u64 = OPEN_LEN as u64;
const ZEROS: &[u8] = &[0; 8];
const ONES: &[u8] = &[0xff; 8];

fn segment<H: Layout>(opcode: u8, header: H, payload: &[u8]) -> Vec<u8> {
    let (mut bytes, tagged) = (header.to_vec(), H::SIZE == Tagged::SIZE);
    Control { tagged, last: true, ddp_version: 1, rdmap_version: 1, opcode }.store(&mut bytes);
    [&bytes, payload].concat()
}

fn writing(stag: Stag, offset: u64) -> Vec<u8> {
    segment(WRITE, Tagged { stag, offset }, ONES)
}

/// The ready-to-receive Read has had the first MSN.
fn reading(stag: Stag, offset: u64, msn: u32) -> Vec<u8> {
    let request = ReadRequest { stag, offset, len: 8, sink_stag: OPEN, sink_offset: 0 };
    segment(READ_REQUEST, Untagged { queue: 1, msn, ..Untagged::zero() }, &request.to_vec())
}

fn with_versions(ddp_version: u8, rdmap_version: u8, mut bytes: Vec<u8>) -> Vec<u8> {
    Control { ddp_version, rdmap_version, ..Control::parse(&bytes).unwrap() }.store(&mut bytes);
    bytes
}

fn unfinished(mut bytes: Vec<u8>) -> Vec<u8> {
    Control::last.set(&mut bytes, 0);
    bytes
}

fn framed(ulpdus: &[Vec<u8>]) -> Vec<u8> {
    let mut framer = Framer::new(Framing { crc: true, markers: false });
    ulpdus.iter().flat_map(|ulpdu| frame(&mut framer, ulpdu)).collect()
}

/// Sends `stream` to the server, and returns the layer, type and code that the client hears.
fn provoke(pair: &mut Pair, stream: Vec<u8>) -> (u8, u8, u8) {
    let regions = &mut pair.server.cm.engine.verbs().regions;
    regions.insert(Region { pd: Pd(9), ..region(FOREIGN, 0, 8) });
    regions.insert(Region {
        rights: Rights { local_write: true, ..Rights::default() },
        ..region(PRIVATE, 0, 8)
    });
    regions.insert(Region { valid: false, ..region(INVALID, 0, 8) });
    let conn = pair.client.cm.conn_of(QP).unwrap();
    pair.client
        .with(|cm, env| cm.engine.intervene(conn, &Intervention::Inject(stream), env))
        .unwrap();
    pair.settle();
    assert!(pair.server.ram.0 == vec![0; 2 * OPEN_LEN]);
    assert_eq!([pair.client.closes(), pair.server.closes()], [[CloseReason::Bad]; 2]);
    let heard = pair.client.all(|event| match event {
        CmEvent::Terminated { code, .. } => Some((code.layer, code.kind, code.code)),
        _ => None,
    });
    let [code] = heard[..] else { panic!("{heard:?}") };
    code
}

#[test]
fn each_bad_segment_has_its_code_and_stops_the_stream() {
    let first = Untagged { msn: 1, ..Untagged::zero() };
    let terminate = Untagged { queue: 2, ..first };
    let cases = [
        // RFC 5041 section 7.2: tagged buffer errors.
        (writing(Stag(0x7700), 0), (1, 1, 0)),
        (writing(Stag(OPEN.0 + 1), 0), (1, 1, 0)),
        (writing(Stag(0), 0), (1, 1, 0)),
        (writing(INVALID, 0), (1, 1, 0)),
        (writing(OPEN, END - 7), (1, 1, 1)),
        (writing(FOREIGN, 0), (1, 1, 2)),
        (writing(OPEN, u64::MAX - 3), (1, 1, 3)),
        (with_versions(2, 1, writing(OPEN, 0)), (1, 1, 4)),
        // Untagged buffer errors.
        (segment(SEND, Untagged { queue: 3, ..first }, ONES), (1, 2, 1)),
        (segment(SEND, Untagged { msn: 2, ..first }, ONES), (1, 2, 3)),
        (reading(OPEN, 0, 1), (1, 2, 3)),
        (segment(SEND, Untagged { offset: 1, ..first }, ONES), (1, 2, 4)),
        (segment(SEND, first, &[0xff; 9]), (1, 2, 5)),
        (with_versions(3, 1, segment(SEND, first, ONES)), (1, 2, 6)),
        ([reading(OPEN, 0, 2), vec![0]].concat(), (1, 2, 5)),
        (segment(TERMINATE, first, ZEROS), (1, 2, 1)),
        (segment(TERMINATE, Untagged { msn: 2, ..terminate }, ZEROS), (1, 2, 3)),
        (segment(TERMINATE, Untagged { offset: 4, ..terminate }, ZEROS), (1, 2, 4)),
        (with_versions(2, 1, segment(TERMINATE, terminate, ZEROS)), (1, 2, 6)),
        // RFC 5040 figure 9: remote protection errors.
        (reading(Stag(0x7700), 0, 2), (0, 1, 0)),
        (reading(Stag(0), 0, 2), (0, 1, 0)),
        (reading(OPEN, END - 7, 2), (0, 1, 1)),
        (reading(PRIVATE, 0, 2), (0, 1, 2)),
        (writing(PRIVATE, 0), (0, 1, 2)),
        (reading(FOREIGN, 0, 2), (0, 1, 3)),
        (reading(OPEN, u64::MAX - 3, 2), (0, 1, 4)),
        (segment(SEND_INVALIDATE, Untagged { stag: OPEN, ..first }, ZEROS), (0, 1, 9)),
        (segment(SEND_INVALIDATE, Untagged { stag: FOREIGN, ..first }, ZEROS), (0, 1, 9)),
        (segment(SEND_INVALIDATE, Untagged { stag: Stag(0x7700), ..first }, ZEROS), (0, 1, 9)),
        // Remote operation errors.
        (with_versions(1, 2, segment(TERMINATE, terminate, ZEROS)), (0, 2, 5)),
        (segment(WRITE, first, ONES), (0, 2, 6)),
        (segment(TERMINATE, terminate, &[0; 3]), (0, 2, 7)),
        (unfinished(reading(OPEN, 0, 2)), (0, 2, 7)),
        (with_versions(1, 2, writing(OPEN, 0)), (0, 2, 5)),
        (segment(8, first, ONES), (0, 2, 6)),
        (segment(SEND, Tagged { stag: OPEN, offset: 0 }, ONES), (0, 2, 6)),
        (segment(READ_RESPONSE, Tagged { stag: OPEN, offset: 0 }, ONES), (0, 2, 6)),
        (vec![], (0, 2, 7)),
        (writing(OPEN, 0)[..13].to_vec(), (0, 2, 7)),
        (reading(OPEN, 0, 2)[..45].to_vec(), (0, 2, 7)),
    ];
    for (ulpdu, code) in cases {
        let mut pair = Pair::established(1);
        pair.server.receive_into(1, &[sge(0, 8)]);
        let stream = framed(&[ulpdu.clone(), writing(OPEN, 0)]);
        assert_eq!(provoke(&mut pair, stream), code, "{ulpdu:x?}");
        let is_send = ulpdu.get(1) == Some(&0x43);
        let status = if is_send && code == (1, 2, 5) {
            CompletionStatus::Failed(VerbsError::TooLong)
        } else {
            CompletionStatus::Flushed
        };
        assert_eq!(pair.server.statuses(), [(1, status)]);
    }
}

#[test]
fn a_send_with_no_receive_and_a_read_beyond_the_ird_find_no_buffer() {
    let send = segment(SEND, Untagged { msn: 1, ..Untagged::zero() }, ONES);
    for ulpdus in [vec![send], vec![reading(OPEN, 0, 2), reading(OPEN, 0, 3)]] {
        assert_eq!(provoke(&mut Pair::established(1), framed(&ulpdus)), (1, 2, 2));
    }
}

#[test]
fn a_response_must_be_exactly_what_was_asked_for() {
    for (stag, offset, len, code) in
        [(PRIVATE, 0, 8, 0), (OPEN, 1, 8, 1), (OPEN, 0, 9, 1), (OPEN, 0, 7, 1)]
    {
        let mut pair = Pair::established(1);
        pair.client.gate.drops.push("rx.fpdu");
        pair.server.post(1, read(sge(0, 8), OPEN, 0));
        pair.settle();
        pair.client.gate.drops.clear();
        let response = segment(READ_RESPONSE, Tagged { stag, offset }, &vec![0xff; len]);
        assert_eq!(provoke(&mut pair, framed(&[response])), (1, 1, code));
    }
}

#[test]
fn a_wrong_crc_is_an_mpa_error() {
    let mut stream = framed(&[writing(OPEN, 0)]);
    *stream.last_mut().unwrap() ^= 1;
    assert_eq!(provoke(&mut Pair::established(1), stream), (2, 0, 2));
}

#[test]
fn a_marker_that_points_elsewhere_is_an_mpa_error() {
    let plain = Offer { revision: Some(1), crc: Some(false), markers: None };
    let mut pair = Pair::offering(
        plain,
        Offer { markers: Some(true), ..plain },
        Timeouts::of(&Timer::OF_IWARP),
    );
    pair.establish(1);
    let stream = [vec![0, 0, 0, 8], framed(&[writing(OPEN, 0)])].concat();
    assert_eq!(provoke(&mut pair, stream), (2, 0, 3));
}

#[test]
fn a_terminate_quotes_the_headers_that_are_to_blame() {
    // RFC 5040 figure 10: the control word, the segment's length, and its headers.
    for (ulpdu, quoted) in [
        (writing(FOREIGN, 0), 14),
        (reading(FOREIGN, 0, 2), 18 + 28),
        (reading(OPEN, 0, 9), 18),
        (with_versions(1, 2, reading(OPEN, 0, 2)), 18),
    ] {
        let mut pair = Pair::established(1);
        provoke(&mut pair, framed(&[ulpdu]));
        assert_eq!(pair.client.gate.values("rx.fpdu", "length"), [4 + 2 + quoted]);
        assert_eq!(pair.client.gate.values("rx.fpdu", "queue"), [2]);
    }
}

#[test]
fn a_region_that_goes_in_mid_response_is_read_no_further() {
    let mut pair = Pair::established(1);
    let mut frames = 0..10;
    pair.cable = Box::new(move |_| frames.next().is_some());
    pair.client.post(1, read(sge(0, OPEN_LEN), OPEN, 0));
    pair.settle();
    pair.server.cm.engine.verbs().regions.remove(OPEN.index());
    pair.server.ram.0.fill(0xff);
    let last_fpdu = Rc::new(RefCell::new(Vec::new()));
    let kept = last_fpdu.clone();
    pair.cable = Box::new(move |frame| {
        let (flow, segment) = Packet::parse(frame.headers()).unwrap().segment(frame).unwrap();
        if flow.remote == SERVER.into() && !segment.payload.is_empty() {
            kept.replace(segment.payload.to_vec());
        }
        true
    });
    pair.run(std::time::Duration::from_secs(5));
    let sent: u64 = pair.client.gate.values("rx.fpdu", "length").iter().rev().skip(1).sum();
    let rest = ReadRequest {
        stag: OPEN,
        offset: sent,
        len: (END - sent) as u32,
        sink_stag: OPEN,
        sink_offset: sent,
    };
    let quoted =
        segment(READ_REQUEST, Untagged { queue: 1, msn: 2, ..Untagged::zero() }, &rest.to_vec());
    // Behind the FPDU's length, the Terminate's header, its control word and the request's length.
    assert!(sent > 0 && last_fpdu.borrow()[2 + 18 + 4 + 2..].starts_with(&quoted));
    assert_eq!(pair.client.gate.values("rx.fpdu", "layer"), [0]);
    assert_eq!(pair.client.statuses(), [(1, CompletionStatus::Flushed)]);
    assert!(!pair.client.ram.0.contains(&0xff));
}
