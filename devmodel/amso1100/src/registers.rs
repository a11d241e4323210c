//! BAR0: the interrupt line, the hint FIFO and the doorbell.

use super::abi::Mq;
use card::{Register, RegisterTable};
use std::collections::VecDeque;

#[derive(Clone, Copy)]
enum Name {
    RdmaCause,
    EthernetCause,
    EthernetMask,
    Disable,
    Hint,
    /// It reads 0: a driver that finds it full spins with interrupts off.
    Doorbell,
}

const TABLE: RegisterTable<Name> = RegisterTable(&[
    Register::at(0x04, Name::RdmaCause),
    Register::at(0x10, Name::EthernetCause),
    Register::at(0x18, Name::EthernetMask),
    Register::at(0x20, Name::Disable),
    Register::at(0x100, Name::Hint),
    Register::at(0x2000, Name::Doorbell),
]);

pub const HINTS_WAITING: u32 = 1;
pub const RECEIVED: u32 = 1 << 8;
pub const SENT: u32 = 1 << 17;
const NO_HINT: u32 = 1 << 31;

/// A cause register. The driver reads it, works, and writes back what it read. That write may be
/// posted, so it must not clear what has happened since the read.
#[derive(Default)]
pub struct Cause {
    bits: u32,
    since_read: Option<u32>,
}

impl Cause {
    pub fn set(&mut self, bits: u32) {
        self.bits |= bits;
        self.since_read = self.since_read.map(|fresh| fresh | bits);
    }

    fn read(&mut self) -> u32 {
        self.since_read = Some(0);
        self.bits
    }

    fn clear(&mut self, bits: u32) {
        self.bits = self.bits & !bits | self.since_read.take().unwrap_or(0);
    }
}

/// What a write asks of the rest of the card.
pub enum Request {
    Doorbell(u32),
    StartEthernet,
}

#[derive(Default)]
pub struct Registers {
    pub rdma: Cause,
    pub ethernet: Cause,
    mask: u32,
    disabled: bool,
    pub hints: VecDeque<Mq>,
    /// The level that was last given out.
    line: bool,
}

impl Registers {
    pub fn read(&mut self, offset: u64, into: &mut [u8]) {
        TABLE.read(offset, into, |name, _| match name {
            Name::RdmaCause => self.rdma.read(),
            Name::EthernetCause => self.ethernet.read(),
            Name::EthernetMask => self.mask,
            Name::Disable => self.disabled.into(),
            Name::Hint => self.hints.pop_front().map_or(NO_HINT, |queue| queue.0),
            Name::Doorbell => 0,
        });
    }

    /// The new level of the line, if it has changed.
    pub fn next_level(&mut self) -> Option<bool> {
        let level = !self.disabled && self.rdma.bits | self.ethernet.bits & !self.mask != 0;
        if level == self.line {
            return None;
        }
        self.line = level;
        Some(level)
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8], mut act: impl FnMut(Request)) {
        TABLE.write(offset, bytes, |name, _, word| match name {
            Name::RdmaCause => self.rdma.clear(word.value),
            Name::EthernetCause => self.ethernet.clear(word.value),
            Name::EthernetMask => {
                self.mask = word.over(self.mask);
                // Only `c2_up` writes the mask with the interrupt enabled, as its last step.
                if !self.disabled {
                    act(Request::StartEthernet);
                }
            }
            Name::Disable => self.disabled = word.over(self.disabled.into()) != 0,
            Name::Hint => {}
            Name::Doorbell => act(Request::Doorbell(word.value)),
        });
    }

    /// Takes back every hint, and the interrupt for them.
    pub fn clear_hints(&mut self) {
        self.rdma = Cause::default();
        self.hints.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_that_comes_between_the_read_and_the_clear_stays() {
        let mut cause = Cause::default();
        cause.set(RECEIVED | SENT);
        let seen = cause.read();
        cause.set(SENT);
        cause.clear(seen);
        assert_eq!(cause.read(), SENT);
        cause.clear(SENT);
        assert_eq!(cause.read(), 0);
    }
}
