//! Work requests that succeed, and the order in which they may go.

use crate::noise;
use crate::pair::*;
use rand_core::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rnicsim_firmware::gate::ViolationKind;
use rnicsim_firmware::iwarp::cm::CloseReason;
use rnicsim_firmware::iwarp::ddp::opcode;
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::{
    CompletionStatus, Op, Owner, Pages, Payload, RecvRequest, Region, Registration, Rights,
    SendRequest, Sge, VerbsError, Work,
};
use rnicsim_firmware::{Pd, SrqId, Stag};
use std::time::Duration;

const FAST: Stag = Stag(0x0277);

fn allocate_fast(station: &mut Station, valid: bool) {
    let regions = &mut station.cm.engine.verbs().regions;
    regions.pool_size = 8;
    regions.store_pages(2, &[0]).unwrap();
    regions.insert(Region {
        valid,
        reusable: true,
        pages: Pages::Pooled(2),
        ..region(FAST, 0, 4096)
    });
}

fn is_valid(station: &mut Station, stag: Stag) -> bool {
    station.cm.engine.verbs().regions.get_mut(stag).unwrap().valid
}

fn all_done(ids: std::ops::Range<u64>) -> Vec<(u64, CompletionStatus)> {
    ids.map(|id| (id, CompletionStatus::Done)).collect()
}

/// The opcodes that crossed a station's gate, each after `>` if sent and `<` if received.
fn traffic(station: &Station) -> String {
    let arrow = |point: &str| if point == "tx.fpdu" { '>' } else { '<' };
    station.gate.seen.iter().map(|seen| format!("{}{}", arrow(&seen.0), seen.1["opcode"])).collect()
}

#[test]
fn the_four_sends_have_their_opcodes_and_effects() {
    for (solicited, invalidate, opcode) in [
        (false, None, opcode::SEND),
        (false, Some(FAST), opcode::SEND_INVALIDATE),
        (true, None, opcode::SEND_SOLICITED),
        (true, Some(FAST), opcode::SEND_SOLICITED_INVALIDATE),
    ] {
        let mut pair = Pair::established(1);
        allocate_fast(&mut pair.server, true);
        pair.server.receive_into(1, &[sge(0, 3000)]);
        let payload = Payload::Inline(noise(1, 2000));
        pair.client.post(2, Work::Send { payload, solicited, invalidate });
        pair.settle();
        assert_eq!(pair.server.gate.values("rx.fpdu", "opcode"), [opcode.into(); 2]);
        let [done] = pair.server.completions()[..] else { panic!() };
        assert_eq!((done.op, done.len), (Op::Receive { solicited, invalidated: invalidate }, 2000));
        assert_eq!(pair.server.ram.0[..2000], noise(1, 2000));
        assert_eq!(is_valid(&mut pair.server, FAST), invalidate.is_none());
        assert_eq!(pair.client.statuses(), all_done(2..3));
    }
}

#[test]
fn a_send_is_gathered_and_scattered_across_uneven_elements() {
    let (mut pair, data) = (Pair::established(1), noise(2, 5000));
    pair.client.fill(100, &data[..1]);
    pair.client.fill(9000, &data[1..]);
    pair.server.receive_into(1, &[sge(20_000, 1500), sge(0, 0), sge(7, 9000)]);
    pair.client.post(2, send(&[sge(100, 1), Sge::default(), sge(9000, 4999)]));
    pair.settle();
    let ram = &pair.server.ram.0;
    assert_eq!([&ram[20_000..21_500], &ram[7..3507]].concat(), data);
    assert!(ram[3507..20_000].iter().all(|&byte| byte == 0));
}

#[test]
fn every_size_around_a_segments_end_moves_intact() {
    let mut pair = Pair::established(1);
    for len in [0, 1, 2, 3, 4, 100_000].into_iter().chain(1430..1445).chain(2870..2885) {
        let data = noise(len as u64, len);
        pair.client.fill(0, &data);
        pair.server.receive_into(0, &[sge(200_000, len)]);
        pair.client.post(1, write(sge(0, len), OPEN, 3));
        pair.client.post(2, read(sge(100_000, len), OPEN, 3));
        pair.client.post(3, send(&[sge(0, len)]));
        pair.settle();
        assert!(pair.client.ram.0[100_000..][..len] == data, "{len}");
        assert!(pair.server.ram.0[200_000..][..len] == data, "{len}");
        assert_eq!(pair.client.statuses(), all_done(1..4), "{len}");
        pair.client.events.clear();
    }
}

#[test]
fn an_empty_message_may_name_any_stag() {
    let mut pair = Pair::established(1);
    pair.client.post(0, write(Sge::default(), Stag(0xdead), u64::MAX));
    pair.client.post(1, read(Sge::default(), Stag(0), u64::MAX));
    pair.settle();
    assert_eq!((pair.client.statuses(), pair.client.closes()), (all_done(0..2), vec![]));
}

