//! A number just inside its range is taken, and one just outside gets the card's error.

use chelsio_t5::abi::mailbox;
use firmware::gate::{Value, ViolationKind};
use firmware::iwarp::ddp::opcode;
use firmware::layout::Layout;
use rnicsim_testkit::amso1100::{Amso1100, abi};
use rnicsim_testkit::host::{Card, send};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, PORT, Rig, server};
use rnicsim_testkit::t5::{T5, memory_write, rings};
use rnicsim_testkit::verbs::{Error, Event, PD};
use sim::faults::{Action, FaultSpec};
use sim::recording::{Recorder, Replay, ReplayEnd};
use sim::{Input, NodeId, NodeKind, NodeSpec, PeerKind};

fn is_bad(rig: &Rig, words: &str) -> bool {
    let world = rig.lab.world();
    world
        .violations()
        .iter()
        .any(|one| one.kind == ViolationKind::BadRequest && one.text.contains(words))
}

#[test]
fn a_t5_checks_listeners_next_hops_and_read_depths() {
    for (on, field, last) in [
        ("command.pass-open-req", "stid", 8192 + 1023),
        ("command.l2t-write-req", "l2t_idx", 2047),
        ("command.ri-init", "ord_max", 32),
        ("command.ri-init", "ird_max", 32),
    ] {
        for value in [last, last + 1] {
            let mut rig = Rig::on(Lab::new(rig::spec(&[Card::T5], &[PeerKind::RpingServer])), 15);
            rig.fault(FaultSpec::new(
                NodeId(0),
                on,
                Action::Edit(vec![(field.into(), Value::Number(value))]),
            ));
            let (qp, driver) = (rig.hosts[0].qp(1), &mut rig.hosts[0].driver);
            assert_eq!(driver.listen(PORT).is_ok(), (field, value) != ("stid", last + 1));
            driver.connect(qp, server(NodeId(1)), &[]).unwrap();
            rig.settle();
            assert_eq!(is_bad(&rig, &format!("`{field}` is {value}")), value > last, "{field}");
        }
    }
}

#[test]
fn a_t5_has_128_ingress_queues_and_15_mib_for_regions_and_pages() {
    let mut rig = Rig::new(&[Card::T5]);
    let driver = rig.hosts[0].as_driver::<T5>();
    let refusal = (2..)
        .find_map(|n| Some((n, rings::Ingress::allocate(&mut *driver.bus, 4, 8, false).err()?)));
    assert_eq!(refusal, Some((128, Error::Refused(mailbox::ENOMEM))));
    for (address, inside) in
        [((1 << 20) - 32, false), (1 << 20, true), ((16 << 20) - 32, true), (16 << 20, false)]
    {
        let request = memory_write(address, &[0; 32]);
        assert_eq!(
            driver.call(request).err(),
            (!inside).then_some(Error::Refused(mailbox::EINVAL))
        );
    }
}

fn with_ports(cards: &[Card]) -> Rig {
    let mut spec = rig::spec(cards, &[]);
    spec.nodes.extend(["one", "two"].map(|name| NodeSpec::new(name, NodeKind::Port)));
    Rig::on(Lab::new(spec), 15)
}

#[test]
fn a_t5_takes_frames_and_large_sends_up_to_their_sizes() {
    for extra in [0, 1] {
        let mut rig = with_ports(&[Card::T5]);
        let mut bytes = vec![0; 9618 + extra];
        bytes[..6].fill(0xff);
        rig.lab.handle(Input::Frame { node: NodeId(1), bytes });
        let driver = rig.hosts[0].as_driver::<T5>();
        let memory = driver.bus.allocate(1 << 16);
        driver.transmit_large([(memory, 1 << 16), (memory, 256 + extra)], 1448, None).unwrap();
        rig.settle();
        assert_eq!(
            (rig.hosts[0].as_driver::<T5>().frames.len(), is_bad(&rig, "`len`")),
            (1 - extra, extra == 1)
        );
    }
}

#[test]
fn an_amso1100_refuses_a_deep_cq_and_cuts_a_large_qp_down() {
    let mut rig = Rig::new(&[Card::Amso1100]);
    let driver = &mut rig.hosts[0].driver;
    assert_eq!(
        [65_534, 65_535].map(|depth| driver.create_cq(depth).err()),
        [None, Some(Error::Refused(34))]
    );
    let fault = ["send_sgl_depth", "sq_depth"].map(|field| (field.into(), Value::Number(9999)));
    rig.fault(FaultSpec::new(NodeId(0), "command.qp-create", Action::Edit(fault.into())));
    let host = &mut rig.hosts[0];
    let qp = host.driver.create_qp(PD, host.cq, 1).unwrap();
    let sq = host.as_driver::<Amso1100>().inside(qp).1;
    assert_eq!((sq.slots, sq.size), (4096 + 1, abi::Write::SIZE + 10 * abi::Element::SIZE));
}

#[test]
fn an_amso1100_carries_200_bytes_of_private_data() {
    for (cards, len) in [[Card::T5, Card::Amso1100], [Card::Amso1100, Card::T5]]
        .into_iter()
        .flat_map(|c| [(c, 200), (c, 201)])
    {
        let mut rig = Rig::new(&cards);
        let qp = rig.hosts[0].qp(1);
        rig.hosts[1].listen(PORT);
        rig.hosts[0].driver.connect(qp, server(NodeId(1)), &vec![7; len]).unwrap();
        rig.settle();
        let arrived =
            matches!(&rig.hosts[1].events[..], [Event::Request(_, data)] if *data == vec![7; len]);
        let failed = matches!(rig.hosts[0].events[..], [Event::Connected(_, Err(_))]);
        assert_eq!((arrived, failed), (len == 200, len == 201));
    }
}

