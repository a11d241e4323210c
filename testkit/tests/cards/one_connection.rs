//! Between driver and card, a fault picks a connection by its addresses.

use crate::SECOND;
use firmware::gate::Value;
use firmware::intervention::Intervention;
use rnicsim_testkit::host::{Card, write};
use rnicsim_testkit::rig::{Rig, address, server};
use rnicsim_testkit::verbs::Status;
use sim::NodeId;
use sim::faults::{Action, End, ExpectedCount, FaultSpec, Review};

fn with_node(node: NodeId, on: &str, action: Action) -> FaultSpec {
    let matches = vec![("remote".into(), Value::Text(address(node).to_string()))];
    FaultSpec { matches, ..FaultSpec::new(NodeId(0), on, action) }
}

#[test]
fn only_the_picked_connections_completion_waits() {
    let mute = Action::Connection(Intervention::Mute);
    for card in Card::ALL {
        for fault in [
            with_node(NodeId(2), "cqe", Action::HoldFor(SECOND)),
            FaultSpec { end: Some(End::For(SECOND)), ..with_node(NodeId(2), "cqe", mute.clone()) },
        ] {
            let mut rig = Rig::new(&[card; 3]);
            let source = rig.hosts[0].region(8);
            rig.fault(fault);
            for node in [1, 2] {
                let qps = [0, node].map(|node| rig.hosts[node].qp(2));
                rig.join((0, qps[0]), (node, qps[1]), server(NodeId(node)));
                let sink = rig.hosts[node].region(8);
                rig.hosts[0].post(qps[0], node as u64, write(source, sink));
                rig.settle();
            }
            assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
            rig.run(SECOND);
            assert_eq!(rig.hosts[0].statuses(), [(2, Status::Done)]);
            assert!(!rig.lab.world().rules()[0].breaks_contract);
            rig.finish();
        }
    }
}

#[test]
fn a_fault_that_met_only_messages_of_no_connection_says_so() {
    let mut rig = Rig::new(&[Card::T5]);
    rig.fault(with_node(NodeId(1), "command.ri-res", Action::Pass));
    let expect_seen = Some(ExpectedCount::Exactly(0));
    rig.fault(FaultSpec { expect_seen, ..with_node(NodeId(1), "command.ri-res", Action::Pass) });
    rig.hosts[0].qp(2);
    let Review { failures, notes } = rig.lab.world().review_faults();
    assert!(notes[0].ends_with("1 messages were about none"), "{notes:?}");
    assert!(
        failures[0].ends_with("0 messages matched, and 1 were about no connection"),
        "{failures:?}"
    );
}
