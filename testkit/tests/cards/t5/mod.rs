//! What only the T5 has.

mod allocations;
mod errors;
mod scarcity;
mod tools;

use firmware::net::{Flow, Frame, Hop, Mac, Packet, Segment};
use firmware::verbs::{Payload, RecvRequest, Registration, Sge, Work};
use rnicsim_testkit::host::{ALL, Card, part, read, send, write};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, PORT, Rig, noise, server};
use rnicsim_testkit::t5::T5;
use rnicsim_testkit::verbs::{Event, PD, Status};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId, NodeKind, NodeSpec, PeerKind};
use std::net::IpAddr;

fn t5(rig: &mut Rig, node: NodeId) -> &mut T5 {
    rig.hosts[node].as_driver()
}

fn packet(to: Mac, payload: Vec<u8>) -> Vec<u8> {
    let (flow, hop) =
        (Flow { local: server(NodeId(5)), remote: server(NodeId(6)) }, Hop { mac: to, vlan: None });
    Frame::tcp(Mac([2; 6]), hop, flow, Segment { payload: payload.into(), ..Segment::default() })
        .to_vec()
}

/// A T5, and a bare port as node 1.
fn with_port() -> Rig {
    let mut spec = rig::spec(&[Card::T5], &[]);
    spec.nodes.push(NodeSpec::new("port", NodeKind::Port));
    Rig::on(Lab::new(spec), 15)
}

#[test]
fn a_full_ring_and_an_empty_free_list_lose_no_connection_message() {
    let mut rig = Rig::on(Lab::new(rig::spec(&[Card::T5], &[PeerKind::RpingClient; 100])), 15);
    rig.hosts[0].listen(PORT);
    t5(&mut rig, NodeId(0)).refills = false;
    rig.lab.handle(Input::Start);
    rig.neglect();
    rig.settle();
    assert_eq!(rig.hosts[0].events, [], "the free list has run dry before any request");
    let driver = t5(&mut rig, NodeId(0));
    driver.refills = true;
    driver.messages.refill(&mut *driver.bus);
    driver.receiver.refill(&mut *driver.bus);
    rig.settle();
    let requests = std::mem::take(&mut rig.hosts[0].events);
    assert_eq!(requests.len(), 100);
    for event in requests {
        let Event::Request(request, _) = event else { panic!("{event:?}") };
        rig.hosts[0].driver.reject(request).unwrap();
    }
    rig.neglect();
    rig.settle();
    assert!(
        t5(&mut rig, NodeId(0)).is_idle()
            && (1..=100).all(|node| rig.lab.machine(NodeId(node)).exit == Some(255))
    );
    rig.finish();
}

#[test]
fn ethernet_frames_beyond_the_fifo_are_dropped_and_the_rest_keep_their_order() {
    let mut rig = with_port();
    let frames: Vec<_> =
        (0..1000).map(|n| packet(t5(&mut rig, NodeId(0)).mac, noise(n, n as usize * 9))).collect();
    frames
        .iter()
        .for_each(|bytes| rig.lab.handle(Input::Frame { node: NodeId(1), bytes: bytes.clone() }));
    rig.neglect();
    rig.settle();
    let kept = t5(&mut rig, NodeId(0)).frames.len();
    assert!(
        (512..600).contains(&kept) && t5(&mut rig, NodeId(0)).frames == &frames[..kept],
        "{kept}"
    );
    assert_eq!(rig.counter(NodeId(0), "ethernet-dropped"), 1000 - kept as u64);
    rig.finish();
}

#[test]
fn a_full_egress_ring_starts_again() {
    let mut rig = with_port();
    rig.fault(FaultSpec::new(NodeId(0), "doorbell", Action::HoldFor(crate::SECOND)));
    let frames: Vec<_> =
        (0..200).map(|n| packet(Mac::BROADCAST, noise(n, n as usize % 150))).collect();
    frames.iter().for_each(|frame| t5(&mut rig, NodeId(0)).transmit(frame).unwrap());
    rig.settle();
    assert!(rig.lab.machine(NodeId(1)).frames.iter().map(Frame::to_vec).eq(frames));
    rig.finish();
}

#[test]
fn a_large_send_leaves_as_tagged_segments() {
    let (mut rig, data) = (with_port(), noise(1, 10_000));
    let large = rig.hosts[0].region_of(&packet(Mac::BROADCAST, data.clone()));
    let pieces = [(large.offset, 77), (large.offset + 77, large.len as usize - 77)];
    t5(&mut rig, NodeId(0)).transmit_large(pieces, 1448, Some(7)).unwrap();
    rig.settle();
    let payload = |frame: &Frame| {
        let packet = Packet::parse(frame.headers()).unwrap();
        let segment = packet.segment(frame).unwrap().1;
        assert!(packet.verify(frame, &segment) && packet.from.vlan == Some(7));
        segment.payload.to_vec()
    };
    assert!(rig.lab.machine(NodeId(1)).frames.iter().map(payload).eq(data.chunks(1448)));
    rig.finish();
}

#[test]
fn the_driver_hears_of_its_link() {
    let mut rig = with_port();
    for (action, up) in [(Action::Pass, true), (Action::LinkDown, false), (Action::LinkUp, true)] {
        let mark = action.name();
        rig.fault(FaultSpec::new(NodeId(0), &format!("mark.{mark}"), action));
        rig.lab.handle(Input::Mark(mark.into()));
        rig.settle();
        assert_eq!(t5(&mut rig, NodeId(0)).link_is_up, up);
    }
}

