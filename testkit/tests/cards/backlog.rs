//! What piles up because nobody takes it ends at its limit.

use crate::SECOND;
use firmware::gate::ViolationKind;
use firmware::layout::Layout;
use rnicsim_testkit::amso1100::{Amso1100, abi};
use rnicsim_testkit::host::Card;
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, Rig};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId, PeerKind};

/// Asks for a reply, and does not wait for it. False if the card takes no more.
fn query(rig: &mut Rig) -> bool {
    let driver = rig.hosts[0].as_driver::<Amso1100>();
    let query = abi::Handles { first: driver.rnic, second: 0 }.to_vec();
    driver.post(abi::RNIC_QUERY, 1, query).is_ok()
}

fn disable_interrupt(rig: &mut Rig, disabled: bool) {
    rig.hosts[0].driver.bus().write_u32(abi::REGISTERS, abi::INTERRUPT_DISABLE, disabled.into());
}

#[test]
fn an_amso1100_stops_taking_verbs_behind_a_held_verb_or_32768_held_replies() {
    for (on, done) in [("command.rnic-query", 0), ("reply.rnic-query", 32_768)] {
        let mut rig = Rig::new(&[Card::Amso1100]);
        rig.fault(FaultSpec::new(NodeId(0), on, Action::HoldFor(1000 * SECOND)));
        let taken = (0..).take_while(|_| query(&mut rig)).count();
        let ring = usize::from(rig.hosts[0].as_driver::<Amso1100>().requests.slots) - 1;
        assert_eq!(taken, done + 1024 + ring, "{on}");
    }
}

#[test]
fn an_amso1100_keeps_65535_hints_and_then_says_that_it_loses_them() {
    let mut rig = Rig::new(&[Card::Amso1100]);
    disable_interrupt(&mut rig, true);
    for _ in 0..65_535 {
        assert!(query(&mut rig));
        let driver = rig.hosts[0].as_driver::<Amso1100>();
        assert!(driver.replies.pop(&mut *driver.bus).is_some());
    }
    assert_eq!(rig.violations(), [ViolationKind::BadRequest]);
    let bus = rig.hosts[0].driver.bus();
    let is_hint = |_: &usize| bus.read_u32(abi::REGISTERS, abi::HINTS) & abi::NO_HINT == 0;
    assert_eq!((0..).take_while(is_hint).count(), 65_535);
}

#[test]
fn at_most_1024_interrupts_wait_at_the_gate() {
    let mut rig = Rig::new(&[Card::Amso1100]);
    rig.fault(FaultSpec::new(NodeId(0), "irq", Action::HoldUntil("go".into())));
    assert!(query(&mut rig));
    (0..4000).for_each(|turn| disable_interrupt(&mut rig, turn % 2 == 0));
    rig.lab.handle(Input::Mark("go".into()));
    assert_eq!(rig.lab.world().rules()[0].seen, 1024);
}

#[test]
fn a_built_in_server_prints_1000_lines() {
    let peers = [&[PeerKind::RpingServer][..], &[PeerKind::RpingClient; 1005]].concat();
    let mut rig = Rig::on(Lab::new(rig::spec(&[], &peers)), 0);
    rig.lab.handle(Input::Start);
    rig.settle();
    assert!((1..=1005).all(|node| rig.lab.machine(NodeId(node)).exit == Some(0)));
    assert_eq!(rig.lab.machine(NodeId(0)).printed.lines().count(), 1000);
}