#[test]
fn no_more_reads_are_outstanding_than_the_smaller_of_ord_and_the_peers_ird() {
    for (ord, ird, expected) in
        [(1, 4, ">1<2>1<2>1<2"), (4, 2, ">1>1<2<2>1<2"), (3, 3, ">1>1>1<2<2<2")]
    {
        let mut pair = Pair::new();
        pair.connect(params(ord, 0, b""));
        pair.accept(params(0, ird, b""));
        pair.client.gate.seen.clear();
        (0..3).for_each(|id| pair.client.post(id, read(sge(0, 10), OPEN, 0)));
        pair.settle();
        assert_eq!(traffic(&pair.client), expected);
        assert_eq!(pair.client.statuses(), all_done(0..3));
    }
}

#[test]
fn a_read_fence_waits_for_the_response_and_sends_what_it_brought() {
    for (read_fence, expected, echoed) in [(false, ">1>0<2", [0; 4]), (true, ">1<2>0", *b"data")] {
        let mut pair = Pair::established(1);
        pair.server.fill(0, b"data");
        pair.client.post(0, read(sge(0, 4), OPEN, 0));
        let request = SendRequest::signalled(1, write(sge(0, 4), OPEN, 100));
        pair.client.cm.engine.post_send(QP, SendRequest { read_fence, ..request });
        pair.settle();
        assert_eq!(traffic(&pair.client), expected);
        assert_eq!(pair.server.ram.0[100..104], echoed);
        assert_eq!(pair.client.statuses(), all_done(0..2));
    }
}

#[test]
fn a_local_fence_keeps_an_invalidation_behind_the_read_that_uses_the_region() {
    for local_fence in [true, false] {
        let mut pair = Pair::established(1);
        allocate_fast(&mut pair.client, true);
        pair.client.post(0, read(Sge { stag: FAST, offset: 0, len: 4 }, OPEN, 0));
        let request = SendRequest::signalled(1, Work::Invalidate(FAST));
        pair.client.cm.engine.post_send(QP, SendRequest { local_fence, ..request });
        pair.settle();
        assert_eq!(pair.client.statuses() == all_done(0..2), local_fence);
        assert!(!is_valid(&mut pair.client, FAST));
    }
}

fn registration(stag: Stag) -> Registration {
    let pages = vec![0x9_0000, 0x8_2000, 0x8_5000];
    Registration { stag, rights: ALL, base: 0xffff_0f00, len: 5000, page_shift: 12, pages }
}

#[test]
fn a_fast_registration_maps_scattered_pages_under_a_new_key() {
    let (mut pair, data, stag) = (Pair::established(1), noise(3, 5000), Stag(FAST.0 + 1));
    allocate_fast(&mut pair.client, false);
    pair.server.fill(0, &data);
    pair.client.post(0, Work::Register(Box::new(registration(stag))));
    let sink = Sge { stag, offset: 0xffff_0f00, len: 5000 };
    pair.client.post(1, Work::Read { sink, stag: OPEN, offset: 0, invalidate: true });
    pair.settle();
    assert_eq!(pair.client.statuses(), all_done(0..2));
    let ram = &pair.client.ram.0;
    assert_eq!(
        [&ram[0x9_0f00..][..256], &ram[0x8_2000..][..4096], &ram[0x8_5000..][..648]].concat(),
        data
    );
    assert!(!is_valid(&mut pair.client, stag));
}

