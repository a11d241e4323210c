//! A peer reaches only what was registered for it, and only while it is.
//!
//! Every region lies between guard bytes, and what a driver frees is unmapped. `Rig::finish` checks
//! the guards, and that no DMA has met unmapped memory.

use super::SECOND;
use crate::host::{ALL, Card, Host, part, read, send, write};
use crate::rig::{Rig, noise};
use crate::verbs::{Event, PD, Status};
use firmware::verbs::{Rights, Sge};
use firmware::{Pd, Stag};
use sim::NodeId;

const LEN: u32 = 5000;

/// Makes a region on the victim, and returns it with a range that the peer must not reach.
type Trap = fn(&mut Host) -> (Sge, Sge);

fn beside(host: &mut Host, change: impl Fn(Sge) -> Sge) -> (Sge, Sge) {
    let region = host.region(LEN);
    (region, change(part(region, 0, 8)))
}

fn inside(region: Sge) -> (Sge, Sge) {
    (region, part(region, 0, 8))
}

const TRAPS: &[(&str, Trap)] = &[
    ("an unknown index", |host| beside(host, |sge| Sge { stag: Stag(sge.stag.0 + 0x7700), ..sge })),
    ("a wrong key", |host| beside(host, |sge| Sge { stag: Stag(sge.stag.0 ^ 1), ..sge })),
    ("STag 0", |host| beside(host, |sge| Sge { stag: Stag(0), ..sge })),
    ("one byte before", |host| beside(host, |sge| Sge { offset: sge.offset - 1, ..sge })),
    ("one byte behind", |host| beside(host, |sge| part(sge, LEN - 7, 8))),
    ("4 GiB further", |host| beside(host, |sge| Sge { offset: sge.offset + (1 << 32), ..sge })),
    ("a wrap", |host| beside(host, |sge| Sge { offset: u64::MAX - 3, ..sge })),
    ("another domain", |host| inside(host.region_with(LEN, Pd(PD.0 + 1), ALL))),
    ("local rights", |host| {
        inside(host.region_with(LEN, PD, Rights { local_write: true, ..Rights::default() }))
    }),
    ("another region's STag", |host| {
        let stag = host.region(LEN).stag;
        beside(host, |sge| Sge { stag, ..sge })
    }),
    ("a stale STag", |host| {
        let region = host.region(LEN);
        let stag = host.driver.register(PD, region.offset, LEN, ALL).unwrap();
        host.driver.deregister(stag).unwrap();
        (region, Sge { stag, len: 8, ..region })
    }),
];

fn is_stopped(card: Card, name: &str, trap: Trap, reading: bool) {
    let (mut rig, secret) = (Rig::new(&[card.partners()[0], card]), noise(1, LEN as usize));
    let [ours, theirs] = rig.connect(2);
    let (near, (region, aim)) = (rig.hosts[0].region_of(b"attacker"), trap(&mut rig.hosts[1]));
    rig.hosts[1].driver.bus().poke(region.offset, &secret);
    rig.hosts[0].post(ours, 1, if reading { read(near, aim) } else { write(near, aim) });
    rig.settle();
    let untouched = rig.hosts[1].bytes(region) == secret && rig.hosts[0].bytes(near) == b"attacker";
    let ended = rig.hosts[0].events.contains(&Event::Closed(ours))
        && rig.hosts[1].events == [Event::Closed(theirs)];
    assert!(untouched && ended, "{card:?}, {name}, reading: {reading}");
    rig.finish();
}

pub fn what_was_not_registered_for_the_peer_is_neither_read_nor_written(card: Card) {
    for reading in [false, true] {
        TRAPS.iter().for_each(|(name, trap)| is_stopped(card, name, *trap, reading));
    }
}

pub fn one_right_does_not_give_the_other(card: Card) {
    is_stopped(
        card,
        "no read",
        |host| inside(host.region_with(LEN, PD, Rights { remote_read: false, ..ALL })),
        true,
    );
    is_stopped(
        card,
        "no write",
        |host| inside(host.region_with(LEN, PD, Rights { remote_write: false, ..ALL })),
        false,
    );
}

