//! A node's table of regions and windows, through which every access to memory goes.

use super::VerbsError;
use super::region::{Access, BUS, Owner, Pages, Region, Registration, Sge, place};
use super::window::{Bind, WindowType, Windows};
use crate::recent::Recent;
use crate::{Env, Map, Stag};

/// A node's regions, by their indices.
#[derive(Debug, Default)]
pub struct Regions {
    table: Map<u32, Region>,
    recent: Recent,
    /// The memory windows. Their indices and those of the regions are one space.
    pub windows: Windows,
    /// Page lists in card memory that the driver manages, as far as it has written them.
    pool: Vec<u64>,
    /// How many pages that memory has room for.
    pub pool_size: usize,
}

impl Regions {
    /// Replaces whatever has the same index.
    pub fn insert(&mut self, region: Region) {
        self.table.insert(region.stag.index(), region);
    }

    /// No access to the region follows.
    pub fn remove(&mut self, index: u32) -> Option<Region> {
        self.table.swap_remove(&index)
    }

    /// The region with this index and this key.
    pub fn get_mut(&mut self, stag: Stag) -> Option<&mut Region> {
        self.table.get_mut(&stag.index()).filter(|region| region.stag == stag)
    }

    /// The region with this index, valid or not.
    pub fn at(&self, index: u32) -> Option<&Region> {
        self.table.get(&index)
    }

    /// Whether a region has this index, valid or not.
    pub fn has_index(&self, index: u32) -> bool {
        self.table.contains_key(&index)
    }

