//! The queue in which messages wait for the gate.

use crate::Env;
use crate::gate::{Decision, Gate, HoldId, Message};
use std::collections::VecDeque;

/// Messages in order on their way through the gate. What follows a held one waits behind it.
#[derive(Debug)]
pub struct Lane<M> {
    queue: VecDeque<M>,
    hold: Option<HoldId>,
    /// The first message has had to wait.
    blocked: bool,
    /// How many messages at the front were there when a wait ended.
    late: usize,
}

impl<M> Default for Lane<M> {
    fn default() -> Self {
        Lane { queue: VecDeque::new(), hold: None, blocked: false, late: 0 }
    }
}

fn decide(message: &mut impl Message, gate: &mut dyn Gate) -> Decision {
    if message.point().is_some() { gate.inspect(message) } else { Decision::Pass }
}

impl<M: Message> Lane<M> {
    /// Adds a message behind all others.
    pub fn push(&mut self, message: M) {
        self.queue.push_back(message);
    }

    /// How many messages have not crossed yet.
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Whether all have crossed.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Those that have not crossed yet, the oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &M> {
        self.queue.iter()
    }

    /// The next message that has been through the gate, with any decision but a hold.
    #[doc(hidden)]
    pub fn cross(&mut self, gate: &mut dyn Gate) -> Option<(M, Decision)> {
        let message = self.queue.front_mut()?;
        if gate.is_shut() {
            self.blocked = true;
            return None;
        }
        let decision = match self.hold {
            Some(hold) if !gate.take_release(hold) => return None,
            Some(_) => Decision::Pass,
            None => decide(message, gate),
        };
        if let Decision::Hold(hold) = decision {
            self.hold = Some(hold);
            self.blocked = true;
            return None;
        }
        self.hold = None;
        if self.blocked {
            self.blocked = false;
            self.late = self.queue.len();
        }
        let mut message = self.queue.pop_front()?;
        if self.late > 0 {
            self.late -= 1;
            message.mark_late();
        }
        Some((message, decision))
    }

    /// Takes a message through the gate where it lies, as [`Lane::cross`] would on this empty lane.
    /// `None` says that it must wait: [`Lane::push`] it.
    #[inline(always)]
    pub(crate) fn offer(&mut self, message: &mut M, gate: &mut dyn Gate) -> Option<Decision> {
        if !gate.is_shut() {
            match decide(message, gate) {
                Decision::Hold(hold) => self.hold = Some(hold),
                decision => return Some(decision),
            }
        }
        self.blocked = true;
        None
    }

    /// The next message that has been through the gate, and whether it has passed or was dropped.
    pub fn take(&mut self, env: &mut Env) -> Option<(M, bool)> {
        self.cross(env.gate).map(|(message, decision)| (message, decision == Decision::Pass))
    }

    /// The next message that the gate passes. Dropped ones are skipped.
    pub fn pop(&mut self, env: &mut Env) -> Option<M> {
        loop {
            if let (message, true) = self.take(env)? {
                return Some(message);
            }
        }
    }
}
