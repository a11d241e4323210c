//! What a scenario may choose for a card, and what it has chosen for one.

use firmware::iwarp::cm::{Cm, Offer};
use firmware::iwarp::engine::{Engine, EngineConfig};
use firmware::net::{Mac, PortId};
use firmware::roce::engine::Roce;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// How many of something a card has.
#[derive(Debug)]
#[non_exhaustive]
pub struct Limit {
    /// As scenarios spell it, such as "qps".
    pub name: &'static str,
    /// What it counts, in one line.
    pub about: &'static str,
    /// The values that a scenario may choose.
    pub range: RangeInclusive<u64>,
    /// What the card has unless a scenario chooses.
    pub default: u64,
}

impl Limit {
    /// One that is at its `most` unless a scenario lowers it.
    pub const fn new(name: &'static str, about: &'static str, least: u32, most: u32) -> Limit {
        Limit { name, about, range: least as u64..=most as u64, default: most as u64 }
    }

    /// With another default.
    pub const fn by_default(self, default: u64) -> Limit {
        Limit { default, ..self }
    }

    /// Its value among the `chosen` limits, which is always within its range.
    pub(crate) fn value(&self, chosen: &BTreeMap<String, u64>) -> u64 {
        let (least, most) = self.range.clone().into_inner();
        chosen.get(self.name).map_or(self.default, |&chosen| chosen.clamp(least, most))
    }
}

crate::builder! {
    /// Something that a driver asks the firmware about, and uses only if it is there.
    #[derive(Debug)]
    pub struct Feature {
        /// One that the firmware has.
        new(
            /// As scenarios spell it.
            name: &'static str,
            /// What it does, in one line.
            about: &'static str,
        );
        /// Whether the firmware has it unless a scenario chooses.
        by_default: bool = true,
    }
}

/// What one card is built with.
#[derive(Clone, Debug)]
pub struct Settings {
    /// An index into its model's `firmwares`. The timers that this one lacks are off already.
    pub firmware: usize,
    #[doc(hidden)]
    pub config: EngineConfig,
    #[doc(hidden)]
    pub offer: Offer,
    #[doc(hidden)]
    pub seed: u32,
    #[doc(hidden)]
    pub limits: BTreeMap<String, u64>,
    #[doc(hidden)]
    pub features: BTreeMap<String, bool>,
}

impl Settings {
    /// The value of `limit`, which is always within its range.
    pub fn limit(&self, limit: &Limit) -> u64 {
        limit.value(&self.limits)
    }

    /// Whether the firmware has `feature`.
    pub fn has(&self, feature: &Feature) -> bool {
        self.features.get(feature.name).copied().unwrap_or(feature.by_default)
    }

    /// The Ethernet address that a port is made with.
    pub fn mac(&self, port: PortId) -> Mac {
        self.config.mac.of_port(port)
    }

    /// The iWARP transport, for a card whose driver negotiates MPA.
    pub fn engine(&self) -> Engine {
        Engine::new(self.config)
    }

    /// The RoCEv2 transport.
    pub fn roce(&self) -> Roce {
        Roce::new(self.config.timeouts)
    }

    /// The iWARP transport with a connection manager, for a card that negotiates MPA itself.
    pub fn cm(&self) -> Cm {
        Cm::new(self.config, self.offer, self.seed)
    }
}
