//! What a card may do on the bus, and what its driver is not blamed for.

use crate::host::{Card, Host, write};
use crate::lab::Lab;
use crate::lab::enable::{BUS_MASTER, COMMAND, MEMORY_SPACE};
use crate::rig::{self, Rig, noise};
use crate::verbs::Status;
use firmware::gate::ViolationKind;
use sim::{Input, NodeId};

fn owes(rig: &Rig, words: &str) -> bool {
    rig.lab.world().state(NodeId(0)).owed.iter().any(|line| line.contains(words))
}

pub fn a_card_that_is_no_longer_bus_master_does_no_dma_and_says_so(card: Card) {
    let mut rig = Rig::new(&[card; 2]);
    let [qp, _] = rig.connect(4);
    let (near, far) = (rig.hosts[0].region_of(&noise(1, 8)), rig.hosts[1].region(8));
    rig.lab.write_config(NodeId(0), COMMAND, MEMORY_SPACE);
    assert!(!owes(&rig, "Bus Master Enable"), "nothing has needed it yet");
    let before = rig.lab.machine(NodeId(0)).dma_count;
    rig.hosts[0].post(qp, 1, write(near, far));
    rig.settle();
    assert_eq!(rig.lab.machine(NodeId(0)).dma_count, before, "{card:?}");
    assert_eq!((rig.hosts[1].bytes(far), rig.violations()), (vec![0; 8], vec![]));
    assert!(owes(&rig, "Bus Master Enable is clear"));
    rig.lab.write_config(NodeId(0), COMMAND, MEMORY_SPACE | BUS_MASTER);
    assert!(!owes(&rig, "Bus Master Enable"));
}

pub fn a_card_that_is_bus_master_again_works_and_checks_its_driver(card: Card) {
    let mut rig = Rig::new(&[card; 2]);
    rig.lab.write_config(NodeId(0), COMMAND, MEMORY_SPACE);
    rig.lab.enable(NodeId(0));
    let [qp, _] = rig.connect(4);
    let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
    rig.hosts[0].post(qp, 1, write(near, far));
    rig.settle();
    assert_eq!(rig.hosts[0].statuses(), [(1, Status::Done)]);
    rig.hosts[0].unmap_region(near.stag);
    rig.hosts[0].post(qp, 2, write(near, far));
    rig.settle();
    assert_eq!(rig.violations(), [ViolationKind::UnmappedDma]);
}

pub fn a_driver_that_never_sets_bus_master_enable_is_told(card: Card) {
    let lab = Lab::new(rig::spec(&[card], &[]));
    let bus = lab.bus(NodeId(0));
    lab.handle(Input::Reset { node: NodeId(0) });
    let load = || Host::load(card, bus, rig::address(NodeId(0)), 1500, 15);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(load)).is_err());
    let first = lab.world().violations()[0].clone();
    assert_eq!((first.kind, lab.machine(NodeId(0)).dma_count), (ViolationKind::UnmappedDma, 0));
    assert!(first.text.contains("Bus Master Enable"), "{first:?}");
}

pub fn a_driver_is_not_blamed_while_its_memory_is_not_shared(card: Card) {
    for (shared, violations) in [(false, vec![]), (true, vec![ViolationKind::UnmappedDma])] {
        let mut rig = Rig::new(&[card; 2]);
        let [qp, _] = rig.connect(4);
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
        rig.lab.handle(Input::MemoryShared { node: NodeId(0), shared: false });
        rig.lab.handle(Input::MemoryShared { node: NodeId(0), shared });
        rig.hosts[0].unmap_region(near.stag);
        rig.hosts[0].post(qp, 1, write(near, far));
        rig.settle();
        assert_eq!((rig.violations(), owes(&rig, "is not shared")), (violations, !shared));
    }
}
