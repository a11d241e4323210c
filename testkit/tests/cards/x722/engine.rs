//! The protocol engine: its limits, bad commands and requests, and the resets under a connection.

use crate::SECOND;
use firmware::gate::{Value, ViolationKind};
use firmware::layout::{Layout, le};
use firmware::net::{Flow, Frame, Hop, Mac, Segment, flag};
use firmware::verbs::{Payload, Work};
use intel_x722::abi::rdma::{CCQPHIGH, CCQPLOW, USER_WQEALLOC};
use intel_x722::abi::register::{GLGEN_RTRIG, PFGEN_CTRL};
use irdma::abi::CqId;
use irdma::abi::control::{self, op};
use irdma::abi::events::code;
use rnicsim_testkit::host::{ALL, Card, read, send, write};
use rnicsim_testkit::intel::{Intel, nic};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, PORT, Rig, address, noise, server};
use rnicsim_testkit::shared::protection::in_mid_transfer;
use rnicsim_testkit::verbs::{ConnectError, Error, Event, PD, Status};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId, NodeKind, NodeSpec};

fn edit(on: &str, field: &str, value: u64) -> FaultSpec {
    FaultSpec::new(NodeId(0), on, Action::Edit(vec![(field.into(), Value::Number(value))]))
}

fn is_bad(rig: &Rig, words: &str) -> bool {
    matches!(rig.lab.world().violations(), [one] if one.kind == ViolationKind::BadRequest && one.text.contains(words))
}

#[test]
fn a_number_just_outside_its_range_fails_its_command() {
    type Try = fn(&mut Intel, u32) -> Result<(), Error>;
    fn cq(driver: &mut Intel, cq: u32, size: u32, ceq: u32) -> Result<(), Error> {
        driver.call(op::CREATE_CQ, control::Cq { cq: CqId(cq), size, ceq, ..Layout::zero() })
    }
    let tries: [(&str, u32, Try); 6] = [
        ("cq", 1023, |driver, id| cq(driver, id, 2, 0)),
        ("size", 1 << 20, |driver, size| cq(driver, 9, size, 0)),
        ("ceq", 15, |driver, ceq| cq(driver, 9, 2, ceq)),
        ("size", 1 << 19, |driver, size| {
            driver.call(op::CREATE_CEQ, control::EventQueue { ceq: 1, size, ..Layout::zero() })
        }),
        ("index", 255, |driver, index| {
            driver.call(op::MANAGE_ARP, control::Arp { index: index as u16, ..Layout::zero() })
        }),
        ("index", 63, |driver, index| {
            driver.call(op::UPDATE_SDS, control::Segment { index, ..Layout::zero() })
        }),
    ];
    for (field, last, attempt) in tries {
        for value in [last, last + 1] {
            let mut rig = Rig::new(&[Card::X722]);
            let failed = attempt(rig.hosts[0].as_driver(), value).is_err();
            let reported = is_bad(&rig, &format!("`{field}` is {value}"));
            assert_eq!([failed, reported], [value > last; 2], "{field} {value}");
        }
    }
}

#[test]
fn every_opcode_with_a_body_of_noise_gets_an_answer() {
    firmware::layouts! {
        struct Noise[64] {
            first: u64 = le(0, 8),
            second: u64 = le(8, 8),
            third: u64 = le(16, 8),
            low: u32 = le(24, 4),
            flags: u32 = le(24, 8).bits(38, 25),
            fifth: u64 = le(32, 8),
            seventh: u64 = le(48, 8),
        }
    }
    for opcode in 0..64 {
        let mut rig = Rig::new(&[Card::X722]);
        let mut body = |seed| {
            let body = Noise::parse(&noise(seed, 64)).unwrap();
            rig.hosts[0].as_driver::<Intel>().call(opcode, body)
        };
        assert!((0..50).all(|seed| matches!(body(seed), Ok(()) | Err(Error::Refused(_)))));
    }
}

#[test]
fn it_has_no_more_regions_or_pages_than_it_says() {
    let mut spec = rig::spec(&[Card::X722], &[]);
    spec.nodes[0].limits.extend([("regions".into(), 3), ("pages".into(), 512)]);
    let mut rig = Rig::on(Lab::new(spec.clone()), 15);
    let results = [(); 4].map(|()| rig.hosts[0].driver.register(PD, 0, 1, ALL).is_ok());
    assert!(results == [true, true, true, false] && is_bad(&rig, "no more regions"));
    for pages in [512, 513] {
        let mut rig = Rig::on(Lab::new(spec.clone()), 15);
        assert_eq!(rig.hosts[0].driver.register(PD, 0, pages * 4096, ALL).is_ok(), pages == 512);
    }
}

#[test]
fn a_refused_hand_over_fails_only_its_connect() {
    let mut rig = Rig::new(&[Card::X722; 2]);
    rig.fault(FaultSpec::new(NodeId(0), "command.modify-qp", Action::Refuse { error: None }));
    let [ours, theirs] = [0, 1].map(|node| rig.hosts[node].qp(1));
    rig.hosts[1].listen(PORT);
    rig.hosts[0].driver.connect(ours, server(NodeId(1)), &[]).unwrap();
    rig.settle();
    let Some(Event::Request(request, _)) = rig.hosts[1].events.pop() else { panic!("no request") };
    rig.hosts[1].driver.accept(request, theirs, &[]).unwrap();
    rig.settle();
    assert_eq!(rig.hosts[0].events, [Event::Connected(ours, Err(ConnectError::Other))]);
    assert_eq!(std::mem::take(&mut rig.hosts[1].events), [Event::Closed(theirs)]);
    rig.connect(1);
    rig.finish();
}

