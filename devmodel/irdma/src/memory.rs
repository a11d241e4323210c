//! Memory regions and windows. A region's page list is copied from the guest when it is registered.

use super::abi::PAGE;
use super::abi::control::{self, right};
use super::abi::work::FastRegister;
use super::capacity::Capacity;
use super::hmc::Hmc;
use crate::abi::Generation;
use card::{
    Checked, Env, Map, Pages, Pd, Refusal, Region, Regions, Registration, Rights, WindowType,
    within,
};

pub fn rights(bits: u8) -> Rights {
    Rights {
        local_read: bits & right::LOCAL_READ != 0,
        local_write: bits & right::LOCAL_WRITE != 0,
        remote_read: bits & right::REMOTE_READ != 0,
        remote_write: bits & right::REMOTE_WRITE != 0,
        bind: bits & right::BIND != 0,
    }
}

pub fn window_type(is_wide: bool) -> WindowType {
    if is_wide { WindowType::One } else { WindowType::Two }
}

/// How a region lies in its pages.
struct Span {
    base: u64,
    first_byte: u64,
    page_shift: u32,
    pages: u64,
}

impl Span {
    fn new(
        generation: Generation,
        va: u64,
        va_based: bool,
        length: u64,
        page_size: u8,
    ) -> Checked<Span> {
        // 4 KiB, 2 MiB, and in generation 2 also 1 GiB.
        let page_shift =
            12 + 9 * u32::from(within("page_size", page_size, 0..=1 + generation as u8)?);
        let first_byte = va % (1 << page_shift);
        let pages = (first_byte + length).div_ceil(1 << page_shift);
        Ok(Span { base: if va_based { va } else { 0 }, first_byte, page_shift, pages })
    }
}

/// What the card keeps of a region or a window beside the engine.
struct Entry {
    pd: Pd,
    is_region: bool,
    /// How many its list has, or may have.
    pages: u64,
}

pub struct Memory {
    capacity: Capacity,
    /// The regions and windows, by their indices.
    stags: Map<u32, Entry>,
    /// The sum of their pages. No two lists share a PBLE, so this bounds what the card copies.
    pages: u64,
}

impl Memory {
    pub fn new(capacity: Capacity) -> Memory {
        Memory { capacity, stags: Map::default(), pages: 0 }
    }

    /// Makes a window, or an invalid region for fast registration.
    pub fn allocate(&mut self, command: &control::Region, regions: &mut Regions) -> Checked {
        if !command.is_region {
            self.add(command, 0)?;
            regions.windows.create(command.stag.index(), command.pd, window_type(command.is_wide));
            return Ok(());
        }
        // Real cards take a length of 0 for all of memory.
        self.add(command, within("length", command.length, 1..=u64::MAX)?.div_ceil(PAGE))?;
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
        regions.insert(region);
        Ok(())
    }

    pub fn register(
        &mut self,
        command: &control::Region,
        hmc: &Hmc,
        regions: &mut Regions,
        env: &mut Env,
    ) -> Checked {
        within("is_region", command.is_region, true..=true)?;
        if command.length == 0
            && (command.va | command.address != 0 || command.list != control::LIST_NONE)
        {
            return Err(Refusal::bad(
                "`length` is 0, which opens all of memory, but the region has an address",
            ));
        }
        let span = Span::new(
            self.capacity.generation,
            command.va,
            command.va_based,
            command.length,
            command.page_size,
        )?;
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
        self.add(command, listed)?;
        regions.insert(region);
        Ok(())
    }

    fn add(&mut self, command: &control::Region, pages: u64) -> Checked {
        let index = within("STag index", command.stag.index(), 1..=u32::MAX >> 8)?;
        if self.stags.contains_key(&index) {
            return Err(Refusal::wrong_state(format_args!("STag index {index:#x} is in use")));
        }
        if self.stags.len() >= self.capacity.regions as usize
            || self.pages + pages > self.capacity.pages.into()
        {
            return Err(Refusal::bad("the card has no more regions, or pages for their lists"));
        }
        self.pages += pages;
        self.stags.insert(index, Entry { pd: command.pd, is_region: command.is_region, pages });
        Ok(())
    }

    pub fn free(&mut self, command: &control::Region, regions: &mut Regions) -> Checked {
        let index = command.stag.index();
        let stale = || Refusal::stale(format_args!("STag index {index:#x}"));
        let &Entry { pd, is_region, pages } = self.stags.get(&index).ok_or_else(stale)?;
        if (pd, is_region) != (command.pd, command.is_region) {
            let kind = if is_region { "region" } else { "window" };
            return Err(Refusal::bad(format_args!(
                "STag index {index:#x} is that of a {kind} in PD {pd}, unlike the command's"
            )));
        }
        self.pages -= pages;
        self.stags.swap_remove(&index);
        regions.remove(index);
        regions.windows.remove(index);
        Ok(())
    }

    /// What a fast registration says. The engine checks the rest, in the request's turn.
    pub fn registration(
        &self,
        wqe: &FastRegister,
        hmc: &Hmc,
        env: &mut Env,
    ) -> Checked<Registration> {
        let span =
            Span::new(self.capacity.generation, wqe.va, wqe.va_based, wqe.length, wqe.page_size)?;
        // The engine finds too short a list out of bounds.
        let count =
            span.pages.min(self.stags.get(&wqe.stag.index()).map_or(0, |entry| entry.pages));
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
