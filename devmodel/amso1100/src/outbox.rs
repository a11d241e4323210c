//! Replies, events and hints on their way to the driver, and the order that it needs among them.
//!
//! The driver can take a reply before an event that was written earlier. So a reply that lets it
//! free an object waits until it has consumed that object's events.

use super::abi::Mq;
use super::abi::verbs::Init;
use super::abi::window::{SLOT_SIZE, SLOTS};
use super::registers::{HINTS_WAITING, Registers};
use super::ring::{HostRing, write_word};
use card::{Checked, Env, Lane, Raw, Refusal, message_in_field};
use std::collections::{BTreeMap, VecDeque};

pub const REQUESTS: Mq = Mq(0);
pub const REPLIES: Mq = Mq(1);
pub const EVENTS: Mq = Mq(2);
/// With this many messages waiting, the card takes on nothing that would make more.
const MAX_WAITING: usize = 1 << 15;
/// The driver's tally of hints has 16 bits.
const MAX_HINTS: usize = u16::MAX as usize;

/// A message's place among all those of its queue. The default comes before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

struct Item {
    raw: Raw,
    ticket: Ticket,
    /// An event stays behind this reply.
    after: Ticket,
}
message_in_field!(Item, raw);

#[derive(Default)]
pub struct Queue {
    lane: Lane<Item>,
    ring: Option<HostRing>,
    unconsumed: VecDeque<Ticket>,
    issued: u64,
}

impl Queue {
    fn push(&mut self, raw: Raw, after: Ticket) -> Ticket {
        self.issued += 1;
        self.lane.push(Item { raw, ticket: Ticket(self.issued), after });
        Ticket(self.issued)
    }

    fn has_sent(&self, ticket: Ticket) -> bool {
        self.lane.iter().next().is_none_or(|first| ticket < first.ticket)
    }

    /// Whether the driver has dealt with that message, or never will.
    pub fn has_settled(&self, ticket: Ticket) -> bool {
        self.has_sent(ticket) && self.unconsumed.front().is_none_or(|first| ticket < *first)
    }

    /// Says how many messages the driver has taken with that.
    pub fn consume_to(&mut self, index: u16) -> Checked<u16> {
        let Some(ring) = &mut self.ring else { return Ok(0) };
        let taken = ring.consume_to(index)?;
        self.unconsumed.drain(..usize::from(taken));
        Ok(taken)
    }

    /// Writes the first message, if it may go. False if it may not.
    fn send_one(&mut self, hint: Mq, hints: &mut Vec<Mq>, env: &mut Env) -> bool {
        let Some(ring) = &mut self.ring else { return false };
        if !ring.has_room() {
            return false;
        }
        let Some((item, passes)) = self.lane.take(env) else { return false };
        if passes {
            ring.write(item.raw.bytes, env);
            self.unconsumed.push_back(item.ticket);
            hints.push(hint);
        }
        true
    }

    fn owed(&self) -> impl Iterator<Item = String> {
        let full = self.ring.as_ref().is_some_and(|ring| !ring.has_room());
        let why =
            if full { "the driver's ring is full" } else { "a fault holds it, or one before it" };
        self.lane.iter().take(SLOTS.into()).map(move |item| format!("{}: {why}", item.raw.point))
    }
}

#[derive(Default)]
pub struct Outbox {
    pub replies: Queue,
    pub events: Queue,
    /// Replies, by the event that each waits for.
    parked: BTreeMap<Ticket, Vec<Raw>>,
    parked_count: usize,
    hints: Vec<Mq>,
    hint_count: u16,
    hint_count_at: Option<u64>,
}

impl Outbox {
    pub fn new(init: &Init, env: &mut Env) -> Outbox {
        let mut outbox = Outbox { hint_count_at: Some(init.hint_count), ..Outbox::default() };
        let mut ring = |pool, word| Some(HostRing::new(pool, word, SLOTS, SLOT_SIZE, env));
        outbox.replies.ring = ring(init.q1_host_msg_pool, init.q1_host_shared);
        outbox.events.ring = ring(init.q2_host_msg_pool, init.q2_host_shared);
        write_word(init.hint_count, 0, env);
        outbox
    }

    pub fn has_room(&self) -> bool {
        self.replies.lane.len() + self.events.lane.len() + self.parked_count < MAX_WAITING
    }

    /// The ticket that the next reply will get, if it waits for nothing.
    pub fn next_reply(&self) -> Ticket {
        Ticket(self.replies.issued + 1)
    }

    /// Sends `reply` once the driver has consumed `event`.
    pub fn reply(&mut self, reply: Raw, event: Ticket) {
        if self.events.has_settled(event) {
            self.replies.push(reply, Ticket::default());
        } else {
            self.parked.entry(event).or_default().push(reply);
            self.parked_count += 1;
        }
    }

    /// Sends `event`, but not before `reply`.
    pub fn event(&mut self, event: Raw, reply: Ticket) -> Ticket {
        self.events.push(event, reply)
    }

    pub fn hint(&mut self, queue: Mq) {
        self.hints.push(queue);
    }

    pub fn deliver(&mut self, registers: &mut Registers, env: &mut Env) {
        loop {
            while let Some(entry) = self.parked.first_entry()
                && self.events.has_settled(*entry.key())
            {
                for reply in entry.remove() {
                    self.parked_count -= 1;
                    self.replies.push(reply, Ticket::default());
                }
            }
            let replied = self.replies.send_one(REPLIES, &mut self.hints, env);
            let is_due = |item: &Item| self.replies.has_sent(item.after);
            let due = self.events.lane.iter().next().is_some_and(is_due);
            let told = due && self.events.send_one(EVENTS, &mut self.hints, env);
            if !replied && !told {
                break;
            }
        }
        self.interrupt(registers, env);
    }

    fn interrupt(&mut self, registers: &mut Registers, env: &mut Env) {
        let room = MAX_HINTS - registers.hints.len();
        if self.hints.len() > room {
            Refusal::bad("it is full, and the driver does not read it").report("hint FIFO", env);
            self.hints.truncate(room);
        }
        if let Some(address) = self.hint_count_at
            && !self.hints.is_empty()
        {
            self.hint_count = self.hint_count.wrapping_add(self.hints.len() as u16);
            registers.hints.extend(&self.hints);
            write_word(address, self.hint_count, env);
            registers.rdma.set(HINTS_WAITING);
        }
        self.hints.clear();
    }

    pub fn owed(&self) -> impl Iterator<Item = String> {
        let parked = self.parked.values().flatten().take(SLOTS.into()).map(|reply| {
            format!("{}: it waits until the driver has taken an earlier event", reply.point)
        });
        self.replies.owed().chain(self.events.owed()).chain(parked)
    }
}