#[test]
fn two_qps_take_from_one_shared_queue_until_it_is_empty() {
    let (mut rig, data) = (Rig::new(&[Card::T5; 2]), noise(2, 30_000));
    let (source, sink) = (rig.hosts[0].region_of(&data), rig.hosts[1].region(30_000));
    let (srq, cq) = (t5(&mut rig, NodeId(1)).create_srq(3).unwrap(), rig.hosts[1].cq);
    let pairs = [(); 2].map(|()| {
        let (ours, theirs) =
            (rig.hosts[0].qp(4), t5(&mut rig, NodeId(1)).make_qp(PD, cq, 1, Some(srq)).unwrap());
        rig.hosts[1].qps.push(theirs);
        rig.join((0, ours), (1, theirs), server(NodeId(1)));
        (ours, theirs)
    });
    for index in 0..10 {
        let request = RecvRequest { id: index.into(), sges: vec![part(sink, index * 3000, 3000)] };
        t5(&mut rig, NodeId(1)).post_shared(srq, request).unwrap();
        let (ours, theirs) = pairs[index as usize % 2];
        rig.hosts[0].post(ours, 0, send(part(source, index * 3000, 3000)));
        rig.settle();
        let [done] = rig.hosts[1].completions()[..] else { panic!() };
        assert_eq!((done.qp, done.id, done.received), (theirs, index.into(), Some(3000)));
    }
    assert!(rig.hosts[1].bytes(sink) == data);
    rig.hosts[0].post(pairs[0].0, 0, send(source));
    rig.settle();
    assert_eq!(rig.hosts[1].events, [Event::Closed(pairs[0].1)]);
    rig.hosts[1].clear();
    t5(&mut rig, NodeId(1)).destroy_srq(srq).unwrap();
    rig.finish();
}

#[test]
fn a_fast_registration_lasts_until_either_side_invalidates_it() {
    for remotely in [false, true] {
        let (mut rig, data) = (Rig::new(&[Card::T5; 2]), noise(3, 6000));
        let [ours, theirs] = rig.connect(4);
        let (source, inbox) = (rig.hosts[1].region_of(&data), rig.hosts[0].region(8));
        let pages = [(); 2].map(|()| rig.hosts[0].driver.bus().allocate(4096));
        let allocated = t5(&mut rig, NodeId(0)).allocate_stag(PD, 2).unwrap();
        let fast = Sge { stag: firmware::Stag(allocated.0 ^ 0x55), offset: 0x7000_0100, len: 6000 };
        let registration = Registration {
            stag: fast.stag,
            rights: ALL,
            base: fast.offset,
            len: 6000,
            page_shift: 12,
            pages: vec![pages[1], pages[0]],
        };
        rig.hosts[0].receive(ours, 0, inbox);
        rig.hosts[0].post(ours, 1, Work::Register(Box::new(registration)));
        rig.hosts[1].post(theirs, 2, write(source, fast));
        rig.settle();
        let bus = rig.hosts[0].driver.bus();
        assert!(
            [bus.peek_vec(pages[1] + 0x100, 3840), bus.peek_vec(pages[0], 2160)].concat() == data
        );

        if remotely {
            let payload = Payload::Inline(vec![1; 8]);
            rig.hosts[1].post(
                theirs,
                3,
                Work::Send { payload, solicited: true, invalidate: Some(fast.stag) },
            );
        } else {
            rig.hosts[0].post(ours, 3, Work::Invalidate(fast.stag));
        }
        rig.settle();
        assert_eq!(
            rig.hosts[0].statuses(),
            [(1, Status::Done), (if remotely { 0 } else { 3 }, Status::Done)]
        );
        pages.into_iter().for_each(|page| rig.hosts[0].driver.bus().free(page));
        rig.hosts[1].post(theirs, 4, read(source, fast));
        rig.settle();
        assert_eq!(rig.hosts[1].statuses().last(), Some(&(4, Status::Flushed)));
        rig.hosts[0].driver.deregister(allocated).unwrap();
        rig.finish();
    }
}

#[test]
fn stag_0_is_a_bus_address_for_a_kernel_qp() {
    let mut rig = Rig::new(&[Card::T5; 2]);
    let [ours, _] = rig.connect(1);
    let (source, sink) = (rig.hosts[0].region_of(b"kernel"), rig.hosts[1].region(6));
    rig.hosts[0].post(ours, 1, write(Sge { stag: firmware::Stag(0), ..source }, sink));
    rig.settle();
    assert_eq!(rig.hosts[1].bytes(sink), b"kernel");
    rig.finish();
}

#[test]
fn ipv6_carries_rdma_between_cards_and_within_one() {
    for other in [1, 0] {
        let mut rig = Rig::new(&[Card::T5; 2]);
        let ips: [IpAddr; 2] = ["2001:db8::1", "2001:db8::2"].map(|text| text.parse().unwrap());
        (0..2).for_each(|node| t5(&mut rig, NodeId(node)).address = ips[node]);
        let mac = t5(&mut rig, NodeId(1)).mac;
        t5(&mut rig, NodeId(0)).neighbours.insert(ips[1], mac);
        let (ours, theirs) = (rig.hosts[0].qp(1), rig.hosts[other].qp(1));
        rig.join((0, ours), (other, theirs), (ips[other], PORT).into());
        let (sink, source) =
            (rig.hosts[0].region(20_000), rig.hosts[other].region_of(&noise(4, 20_000)));
        rig.hosts[0].post(ours, 1, read(sink, source));
        rig.settle();
        assert!(rig.hosts[0].bytes(sink) == noise(4, 20_000));
        assert!(
            rig.lab.world().state(NodeId(other)).connections[0].remote.starts_with("[2001:db8::")
        );
        rig.finish();
    }
}