#[test]
fn a_bad_request_fails_in_its_turn_sends_nothing_and_flushes_what_follows() {
    let (foreign, read_only, unmapped) = (Stag(0x0300), Stag(0x0400), Stag(0x0500));
    let (local, write_only, registered) = (Stag(0x0600), Stag(0x0700), Stag(0x0800));
    let of = |stag| Sge { stag, offset: 0, len: 8 };
    let register = |new| Work::Register(Box::new(new));
    for (work, cause) in [
        (send(&[sge(0, 5000), of(Stag(OPEN.0 + 1))]), VerbsError::InvalidStag),
        (send(&[of(foreign)]), VerbsError::WrongDomain),
        (send(&[of(unmapped)]), VerbsError::Dma),
        (send(&[sge(OPEN_LEN - 1, 2)]), VerbsError::OutOfBounds),
        (send(&[sge(0, u32::MAX as usize); 2]), VerbsError::TooLong),
        (read(of(read_only), OPEN, 0), VerbsError::NoRights),
        (read(of(local), OPEN, 0), VerbsError::NoRights),
        (read(of(Stag(0)), OPEN, 0), VerbsError::InvalidStag),
        (send(&[of(write_only)]), VerbsError::NoRights),
        (register(registration(registered)), VerbsError::StillValid),
        (Work::Invalidate(OPEN), VerbsError::CannotInvalidate),
        (register(registration(OPEN)), VerbsError::InvalidStag),
        (register(Registration { len: 9000, ..registration(FAST) }), VerbsError::OutOfBounds),
        (
            register(Registration { pages: vec![0; 7], ..registration(FAST) }),
            VerbsError::OutOfBounds,
        ),
        (register(Registration { page_shift: 64, ..registration(FAST) }), VerbsError::BadRequest),
        (Work::Malformed, VerbsError::BadRequest),
    ] {
        let mut pair = Pair::established(1);
        allocate_fast(&mut pair.client, false);
        let regions = &mut pair.client.cm.engine.verbs().regions;
        regions.insert(Region { pd: Pd(9), ..region(foreign, 0, 8) });
        regions.insert(Region { rights: Rights::default(), ..region(read_only, 0, 8) });
        regions.insert(Region { pages: Pages::Contiguous(1 << 40), ..region(unmapped, 0, 8) });
        regions.insert(Region {
            rights: Rights { remote_write: false, ..ALL },
            ..region(local, 0, 8)
        });
        regions.insert(Region {
            rights: Rights { local_read: false, ..ALL },
            ..region(write_only, 0, 8)
        });
        regions.insert(Region {
            reusable: true,
            pages: Pages::Pooled(2),
            ..region(registered, 0, 8)
        });
        pair.client.post(0, write(sge(0, 8), OPEN, 0));
        pair.client.post(1, work);
        pair.client.post(2, write(sge(0, 8), OPEN, 0));
        pair.settle();
        let expected = [
            (0, CompletionStatus::Done),
            (1, CompletionStatus::Failed(cause)),
            (2, CompletionStatus::Flushed),
        ];
        assert_eq!(pair.client.statuses(), expected);
        assert_eq!(traffic(&pair.client), ">0>7");
        assert_eq!(pair.server.closes(), [CloseReason::Bad]);
        assert_eq!(
            pair.client.gate.violations == [ViolationKind::UnmappedDma],
            cause == VerbsError::Dma
        );
    }
}

#[test]
fn a_sink_that_loses_remote_write_takes_no_response() {
    let mut pair = Pair::established(1);
    pair.server.fill(0, b"data");
    pair.client.post(0, read(sge(0, 4), OPEN, 0));
    pair.client.step(pair.now, Vec::new());
    pair.client.cm.engine.verbs().regions.get_mut(OPEN).unwrap().rights.remote_write = false;
    pair.settle();
    assert_eq!(pair.client.statuses(), [(0, CompletionStatus::Flushed)]);
    assert_eq!(pair.client.ram.0[..4], [0; 4]);
}

#[test]
fn a_shared_receive_is_held_to_its_queues_domain_and_not_to_the_qps() {
    let (srq, other) = (SrqId(1), Pd(9));
    for (pd, status) in
        [(other, CompletionStatus::Done), (PD, CompletionStatus::Failed(VerbsError::WrongDomain))]
    {
        let mut pair = Pair::new();
        let engine = &mut pair.server.cm.engine;
        engine.verbs().create_srq(srq, other);
        engine.verbs().create_qp(QP, Owner::new(PD, false), Some(srq));
        engine.verbs().regions.insert(Region { pd, ..region(OPEN, 0, 8) });
        engine.verbs().post_shared_recv(srq, RecvRequest { id: 1, sges: vec![sge(0, 8)] });
        pair.establish(1);
        pair.client.post(2, send(&[sge(0, 8)]));
        pair.settle();
        assert_eq!(pair.server.statuses(), [(1, status)]);
    }
}

#[test]
fn reads_and_writes_both_ways_survive_a_lossy_cable() {
    for seed in 0..20 {
        let (mut pair, mut random) = (Pair::established(4), Pcg64Mcg::seed_from_u64(seed));
        pair.cable = Box::new(move |_| random.next_u32() % 20 != 0);
        for (side, station) in [&mut pair.client, &mut pair.server].into_iter().enumerate() {
            station.fill(0, &noise(side as u64, 160_000));
            for piece in 0..8 {
                let at = piece * 20_000;
                station.post(2 * piece as u64, write(sge(at, 20_000), OPEN, 160_000 + at as u64));
                station
                    .post(2 * piece as u64 + 1, read(sge(320_000 + at, 20_000), OPEN, at as u64));
            }
        }
        pair.run(Duration::from_secs(60));
        for (other, station) in [&pair.server, &pair.client].into_iter().enumerate() {
            assert_eq!(station.statuses(), all_done(0..16), "seed {seed}");
            assert!(station.ram.0[160_000..480_000] == noise(other as u64, 160_000).repeat(2));
        }
    }
}
