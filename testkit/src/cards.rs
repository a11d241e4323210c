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
    Outside(&'static OutsideCard),
}

/// A card from outside this project, on its first transport.
pub struct OutsideCard {
    pub model: &'static card::Model,
    /// Loads its test driver, with this address and this MTU.
    pub load: Load,
}

type Load = fn(Box<dyn Bus>, Ipv4Addr, u16) -> Result<Box<dyn Verbs>>;

impl PartialEq for OutsideCard {
    fn eq(&self, other: &OutsideCard) -> bool {
        self.model.name == other.model.name
    }
}

impl Eq for OutsideCard {}

impl std::fmt::Debug for OutsideCard {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.model.name)
    }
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
            Card::Outside(card) => card.model,
        }
    }

    pub fn transport(self) -> &'static card::Protocol {
        match self {
            Card::E810Roce => &card::ROCE,
            Card::Outside(card) => card.model.transports[0],
            _ => &card::IWARP,
        }
    }

    pub fn is(self, node: &sim::NodeSpec) -> bool {
        node.model().is_some_and(|model| model.name == self.name())
            && node.transport.name == self.transport().name
    }

    /// The cards that it can connect to, itself included.
    pub fn partners(self) -> Vec<Card> {
        let mut cards =
            if *self.transport() == card::ROCE { vec![Card::E810Roce] } else { Card::ALL.to_vec() };
        cards.extend((!cards.contains(&self)).then_some(self));
        cards
    }

    /// It with each of its partners. No tests of those pair them with an outside card, so that one is on both sides.
    pub fn pairs(self) -> Vec<[Card; 2]> {
        let mut pairs = Vec::from_iter(self.partners().into_iter().map(|other| [self, other]));
        if let Card::Outside(_) = self {
            pairs.extend(
                self.partners()
                    .into_iter()
                    .filter(|other| *other != self)
                    .map(|other| [other, self]),
            );
        }
        pairs
    }

    /// Its model's name.
    pub fn name(self) -> &'static str {
        self.model().name
    }

    pub(crate) fn load(
        self,
        bus: Box<dyn Bus>,
        address: Ipv4Addr,
        mtu: u16,
    ) -> Result<Box<dyn Verbs>> {
        Ok(match self {
            Card::Outside(card) => (card.load)(bus, address, mtu)?,
            Card::T5 => Box::new(T5::load(bus, address, mtu)?),
            Card::Amso1100 => Box::new(Amso1100::load(bus, address)?),
            Card::X722 => Box::new(Intel::load(&chips::X722, bus, address, mtu)?),
            Card::E810 => Box::new(Intel::load(&chips::E810, bus, address, mtu)?),
            Card::E810Roce => Box::new(Intel::load(&chips::E810_ROCE, bus, address, mtu)?),
        })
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
