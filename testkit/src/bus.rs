//! What a driver has of its machine: the card's BARs, memory, an interrupt and a clock.

use firmware::Map;
use firmware::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

pub const PAGE: u64 = 4096;
/// How long both Linux drivers wait for a reply.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub trait Bus {
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]);
    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8]);
    /// Zeroed pages that the card can reach.
    fn allocate(&mut self, len: usize) -> u64;
    /// Takes an allocation away from the card, so that any later DMA to it is a violation.
    fn free(&mut self, address: u64);
    fn peek(&self, address: u64, into: &mut [u8]);
    fn poke(&mut self, address: u64, bytes: &[u8]);
    /// Whether the card asks for service.
    fn take_interrupt(&mut self) -> bool;
    fn now(&self) -> Time;
    /// Lets the card work for a while. False once `until` has come.
    fn wait(&mut self, until: Time) -> bool;
}

impl dyn Bus {
    pub fn read_u32(&mut self, bar: u8, offset: u64) -> u32 {
        let mut bytes = [0; 4];
        self.read(bar, offset, &mut bytes);
        u32::from_le_bytes(bytes)
    }

    pub fn write_u32(&mut self, bar: u8, offset: u64, value: u32) {
        self.write(bar, offset, &value.to_le_bytes());
    }

    pub fn peek_array<const N: usize>(&self, address: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.peek(address, &mut bytes);
        bytes
    }

    pub fn peek_vec(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.peek(address, &mut bytes);
        bytes
    }
}

/// The pages that hold a range.
pub fn pages(address: u64, len: u64) -> impl Iterator<Item = u64> {
    (address / PAGE..(address + len).div_ceil(PAGE)).map(|page| page * PAGE)
}

/// Hands out ranges of a space. A freed one rests for a while, so that a late use of it shows.
#[derive(Default)]
pub struct Ranges {
    pub end: u64,
    used: Map<u64, u64>,
    resting: Map<u64, VecDeque<u64>>,
}

impl Ranges {
    const REST: usize = 32;

    pub fn from(start: u64) -> Ranges {
        Ranges { end: start, ..Ranges::default() }
    }

    pub fn take(&mut self, len: u64) -> u64 {
        let rested = self.resting.get_mut(&len).filter(|starts| starts.len() > Self::REST);
        let start = rested.and_then(VecDeque::pop_front).unwrap_or_else(|| {
            self.end += len;
            self.end - len
        });
        self.used.insert(start, len);
        start
    }

    /// Returns the range's length.
    pub fn give_back(&mut self, start: u64) -> u64 {
        let len = self.used.swap_remove(&start).expect("the start of a range that is in use");
        self.resting.entry(len).or_default().push_back(start);
        len
    }

    pub fn in_use(&self) -> usize {
        self.used.len()
    }
}
