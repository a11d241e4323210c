//! What the driver sees of an error: each status that the card sends, with its opcode.

use super::t5;
use chelsio_t5::abi::ri::{self, RQ_TYPE, SQ_TYPE, status};
use firmware::gate::{Value, ViolationKind};
use firmware::iwarp::ddp::opcode::{READ_REQUEST, READ_RESPONSE, SEND, SEND_INVALIDATE, WRITE};
use firmware::verbs::{Payload, RecvRequest, Registration, Rights, Sge, Work};
use firmware::{Pd, QpId, Stag};
use rnicsim_testkit::host::{ALL, Card, part, read, send, write};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, Rig, server};
use rnicsim_testkit::verbs::{PD, Status};
use sim::NodeId;
use sim::faults::{Action, FaultSpec};

const OTHER_PD: Pd = Pd(PD.0 + 1);

/// Two connected cards, with a region of 8 bytes each.
struct Pair {
    rig: Rig,
    qps: [QpId; 2],
    near: Sge,
    far: Sge,
}

impl Pair {
    fn new(faults: &[FaultSpec]) -> Pair {
        let mut rig = Rig::new(&[Card::T5; 2]);
        faults.iter().for_each(|fault| rig.fault(fault.clone()));
        let qps = rig.connect(4);
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
        Pair { rig, qps, near, far }
    }

    /// Node 0 posts `work`. Returns the one error event of `node`.
    fn error_after(&mut self, work: Work, node: NodeId) -> ri::Cqe {
        self.rig.hosts[0].post(self.qps[0], 1, work);
        self.rig.settle();
        let errors = &t5(&mut self.rig, node).errors;
        assert!(errors.len() == 1 && errors[0].qpid == self.qps[node], "{errors:?}");
        errors[0]
    }
}

