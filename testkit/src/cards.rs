//! The cards that have a test driver. One that is added here is in the schedules, the shared tests and the benchmark.

use crate::amso1100::Amso1100;
use crate::bus::Bus;
use crate::intel::{Intel, chips};
use crate::t5::T5;
use crate::verbs::{Result, Verbs};
use std::net::Ipv4Addr;

/// A card with a test driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    T5,
    Amso1100,
    X722,
    E810,
    /// The E810 on RoCEv2. It can only be paired with itself.
    E810Roce,
}

impl Card {
    /// Every one that speaks iWARP, in the order of their declaration.
    pub const ALL: [Card; 4] = [Card::T5, Card::Amso1100, Card::X722, Card::E810];

    pub fn model(self) -> &'static card::Model {
        match self {
            Card::T5 => &chelsio_t5::MODEL,
            Card::Amso1100 => &::amso1100::MODEL,
            Card::X722 => &intel_x722::MODEL,
            Card::E810 | Card::E810Roce => &intel_e810::MODEL,
        }
    }

    pub fn transport(self) -> &'static card::Protocol {
        if self == Card::E810Roce { &card::ROCE } else { &card::IWARP }
    }

    pub fn is(self, node: &sim::NodeSpec) -> bool {
        node.model().is_some_and(|model| model.name == self.name())
            && node.transport.name == self.transport().name
    }

    /// The cards that it can connect to.
    pub fn partners(self) -> Vec<Card> {
        if self == Card::E810Roce { vec![self] } else { Card::ALL.to_vec() }
    }

    /// Its model's name.
    pub fn name(self) -> &'static str {
        self.model().name
    }

    /// How many QPs and CQs its driver makes for itself.
    pub fn own_queues(self) -> (usize, usize) {
        match self {
            Card::T5 | Card::Amso1100 => (0, 0),
            Card::X722 | Card::E810 => (2, 3),
            Card::E810Roce => (1, 2),
        }
    }

    pub(crate) fn load(
        self,
        bus: Box<dyn Bus>,
        address: Ipv4Addr,
        mtu: u16,
    ) -> Result<Box<dyn Verbs>> {
        Ok(match self {
            Card::T5 => Box::new(T5::load(bus, address, mtu)?),
            Card::Amso1100 => Box::new(Amso1100::load(bus, address)?),
            Card::X722 => Box::new(Intel::load(&chips::X722, bus, address, mtu)?),
            Card::E810 => Box::new(Intel::load(&chips::E810, bus, address, mtu)?),
            Card::E810Roce => Box::new(Intel::load(&chips::E810_ROCE, bus, address, mtu)?),
        })
    }

    /// Every card with every card, itself included.
    pub const fn pairs() -> [[Card; 2]; Card::ALL.len().pow(2)] {
        let count = Card::ALL.len();
        let mut pairs = [[Card::ALL[0]; 2]; _];
        let mut index = 0;
        while index < count * count {
            pairs[index] = [Card::ALL[index / count], Card::ALL[index % count]];
            index += 1;
        }
        pairs
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_model_has_a_test_driver() {
        let models: Vec<_> = ::cards::ALL.iter().map(|model| model.name).collect();
        assert_eq!(models, super::Card::ALL.map(super::Card::name));
    }
}
