//! A ring in guest memory. The top bit of an entry's first 32 bytes, or of a shorter entry, is 1 on
//! the first lap and flips with each, so that its reader needs no index of the writer's.

use super::abi::PAGE;
use super::abi::work::UNIT;
use card::Env;

const VALID: u8 = 0x80;

/// Where a ring's bytes are.
#[derive(Debug)]
pub enum Backing {
    Contiguous(u64),
    /// As many pages as it fills.
    Paged(Vec<u64>),
}

#[derive(Debug)]
pub struct Ring {
    place: Backing,
    /// A power of two, so that no entry lies in two pages.
    entry_size: usize,
    pub entries: u32,
    /// The next entry that the card reads or writes.
    pub index: u32,
    first_lap: bool,
    /// What it is, for the report of a DMA that fails.
    what: &'static str,
}

impl Ring {
    pub fn new(place: Backing, entries: u32, entry_size: usize, what: &'static str) -> Ring {
        Ring { place, entry_size, entries, index: 0, first_lap: true, what }
    }

    fn address(&self) -> u64 {
        let offset = u64::from(self.index) * self.entry_size as u64;
        match &self.place {
            Backing::Contiguous(start) => start.wrapping_add(offset),
            Backing::Paged(pages) => pages[(offset / PAGE) as usize].wrapping_add(offset % PAGE),
        }
    }

    /// Whether the card is where it began, or an even number of laps on.
    pub fn is_at_start(&self) -> bool {
        self.index == 0 && self.first_lap
    }

    /// Passes over the next entry.
    pub fn advance(&mut self) {
        self.index += 1;
        if self.index == self.entries {
            self.index = 0;
            self.first_lap = !self.first_lap;
        }
    }

    /// Whether the driver has written the next entry. Ask before [`Ring::take`]: it may be writing now.
    pub fn is_posted(&self, env: &mut Env) -> bool {
        let mut last = [0];
        env.read(self.address().wrapping_add(UNIT as u64 - 1), &mut last, self.what)
            && (last[0] & VALID != 0) == self.first_lap
    }

    /// Reads the next entry.
    pub fn take(&mut self, into: &mut [u8], env: &mut Env) -> bool {
        let address = self.address();
        self.advance();
        env.read(address, into, self.what)
    }

    /// Writes the next entry.
    pub fn put(&mut self, entry: &[u8], env: &mut Env) -> bool {
        let slot = self.claim();
        self.fill(slot, entry, env)
    }

    /// Writes the next two, and the second of them first.
    pub fn put_pair(&mut self, first: &[u8], second: &[u8], env: &mut Env) -> bool {
        let slots = [self.claim(), self.claim()];
        self.fill(slots[1], second, env) && self.fill(slots[0], first, env)
    }

    /// The next entry's address, and its valid bit.
    fn claim(&mut self) -> (u64, u8) {
        let slot = (self.address(), if self.first_lap { VALID } else { 0 });
        self.advance();
        slot
    }

    /// The byte that makes an entry valid goes last, as the driver may be looking.
    fn fill(&self, (address, valid): (u64, u8), entry: &[u8], env: &mut Env) -> bool {
        let Some((last, body)) = entry.split_last() else { return false };
        env.write(address, body, self.what)
            && env.write(
                address.wrapping_add(body.len() as u64),
                &[last & !VALID | valid],
                self.what,
            )
    }
}