fn gist(entry: ri::Cqe) -> (u8, u8, u8) {
    (entry.status, entry.r#type, entry.opcode)
}

fn numbers(fields: &[(&str, u64)]) -> Vec<(String, Value)> {
    fields.iter().map(|&(name, value)| (name.into(), Value::Number(value))).collect()
}

fn edit(node: NodeId, on: &str, fields: &[(&str, u64)]) -> FaultSpec {
    FaultSpec::new(node, on, Action::Edit(numbers(fields)))
}

/// Makes a range of a node's memory that cannot be used, from one that can.
type Spoil = fn(&mut Rig, usize, Sge) -> Sge;

const BAD_MEMORY: [(u8, Spoil); 6] = [
    (status::STAG, |_, _, good| Sge { stag: Stag(good.stag.0 ^ 1), ..good }),
    (status::PDID, |rig, node, _| rig.hosts[node].region_with(8, OTHER_PD, ALL)),
    (status::ACCESS, |rig, node, _| {
        rig.hosts[node].region_with(8, PD, Rights { local_read: false, ..Rights::default() })
    }),
    (status::WRAP, |_, _, good| Sge { offset: u64::MAX - 3, ..good }),
    (status::BOUND, |_, _, good| part(good, 1, 8)),
    (status::INTERNAL_ERR, |rig, node, good| {
        rig.hosts[node].unmap_region(good.stag);
        good
    }),
];

#[test]
fn bad_memory_at_the_target_names_the_peers_operation() {
    for (status, spoil) in BAD_MEMORY {
        let mut pair = Pair::new(&[]);
        let bad = spoil(&mut pair.rig, 1, pair.far);
        let entry = pair.error_after(write(pair.near, bad), NodeId(1));
        assert_eq!((gist(entry), entry.stag), ((status, RQ_TYPE, WRITE), bad.stag));

        let mut pair = Pair::new(&[]);
        let bad = spoil(&mut pair.rig, 1, pair.far);
        let entry = pair.error_after(read(pair.near, bad), NodeId(1));
        assert_eq!(gist(entry), (status, SQ_TYPE, READ_RESPONSE));

        let mut pair = Pair::new(&[]);
        let bad = spoil(&mut pair.rig, 1, pair.far);
        pair.rig.hosts[1].receive(pair.qps[1], 0, bad);
        assert_eq!(gist(pair.error_after(send(pair.near), NodeId(1))), (status, RQ_TYPE, SEND));
    }
}

#[test]
fn a_failed_request_names_its_own_opcode() {
    for (status, spoil) in BAD_MEMORY {
        for opcode in [SEND, WRITE, READ_REQUEST] {
            let mut pair = Pair::new(&[]);
            let bad = spoil(&mut pair.rig, 0, pair.near);
            let work = match opcode {
                SEND => send(bad),
                WRITE => write(bad, pair.far),
                _ => read(bad, pair.far),
            };
            // That a sink is not mapped shows only when the response comes.
            let expected = match (status, opcode) {
                (status::INTERNAL_ERR, READ_REQUEST) => (status, RQ_TYPE, READ_RESPONSE),
                _ => (status, SQ_TYPE, opcode),
            };
            assert_eq!(gist(pair.error_after(work, NodeId(0))), expected);
        }
    }
}

#[test]
fn a_plain_region_cannot_be_invalidated() {
    let mut pair = Pair::new(&[]);
    let entry = pair.error_after(Work::Invalidate(pair.near.stag), NodeId(0));
    assert_eq!(gist(entry), (status::INVALIDATE_SHARED_MR, SQ_TYPE, ri::LOCAL_INV));

    let mut pair = Pair::new(&[]);
    pair.rig.hosts[1].receive(pair.qps[1], 0, pair.far);
    let payload = Payload::Inline(vec![1]);
    let work = Work::Send { payload, solicited: false, invalidate: Some(pair.far.stag) };
    let entry = pair.error_after(work, NodeId(1));
    assert_eq!(gist(entry), (status::INVALIDATE_SHARED_MR, RQ_TYPE, SEND_INVALIDATE));
}

#[test]
fn a_second_registration_fails_and_names_its_stag() {
    let mut pair = Pair::new(&[]);
    let stag = t5(&mut pair.rig, NodeId(0)).allocate_stag(PD, 1).unwrap();
    let pages = vec![0x1000];
    let registration = Registration { stag, rights: ALL, base: 0, len: 8, page_shift: 12, pages };
    let work = Work::Register(Box::new(registration));
    pair.rig.hosts[0].post(pair.qps[0], 0, work.clone());
    let entry = pair.error_after(work, NodeId(0));
    assert_eq!((gist(entry), entry.stag), ((status::STAG, SQ_TYPE, ri::FAST_REGISTER), stag));
    assert_eq!(pair.rig.hosts[0].statuses(), [(0, Status::Done), (1, Status::Failed)]);
}

#[test]
fn a_send_that_breaks_the_protocol_gets_its_status() {
    // Queue 1 has had the ready-to-receive message.
    let short_read = [("opcode", READ_REQUEST.into()), ("queue", 1), ("msn", 2)];
    for (fields, status, opcode) in [
        (&[("crc", 0)][..], status::CRC, SEND),
        (&short_read, status::PDU_LEN_ERR, READ_REQUEST),
        (&[("ddp_version", 2)], status::DDP_VERSION, SEND),
        (&[("rdmap_version", 2)], status::RDMA_VERSION, SEND),
        (&[("opcode", 15)], status::OPCODE, 15),
        (&[("queue", 3)], status::DDP_QUEUE_NUM, SEND),
        (&[("opcode", WRITE.into())], status::TBIT, WRITE),
        (&[("offset", 4)], status::MO, SEND),
        (&[("msn", 9)], status::MSN_RANGE, SEND),
    ] {
        let matches = numbers(&[("opcode", SEND.into())]);
        let mut pair = Pair::new(&[FaultSpec { matches, ..edit(NodeId(0), "tx.fpdu", fields) }]);
        pair.rig.hosts[1].receive(pair.qps[1], 0, pair.far);
        assert_eq!(gist(pair.error_after(send(pair.near), NodeId(1))), (status, RQ_TYPE, opcode));
    }
}

#[test]
fn a_message_that_finds_no_room_gets_its_status() {
    let mut pair = Pair::new(&[]);
    assert_eq!(
        gist(pair.error_after(send(pair.near), NodeId(1))),
        (status::OUT_OF_RQE, RQ_TYPE, SEND)
    );

    let mut pair = Pair::new(&[edit(NodeId(1), "command.ri-init", &[("ird_max", 0)])]);
    let entry = pair.error_after(read(pair.near, pair.far), NodeId(1));
    assert_eq!(gist(entry), (status::IRD_OVERFLOW, RQ_TYPE, READ_REQUEST));
}

#[test]
fn a_missing_marker_gets_its_status() {
    // Only node 0 expects markers. Without CRCs, nothing else is found first.
    let mut rig = Rig::new(&[Card::T5; 2]);
    rig.fault(edit(NodeId(0), "command.ri-init", &[("crc", 0), ("rx_marker", 1)]));
    rig.fault(edit(NodeId(1), "command.ri-init", &[("crc", 0)]));
    rig.connect(4);
    assert_eq!(t5(&mut rig, NodeId(0)).errors[0].status, status::MARKER);
}

#[test]
fn a_shared_receive_is_held_to_its_queues_domain() {
    for (pd, status) in [(OTHER_PD, Status::Done), (PD, Status::Failed)] {
        let mut rig = Rig::new(&[Card::T5; 2]);
        let srq = t5(&mut rig, NodeId(1)).create_srq_in(OTHER_PD, 1).unwrap();
        let cq = rig.hosts[1].cq;
        let theirs = t5(&mut rig, NodeId(1)).make_qp(PD, cq, 1, Some(srq)).unwrap();
        let ours = rig.hosts[0].qp(1);
        rig.join((0, ours), (1, theirs), server(NodeId(1)));
        let sges = vec![rig.hosts[1].region_with(8, pd, ALL)];
        t5(&mut rig, NodeId(1)).post_shared(srq, RecvRequest { id: 7, sges }).unwrap();
        let source = rig.hosts[0].region(8);
        rig.hosts[0].post(ours, 1, send(source));
        rig.settle();
        assert_eq!(rig.hosts[1].statuses(), [(7, status)]);
    }
}

#[test]
fn the_driver_finds_an_overrun_however_many_laps_it_makes() {
    const ROOM: u64 = 4;
    for count in ROOM..=5 * (ROOM + 1) {
        let mut rig = Rig::on(Lab::new(rig::spec(&[Card::T5; 2], &[])), ROOM as u32);
        let [qp, _] = rig.connect(32);
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
        (0..count).for_each(|id| rig.hosts[0].post(qp, id, write(near, far)));
        rig.neglect();
        rig.settle();
        assert_eq!(t5(&mut rig, NodeId(0)).has_seen_overrun, count > ROOM, "{count}");
        assert_eq!(rig.violations().contains(&ViolationKind::CqOverflow), count > ROOM);
    }
}
