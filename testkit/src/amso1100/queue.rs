//! Message queues: a ring of slots, a control block on the card, and a word in host memory.

use super::abi::{self, INDEX, RAM, WINDOW};
use crate::bus::Bus;

#[derive(Clone, Copy, Debug, Default)]
pub struct Queue {
    /// In the card's window for a queue that the driver fills, else in host memory.
    pub start: u64,
    pub slots: u16,
    pub size: usize,
    pub control: u64,
    pub word: u64,
    /// The number that doorbells and hints know it by.
    pub index: u32,
    pub next: u16,
    pub posts: u16,
}

impl Queue {
    pub fn slot(&self) -> u64 {
        self.start + u64::from(self.next) * self.size as u64
    }

    pub fn other_end(&self, bus: &(dyn Bus + 'static)) -> u16 {
        u16::from_be_bytes(bus.peek_array(self.word))
    }

    pub fn advance(&mut self, bus: &mut dyn Bus) {
        self.next = (self.next + 1) % self.slots;
        bus.write(RAM, WINDOW + self.control + INDEX, &self.next.to_be_bytes());
    }

    /// The rest of the slot is garbage, as with Linux.
    pub fn push(&mut self, bus: &mut dyn Bus, mut message: Vec<u8>) {
        assert!(message.len() <= self.size, "the card's slots are too small");
        message.resize(self.size, 0xa5);
        bus.write(RAM, WINDOW + self.slot(), &message);
        self.advance(bus);
    }

    pub fn ring(&mut self, bus: &mut (dyn Bus + 'static)) {
        self.posts = self.posts.wrapping_add(1);
        bus.write_u32(abi::REGISTERS, abi::DOORBELL, self.index << 16 | u32::from(self.posts));
    }

    pub fn pop(&mut self, bus: &mut (dyn Bus + 'static)) -> Option<Vec<u8>> {
        (self.other_end(bus) != self.next).then(|| {
            let message = bus.peek_vec(self.slot(), self.size);
            self.advance(bus);
            message
        })
    }

    pub fn arm(&self, bus: &mut dyn Bus) {
        bus.write(RAM, WINDOW + self.control + abi::NOTIFICATION, &[abi::NEXT_COMPLETION]);
        bus.write(RAM, WINDOW + self.control + abi::ARMED, &[abi::ARM]);
    }
}
