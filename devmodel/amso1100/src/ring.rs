//! A ring in host memory that the card fills.

use super::abi::{Index, turn_context};
use card::{Checked, Env, Layout, Refusal};

pub struct HostRing {
    pool: u64,
    /// Where the driver reads the producer index.
    word: u64,
    slot_size: usize,
    pub slots: u16,
    producer: u16,
    consumer: u16,
}

/// Writes an index, or the hint count, where the driver reads it.
pub fn write_word(address: u64, value: u16, env: &mut Env) {
    env.write(address, &Index { value }.to_vec(), "a queue's index");
}

/// How far `to` is ahead of `from` in a ring.
pub fn distance(from: u16, to: u16, slots: u16) -> u16 {
    if to >= from { to - from } else { slots - (from - to) }
}

impl HostRing {
    /// Zeroes the host word, which comes with whatever the driver's allocator left in it.
    pub fn new(pool: u64, word: u64, slots: u16, slot_size: usize, env: &mut Env) -> HostRing {
        write_word(word, 0, env);
        HostRing { pool, word, slot_size, slots, producer: 0, consumer: 0 }
    }

    pub fn filled(&self) -> u16 {
        distance(self.consumer, self.producer, self.slots)
    }

    pub fn has_room(&self) -> bool {
        self.filled() + 1 < self.slots
    }

    pub fn write(&mut self, mut message: Vec<u8>, env: &mut Env) {
        turn_context(&mut message);
        let slot = self.pool.saturating_add(u64::from(self.producer) * self.slot_size as u64);
        env.write(slot, &message, "a queue's slot");
        self.producer = (self.producer + 1) % self.slots;
        write_word(self.word, self.producer, env);
    }

    /// Takes the driver's new consumer index, and says how many slots that frees.
    pub fn consume_to(&mut self, index: u16) -> Checked<u16> {
        if index >= self.slots || distance(self.consumer, index, self.slots) > self.filled() {
            return Err(Refusal::overrun(format_args!(
                "the consumer index is {index}, and must be from {} to {} of {} slots",
                self.consumer, self.producer, self.slots
            )));
        }
        let freed = distance(self.consumer, index, self.slots);
        self.consumer = index;
        Ok(freed)
    }
}
