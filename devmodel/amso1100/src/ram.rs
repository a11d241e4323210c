//! The card's RAM, and the places in it that queues take.

use super::abi::window::{HEAPS, RAM_SIZE};
use card::{Layout, Map};
use std::collections::BTreeMap;
use std::ops::Range;

pub const PAGE: u64 = 4096;

/// Only pages that have been written exist.
pub struct Ram {
    pages: Map<u64, Box<[u8; PAGE as usize]>>,
    /// The end of each free run, by its start. No two touch.
    free: BTreeMap<u64, u64>,
}

impl Default for Ram {
    fn default() -> Ram {
        Ram { pages: Map::default(), free: HEAPS.map(|heap| (heap.start, heap.end)).into() }
    }
}

/// Whether a write covers any of the `len` bytes at `at`.
pub fn touches(written: &Range<u64>, at: u64, len: usize) -> bool {
    written.start < at + len as u64 && at < written.end
}

/// Cuts an access at page boundaries, into the page, the range in it, and the range of the access.
fn pieces(at: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let (len, mut done) = (len.min(RAM_SIZE.saturating_sub(at) as usize), 0);
    std::iter::from_fn(move || {
        let (start, here) = (done, at + done as u64);
        let within = (here % PAGE) as usize;
        let take = (len - done).min(PAGE as usize - within);
        done += take;
        (take > 0).then_some((here / PAGE, within..within + take, start..done))
    })
}

impl Ram {
    pub fn read(&self, at: u64, into: &mut [u8]) {
        into.fill(0);
        for (page, within, part) in pieces(at, into.len()) {
            if let Some(page) = self.pages.get(&page) {
                into[part].copy_from_slice(&page[within]);
            }
        }
    }

    pub fn write(&mut self, at: u64, bytes: &[u8]) {
        for (page, within, part) in pieces(at, bytes.len()) {
            let page = self.pages.entry(page).or_insert_with(|| Box::new([0; _]));
            page[within].copy_from_slice(&bytes[part]);
        }
    }

    pub fn copy(&self, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.read(at, &mut bytes);
        bytes
    }

    pub fn get<L: Layout>(&self, at: u64) -> L {
        L::parse(&self.copy(at, L::SIZE)).unwrap_or_else(L::zero)
    }

    pub fn put(&mut self, at: u64, value: impl Layout) {
        self.write(at, &value.to_vec());
    }

    /// Whole pages of zeros, since the driver maps each queue by itself.
    pub fn allocate(&mut self, len: usize) -> Option<Range<u64>> {
        let len = (len as u64).next_multiple_of(PAGE);
        let (&start, &end) = self.free.iter().find(|(start, end)| *end - *start >= len)?;
        self.free.remove(&start);
        if start + len < end {
            self.free.insert(start + len, end);
        }
        self.erase(start..start + len);
        Some(start..start + len)
    }

    pub fn release(&mut self, place: Range<u64>) {
        let end = self.free.remove(&place.end).unwrap_or(place.end);
        let before = self.free.range(..place.start).next_back().filter(|run| *run.1 == place.start);
        self.free.insert(before.map_or(place.start, |run| *run.0), end);
        self.erase(place);
    }

    fn erase(&mut self, place: Range<u64>) {
        for page in place.start / PAGE..place.end / PAGE {
            self.pages.swap_remove(&page);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_may_cross_pages_and_only_they_exist() {
        let mut ram = Ram::default();
        ram.write(RAM_SIZE / 2 - 2, &[1, 2, 3]);
        ram.write(RAM_SIZE - 1, &[4, 5]);
        assert_eq!(ram.copy(RAM_SIZE / 2 - 3, 5), [0, 1, 2, 3, 0]);
        assert_eq!(ram.copy(RAM_SIZE - 1, 2), [4, 0]);
        assert_eq!(ram.pages.len(), 3);
    }

    #[test]
    fn released_places_merge_and_come_back_as_zeros() {
        let mut ram = Ram::default();
        let places = [1, 5000, 4096].map(|len| ram.allocate(len).unwrap());
        ram.write(places[0].start, &[7]);
        for index in [0, 2, 1] {
            ram.release(places[index].clone());
        }
        assert_eq!(ram.free, Ram::default().free);
        assert_eq!(ram.allocate(1).map(|place| ram.copy(place.start, 1)), Some(vec![0]));
        assert_eq!(ram.allocate(RAM_SIZE as usize / 2), None);
    }
}