pub fn a_long_write_or_send_stops_at_the_end_of_its_buffer(card: Card) {
    for (cards, sending) in
        card.pairs().into_iter().flat_map(|cards| [(cards, false), (cards, true)])
    {
        let mut rig = Rig::new(&cards);
        let [ours, theirs] = rig.connect(2);
        let (source, sink) =
            (rig.hosts[0].region_of(&noise(2, LEN as usize + 1)), rig.hosts[1].region(LEN));
        rig.hosts[1].receive(theirs, 1, sink);
        rig.hosts[0].post(ours, 2, if sending { send(source) } else { write(source, sink) });
        rig.settle();
        assert_eq!(
            rig.hosts[1].statuses(),
            [(1, if sending { Status::Failed } else { Status::Flushed })]
        );
        rig.finish();
    }
}

pub fn a_local_request_is_held_to_its_domain_too(card: Card) {
    let mut rig = Rig::new(&[card; 2]);
    let [ours, _] = rig.connect(2);
    let (foreign, sink) = (rig.hosts[0].region_with(8, Pd(PD.0 + 1), ALL), rig.hosts[1].region(8));
    rig.hosts[0].driver.bus().poke(foreign.offset, b"a secret");
    rig.hosts[0].post(ours, 1, write(foreign, sink));
    rig.settle();
    assert_eq!(
        (rig.hosts[0].statuses(), rig.hosts[1].bytes(sink)),
        (vec![(1, Status::Failed)], vec![0; 8])
    );
    rig.finish();
}

pub fn a_read_fails_if_its_sink_lacks_remote_write(card: Card) {
    let mut rig = Rig::new(&[card; 2]);
    let [ours, _] = rig.connect(2);
    let sink = rig.hosts[0].region_with(8, PD, Rights { remote_write: false, ..ALL });
    let source = rig.hosts[1].region_of(b"not read");
    rig.hosts[0].post(ours, 1, read(sink, source));
    rig.settle();
    assert_eq!(rig.hosts[0].statuses(), [(1, Status::Failed)], "{card:?}");
    assert_eq!(rig.hosts[0].bytes(sink), [0; 8], "{card:?}");
    rig.finish();
}

/// Two cards in the middle of 4 MiB each way, which node 1 reads and is written.
pub fn in_mid_transfer(cards: [Card; 2]) -> (Rig, Sge) {
    let mut rig = Rig::new(&cards);
    let [ours, _] = rig.connect(2);
    let (near, far) =
        (rig.hosts[0].region_of(&[7; 1].repeat(8 << 20)), rig.hosts[1].region(8 << 20));
    let half = |whole, index: u32| part(whole, index * (4 << 20), 4 << 20);
    rig.hosts[0].post(ours, 1, read(half(near, 1), half(far, 1)));
    rig.hosts[0].post(ours, 2, write(half(near, 0), half(far, 0)));
    rig.run(std::time::Duration::from_micros(100));
    let placed = rig.hosts[1].bytes(far).iter().filter(|byte| **byte == 7).count();
    assert!((1..2 << 20).contains(&placed), "{placed}");
    (rig, far)
}

pub fn no_dma_follows_a_deregistration_in_mid_transfer(card: Card) {
    let (mut rig, far) = in_mid_transfer([card; 2]);
    rig.hosts[1].drop_region(far.stag);
    rig.run(SECOND);
    assert_eq!(rig.hosts[0].statuses(), [(1, Status::Flushed), (2, Status::Flushed)]);
    rig.finish();
}

pub fn no_dma_follows_a_destroy_in_mid_transfer(card: Card) {
    for node in [0, 1] {
        let (mut rig, _) = in_mid_transfer([card; 2]);
        let qp = rig.hosts[node].qps[0];
        rig.hosts[node].drop_qp(qp);
        let before = rig.lab.machine(NodeId(node)).dma_count;
        rig.run(60 * SECOND);
        // On a T5 or an X722 the segments that were on their way go to the host's own stack.
        let frames = rig.counter(NodeId(node), "ethernet-received");
        assert!(rig.lab.machine(NodeId(node)).dma_count <= before + 4 * frames, "{card:?}");
        rig.finish();
    }
}

pub fn an_unmap_in_mid_transfer_ends_the_connection_and_is_reported(card: Card) {
    let (mut rig, far) = in_mid_transfer([card; 2]);
    rig.hosts[1].unmap_region(far.stag);
    rig.run(SECOND);
    assert!(matches!(rig.hosts[1].events[..], [Event::Closed(_)]));
    assert_eq!(rig.counter(NodeId(1), "unmapped-dma"), 1);
}
