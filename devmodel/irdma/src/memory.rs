//! Memory regions. A region's page list is copied from the guest when it is registered.

use super::abi::PAGE;
use super::abi::control::{self, right};
use super::abi::work::FastRegister;
use super::capacity::Capacity;
use super::hmc::Hmc;
use card::{Checked, Env, Map, Pages, Refusal, Region, Regions, Registration, Rights, within};

fn rights(bits: u8) -> Rights {
    Rights {
        local_read: bits & right::LOCAL_READ != 0,
        local_write: bits & right::LOCAL_WRITE != 0,
        remote_read: bits & right::REMOTE_READ != 0,
        remote_write: bits & right::REMOTE_WRITE != 0,
    }
}

/// How a region lies in its pages.
struct Span {
    base: u64,
    first_byte: u64,
    page_shift: u32,
    pages: u64,
}

impl Span {
    fn new(va: u64, va_based: bool, length: u64, page_size: u8) -> Checked<Span> {
        // 4 KiB or 2 MiB.
        let page_shift = 12 + 9 * u32::from(within("page_size", page_size, 0..=1)?);
        let first_byte = va % (1 << page_shift);
        let pages = (first_byte + length).div_ceil(1 << page_shift);
        Ok(Span { base: if va_based { va } else { 0 }, first_byte, page_shift, pages })
    }
}

pub struct Memory {
    capacity: Capacity,
    /// How many pages each region's list has, or may have, by its index.
    lists: Map<u32, u64>,
    /// Their sum. No two lists share a PBLE, so this bounds what the card copies.
    pages: u64,
}

impl Memory {
    pub fn new(capacity: Capacity) -> Memory {
        Memory { capacity, lists: Map::default(), pages: 0 }
    }

    /// Makes an invalid region for fast registration.
    pub fn allocate(&mut self, command: &control::Region, regions: &mut Regions) -> Checked {
        let region = Region {
            stag: command.stag,
            pd: command.pd,
            valid: false,
            reusable: true,
            rights: Rights::default(),
            base: 0,
            len: 0,
            first_byte: 0,
            page_shift: 0,
            pages: Pages::Own(Vec::new()),
        };
        self.add(region, command.length.div_ceil(PAGE), regions)
    }

    pub fn register(
        &mut self,
        command: &control::Region,
        hmc: &Hmc,
        regions: &mut Regions,
        env: &mut Env,
    ) -> Checked {
        let span = Span::new(command.va, command.va_based, command.length, command.page_size)?;
        let (pages, listed) = match command.list {
            control::LIST_NONE => {
                let start = (command.address / PAGE * PAGE).wrapping_add(span.first_byte);
                (Pages::Contiguous(start), 0)
            }
            list => (Pages::Own(hmc.pages(list, command.first_pble, span.pages, env)?), span.pages),
        };
        let region = Region {
            stag: command.stag,
            pd: command.pd,
            valid: true,
            reusable: false,
            rights: rights(command.rights),
            base: span.base,
            // One of no length is all of memory.
            len: if command.length == 0 { u64::MAX } else { command.length },
            first_byte: span.first_byte,
            page_shift: span.page_shift,
            pages,
        };
        self.add(region, listed, regions)
    }

    fn add(&mut self, region: Region, pages: u64, regions: &mut Regions) -> Checked {
        let index = within("STag index", region.stag.index(), 1..=u32::MAX >> 8)?;
        if self.lists.contains_key(&index) {
            return Err(Refusal::wrong_state(format_args!("STag index {index:#x} is in use")));
        }
        if self.lists.len() >= self.capacity.regions as usize
            || self.pages + pages > self.capacity.pages.into()
        {
            return Err(Refusal::bad("the card has no more regions, or pages for their lists"));
        }
        self.pages += pages;
        self.lists.insert(index, pages);
        regions.insert(region);
        Ok(())
    }

    pub fn free(&mut self, index: u32, regions: &mut Regions) -> Checked {
        let stale = || Refusal::stale(format_args!("STag index {index:#x}"));
        self.pages -= self.lists.swap_remove(&index).ok_or_else(stale)?;
        regions.remove(index);
        Ok(())
    }

    /// What a fast registration says. The engine checks the rest, in the request's turn.
    pub fn registration(
        &self,
        wqe: &FastRegister,
        hmc: &Hmc,
        env: &mut Env,
    ) -> Checked<Registration> {
        let span = Span::new(wqe.va, wqe.va_based, wqe.length, wqe.page_size)?;
        // The engine finds too short a list out of bounds.
        let count = span.pages.min(self.lists.get(&wqe.stag.index()).copied().unwrap_or(0));
        let pages = match wqe.list {
            control::LIST_NONE => {
                let page =
                    |index: u64| (wqe.first_page * PAGE).wrapping_add(index << span.page_shift);
                (0..count).map(page).collect()
            }
            list => hmc.pages(list, wqe.first_pble_high << 16 | wqe.first_pble_low, count, env)?,
        };
        if !wqe.va_based && span.first_byte != 0 {
            return Err(Refusal::bad("a zero-based region must start with its page"));
        }
        Ok(Registration {
            stag: wqe.stag,
            rights: rights(wqe.rights),
            base: span.base,
            len: wqe.length,
            page_shift: span.page_shift,
            pages,
        })
    }
}
