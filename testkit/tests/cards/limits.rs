//! Work is bounded, and past each limit comes the card's own error.

use crate::SECOND;
use chelsio_t5::abi::{Iq, Tid, cpl, mailbox};
use firmware::gate::ViolationKind;
use firmware::iwarp::engine::Engine;
use firmware::layout::Layout;
use firmware::net::{Flow, Frame, Hop, Mac, Segment, flag};
use firmware::verbs::{Payload, SendRequest, Work};
use rnicsim_testkit::amso1100::{Amso1100, abi};
use rnicsim_testkit::host::{ALL, Card, part, write};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, PORT, Rig, address, server};
use rnicsim_testkit::t5::rings::{Egress, ring_doorbell};
use rnicsim_testkit::t5::{T5, carry};
use rnicsim_testkit::verbs::{ConnectError, Error, Event, PD, Status};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId, NodeKind, NodeSpec};
use std::net::Ipv4Addr;

#[test]
fn one_doorbell_does_a_slice_of_a_long_write() {
    for card in Card::ALL {
        let mut rig = Rig::new(&[card; 2]);
        let [qp, _] = rig.connect(1);
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(16 << 20));
        let before = rig.lab.machine(NodeId(0)).dma_count;
        rig.hosts[0].post(qp, 1, write(near, far));
        assert!(rig.lab.machine(NodeId(0)).dma_count - before < 600);
        // However far the clock is asked to go, one input moves a bounded number of frames.
        rig.lab.handle(Input::Advance(rig.lab.now() + SECOND / 100));
        assert!(rig.counter(NodeId(1), "segments-received") < 1100);
        rig.run(SECOND);
        assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
    }
}

#[test]
fn a_long_write_does_not_keep_a_short_one_on_another_qp_waiting() {
    for card in Card::ALL {
        let mut rig = Rig::new(&[card; 2]);
        let ([long, _], [short, _]) = (rig.connect(1), rig.connect(1));
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(16 << 20));
        rig.hosts[0].post(long, 1, write(near, far));
        rig.run(SECOND / 5000);
        rig.hosts[0].post(short, 2, write(part(near, 0, 8), far));
        rig.run(SECOND / 25_000);
        assert_eq!(rig.hosts[0].statuses(), [(2, Status::Done)]);
    }
}

/// Two cards with a connection, and a bare port as node 2.
fn with_port(card: Card) -> (Rig, firmware::QpId) {
    let mut spec = rig::spec(&[card; 2], &[]);
    spec.nodes.push(NodeSpec::new("port", NodeKind::Port));
    let mut rig = Rig::on(Lab::new(spec), 15);
    let [qp, _] = rig.connect(1);
    (rig, qp)
}

fn syn(rig: &Rig, number: u32) -> Input {
    let hop = Hop { mac: rig.lab.world().spec().mac(NodeId(1)), vlan: None };
    let flow = Flow {
        local: (Ipv4Addr::from_bits(0xc613_0000 + number / 1000), 1 + (number % 1000) as u16)
            .into(),
        remote: server(NodeId(1)),
    };
    let frame =
        Frame::tcp(Mac([2; 6]), hop, flow, Segment { flags: flag::SYN, ..Segment::default() });
    Input::Frame { node: NodeId(2), bytes: frame.to_vec() }
}

#[test]
fn a_syn_flood_fills_the_table_spares_other_connections_and_passes() {
    for (card, table) in [(Card::T5, 8191), (Card::Amso1100, Engine::MAX_CONNECTIONS)] {
        let (mut rig, qp) = with_port(card);
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(100_000));
        for number in 0..table as u32 + 100 {
            rig.lab.handle(syn(&rig, number));
            if number % 1000 == 0 {
                rig.run(SECOND / 50_000);
            }
        }
        rig.hosts[0].post(qp, 1, write(near, far));
        rig.settle();
        assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
        assert_eq!(rig.lab.world().state(NodeId(1)).connections.len(), table);
        rig.run(11 * SECOND);
        assert_eq!(rig.lab.world().state(NodeId(1)).connections.len(), 1);
        rig.connect(1);
        rig.finish();
    }
}

