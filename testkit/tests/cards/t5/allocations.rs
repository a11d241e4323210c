//! What the card lists as not given back.

use super::t5;
use chelsio_t5::abi::{Tid, cpl, mailbox};
use firmware::gate::ViolationKind;
use firmware::layout::Layout;
use rnicsim_testkit::host::Card;
use rnicsim_testkit::rig::{Rig, server};
use rnicsim_testkit::t5::carry;
use rnicsim_testkit::t5::rings::{Egress, Verb, command};
use sim::NodeId;
use sim::faults::{Action, FaultSpec};
use std::time::Duration;

fn allocations(rig: &Rig, node: NodeId) -> Vec<String> {
    let describe = |entry: &firmware::state::Allocation| {
        format!("{} by {}{}", entry.what, entry.made_by, if entry.ended { ", ended" } else { "" })
    };
    rig.lab.world().state(node).allocations.iter().map(describe).collect()
}

#[test]
fn what_was_not_given_back_is_listed_until_the_driver_is_loaded_again() {
    let mut rig = Rig::new(&[Card::T5; 2]);
    let before = rig.lab.now().0;
    rig.connect(1);
    rig.hosts[1].region(8);
    t5(&mut rig, NodeId(1)).create_srq(1).unwrap();
    let made = [
        "tid 1 by event.pass-accept-req",
        "stid 8193 by command.pass-open-req",
        "QP 1025 by command.ri-init",
        "CQ 1024 by command.ri-res",
        "SRQ 0 by command.ri-res",
        "STag index 0x1 by command.ulptx",
    ];
    assert_eq!(allocations(&rig, NodeId(1)), made);
    let since = rig.lab.world().state(NodeId(1)).allocations[0].ns;
    assert!(before < since && since < rig.lab.now().0);

    let driver = t5(&mut rig, NodeId(1));
    let ring = mailbox::EqCmd { eqid: driver.offload.id, ..Layout::zero() };
    command(&mut *driver.bus, mailbox::EQ_OFLD, Verb::Free, ring).unwrap();
    assert_eq!(allocations(&rig, NodeId(1)), made);

    let driver = t5(&mut rig, NodeId(1));
    let release = carry(cpl::TID_RELEASE, cpl::TidRequest { tid: Tid(1) });
    driver.control.send(&mut *driver.bus, &release).unwrap();
    rig.neglect();
    assert_eq!(allocations(&rig, NodeId(1)), made[1..], "a late release counts");
    assert_eq!(rig.violations(), [ViolationKind::Leak]);

    let driver = t5(&mut rig, NodeId(1));
    command(&mut *driver.bus, mailbox::BYE, Verb::Write, mailbox::Hello::zero()).unwrap();
    assert_eq!(allocations(&rig, NodeId(1)), made[1..]);
    let driver = t5(&mut rig, NodeId(1));
    Egress::allocate(&mut *driver.bus, mailbox::EQ_OFLD, 8, driver.messages.ring.id).unwrap();
    assert_eq!(allocations(&rig, NodeId(1)), [""; 0]);
}

#[test]
fn a_connection_that_is_never_released_is_listed_as_ended() {
    for end in ["unanswered", "closed", "aborted"] {
        let mut rig = Rig::new(&[Card::T5; 2]);
        (0..2).for_each(|node| {
            rig.fault(FaultSpec::new(NodeId(node), "command.tid-release", Action::Drop))
        });
        if end == "unanswered" {
            let qp = rig.hosts[0].qp(1);
            rig.hosts[0].driver.connect(qp, server(NodeId(1)), b"").unwrap();
        } else {
            let [qp, _] = rig.connect(1);
            let driver = &mut rig.hosts[0].driver;
            if end == "closed" { driver.disconnect(qp) } else { driver.abort(qp) }.unwrap();
        }
        rig.run(Duration::from_secs(300));
        rig.hosts.iter_mut().for_each(|host| host.unload());
        assert_eq!(allocations(&rig, NodeId(0)), ["tid 1 by command.act-open-req, ended"], "{end}");
        let theirs = (end != "unanswered").then_some("tid 1 by event.pass-accept-req, ended");
        assert_eq!(allocations(&rig, NodeId(1)), theirs.as_slice(), "{end}");
    }
}
