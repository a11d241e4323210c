//! The cards. Each module translates its driver's interface to `firmware` and back.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod amso1100;
pub mod chelsio;
mod model;
pub mod refusal;
mod tally;
mod waits;
pub mod x722;

pub use model::{Advice, Feature, Limit, Linux, Model, Reads, Refusable, Settings};

use firmware::gate::{Point, Value};
use firmware::time::Time;
use firmware::{ConnId, Env, Node};

/// Every kind of card. The first is the one to use where none is named.
pub static MODELS: &[&Model] = &[&chelsio::MODEL, &amso1100::MODEL, &x722::MODEL];

/// The kind of card that scenarios call `name`.
pub fn model(name: &str) -> Option<&'static Model> {
    MODELS.iter().copied().find(|model| model.name == name)
}

/// The entry for a message's id or opcode.
fn find<Id: PartialEq, P>(table: &'static [(Id, P)], id: Id) -> Option<&'static P> {
    table.iter().find(|entry| entry.0 == id).map(|entry| &entry.1)
}

/// Values for fields, each by its index in its point.
pub type Fields = [(usize, Value)];

/// A reset that a driver has asked for through its card's registers.
pub struct OwnReset {
    /// Whether a firmware that had died runs again.
    pub revives: bool,
}

/// A card behind its BARs. A reset by the bus is a new card.
///
/// Commands and work requests are served in [`Node::poll`]. A write does at once only what the driver
/// relies on as soon as the write is done, such as arming a CQ or stopping all DMA.
pub trait Card: Node {
    /// The driver reads a BAR.
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]);
    /// The driver writes a BAR.
    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env);
    /// Says once that the last write has reset the card, which has forgotten what faults held of it.
    fn take_reset(&mut self) -> Option<OwnReset> {
        None
    }
    /// When the driver gives up on the oldest answer that it waits for. That may have passed.
    fn driver_time_out(&self) -> Option<Time>;
    /// The next message, or change of INTx. The slot drops a kind that the driver has not enabled,
    /// but sends any MSI-X vector as MSI's only one.
    fn next_interrupt(&mut self) -> Option<pci::Interrupt>;
    /// The driver has written configuration space, and this is now how it wants to be interrupted.
    fn set_interrupt_mode(&mut self, _mode: pci::InterruptMode) {}
    /// The cable is plugged in or pulled.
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

    #[test]
    fn what_a_model_can_refuse_is_one_of_its_commands_and_has_an_error() {
        for model in super::MODELS {
            let points: Vec<_> = (model.points)().iter().map(ToString::to_string).collect();
            for super::Refusable { point, errors, .. } in model.refusable {
                assert!(points.iter().any(|known| known == point), "{}: {point}", model.name);
                assert!(point.starts_with("command.") && !errors.is_empty(), "{point}");
            }
        }
    }

    #[test]
    fn a_limits_default_is_within_its_range() {
        for limit in super::MODELS.iter().flat_map(|model| model.limits) {
            assert!(limit.range.contains(&limit.default), "{limit:?}");
        }
    }
}
