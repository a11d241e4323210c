//! After a reset, or a driver that starts afresh, the card is as new.

use super::SECOND;
use super::protection::in_mid_transfer;
use crate::host::{Card, Host, write};
use crate::lab::Lab;
use crate::rig::{self, Rig, address, server};
use crate::verbs::Status;
use pci::Space;
use sim::{Input, NodeId};

/// All that can be read of node 1: its state, configuration space, and the start of each BAR.
fn looks(lab: &Lab) -> (String, Vec<u8>) {
    let function = lab.world().spec().nodes[1].model().unwrap().function;
    let mut bytes = Vec::new();
    for bar in function.bars {
        for offset in (0..bar.size.min(4 << 20)).step_by(4096) {
            let mut page = [0; 4096];
            lab.bus(NodeId(1)).read(bar.index, offset, &mut page);
            bytes.extend(page);
        }
    }
    lab.handle(Input::Read { node: NodeId(1), space: Space::Config, offset: 0, len: 256 });
    bytes.extend(&lab.inside().machines.read);
    (format!("{:?}", lab.world().state(NodeId(1))), bytes)
}

fn works_again(rig: &mut Rig, card: Card) {
    rig.hosts[1] = Host::load(card, rig.lab.bus(NodeId(1)), address(NodeId(1)), 1500, 15);
    rig.run(60 * SECOND);
    let ([ours, theirs], [near, far]) =
        ([0, 1].map(|node| rig.hosts[node].qp(1)), [0, 1].map(|node| rig.hosts[node].region(8)));
    rig.hosts[0].events.clear();
    rig.join((0, ours), (1, theirs), server(NodeId(1)));
    rig.hosts[0].post(ours, 1, write(near, far));
    rig.settle();
    assert_eq!((rig.hosts[0].statuses(), rig.violations()), (vec![(1, Status::Done)], vec![]));
}

pub fn a_card_that_is_reset_in_mid_transfer_does_no_dma_and_reads_as_new(card: Card) {
    let (mut rig, _) = in_mid_transfer([card; 2]);
    rig.lab.handle(Input::Write {
        node: NodeId(1),
        space: Space::Config,
        offset: 4,
        bytes: vec![6],
    });
    rig.lab.handle(Input::Reset { node: NodeId(1) });
    assert!(looks(&rig.lab) == looks(&Lab::new(rig::spec(&[card; 2], &[]))), "{card:?}");
    rig.lab.handle(Input::Reset { node: NodeId(1) });
    let before = rig.lab.machine(NodeId(1)).dma_count;
    rig.neglect();
    assert_eq!(rig.lab.machine(NodeId(1)).dma_count, before);
    works_again(&mut rig, card);
}

pub fn a_driver_that_starts_over_a_running_card_finds_it_empty(card: Card) {
    let (mut rig, _) = in_mid_transfer([card; 2]);
    works_again(&mut rig, card);
    let left = rig.lab.world().state(NodeId(1));
    let (qps, cqs) = rig.own_queues[1];
    assert_eq!(
        [
            left.connections.len(),
            left.qps.len() - qps,
            left.cqs.len() + 1 - cqs,
            left.regions.len()
        ],
        [1; 4]
    );
}

pub fn a_driver_is_unloaded_and_loaded_again(card: Card) {
    let mut rig = Rig::new(&[card; 2]);
    rig.connect(1);
    rig.hosts[1].unload();
    works_again(&mut rig, card);
    rig.finish();
}