#[test]
fn an_amso1100_keeps_4096_requests_beyond_the_backlog() {
    let mut spec = rig::spec(&[Card::Amso1100], &[PeerKind::RpingClient; 1024 + 4096 + 5]);
    spec.nodes.iter_mut().for_each(|node| node.offer.revision = Some(1));
    let mut rig = Rig::on(Lab::new(spec), 15);
    rig.hosts[0].listen(PORT);
    rig.lab.handle(Input::Start);
    rig.settle();
    let rejected =
        (1..=1024 + 4096 + 5).filter(|&node| rig.lab.machine(NodeId(node)).exit.is_some()).count();
    assert_eq!((rig.hosts[0].events.len(), rejected), (1024, 5));
}

#[test]
fn the_world_holds_and_learns_65536_at_most() {
    let frame = |to: u32, from: u32| {
        [&[2, 9][..], &to.to_be_bytes(), &[2, 9], &from.to_be_bytes(), &[0; 48]].concat()
    };
    let rig = with_ports(&[]);
    rig.fault(FaultSpec {
        times: None,
        ..FaultSpec::new(NodeId(1), "rx.frame", Action::HoldUntil("go".into()))
    });
    for from in 1..=70_000 {
        rig.lab.handle(Input::Frame { node: NodeId(0), bytes: frame(0, from) });
        rig.neglect();
    }
    rig.lab.handle(Input::Mark("go".into()));
    assert_eq!(std::mem::take(&mut rig.lab.machine(NodeId(1)).frames).len(), 1 << 16);

    // A frame for an address on the sender's own port goes nowhere, if the switch has learnt that.
    for (to, flooded) in [(65_534, 0), (65_535, 1)] {
        rig.lab.handle(Input::Frame { node: NodeId(0), bytes: frame(to, 1) });
        rig.neglect();
        assert_eq!(rig.lab.machine(NodeId(1)).frames.len(), flooded);
    }
}

/// A rule that only counts the messages with these field values.
fn count(node: NodeId, on: &str, fields: &[(&str, u64)]) -> FaultSpec {
    let matches = fields.iter().map(|&(name, value)| (name.into(), Value::Number(value))).collect();
    FaultSpec { matches, ..FaultSpec::new(node, on, Action::Pass) }
}

#[test]
fn an_amso1100_cuts_read_depths_down_to_128() {
    // Only revision 2 shows them on the wire.
    let mut spec = rig::spec(&[Card::Amso1100], &[PeerKind::RpingServer]);
    spec.nodes[0].offer.revision = Some(2);
    let mut rig = Rig::on(Lab::new(spec), 15);
    let asked = ["ord", "ird"].map(|field| (field.into(), Value::Number(129)));
    rig.fault(FaultSpec::new(NodeId(0), "command.qp-modify", Action::Edit(asked.into())));
    rig.fault(count(NodeId(0), "tx.mpa-request", &[("ord", 128), ("ird", 128)]));
    let qp = rig.hosts[0].qp(1);
    rig.hosts[0].driver.connect(qp, server(NodeId(1)), &[]).unwrap();
    rig.settle();
    assert_eq!(rig.lab.world().rules()[1].seen, 1);
}

#[test]
fn a_built_in_server_reads_a_ping_of_16_mib_and_hangs_up_on_a_larger_one() {
    for extra in [0, 1] {
        let mut rig = Rig::on(Lab::new(rig::spec(&[Card::T5], &[PeerKind::RpingServer])), 15);
        rig.fault(count(NodeId(1), "tx.fpdu", &[("opcode", opcode::READ_REQUEST.into())]));
        let (qp, source) = (rig.hosts[0].qp(1), rig.hosts[0].region((16 << 20) + extra));
        let words = [source.stag.0, source.len].map(u32::to_be_bytes);
        let advert =
            rig.hosts[0].region_of(&[&source.offset.to_be_bytes(), words.as_flattened()].concat());
        rig.hosts[0].receive(qp, 0, advert);
        rig.hosts[0].driver.connect(qp, server(NodeId(1)), &[]).unwrap();
        rig.settle();
        rig.hosts[0].post(qp, 1, send(advert));
        rig.settle();
        let closed = rig.hosts[0].events.contains(&Event::Closed(qp));
        assert_eq!((rig.lab.world().rules()[0].seen, closed), (1 - u64::from(extra), extra == 1));
    }
}

#[test]
fn a_recordings_block_of_more_than_64_mib_is_damage() {
    for extra in [0, 1] {
        let mut bytes = Vec::new();
        Recorder::new(&mut bytes, &rig::spec(&[], &[]), u64::MAX).unwrap();
        let len = ((64u32 << 20) + extra).to_le_bytes();
        bytes.extend([len, firmware::iwarp::mpa::crc(&len), [0; 4]].as_flattened());
        match Replay::open(&bytes[..], ::cards::ALL).unwrap().peek() {
            Err(ReplayEnd::Cut(_)) => assert_eq!(extra, 0),
            Err(ReplayEnd::Damaged(_)) => assert_eq!(extra, 1),
            other => panic!("{other:?}"),
        }
    }
}
