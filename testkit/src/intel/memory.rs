//! Memory regions, and their page lists.

use super::Intel;
use crate::bus::{PAGE, pages};
use crate::verbs::{Error, Result};
use firmware::layout::Layout;
use firmware::verbs::{Rights, WindowType};
use firmware::{Map, Pd, Stag};
use irdma::abi::control::{self, Region, op, right};
use irdma::abi::{Generation, second};
use std::ops::Range;

/// In a page of PBLEs, and in the table of such pages.
const ENTRIES: usize = 512;
/// Spreads the indexes of STags over their 24 bits, as Linux's random ones are.
const SPREAD: u32 = 0x9e_3779;

/// A page list has whole pages of PBLEs to itself.
struct List {
    memory: u64,
    /// Their places in the page table.
    slots: Range<usize>,
}

#[derive(Default)]
pub struct Regions {
    made: u32,
    lists: Map<Stag, List>,
    /// The domain of each, by its index, and whether it is a region.
    kinds: Map<u32, (Pd, bool)>,
}

impl Regions {
    fn next_stag(&mut self) -> Stag {
        self.made += 1;
        Stag(self.made.wrapping_mul(SPREAD) << 8 | self.made & 0xff)
    }

    fn free_slots(&self, count: usize) -> Option<Range<usize>> {
        let taken = || self.lists.values().map(|list| &list.slots);
        let starts = [0].into_iter().chain(taken().map(|slots| slots.end));
        starts.map(|start| start..start + count).find(|new| {
            new.end <= ENTRIES && taken().all(|old| old.end <= new.start || new.end <= old.start)
        })
    }
}

pub(super) fn right_bits(rights: Rights) -> u8 {
    let all = [
        (rights.local_read, right::LOCAL_READ),
        (rights.local_write, right::LOCAL_WRITE),
        (rights.remote_read, right::REMOTE_READ),
        (rights.remote_write, right::REMOTE_WRITE),
        (rights.bind, right::BIND),
    ];
    all.into_iter().filter(|entry| entry.0).map(|entry| entry.1).sum()
}

impl Intel {
    /// A region within one page has no list, and one of over 512 pages has a list of lists.
    pub(super) fn make_region(
        &mut self,
        pd: Pd,
        va: u64,
        len: u32,
        rights: Rights,
    ) -> Result<Stag> {
        let (stag, length) = (self.regions.next_stag(), len.into());
        let mut region = Region {
            stag,
            pd,
            is_region: true,
            rights: right_bits(rights),
            va,
            va_based: true,
            length,
            address: va,
            ..Region::zero()
        };
        let pages: Vec<_> = pages(va, length).collect();
        if pages.len() > 1 {
            (region.list, region.first_pble) = self.write_list(stag, pages)?;
        }
        self.call_for_region(op::REG_MR, region).inspect_err(|_| self.drop_list(stag))?;
        Ok(stag)
    }

    fn call_for_region(&mut self, opcode: u8, region: Region) -> Result {
        self.regions.kinds.insert(region.stag.index(), (region.pd, region.is_region));
        self.control.call_with(&mut *self.bus, opcode, |command| {
            region.store(command);
            if self.chip.generation == Generation::Second {
                second::Region::pd.set(command, region.pd.0.into());
            }
        })
    }

    /// Returns the list's kind, and its first PBLE.
    fn write_list(&mut self, stag: Stag, mut entries: Vec<u64>) -> Result<(u8, u32)> {
        let leaves = entries.len().div_ceil(ENTRIES);
        let count = leaves + usize::from(leaves > 1);
        let slots = self.regions.free_slots(count).ok_or(Error::QueueFull)?;
        let first_pble = |slot: usize| (slot * ENTRIES) as u32;
        let mut kind = control::LIST_FLAT;
        if leaves > 1 {
            kind = control::LIST_TWO_LEVELS;
            entries.resize(leaves * ENTRIES, 0);
            entries.extend(slots.clone().take(leaves).map(|slot| u64::from(first_pble(slot))));
        }
        let as_bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let memory = self.bus.allocate(count * PAGE as usize);
        let valid: Vec<_> = pages(memory, count as u64 * PAGE).map(|page| page | 1).collect();
        let [list, table]: [Vec<u8>; 2] = [as_bytes(&entries), as_bytes(&valid)];
        self.bus.poke(memory, &list);
        self.bus.poke(self.control.page_table + 8 * slots.start as u64, &table);
        let top = first_pble(slots.end - 1);
        self.regions.lists.insert(stag, List { memory, slots });
        Ok((kind, top))
    }

    fn drop_list(&mut self, stag: Stag) {
        if let Some(list) = self.regions.lists.swap_remove(&stag) {
            self.bus.free(list.memory);
        }
    }

    /// Makes an STag for fast registrations of up to `pages` pages.
    pub fn allocate_stag(&mut self, pd: Pd, pages: u64) -> Result<Stag> {
        let stag = self.regions.next_stag();
        let region = Region { stag, pd, is_region: true, length: pages * PAGE, ..Region::zero() };
        self.call_for_region(op::ALLOC_STAG, region).map(|()| stag)
    }

    pub fn allocate_window(&mut self, pd: Pd, r#type: WindowType) -> Result<Stag> {
        let (stag, is_wide) = (self.regions.next_stag(), r#type == WindowType::One);
        self.call_for_region(op::ALLOC_STAG, Region { stag, pd, is_wide, ..Region::zero() })
            .map(|()| stag)
    }

    pub(super) fn drop_region(&mut self, stag: Stag) -> Result {
        let (pd, is_region) = self.regions.kinds.get(&stag.index()).copied().unwrap_or_default();
        self.call_for_region(op::DEALLOC_STAG, Region { stag, pd, is_region, ..Region::zero() })?;
        self.regions.kinds.swap_remove(&stag.index());
        self.drop_list(stag);
        Ok(())
    }
}
