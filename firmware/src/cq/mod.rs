//! A completion queue between the gate and the card's ring: order, backlog and arming.

mod table;
#[cfg(test)]
mod tests;

pub use table::{Cq, CqEvent, CqTable, Follower, Ring, Room};

use crate::ConnId;
use crate::gate::{Gate, Lane, Message, Point, Raw, Value, ViolationKind};
use std::collections::VecDeque;

/// Completions kept while the ring is full or the gate holds one. Further ones are lost.
pub const MAX_BACKLOG: usize = 1 << 17;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arm {
    #[default]
    Off,
    Solicited,
    Any,
}

#[derive(Debug)]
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

/// `T` is what a card makes wait behind held completions, such as the reply to a teardown.
#[derive(Debug)]
pub struct CompletionQueue<T> {
    lane: Lane<Item<T>>,
    backlog: VecDeque<(Raw, bool)>,
    overflowed: bool,
    pub arm: Arm,
}

impl<T> Default for CompletionQueue<T> {
    fn default() -> Self {
        CompletionQueue {
            lane: Lane::default(),
            backlog: VecDeque::new(),
            overflowed: false,
            arm: Arm::Off,
        }
    }
}

impl<T> CompletionQueue<T> {
    pub fn push(&mut self, entry: Raw, urgent: bool) {
        if self.waiting() < MAX_BACKLOG {
            self.lane.push(Item::Entry(entry, urgent));
        }
    }

    pub fn push_behind(&mut self, follower: T) {
        self.lane.push(Item::Behind(follower));
    }

    pub fn waiting(&self) -> usize {
        self.lane.len() + self.backlog.len()
    }

    /// Whether the gate has something still.
    pub fn is_held(&self) -> bool {
        !self.lane.is_empty()
    }

    /// Whether a completion has ever found the ring full.
    pub fn has_overflowed(&self) -> bool {
        self.overflowed
    }

    /// Passes what it can through the gate, and returns the followers whose turn has come.
    /// The card acts on them after it has written what [`CompletionQueue::next_entry`] gives.
    pub fn cross(&mut self, gate: &mut dyn Gate) -> Vec<T> {
        let mut followers = Vec::new();
        while let Some(item) = self.lane.pop(gate) {
            match item {
                Item::Entry(entry, urgent) => self.backlog.push_back((entry, urgent)),
                Item::Behind(follower) => followers.push(follower),
            }
        }
        followers
    }

    /// The next entry to write, and whether to notify the driver afterwards.
    pub fn next_entry(
        &mut self,
        id: u32,
        has_room: bool,
        gate: &mut dyn Gate,
    ) -> Option<(Vec<u8>, bool)> {
        if !has_room {
            if !self.backlog.is_empty() && !std::mem::replace(&mut self.overflowed, true) {
                gate.violation(
                    ViolationKind::CqOverflow,
                    format_args!("CQ {id} is full, and has another completion"),
                );
            }
            return None;
        }
        let (entry, urgent) = self.backlog.pop_front()?;
        let notify = self.arm == Arm::Any || self.arm == Arm::Solicited && urgent;
        if notify {
            self.arm = Arm::Off;
        }
        Some((entry.bytes, notify))
    }

    /// Forgets the entries that wait for room and that `is_gone` picks.
    pub fn purge(&mut self, is_gone: impl Fn(&Raw) -> bool) {
        self.backlog.retain(|(entry, _)| !is_gone(entry));
    }
}