#[test]
fn the_switch_drops_what_it_cannot_hold() {
    let (rig, _) = with_port(Card::Amso1100);
    let mac = rig.lab.world().spec().mac(NodeId(2));
    let to_port = [&mac.0[..], &mac.0, &[2; 48]].concat();
    rig.lab.machine(NodeId(2)).frames.clear();
    (0..70_000)
        .for_each(|_| rig.lab.handle(Input::Frame { node: NodeId(2), bytes: to_port.clone() }));
    rig.neglect();
    assert_eq!(rig.lab.machine(NodeId(2)).frames.len(), 1 << 16);
}

#[test]
fn a_t5_without_a_free_tid_fails_the_connect() {
    let mut rig = Rig::new(&[Card::T5]);
    let silent = Mac([2; 6]);
    rig.hosts[0].as_driver::<T5>().neighbours.insert(address(NodeId(1)).into(), silent);
    // The card learns of a QP only once it is connected, so one will do.
    let qp = rig.hosts[0].qp(1);
    (0..8192).for_each(|_| rig.hosts[0].driver.connect(qp, server(NodeId(1)), &[]).unwrap());
    rig.settle();
    assert_eq!(rig.hosts[0].events, [Event::Connected(qp, Err(ConnectError::Other))]);
    assert_eq!(rig.violations(), []);
}

/// How often `make` succeeds before the card refuses it with `code`.
fn until_refused<T>(code: u8, mut make: impl FnMut(usize) -> Result<T, Error>) -> usize {
    let (count, error) = (0..1 << 20).find_map(|n| Some((n, make(n).err()?))).expect("a limit");
    assert_eq!(error, Error::Refused(code));
    count
}

#[test]
fn a_t5_runs_out_of_queues_with_an_errno() {
    let mut rig = Rig::new(&[Card::T5]);
    let (driver, einval) = (&mut rig.hosts[0].driver, mailbox::EINVAL);
    // The driver has five egress queues and one CQ already.
    assert_eq!(
        until_refused(mailbox::ENOMEM, |_| Egress::allocate(
            driver.bus(),
            mailbox::EQ_ETH,
            4,
            Iq(0)
        )),
        256 - 5
    );
    assert_eq!(until_refused(einval, |_| driver.create_cq(2)), 16_384 - 1);
    let mut rig = Rig::new(&[Card::T5]);
    assert_eq!(until_refused(einval, |_| rig.hosts[0].as_driver::<T5>().create_srq(1)), 256);
}

#[test]
fn an_amso1100_runs_out_of_each_thing_with_a_result() {
    const NO_RESOURCES: u8 = 1;
    let mut rig = Rig::new(&[Card::Amso1100]);
    let driver = &mut rig.hosts[0].driver;
    let counts = [
        1 + until_refused(NO_RESOURCES, |_| driver.create_cq(1)),
        until_refused(NO_RESOURCES, |_| driver.register(PD, 0, 1, ALL)),
        until_refused(NO_RESOURCES, |n| driver.listen(PORT + n as u16)),
        1 + until_refused(NO_RESOURCES, |n| {
            let driver =
                (&mut **driver as &mut dyn std::any::Any).downcast_mut::<Amso1100>().unwrap();
            let (ip, mask) = (address(NodeId(1 + n)), Ipv4Addr::BROADCAST);
            let request = abi::SetConfig { rnic: driver.rnic, option: abi::ADD_ADDRESS, ip, mask };
            driver.call(abi::SETCONFIG, request.to_vec())
        }),
    ];
    assert_eq!((counts, rig.violations()), ([8192, 65_536, 4096, 64], vec![]));
}

