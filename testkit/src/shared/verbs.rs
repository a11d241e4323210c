//! What works between any two cards.

use super::SECOND;
use crate::host::{Card, part, read, send, write};
use crate::rig::{PORT, Rig, noise, server};
use crate::verbs::{ConnectError, Error, Event, Status};
use firmware::verbs::SendRequest;
use sim::NodeId;
use sim::faults::{Action, FaultSpec};

pub fn a_megabyte_is_written_read_and_sent(card: Card) {
    for cards in card.pairs() {
        let (mut rig, data) = (Rig::new(&cards), noise(1, 1 << 20));
        let [ours, theirs] = rig.connect(4);
        let (source, echo) = (rig.hosts[0].region_of(&data), rig.hosts[0].region(1 << 20));
        let (target, inbox) = (rig.hosts[1].region(1 << 20), rig.hosts[1].region(1 << 20));
        rig.hosts[1].receive(theirs, 9, inbox);
        for (id, work) in (0..).zip([write(source, target), read(echo, target), send(source)]) {
            rig.hosts[0].post(ours, id, work);
        }
        rig.settle();
        assert_eq!(rig.hosts[0].statuses(), [0, 1, 2].map(|id| (id, Status::Done)));
        assert_eq!(rig.hosts[1].completions()[0].received, Some(1 << 20));
        assert!(rig.hosts[0].bytes(echo) == data && rig.hosts[1].bytes(inbox) == data);
        rig.finish();
    }
}

pub fn full_queues_go_round_many_times_with_few_requests_signalled(card: Card) {
    for cards in card.pairs() {
        let (mut rig, data) = (Rig::new(&cards), noise(2, 7 * 100));
        let [ours, theirs] = rig.connect(7);
        let (source, sink) = (rig.hosts[0].region_of(&data), rig.hosts[1].region(700));
        for lap in 0..100 {
            for byte in lap * 7..lap * 7 + 7 {
                rig.hosts[1].receive(theirs, byte.into(), part(sink, byte, 1));
                let request = SendRequest::signalled(byte.into(), send(part(source, byte, 1)));
                rig.hosts[0]
                    .driver
                    .post_send(ours, SendRequest { signalled: byte % 7 == 6, ..request })
                    .unwrap();
            }
            let extra = SendRequest::signalled(0, send(source));
            assert_eq!(rig.hosts[0].driver.post_send(ours, extra), Err(Error::QueueFull));
            rig.settle();
            assert_eq!(rig.hosts[0].statuses(), [(u64::from(lap) * 7 + 6, Status::Done)]);
        }
        assert_eq!((rig.hosts[1].completions().len(), rig.hosts[1].bytes(sink)), (700, data));
        rig.finish();
    }
}

pub fn a_connect_is_rejected_refused_or_times_out(card: Card) {
    for cards in card.pairs() {
        let mut rig = Rig::new(&cards);
        rig.hosts[1].listen(PORT);
        let qps = [(); 3].map(|()| rig.hosts[0].qp(1));
        let closed = (server(NodeId(1)).ip(), PORT + 1).into();
        for (qp, to) in qps.into_iter().zip([server(NodeId(1)), closed, server(NodeId(9))]) {
            rig.hosts[0].driver.connect(qp, to, &[]).unwrap();
            rig.settle();
            if let Some(Event::Request(request, _)) = rig.hosts[1].events.pop() {
                rig.hosts[1].driver.reject(request).unwrap();
            }
            rig.run(20 * SECOND);
        }
        // Behind the others it is the host's own stack that refuses, and our drivers have none.
        let refused =
            if cards[1] == Card::Amso1100 { ConnectError::Refused } else { ConnectError::TimedOut };
        let errors = [ConnectError::Rejected, refused, ConnectError::TimedOut];
        assert_eq!(
            rig.hosts[0].events,
            [0, 1, 2].map(|n| Event::Connected(qps[n], Err(errors[n])))
        );
        rig.finish();
    }
}

pub fn a_card_connects_to_its_own_address(card: Card) {
    let mut rig = Rig::new(&[card]);
    let [ours, theirs] = [(); 2].map(|()| rig.hosts[0].qp(2));
    rig.join((0, ours), (0, theirs), server(NodeId(0)));
    let (source, sink) = (rig.hosts[0].region_of(&noise(3, 9000)), rig.hosts[0].region(9000));
    rig.hosts[0].post(ours, 1, write(source, sink));
    rig.settle();
    assert_eq!(rig.hosts[0].bytes(sink), noise(3, 9000));
    rig.finish();
}

pub fn a_teardown_waits_behind_a_held_completion(card: Card) {
    for cards in card.pairs() {
        let mut rig = Rig::new(&cards);
        let [ours, _] = rig.connect(2);
        let [source, sink] = [0, 1].map(|node| rig.hosts[node].region(8));
        rig.fault(FaultSpec::new(NodeId(0), "cqe", Action::HoldFor(SECOND)));
        rig.hosts[0].post(ours, 1, write(source, sink));
        rig.settle();
        assert_eq!(rig.hosts[0].events, []);
        rig.hosts[0].drop_qp(ours);
        rig.settle();
        assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
        rig.finish();
    }
}
