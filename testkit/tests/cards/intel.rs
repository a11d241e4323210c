//! What the RDMA halves of both Intel cards do: joined FPDUs, arming, and suspension.

use firmware::gate::{Value, ViolationKind};
use firmware::intervention::Intervention;
use firmware::iwarp::mpa::{Framer, Framing};
use irdma::abi::CqId;
use irdma::abi::control::{self, op};
use rnicsim_testkit::host::{Card, send, write};
use rnicsim_testkit::intel::Intel;
use rnicsim_testkit::rig::{Rig, noise};
use rnicsim_testkit::verbs::{Event, Status};
use sim::NodeId;
use sim::faults::{Action, FaultSpec};

const CARDS: [Card; 2] = [Card::X722, Card::E810];

/// The FPDU of the Send with this sequence number.
fn fpdu(msn: u32, payload: &[u8]) -> Vec<u8> {
    let header = [
        &(18 + payload.len() as u16).to_be_bytes()[..],
        &[0x41, 0x43],
        &[0; 8],
        &msn.to_be_bytes(),
        &[0; 4],
    ]
    .concat();
    let framing = Framing { crc: true, markers: false };
    Framer::new(framing).frame([&header, payload].concat().into(), None).to_vec()
}

/// Has host 0 write `bytes` into its stream, as one segment.
fn inject(rig: &mut Rig, bytes: &[u8]) {
    let mark = format!("inject-{}", rig.lab.world().rules().len());
    let inject = Action::Connection(Intervention::Inject(bytes.into()));
    rig.fault(FaultSpec::new(NodeId(0), &format!("mark.{mark}"), inject));
    rig.lab.handle(sim::Input::Mark(mark));
    rig.settle();
}

#[test]
fn fpdus_that_straddle_segments_go_through_the_driver_and_whole_ones_do_not() {
    for (card, piece) in
        CARDS.into_iter().flat_map(|card| [1, 7, 150, 1000].map(|piece| (card, piece)))
    {
        let mut rig = Rig::new(&[card; 2]);
        let [_, theirs] = rig.connect(8);
        let messages =
            [(1, 0), (2, 33), (3, 200), (4, 5)].map(|(msn, len)| (msn, noise(msn.into(), len)));
        let sinks = [0, 1, 2, 3].map(|id| {
            let sink = rig.hosts[1].region(200);
            rig.hosts[1].receive(theirs, id, sink);
            sink
        });
        let stream: Vec<_> =
            messages.iter().flat_map(|(msn, payload)| fpdu(*msn, payload)).collect();
        stream.chunks(piece).for_each(|piece| inject(&mut rig, piece));
        let lengths = Vec::from_iter(rig.hosts[1].completions().iter().map(|done| done.received));
        assert_eq!(lengths, [0, 33, 200, 5].map(Some), "{card:?} {piece}");
        for (sink, (_, payload)) in sinks.into_iter().zip(messages) {
            assert_eq!(rig.hosts[1].bytes(sink)[..payload.len()], payload);
        }
        let joined = rig.hosts[1].as_driver::<Intel>().joined;
        assert_eq!(
            joined,
            [4, 4, 2, 0][[1, 7, 150, 1000].binary_search(&piece).unwrap()],
            "{piece}"
        );
        rig.finish();
    }
}

#[test]
fn a_fin_waits_for_an_fpdu_that_the_driver_has_but_not_for_one_that_never_ends() {
    for (card, is_whole) in CARDS.into_iter().flat_map(|card| [(card, true), (card, false)]) {
        let mut rig = Rig::new(&[card; 2]);
        let ([ours, theirs], sink) = (rig.connect(8), rig.hosts[1].region(8));
        rig.hosts[1].receive(theirs, 1, sink);
        rig.fault(FaultSpec::new(NodeId(1), "command.ieq-send", Action::HoldFor(crate::SECOND)));
        let fpdu = fpdu(1, b"last");
        fpdu.chunks(fpdu.len() / 2)
            .take(1 + usize::from(is_whole))
            .for_each(|piece| inject(&mut rig, piece));
        rig.hosts[0].driver.disconnect(ours).unwrap();
        rig.settle();
        assert_eq!(rig.hosts[1].events.contains(&Event::Closed(theirs)), !is_whole);
        rig.run(2 * crate::SECOND);
        assert_eq!(
            rig.hosts[1].statuses(),
            [(1, if is_whole { Status::Done } else { Status::Flushed })]
        );
        rig.finish();
    }
}

