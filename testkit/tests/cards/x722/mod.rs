//! What only the X722 does.

mod admin;
mod engine;
mod ethernet;

use firmware::gate::ViolationKind;
use intel_lan::abi::REGISTER_BAR;
use rnicsim_testkit::bus::Bus;
use rnicsim_testkit::intel::nic::{self, Nic};
use rnicsim_testkit::lab::Lab;
use sim::faults::FaultSpec;
use sim::{Input, NodeId, NodeKind, NodeSpec, Spec};
use std::time::Duration;

/// A card with only its Ethernet driver, and a bare port as node 1.
struct Bench {
    lab: Lab,
    bus: Box<dyn Bus>,
    nic: Nic,
}

impl Bench {
    fn new() -> Bench {
        let card = NodeSpec::new("card", NodeKind::Card(&intel_x722::MODEL));
        let lab = Lab::new(Spec::new(vec![card, NodeSpec::new("port", NodeKind::Port)]));
        let mut bus = lab.bus(NodeId(0));
        let nic = Nic::load(&rnicsim_testkit::intel::chips::X722, &mut *bus).unwrap();
        Bench { lab, bus, nic }
    }

    /// Lets time pass, and serves the interrupts.
    fn run(&mut self, span: Duration) {
        let until = self.lab.now() + span;
        loop {
            if self.bus.take_interrupt() {
                self.nic.serve(&mut *self.bus);
                self.nic.enable_interrupts(&mut *self.bus);
            } else if !self.lab.advance(until) {
                return;
            }
        }
    }

    fn settle(&mut self) {
        self.run(Duration::from_millis(20));
    }

    fn read(&mut self, offset: u64) -> u32 {
        self.bus.read_u32(REGISTER_BAR, offset)
    }

    fn write(&mut self, offset: u64, value: u32) {
        nic::write(&mut *self.bus, offset, value);
    }

    /// Adds a fault, which counts from now.
    fn fault(&mut self, fault: FaultSpec) {
        self.lab.handle(Input::AddFault(Box::new(fault)));
        self.lab.handle(Input::Start);
    }

    /// The one violation that there has been.
    fn violation(&self) -> (ViolationKind, String) {
        match self.lab.world().violations() {
            [one] => (one.kind, one.text.clone()),
            other => panic!("{other:?}"),
        }
    }

    fn is_blameless(&self) -> bool {
        self.lab.world().violations().is_empty()
    }
}
