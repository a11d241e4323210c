//! All that the rest of the program knows of a kind of card, and what a scenario may choose for one.

use crate::{Card, Fields};
use firmware::cm::Offer;
use firmware::engine::Config;
use firmware::gate::{Point, Value};
use firmware::layout::{Field, Names};
use firmware::time::Timer;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A kind of card.
pub struct Model {
    /// As scenarios spell it.
    pub name: &'static str,
    /// One line for `rnicsim list`.
    pub about: &'static str,
    /// What it is on the PCI bus.
    pub function: &'static pci::Function,
    /// Its points between driver and card, but for `irq`.
    pub points: fn() -> Vec<&'static Point>,
    /// Those that every transfer crosses. Reports fold them.
    pub bulk: &'static [&'static str],
    /// Those that only carry Ethernet frames or credits. Reports fold them, and searches pass them over.
    pub routine: &'static [&'static str],
    /// The timers that the card owns, and its driver does not.
    pub timers: &'static [Timer],
    /// Each firmware, with the timers that it lacks. The first is the default.
    pub firmwares: &'static [(&'static str, &'static [Timer])],
    /// What it can be made to have less of.
    pub limits: &'static [Limit],
    /// How many Reads a QP may have outstanding.
    pub reads: Reads,
    /// What its firmware can be made to have or lack.
    pub features: &'static [Feature],
    /// The commands that a real card may answer with an error, however right they are.
    pub refusable: &'static [Refusable],
    /// What it offers by default, if the card negotiates MPA itself, and the newest revision that it knows.
    pub mpa: Option<(Offer, u8)>,
    /// Whether its firmware has a way to report its own death.
    pub reports_death: bool,
    /// The events that a real card may send at any time. Any other that a fault raises breaks its contract.
    pub advice: &'static [Advice],
    /// What a guest needs for it.
    pub linux: Linux,
    /// Makes one, as it is at power-on.
    pub build: fn(Settings) -> Box<dyn Card>,
}

impl Model {
    /// The limit that scenarios call `limits.NAME`.
    pub fn limit(&self, name: &str) -> Option<&'static Limit> {
        self.limits.iter().find(|limit| limit.name == name)
    }

    /// The feature that scenarios call `features.NAME`.
    pub fn feature(&self, name: &str) -> Option<&'static Feature> {
        self.features.iter().find(|feature| feature.name == name)
    }

    /// Whether a real card may send this event at any time.
    pub fn is_advice(&self, event: &Point, fields: &Fields) -> bool {
        self.advice.iter().any(|advice| advice.is(event, fields))
    }

    /// The greatest IRD and ORD of a card with the `chosen` limits.
    pub fn most_reads(&self, chosen: &BTreeMap<String, u64>) -> [u64; 2] {
        match self.reads {
            Reads::Limit(limit) => [limit.value(chosen); 2],
            Reads::Fixed { ird, ord } => [ird, ord],
        }
    }

    /// How the command at `point` can be refused, if it can.
    pub fn refusable_at(&self, point: &Point) -> Option<&'static Refusable> {
        let name = point.to_string();
        self.refusable.iter().find(|entry| entry.point == name)
    }
}

/// How many of something a card has.
#[derive(Debug)]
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
    /// Its value among the `chosen` limits, which is always within its range.
    fn value(&self, chosen: &BTreeMap<String, u64>) -> u64 {
        match chosen.get(self.name) {
            Some(&chosen) => chosen.clamp(*self.range.start(), *self.range.end()),
            None => self.default,
        }
    }
}

/// Where a card's greatest IRD and ORD come from.
#[derive(Debug)]
pub enum Reads {
    /// One of its limits is both.
    Limit(&'static Limit),
    /// Its driver fixes them.
    Fixed { ird: u64, ord: u64 },
}

/// Something that a driver asks the firmware about, and uses only if it is there.
#[derive(Debug)]
pub struct Feature {
    /// As scenarios spell it.
    pub name: &'static str,
    /// What it does, in one line.
    pub about: &'static str,
    /// Whether the firmware has it unless a scenario chooses.
    pub default: bool,
}

/// A command that the action `refuse` can answer with an error.
#[derive(Debug)]
pub struct Refusable {
    /// Its point, such as "command.cq-create".
    pub point: &'static str,
    /// The values that its fields must have, where one point has commands that make and that free.
    pub only: &'static [(Field, u64)],
    /// Each error's name, and the code that the card finds in `Raw::refused`. The first is the default.
    pub errors: Names,
}

/// An event that a real card may send at any time.
#[derive(Debug)]
pub struct Advice {
    /// Its point without `event.`, such as "abort-req-rss".
    pub event: &'static str,
    /// The field that makes it advice, if one does, and values that the driver treats alike.
    pub field: Option<(&'static str, RangeInclusive<u64>)>,
    /// The points at which a search tries it, such as "tx.syn".
    pub at: &'static [&'static str],
    /// Whether the driver answers it with a reset of the card. Otherwise it ends nothing.
    pub resets: bool,
}

impl Advice {
    fn is(&self, event: &Point, fields: &Fields) -> bool {
        event.name == self.event
            && match (&self.field, fields) {
                (None, []) => true,
                (Some((name, values)), [(field, Value::Number(value))]) => {
                    event.fields[*field].name() == *name && values.contains(value)
                }
                _ => false,
            }
    }
}

/// What a guest needs for a card.
pub struct Linux {
    /// The name of the kernel to boot by default, if Debian's lacks the driver.
    pub kernel: Option<&'static str>,
    /// Each module to load, with the option that builds it.
    pub modules: &'static [(&'static str, &'static str)],
    /// The folders of Linux's source, outside `drivers/infiniband`, that belong to its drivers.
    pub source_folders: &'static [&'static str],
    /// The folders within those whose headers the RDMA driver includes.
    pub include_folders: &'static [&'static str],
    /// The interface that gets the node's address.
    pub netdev: &'static str,
    /// The Ethernet function's interface.
    pub ethdev: &'static str,
    /// The module and parameter that give the driver's own time-outs in seconds, if it has any.
    pub timeout_parameter: Option<(&'static str, &'static str)>,
    /// The name and C source of an rdma-core provider, if rdma-core has none.
    pub provider: Option<(&'static str, &'static str)>,
    /// The fewest CPUs that its drivers work with, if that is more than one, and why.
    pub least_cpus: Option<(u32, &'static str)>,
}

/// What one card is built with.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Its address, MTU and timers.
    pub config: Config,
    /// What it offers, if it negotiates MPA itself.
    pub offer: Offer,
    /// An index into [`Model::firmwares`]. The timers that it lacks are already off in `config`.
    pub firmware: usize,
    /// Where its ports and sequence numbers start.
    pub seed: u32,
    /// The limits that were chosen, by name.
    pub limits: BTreeMap<String, u64>,
    /// The features that were switched, by name.
    pub features: BTreeMap<String, bool>,
}

impl Settings {
    /// The value of `limit`, which is always within its range.
    pub fn limit(&self, limit: &Limit) -> u64 {
        limit.value(&self.limits)
    }

    /// Whether the firmware has `feature`.
    pub fn has(&self, feature: &Feature) -> bool {
        self.features.get(feature.name).copied().unwrap_or(feature.default)
    }
}
