//! The cards. Each module translates its driver's interface to `firmware` and back.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod amso1100;
pub mod chelsio;
pub mod refusal;
mod tally;

use firmware::cm::Offer;
use firmware::engine::Config;
use firmware::gate::{Point, Value};
use firmware::time::Timer;
use firmware::{ConnId, Env, Node};
use serde::{Deserialize, Serialize};

pub static MODELS: &[&Model] = &[&chelsio::MODEL, &amso1100::MODEL];

pub fn model(name: &str) -> Option<&'static Model> {
    MODELS.iter().copied().find(|model| model.name == name)
}

/// The entry for a message's id or opcode.
fn find<Id: PartialEq, P>(table: &'static [(Id, P)], id: Id) -> Option<&'static P> {
    table.iter().find(|entry| entry.0 == id).map(|entry| &entry.1)
}

/// Values for fields, each by its index in its point.
pub type Fields = [(usize, Value)];

/// A kind of card.
pub struct Model {
    pub name: &'static str,
    pub about: &'static str,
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
    /// What it offers by default, if the card negotiates MPA itself, and the newest revision that it knows.
    pub mpa: Option<(Offer, u8)>,
    /// Whether its firmware has a way to report its own death.
    pub reports_death: bool,
    /// Whether a real card may send this event at any time.
    pub is_advice: fn(&Point, &Fields) -> bool,
    pub linux: Linux,
    pub build: fn(Settings) -> Box<dyn Card>,
}

/// What a guest needs for a card.
pub struct Linux {
    /// The name of the kernel to boot by default, if Debian's lacks the driver.
    pub kernel: Option<&'static str>,
    /// Each module to load, with the option that builds it.
    pub modules: &'static [(&'static str, &'static str)],
    /// The interface that gets the node's address, and the Ethernet function's.
    pub netdev: &'static str,
    pub ethdev: &'static str,
    /// The module and parameter that give the driver's own time-outs in seconds, if it has any.
    pub timeout_parameter: Option<(&'static str, &'static str)>,
    /// The name and C source of an rdma-core provider, if rdma-core has none.
    pub provider: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub config: Config,
    pub offer: Offer,
    /// An index into [`Model::firmwares`]. The timers that it lacks are already off in `config`.
    pub firmware: usize,
    pub seed: u32,
}

/// A card behind its BARs. An access only touches registers: the work is done in [`Node::poll`].
/// A reset is a new card.
pub trait Card: Node {
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]);
    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env);
    fn next_interrupt(&mut self) -> Option<pci::Interrupt>;
    fn set_link(&mut self, up: bool);
    /// The firmware stops for good, and says so if it can.
    fn crash(&mut self);
    /// Sends the driver an event that nothing caused.
    fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>);
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_a_model_calls_bulk_or_routine_is_one_of_its_points() {
        for model in super::MODELS {
            let points: Vec<_> = (model.points)().iter().map(ToString::to_string).collect();
            for name in model.bulk.iter().chain(model.routine) {
                assert!(points.iter().any(|point| point == name), "{}: {name}", model.name);
            }
        }
    }
}
