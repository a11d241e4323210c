//! Completion queues between the gate and the card's rings: order, backlog and arming.

mod table;
#[cfg(test)]
mod tests;

pub use table::{Cq, CqEvent, CqRing, CqTable, Follower, Room};

use crate::ConnId;
use crate::gate::{Message, Raw, Value};
use crate::point::Point;

/// Completions kept while the ring is full or the gate holds one. Further ones are lost.
pub const MAX_BACKLOG: usize = 1 << 17;

/// Which completions a consumer wants to be told of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arm {
    #[default]
    /// None.
    Off,
    /// Those that are solicited, or have failed.
    Solicited,
    /// The next, whatever it is.
    Any,
}

/// What is in a CQ's lane.
enum Item<T> {
    /// An entry in the card's layout, and whether it wakes a consumer armed for solicited ones.
    Entry(Raw, bool),
    Behind(T),
}

impl<T> Item<T> {
    fn entry(&self) -> Option<&Raw> {
        if let Item::Entry(entry, _) = self { Some(entry) } else { None }
    }
}

impl<T> Message for Item<T> {
    fn point(&self) -> Option<&'static Point> {
        self.entry()?.point()
    }

    fn get(&self, field: usize) -> Option<Value> {
        self.entry()?.get(field)
    }

    fn set(&mut self, field: usize, value: &Value) {
        if let Item::Entry(entry, _) = self {
            entry.set(field, value);
        }
    }

    fn conn(&self) -> Option<ConnId> {
        self.entry()?.conn
    }
}