    /// All regions, valid or not.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Region> {
        self.table.values()
    }

    /// Writes pages into card memory from index `first`.
    pub fn store_pages(&mut self, first: usize, pages: &[u64]) -> Result<(), VerbsError> {
        let end = first.saturating_add(pages.len());
        if end > self.pool_size {
            return Err(VerbsError::OutOfBounds);
        }
        self.pool.resize(end.max(self.pool.len()), 0);
        self.pool[first..end].copy_from_slice(pages);
        Ok(())
    }

    /// The valid region that `owner` means by `stag`.
    #[inline(always)]
    pub(super) fn find(
        &self,
        owner: Owner,
        stag: Stag,
        access: Access,
    ) -> Result<&Region, VerbsError> {
        if stag == BUS.stag {
            let local = matches!(access, Access::LocalRead | Access::LocalWrite);
            return if local && owner.privileged { Ok(&BUS) } else { Err(VerbsError::InvalidStag) };
        }
        let place = self.recent.find(&self.table, &stag.index()).ok_or(VerbsError::InvalidStag)?;
        let region = &self.table[place];
        if region.stag != stag || !region.valid {
            return Err(VerbsError::InvalidStag);
        }
        if region.pd != owner.pd {
            return Err(VerbsError::WrongDomain);
        }
        Ok(region)
    }

    /// The region and the place in it at which `range` starts, if `owner` may have this access to all of that.
    #[inline(always)]
    pub(crate) fn check(
        &self,
        owner: Owner,
        range: Sge,
        access: Access,
    ) -> Result<(&Region, u64), VerbsError> {
        let region = match self.find(owner, range.stag, access) {
            Ok(region) => region,
            Err(VerbsError::InvalidStag) => return self.check_window(owner, range, access),
            Err(error) => return Err(error),
        };
        if !region.rights.allow(access) {
            return Err(VerbsError::NoRights);
        }
        Ok((region, place(range.offset, range.len.into(), region.base, region.len)?))
    }

    #[inline(always)]
    pub(crate) fn read(
        &self,
        owner: Owner,
        range: Sge,
        access: Access,
        into: &mut [u8],
        env: &mut Env,
    ) -> Result<(), VerbsError> {
        self.walk(owner, range, access, |address, part| {
            env.read(address, &mut into[part], "a memory region")
        })
    }

    #[inline(always)]
    pub(crate) fn write(
        &self,
        owner: Owner,
        range: Sge,
        access: Access,
        bytes: &[u8],
        env: &mut Env,
    ) -> Result<(), VerbsError> {
        self.walk(owner, range, access, |address, part| {
            env.write(address, &bytes[part], "a memory region")
        })
    }

    /// Calls `copy` with each contiguous run of `range`. An empty range is not checked (RFC 5041 section 7.1).
    #[inline(always)]
    fn walk(
        &self,
        owner: Owner,
        range: Sge,
        access: Access,
        mut copy: impl FnMut(u64, std::ops::Range<usize>) -> bool,
    ) -> Result<(), VerbsError> {
        if range.len == 0 {
            return Ok(());
        }
        let (region, start) = self.check(owner, range, access)?;
        let len = u64::from(range.len);
        let mut done = 0;
        while done < len {
            let (address, room) =
                self.locate(region, start + done, len - done).ok_or(VerbsError::OutOfBounds)?;
            let end = done + room.min(len - done);
            if !copy(address, done as usize..end as usize) {
                return Err(VerbsError::Dma);
            }
            done = end;
        }
        Ok(())
    }

    /// The bus address of byte `at` of a region, and how many bytes are contiguous from there.
    /// It looks no further than `wanted` bytes.
    #[inline(always)]
    fn locate(&self, region: &Region, at: u64, wanted: u64) -> Option<(u64, u64)> {
        let pages = match &region.pages {
            Pages::Contiguous(start) => return Some((start.checked_add(at)?, u64::MAX)),
            Pages::Own(pages) => pages,
            Pages::Pooled(first) => self.pool.get(*first..)?,
        };
        let at = at.checked_add(region.first_byte)?;
        let size = 1u64.checked_shl(region.page_shift)?;
        let (first, later) =
            pages.get(usize::try_from(at >> region.page_shift).ok()?..)?.split_first()?;
        let within = at & (size - 1);
        let address = first.checked_add(within)?;
        let mut room = size - within;
        for &page in later {
            if room >= wanted || address.checked_add(room) != Some(page) {
                break;
            }
            room = room.saturating_add(size);
        }
        Some((address, room))
    }

    pub(crate) fn invalidate(&mut self, owner: Owner, stag: Stag) -> Result<(), VerbsError> {
        if self.windows.has(stag.index()) {
            return self.windows.invalidate(owner, stag);
        }
        let region = self.table.get_mut(&stag.index()).ok_or(VerbsError::InvalidStag)?;
        if region.pd != owner.pd {
            return Err(VerbsError::WrongDomain);
        }
        if !region.reusable || self.windows.are_bound_to(stag.index()) {
            return Err(VerbsError::CannotInvalidate);
        }
        if region.valid && region.stag != stag {
            return Err(VerbsError::InvalidStag);
        }
        region.valid = false;
        Ok(())
    }

    pub(crate) fn register(&mut self, owner: Owner, new: &Registration) -> Result<(), VerbsError> {
        let Some(&Region { reusable: true, valid, pd, ref pages, .. }) =
            self.table.get(&new.stag.index())
        else {
            return Err(VerbsError::InvalidStag);
        };
        if !owner.privileged {
            return Err(VerbsError::NoRights);
        }
        if pd != owner.pd {
            return Err(VerbsError::WrongDomain);
        }
        if valid {
            return Err(VerbsError::StillValid);
        }
        let size = 1u64.checked_shl(new.page_shift).ok_or(VerbsError::BadRequest)?;
        let first_byte = new.base % size;
        if new.len.saturating_add(first_byte).div_ceil(size) > new.pages.len() as u64 {
            return Err(VerbsError::OutOfBounds);
        }
        let pages = match *pages {
            Pages::Pooled(first) => {
                self.store_pages(first, &new.pages)?;
                Pages::Pooled(first)
            }
            _ => Pages::Own(new.pages.clone()),
        };
        self.insert(Region {
            stag: new.stag,
            pd,
            valid: true,
            reusable: true,
            rights: new.rights,
            base: new.base,
            len: new.len,
            first_byte,
            page_shift: new.page_shift,
            pages,
        });
        Ok(())
    }

    pub(crate) fn bind(&mut self, owner: Owner, bind: &Bind) -> Result<(), VerbsError> {
        let (index, window) = (bind.window.index(), self.windows.find(owner, bind.window)?);
        match (window.r#type, bind.r#type) {
            (WindowType::One, WindowType::One) if !bind.zero_based => {}
            (WindowType::Two, WindowType::Two) if window.bound.is_some() => {
                return Err(VerbsError::StillValid);
            }
            (WindowType::Two, WindowType::Two) => {}
            _ => return Err(VerbsError::BadRequest),
        }
        if bind.r#type == WindowType::One && bind.len == 0 {
            self.windows.unbind(index);
            return Ok(());
        }
        let region = self.find(owner, bind.region, Access::RemoteRead)?;
        if !region.rights.bind || bind.rights.remote_write && !region.rights.local_write {
            return Err(VerbsError::NoRights);
        }
        place(bind.offset, bind.len, region.base, region.len)?;
        self.windows.unbind(index);
        self.windows.table[&index].bound = Some((bind.clone(), owner.qp));
        self.windows.by_region.insert((bind.region.index(), index));
        Ok(())
    }

    /// As [`Regions::check`], for an STag that is no region's.
    #[cold]
    fn check_window(
        &self,
        owner: Owner,
        range: Sge,
        access: Access,
    ) -> Result<(&Region, u64), VerbsError> {
        let is_remote = matches!(access, Access::RemoteRead | Access::RemoteWrite);
        let bind = match &self.windows.find(owner, range.stag)?.bound {
            Some((bind, _)) if is_remote && bind.window == range.stag => bind,
            _ => return Err(VerbsError::InvalidStag),
        };
        if !bind.rights.allow(access) {
            return Err(VerbsError::NoRights);
        }
        let base = if bind.zero_based { 0 } else { bind.offset };
        let start = bind.offset + place(range.offset, range.len.into(), base, bind.len)?;
        let region = self.find(owner, bind.region, access)?;
        Ok((region, place(start, range.len.into(), region.base, region.len)?))
    }
}