#[test]
fn a_request_that_makes_no_sense_fails_its_qp_and_is_no_violation() {
    for (field, value) in [("opcode", 0x3e), ("immediate", 1), ("more_elements", 3)] {
        let mut rig = Rig::new(&[Card::X722; 2]);
        let [qp, _] = rig.connect(2);
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
        rig.fault(edit("command.rdma-write", field, value));
        rig.hosts[0].post(qp, 1, write(near, far));
        rig.hosts[0].post(qp, 2, read(near, far));
        rig.settle();
        assert_eq!(rig.hosts[0].statuses(), [(1, Status::Failed), (2, Status::Flushed)], "{field}");
        assert_eq!(rig.hosts[0].as_driver::<Intel>().errors[0].code, code::BAD_REQUEST);
        rig.finish();
    }
}

#[test]
fn inline_data_of_every_length_arrives_as_the_ring_goes_round() {
    let mut rig = Rig::new(&[Card::X722; 2]);
    let ([ours, theirs], sink) = (rig.connect(1), rig.hosts[1].region(48));
    for len in 0..=48 {
        // Every byte looks like the bit that makes a request valid, or like its opposite.
        let data = vec![[0x80, 0x7f][len % 2]; len];
        let payload = Payload::Inline(data.clone());
        rig.hosts[1].receive(theirs, 0, sink);
        rig.hosts[0].post(ours, 1, Work::Send { payload, solicited: false, invalidate: None });
        rig.settle();
        assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
        assert_eq!(rig.hosts[1].completions()[0].received, Some(len as u32));
        assert_eq!(rig.hosts[1].bytes(sink)[..len], data);
    }
    rig.finish();
}

#[test]
fn a_doorbell_for_no_qp_is_harmless() {
    let mut rig = Rig::new(&[Card::X722; 2]);
    let ([ours, theirs], [near, far]) = (rig.connect(1), [0, 1].map(|n| rig.hosts[n].region(8)));
    for id in [0, 400, u32::MAX] {
        nic::write(rig.hosts[0].driver.bus(), USER_WQEALLOC, id);
    }
    rig.hosts[1].receive(theirs, 0, far);
    rig.hosts[0].post(ours, 1, send(near));
    rig.settle();
    assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
    rig.finish();
}

#[test]
fn syns_that_find_no_buffer_are_dropped_and_counted() {
    let mut spec = rig::spec(&[Card::X722; 2], &[]);
    spec.nodes.push(NodeSpec::new("port", NodeKind::Port));
    let mut rig = Rig::on(Lab::new(spec), 15);
    rig.connect(1);
    let hop = Hop { mac: rig.lab.world().spec().mac(NodeId(1)), vlan: None };
    for port in 1..=100 {
        let flow = Flow { local: (address(NodeId(9)), port).into(), remote: server(NodeId(1)) };
        let syn = Segment { flags: flag::SYN, ..Segment::default() };
        let bytes = Frame::tcp(Mac([2; 6]), hop, flow, syn).to_vec();
        rig.lab.handle(Input::Frame { node: NodeId(2), bytes });
    }
    rig.neglect();
    // Our driver has posted 15.
    assert_eq!(rig.counter(NodeId(1), "ilq-dropped"), 85);
    rig.run(20 * SECOND);
    rig.connect(1);
    rig.finish();
}

#[test]
fn either_reset_ends_all_dma_at_once_and_tells_no_peer() {
    for register in [PFGEN_CTRL, GLGEN_RTRIG] {
        let (mut rig, _) = in_mid_transfer([Card::X722; 2]);
        rig.fault(FaultSpec::new(NodeId(1), "tx.rst", Action::Pass));
        nic::write(rig.hosts.pop().unwrap().driver.bus(), register, 1);
        let before = rig.lab.machine(NodeId(1)).dma_count;
        rig.run(60 * SECOND);
        assert_eq!(rig.lab.machine(NodeId(1)).dma_count, before);
        assert_eq!(rig.lab.world().rules()[0].seen, 0);
        assert_eq!(rig.hosts[0].statuses(), [(1, Status::Flushed), (2, Status::Flushed)]);
        let left = rig.lab.world().state(NodeId(1));
        assert!(left.connections.is_empty() && left.qps.is_empty() && left.allocations.is_empty());
        assert_eq!(rig.violations(), []);
    }
}

#[test]
fn what_is_left_behind_an_unanswered_command_is_no_leak() {
    for (is_held, violations) in [(false, vec![ViolationKind::Leak]), (true, vec![])] {
        let mut rig = Rig::new(&[Card::X722; 2]);
        if is_held {
            rig.fault(FaultSpec::new(
                NodeId(0),
                "reply.create-cq",
                Action::HoldUntil("never".into()),
            ));
        }
        let driver = &mut rig.hosts[0].driver;
        assert_eq!(driver.create_cq(4).is_err(), is_held);
        nic::write(driver.bus(), CCQPHIGH, 0);
        nic::write(driver.bus(), CCQPLOW, 0);
        assert_eq!(rig.violations(), violations);
    }
}
