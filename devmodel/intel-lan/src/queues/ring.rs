//! A ring of descriptors in the guest's memory.

use crate::abi::queues::UNIT;
use card::{Checked, Refusal, within};

/// The fewest descriptors that a queue's context may give.
const SHORTEST: u32 = 8;

/// The descriptors from `head` up to `tail` are the card's.
pub struct Ring {
    base: u64,
    entries: u32,
    descriptor_size: u64,
    pub head: u32,
    tail: u32,
}

impl Ring {
    /// `base` is as a context has it.
    pub fn new(base: u64, entries: u32, descriptor_size: usize) -> Checked<Ring> {
        Ok(Ring {
            base: base * UNIT,
            entries: within("qlen", entries, SHORTEST..=8191)?,
            descriptor_size: descriptor_size as u64,
            head: 0,
            tail: 0,
        })
    }

    pub fn set_tail(&mut self, tail: u32) -> Checked {
        if tail >= self.entries {
            let entries = self.entries;
            return Err(Refusal::overrun(format_args!(
                "its tail is {tail}, in a ring of {entries}"
            )));
        }
        self.tail = tail;
        Ok(())
    }

    /// How many descriptors the card has.
    pub fn available(&self) -> usize {
        ((self.tail + self.entries - self.head) % self.entries) as usize
    }

    /// The address of the next descriptor, which the card is now done with.
    pub fn take(&mut self) -> Option<u64> {
        if self.head == self.tail {
            return None;
        }
        let address = self.base.wrapping_add(u64::from(self.head) * self.descriptor_size);
        self.head = (self.head + 1) % self.entries;
        Some(address)
    }
}
