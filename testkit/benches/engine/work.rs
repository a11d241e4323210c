//! What is measured. Each piece checks that its work was done.

use crate::cpu;
use firmware::QpId;
use firmware::gate::Value;
use firmware::iwarp::mpa::crc;
use firmware::net::checksum::Checksum;
use firmware::time::{Time, Timer};
use firmware::verbs::Sge;
use rnicsim_testkit::host::{Card, part, send, write};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, Rig, noise};
use rnicsim_testkit::verbs::{Event, Status};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId, PeerKind};
use std::hint::black_box;
use std::time::Duration;

pub const MIB: usize = 1 << 20;
/// Passes over the bytes in one sample, behind one that warms the caches.
const PASSES: u32 = 16;

/// The seconds that one pass takes.
fn per_pass(mut pass: impl FnMut()) -> f64 {
    pass();
    cpu(|| (0..PASSES).for_each(|_| pass())) / f64::from(PASSES)
}

/// What a Write cannot do without, with nothing around it.
pub struct Bare(Vec<u8>, Vec<u8>, Card);

impl Bare {
    pub fn new(len: usize, card: Card) -> Bare {
        Bare(noise(1, len), vec![1; len], card)
    }

    /// Two copies, two CRCs and on iWARP two checksums, each alone and in the size of piece that suits it best.
    pub fn sample(&mut self) -> f64 {
        let Bare(from, to, card) = self;
        let mut best = |act: fn(&[u8], &mut [u8])| {
            let in_pieces = |size| {
                per_pass(|| {
                    from.chunks(size)
                        .zip(to.chunks_mut(size))
                        .for_each(|(from, to)| act(black_box(from), black_box(to)))
                })
            };
            [8 << 10, 64 << 10, MIB].map(in_pieces).into_iter().fold(f64::MAX, f64::min)
        };
        let checks = if *card == Card::E810Roce {
            best(|from, _| _ = black_box(crc_fast::crc32_iso_hdlc(from)))
        } else {
            best(|from, _| _ = black_box(crc(from)))
                + best(|from, _| _ = black_box(Checksum::default().with(from).finish()))
        };
        2.0 * (best(|from, to| to.copy_from_slice(from)) + checks)
    }
}

/// Each connection carries one message each way, and then rests.
pub fn open_idle(rig: &mut Rig, count: usize) {
    let regions = [0, 1].map(|node| rig.hosts[node].region(128));
    for _ in 0..count {
        let qps = rig.connect(4);
        (0..2).for_each(|node| rig.hosts[node].receive(qps[node], 0, part(regions[node], 0, 64)));
        (0..2)
            .for_each(|node| rig.hosts[node].post(qps[node], 1, send(part(regions[node], 64, 64))));
        rig.settle();
        rig.hosts.iter_mut().for_each(|host| assert_eq!(host.completions().len(), 2));
    }
}

pub struct Writer {
    rig: Rig,
    qp: QpId,
    source: Sge,
    sink: Sge,
}

/// Rules that look at what crosses during a Write: a point, a field, and a value that it never has.
const NEVER: [(&str, &str, u64); 10] = [
    ("tx.fpdu", "opcode", 7),
    ("rx.fpdu", "opcode", 7),
    ("tx.fpdu", "stag", 5),
    ("rx.fpdu", "stag", 5),
    ("tx.frame", "dst_port", 1),
    ("rx.frame", "dst_port", 1),
    ("tx.rst", "dst_port", 1),
    ("rx.syn", "dst_port", 1),
    ("rx.mpa-request", "revision", 9),
    ("irq", "vector", 99),
];

impl Writer {
    pub fn new(card: Card, mtu: u16, idle: usize) -> Writer {
        let mut rig = Rig::on(Lab::new(sim::Spec { mtu, ..rig::roomy_spec(&[card; 2]) }), 255);
        let (source, sink) =
            (rig.hosts[0].region_of(&noise(1, MIB)), rig.hosts[1].region(MIB as u32));
        open_idle(&mut rig, idle);
        let [qp, _] = rig.connect(4);
        Writer { rig, qp, source, sink }
    }

    /// The seconds that one Write takes, from its post to its completion.
    pub fn sample(&mut self) -> f64 {
        let Writer { rig, qp, source, sink } = self;
        rig.hosts[1].driver.bus().poke(sink.offset, &[0; 64]);
        let time = per_pass(|| {
            rig.hosts[0].post(*qp, 0, write(*source, *sink));
            assert!(rig.step(rig.lab.now() + Duration::from_secs(1)));
            assert_eq!(rig.hosts[0].statuses(), [(0, Status::Done)]);
        });
        let [ours, theirs] = [(0, source), (1, sink)].map(|(node, region)| {
            crc(&rig.lab.machine(NodeId(node)).ram[region.offset as usize..][..MIB])
        });
        assert_eq!(ours, theirs);
        time
    }

    /// With the ten rules of [`NEVER`] on each node.
    pub fn sample_with_rules(&mut self) -> f64 {
        let rule = |node, (on, field, value): (&str, &str, u64)| FaultSpec {
            matches: vec![(field.into(), Value::Number(value))],
            ..FaultSpec::new(node, on, Action::Drop)
        };
        (0..2).for_each(|node| {
            NEVER.into_iter().for_each(|never| self.rig.fault(rule(NodeId(node), never)))
        });
        let time = self.sample();
        assert!(self.rig.lab.world().rules().iter().all(|rule| rule.seen == 0));
        self.rig.lab.handle(Input::Rearm(Vec::new()));
        time
    }
}

/// Makes QPs, connects them, closes in order and destroys them, one pair after the other.
pub fn connects(card: Card, count: usize) -> f64 {
    let mut rig = Rig::new(&[card; 2]);
    cpu(|| {
        for _ in 0..count {
            let qps = rig.connect(4);
            rig.hosts[0].driver.disconnect(qps[0]).unwrap();
            rig.settle();
            for (host, qp) in rig.hosts.iter_mut().zip(qps) {
                assert_eq!(host.events.pop(), Some(Event::Closed(qp)));
                host.drop_qp(qp);
            }
        }
    })
}

pub fn clients(count: usize) {
    clients_watched(count, || ());
}

/// All start at once, and each completes an `rping`.
pub fn clients_watched(count: usize, mut watch: impl FnMut()) {
    let peers = [vec![PeerKind::RpingServer], vec![PeerKind::RpingClient; count]].concat();
    let lab = Lab::new(rig::spec(&[], &peers));
    lab.handle(Input::Start);
    while lab.advance(Time::ZERO + Duration::from_secs(60)) {
        watch();
    }
    assert!((1..=count).all(|node| lab.machine(NodeId(node)).exit == Some(0)));
}

/// A client whose SYNs are all lost.
pub fn time_out() {
    let mut spec = rig::spec(&[], &[PeerKind::RpingServer, PeerKind::RpingClient]);
    spec.nodes[1].timeouts[Timer::CONNECT] = Some(Duration::from_secs(60));
    spec.faults
        .push(FaultSpec { times: None, ..FaultSpec::new(NodeId(0), "rx.syn", Action::Drop) });
    let lab = Lab::new(sim::Spec { traced: true, ..spec });
    lab.handle(Input::Start);
    while lab.machine(NodeId(1)).exit.is_none() {
        assert!(lab.advance(Time(u64::MAX)));
    }
    assert_eq!(lab.now().since(Time::ZERO).as_secs(), 60);
}