#[test]
fn a_driver_that_gives_back_more_than_it_got_is_reported() {
    let mut rig = Rig::new(&[Card::X722; 2]);
    rig.connect(8);
    let longer = Action::Edit(vec![("length".into(), Value::Number(200))]);
    rig.fault(FaultSpec::new(NodeId(1), "command.ieq-send", longer));
    fpdu(1, b"").chunks(16).for_each(|piece| inject(&mut rig, piece));
    assert_eq!(rig.violations(), [ViolationKind::BadRequest]);
}

#[test]
fn a_cq_that_is_armed_a_third_time_loses_its_event() {
    for (card, more) in CARDS.into_iter().flat_map(|card| [0, 1, 2, 3, 4].map(|more| (card, more)))
    {
        let mut rig = Rig::new(&[card; 2]);
        let ([qp, _], [near, far]) = (rig.connect(1), [0, 1].map(|node| rig.hosts[node].region(8)));
        let Intel { cqs, bus, .. } = rig.hosts[0].as_driver();
        (0..more).for_each(|_| cqs[&CqId(3)].arm(&mut **bus));
        rig.hosts[0].post(qp, 1, write(near, far));
        rig.settle();
        assert_eq!(rig.hosts[0].statuses().is_empty(), matches!(more, 2 | 3), "{card:?} {more}");
    }
}

#[test]
fn a_cq_with_a_flushed_qp_bears_any_number_of_armings() {
    let mut rig = Rig::new(&[Card::E810; 2]);
    let ([gone, _], [qp, _]) = (rig.connect(1), rig.connect(1));
    let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
    rig.hosts[0].driver.disconnect(gone).unwrap();
    rig.settle();
    let Intel { cqs, bus, .. } = rig.hosts[0].as_driver();
    (0..2).for_each(|_| cqs[&CqId(3)].arm(&mut **bus));
    rig.hosts[0].post(qp, 1, write(near, far));
    rig.settle();
    assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
}

#[test]
fn a_cq_has_as_many_entries_as_its_driver_offers_and_no_more() {
    for (card, most) in [(Card::X722, 1 << 20), (Card::E810, (1 << 21) - 1)] {
        let mut rig = Rig::new(&[card]);
        let mut create = |cq, size| {
            rig.hosts[0].as_driver::<Intel>().call(
                op::CREATE_CQ,
                control::Cq { cq: CqId(cq), size, ..firmware::layout::Layout::zero() },
            )
        };
        assert!(create(8, most).is_ok() && create(9, most + 1).is_err());
    }
}

#[test]
fn a_cq_that_was_full_takes_entries_again_once_it_is_read() {
    for card in CARDS {
        let mut rig =
            Rig::on(rnicsim_testkit::lab::Lab::new(rnicsim_testkit::rig::spec(&[card; 2], &[])), 4);
        let ([qp, _], [near, far]) = (rig.connect(8), [0, 1].map(|node| rig.hosts[node].region(8)));
        for _ in 0..5 {
            (0..4).for_each(|id| rig.hosts[0].post(qp, id, write(near, far)));
            rig.neglect();
            rig.settle();
            assert_eq!(rig.hosts[0].statuses().len(), 4);
        }
        rig.finish();
    }
}

#[test]
fn a_suspended_qp_sends_nothing_until_it_is_resumed() {
    let mut rig = Rig::new(&[Card::E810; 2]);
    let ([qp, theirs], [near, far]) =
        (rig.connect(1), [0, 1].map(|node| rig.hosts[node].region(8)));
    rig.hosts[1].receive(theirs, 2, far);
    rig.hosts[0].as_driver::<Intel>().call(op::SUSPEND_QP, control::Suspend { qp }).unwrap();
    rig.hosts[0].post(qp, 1, send(near));
    rig.settle();
    assert_eq!(rig.hosts[1].statuses(), []);
    rig.hosts[0].as_driver::<Intel>().call(op::RESUME_QP, control::Suspend { qp }).unwrap();
    rig.settle();
    assert_eq!(rig.hosts[1].statuses(), [(2, Status::Done)]);
    rig.finish();
}
