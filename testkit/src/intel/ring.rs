//! A ring whose entries have a valid bit, which is 1 on the first lap and flips with each.

use crate::bus::Bus;
use firmware::layout::Layout;

const VALID: u8 = 0x80;
/// The valid bit is the last of an entry, or of so many bytes of a longer one.
const HEADER: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Ring {
    pub address: u64,
    pub entries: u32,
    entry_size: usize,
    /// The next entry to write or to read.
    pub index: u32,
    first_lap: bool,
}

impl Ring {
    pub fn new(address: u64, entries: u32, entry_size: usize) -> Ring {
        Ring { address, entries, entry_size, index: 0, first_lap: true }
    }

    /// The address behind it.
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.entries) * self.entry_size as u64
    }

    fn place(&self) -> u64 {
        self.address + u64::from(self.index) * self.entry_size as u64
    }

    fn valid_byte(&self) -> usize {
        self.entry_size.min(HEADER) - 1
    }

    pub fn advance(&mut self) {
        self.index = (self.index + 1) % self.entries;
        self.first_lap ^= self.index == 0;
    }

    /// Writes a request of one or more entries, which must not pass the ring's end.
    pub fn push(&mut self, bus: &mut dyn Bus, mut request: Vec<u8>) {
        let (start, at) = (*self, self.valid_byte());
        request[at] |= if self.first_lap { VALID } else { 0 };
        request.chunks(self.entry_size).for_each(|_| self.advance());
        bus.poke(start.place(), &request);
    }

    /// Makes the next entry invalid. The data of an earlier request may lie where its valid bit is.
    pub fn clear_next(&self, bus: &mut dyn Bus) {
        let invalid = if self.first_lap { 0 } else { VALID };
        bus.poke(self.place() + self.valid_byte() as u64, &[invalid]);
    }

    /// The next entry that the card has written.
    pub fn pop<L: Layout>(&mut self, bus: &(dyn Bus + 'static)) -> Option<L> {
        let mut bytes = [0; HEADER];
        let bytes = &mut bytes[..self.entry_size];
        bus.peek(self.place(), bytes);
        if (bytes[self.valid_byte()] & VALID != 0) != self.first_lap {
            return None;
        }
        self.advance();
        L::parse(bytes)
    }
}