#[test]
fn an_amso1100_refuses_too_many_pages_and_is_silent_about_one_qp_too_many() {
    let mut rig = Rig::new(&[Card::Amso1100]);
    let (cq, driver) = (rig.hosts[0].cq, rig.hosts[0].as_driver::<Amso1100>());
    let largest =
        abi::MrRegister { rnic: driver.rnic, total: 1 << 17, page_size: 4096, ..Layout::zero() };
    assert_eq!(until_refused(1, |_| driver.call(abi::MR_REGISTER, largest.to_vec())), 32);
    let driver = &mut rig.hosts[0].driver;
    let refusal = (0..).find_map(|count| Some((count, driver.create_qp(PD, cq, 1).err()?)));
    assert_eq!(
        (refusal, rig.violations()),
        (Some((8192, Error::TimedOut)), vec![ViolationKind::BadRequest])
    );
}

#[test]
fn a_t5_request_longer_than_five_slots_fails() {
    for (len, status) in [(280, Status::Done), (281, Status::Failed)] {
        let mut rig = Rig::new(&[Card::T5; 2]);
        let ([qp, _], far) = (rig.connect(4), rig.hosts[1].region(300));
        let payload = Payload::Inline(vec![1; len]);
        rig.hosts[0].post(qp, 1, Work::Write { payload, stag: far.stag, offset: far.offset });
        rig.settle();
        assert_eq!(rig.hosts[0].statuses(), [(1, status)]);
    }
}

#[test]
fn doorbells_behind_a_held_one_are_bounded() {
    let hold = FaultSpec::new(NodeId(0), "doorbell", Action::HoldFor(SECOND));
    let mut rig = Rig::new(&[Card::T5]);
    rig.fault(hold.clone());
    let driver = rig.hosts[0].as_driver::<T5>();
    (0..65_536 + 7).for_each(|_| ring_doorbell(&mut *driver.bus, driver.control.id, 0));
    assert_eq!(rig.counter(NodeId(0), "doorbell-overrun"), 7);

    // An AMSO1100's doorbell has a running count, so the last one of each queue does for the rest.
    let mut rig = Rig::new(&[Card::Amso1100; 2]);
    let qps = [(); 2].map(|()| rig.connect(3000)[0]);
    let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
    rig.fault(hold);
    for (id, qp) in (0..3000).flat_map(|id| qps.map(|qp| (id, qp))) {
        let request =
            SendRequest { signalled: id == 2999, ..SendRequest::signalled(id, write(near, far)) };
        rig.hosts[0].driver.post_send(qp, request).unwrap();
    }
    assert!(
        rig.lab.world().state(NodeId(0)).owed.iter().any(|line| line.starts_with("4098 doorbells"))
    );
    rig.run(2 * SECOND);
    assert_eq!(rig.hosts[0].statuses(), [(2999, Status::Done); 2]);
    rig.finish();
}

#[test]
fn a_t5_whose_messages_are_never_read_loses_them_and_says_so() {
    let mut rig = Rig::new(&[Card::T5]);
    let driver = rig.hosts[0].as_driver::<T5>();
    let request = carry(
        cpl::L2T_WRITE_REQ,
        cpl::L2tWriteReq { tid: Tid(0), noreply: false, ..Layout::zero() },
    );
    (0..(1 << 17) + 100).for_each(|_| _ = driver.control.push(&mut *driver.bus, &request));
    // The ring itself takes 22.
    assert_eq!(rig.counter(NodeId(0), "cq-overflow"), 100 - 22);
}

#[test]
fn marks_and_nodes_are_bounded() {
    let rig = Rig::new(&[]);
    (0..70_000).for_each(|mark| rig.lab.handle(Input::Mark(mark.to_string())));
    assert_eq!(rig.lab.world().marks().count(), 1 << 16);
    let crowd = sim::Spec::new(vec![NodeSpec::new("port", NodeKind::Port); 16_385]);
    assert_eq!(
        sim::World::new(crowd).err().map(|error| error.to_string()).as_deref(),
        Some("a world has at most 16384 nodes")
    );
}
