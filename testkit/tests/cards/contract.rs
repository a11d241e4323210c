//! Each kind of violation, from a driver that is wrong in just that way.
//! That a right driver has none is checked wherever a test ends with `Rig::finish`.

use chelsio_t5::abi::{Tid, cpl, sge};
use firmware::gate::ViolationKind;
use firmware::layout::Layout;
use intel_lan::abi::REGISTER_BAR;
use irdma::abi::CqId;
use irdma::abi::control::{self, op};
use rnicsim_testkit::amso1100::{Amso1100, abi};
use rnicsim_testkit::host::{Card, write};
use rnicsim_testkit::intel::Intel;
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, PORT, Rig, server};
use rnicsim_testkit::t5::{T5, carry, rings};
use rnicsim_testkit::verbs::{Cq, Error, Status};
use sim::NodeId;

/// Does the wrong thing on node 0, and returns words that the report must have.
fn misbehave(rig: &mut Rig, kind: ViolationKind) -> &'static str {
    let [qp, _] = rig.connect(8);
    let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
    let host = &mut rig.hosts[0];
    match (kind, host.card) {
        (_, Card::Outside(_)) => unreachable!("only the bundled cards are misused"),
        (ViolationKind::UnmappedDma, _) => {
            host.unmap_region(near.stag);
            host.post(qp, 1, write(near, far));
            rig.settle();
            assert_eq!(rig.hosts[0].statuses(), [(1, Status::Failed)]);
            "cannot read a memory region: 8 bytes"
        }
        (ViolationKind::CqOverflow, _) => {
            (0..8).for_each(|id| host.post(qp, id, write(near, far)));
            rig.neglect();
            rig.settle();
            let host = &mut rig.hosts[0];
            match host.card {
                Card::T5 => {
                    assert!(
                        host.as_driver::<T5>().has_seen_overrun && host.completions().is_empty()
                    )
                }
                Card::Amso1100 => {
                    assert_eq!(host.completions().len(), 8, "the completions wait for room")
                }
                _ => {
                    assert_eq!(host.as_driver::<Intel>().errors.len(), 1)
                }
            }
            "is full"
        }
        (ViolationKind::Leak, _) => {
            host.listen(PORT);
            host.driver.unload().unwrap();
            "QPs: 1, CQs: 1, regions: 1, listeners: 1"
        }
        (ViolationKind::StaleHandle, Card::T5) => {
            let cq = host.driver.create_cq(4).unwrap();
            host.driver.destroy_cq(cq).unwrap();
            assert!(matches!(host.driver.destroy_cq(cq), Err(Error::Refused(_))));
            "command.ri-res: CQ"
        }
        (ViolationKind::StaleHandle, Card::Amso1100) => {
            host.drop_region(near.stag);
            assert!(matches!(host.driver.deregister(near.stag), Err(Error::Refused(_))));
            "command.stag-dealloc: STag"
        }
        (ViolationKind::DoorbellOverrun, Card::T5) => {
            let ring = host.as_driver::<T5>().send_ring(qp);
            rings::ring_doorbell(host.driver.bus(), ring.id, ring.slots + 1);
            "doorbell: 41 more slots"
        }
        (ViolationKind::DoorbellOverrun, Card::Amso1100) => {
            host.as_driver::<Amso1100>().inside(qp).1.ring(host.driver.bus());
            "doorbell: `count` announces 1"
        }
        (ViolationKind::WrongState, Card::T5) => {
            let (driver, reply) =
                (host.as_driver::<T5>(), cpl::PassAcceptRpl { tid: Tid(1), ..Layout::zero() });
            driver.control.push(&mut *driver.bus, &carry(cpl::PASS_ACCEPT_RPL, reply));
            "command.pass-accept-rpl: tid 1 has no SYN"
        }
        (ViolationKind::WrongState, Card::Amso1100) => {
            host.driver.connect(qp, server(NodeId(1)), &[]).unwrap();
            "command.qp-connect: the QP is not idle"
        }
        (ViolationKind::BadRequest, Card::T5) => {
            let driver = host.as_driver::<T5>();
            let request = sge::OfldTxData { flowid: Tid(1), plen: 999 }.to_vec();
            driver.offload.push(&mut *driver.bus, &rings::seal(sge::OFLD_TX_DATA_WR, request));
            "command.ofld-tx-data: `plen` is 999"
        }
        (ViolationKind::BadRequest, Card::Amso1100) => {
            let driver = host.as_driver::<Amso1100>();
            let request = abi::MrRegister {
                rnic: driver.rnic,
                flags: abi::MR_ALWAYS,
                total: 1 << 30,
                ..Layout::zero()
            };
            assert!(matches!(
                driver.call(abi::MR_REGISTER, request.to_vec()),
                Err(Error::Refused(_))
            ));
            "command.nsmr-register: `pbl_depth` is 1073741824"
        }
        (ViolationKind::StaleHandle, Card::X722 | Card::E810 | Card::E810Roce) => {
            assert!(matches!(host.driver.destroy_cq(Cq(9)), Err(Error::Refused(_))));
            "command.destroy-cq: CQ 9"
        }
        (ViolationKind::DoorbellOverrun, Card::X722 | Card::E810 | Card::E810Roce) => {
            let Intel { bus, chip, .. } = host.as_driver();
            bus.write_u32(REGISTER_BAR, chip.cqpdb, 8);
            "doorbell: index 8"
        }
        (ViolationKind::WrongState, Card::X722 | Card::E810 | Card::E810Roce) => {
            assert!(matches!(host.driver.destroy_cq(host.cq), Err(Error::Refused(_))));
            "still uses CQ"
        }
        (ViolationKind::BadRequest, Card::X722 | Card::E810 | Card::E810Roce) => {
            let request = control::Cq { cq: CqId(9), size: 1, ..Layout::zero() };
            let answer = host.as_driver::<Intel>().call(op::CREATE_CQ, request);
            assert!(matches!(answer, Err(Error::Refused(_))));
            "command.create-cq: `size` is 1"
        }
    }
}

#[test]
fn each_kind_is_reported_once_and_alone_on_every_card() {
    for (card, kind) in
        Card::ALL.into_iter().flat_map(|card| ViolationKind::ALL.map(|kind| (card, kind)))
    {
        let mut rig = Rig::on(Lab::new(rig::spec(&[card; 2], &[])), 4);
        let words = misbehave(&mut rig, kind);
        rig.neglect();
        let violations = rig.lab.world().violations().to_vec();
        let is_it = matches!(&violations[..], [one] if (one.node, one.kind) == (NodeId(0), kind) && one.text.contains(words));
        assert!(is_it, "{card:?}, {kind:?}: {violations:?}");
        assert_eq!(rig.counter(NodeId(0), kind.name()), 1);
    }
}

#[test]
fn a_flood_of_violations_is_counted_and_only_ten_are_kept() {
    for card in Card::ALL {
        let mut rig = Rig::new(&[card]);
        for _ in 0..5000 {
            let bus = rig.hosts[0].driver.bus();
            match card {
                Card::T5 => rings::ring_doorbell(bus, chelsio_t5::abi::Eq(2000), 1),
                Card::Amso1100 => bus.write_u32(abi::REGISTERS, abi::DOORBELL, 2000 << 16),
                _ => _ = rig.hosts[0].driver.destroy_cq(Cq(9)),
            }
        }
        assert_eq!(rig.counter(NodeId(0), "stale-handle"), 5000);
        assert_eq!(rig.lab.world().violations().len(), 10);
    }
}
