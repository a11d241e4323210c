//! Memory regions: who may touch which bytes, and where those bytes are.

use super::VerbsError;
use crate::recent::Recent;
use crate::state::RegionState;
use crate::{Env, Map, Pd, Stag};

/// The accesses that a region allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    /// A Send or a Write may take its bytes from it.
    pub local_read: bool,
    /// A receive may lie in it.
    pub local_write: bool,
    /// The peer may read it.
    pub remote_read: bool,
    /// The peer may write it.
    pub remote_write: bool,
}

/// What verbs give a region that asks for nothing.
impl Default for Rights {
    fn default() -> Rights {
        Rights { local_read: true, local_write: false, remote_read: false, remote_write: false }
    }
}

impl Rights {
    /// Every right.
    pub const ALL: Rights =
        Rights { local_read: true, local_write: true, remote_read: true, remote_write: true };

    fn allow(self, access: Access) -> bool {
        match access {
            Access::LocalRead => self.local_read,
            Access::LocalWrite => self.local_write,
            Access::RemoteRead => self.remote_read,
            Access::RemoteWrite => self.remote_write,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
}

/// Where a region's page list is.
#[derive(Clone, Debug)]
pub enum Pages {
    /// There is none: the region is contiguous from this bus address.
    Contiguous(u64),
    /// These are the bus addresses of its pages.
    Own(Vec<u64>),
    /// In the card memory of [`Regions::store_pages`], from this index.
    Pooled(usize),
}

/// Memory that requests and peers name by its STag, from address `base` on.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its name, with the key that it has now.
    pub stag: Stag,
    /// The domain of the QPs that may use it.
    pub pd: Pd,
    /// False between an invalidation and the next fast registration.
    pub valid: bool,
    /// Whether it was made for fast registration, and so may be invalidated.
    pub reusable: bool,
    /// The accesses that it allows.
    pub rights: Rights,
    /// The address by which its first byte is named.
    pub base: u64,
    /// In bytes.
    pub len: u64,
    /// How far into its first page the region starts.
    pub first_byte: u64,
    /// The size of its pages, as a power of two.
    pub page_shift: u32,
    /// Where its pages are.
    pub pages: Pages,
}

/// What a fast registration says.
#[derive(Clone, Debug)]
pub struct Registration {
    /// The region's index, with its new key.
    pub stag: Stag,
    /// The accesses that it allows.
    pub rights: Rights,
    /// The address by which its first byte is named.
    pub base: u64,
    /// In bytes.
    pub len: u64,
    /// The size of its pages, as a power of two.
    pub page_shift: u32,
    /// Their bus addresses.
    pub pages: Vec<u64>,
}

/// A range of a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sge {
    /// The region.
    pub stag: Stag,
    /// The address of the first byte, as the region names it.
    pub offset: u64,
    /// In bytes.
    pub len: u32,
}

/// The QP on whose behalf memory is touched.
#[derive(Clone, Copy, Debug, Default)]
pub struct Owner {
    /// Its protection domain.
    pub pd: Pd,
    /// It may use STag 0 for plain bus addresses, and register memory.
    pub privileged: bool,
}

impl Stag {
    /// The STag without its key.
    pub fn index(self) -> u32 {
        self.0 >> 8
    }
}

impl Region {
    pub(super) fn state(&self) -> RegionState {
        let Rights { local_write, remote_read, remote_write, .. } = self.rights;
        let rights = [
            (local_write, "local-write"),
            (remote_read, "remote-read"),
            (remote_write, "remote-write"),
        ];
        let rights: Vec<_> = rights.iter().filter(|right| right.0).map(|right| right.1).collect();
        RegionState {
            stag: format!("{:#x}", self.stag.0),
            pd: self.pd.0,
            valid: self.valid,
            base: format!("{:#x}", self.base),
            length: self.len,
            rights: rights.join(","),
        }
    }
}

/// What STag 0 stands for.
static BUS: Region = Region {
    stag: Stag(0),
    pd: Pd(0),
    valid: true,
    reusable: false,
    rights: Rights { remote_read: false, remote_write: false, ..Rights::ALL },
    base: 0,
    len: u64::MAX,
    first_byte: 0,
    page_shift: 0,
    pages: Pages::Contiguous(0),
};

/// A node's regions, by their indices.
#[derive(Debug, Default)]
pub struct Regions {
    table: Map<u32, Region>,
    recent: Recent,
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
    fn find(&self, owner: Owner, stag: Stag, access: Access) -> Result<&Region, VerbsError> {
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

    /// The region, if `owner` may have this access to all of `range`.
    #[inline(always)]
    pub(crate) fn check(
        &self,
        owner: Owner,
        range: Sge,
        access: Access,
    ) -> Result<&Region, VerbsError> {
        let region = self.find(owner, range.stag, access)?;
        if !region.rights.allow(access) {
            return Err(VerbsError::NoRights);
        }
        let end = range.offset.checked_add(range.len.into()).ok_or(VerbsError::Wrap)?;
        if range.offset < region.base || end - region.base > region.len {
            return Err(VerbsError::OutOfBounds);
        }
        Ok(region)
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
        let region = self.check(owner, range, access)?;
        let len = u64::from(range.len);
        let mut done = 0;
        while done < len {
            let (address, room) = self
                .locate(region, range.offset - region.base + done, len - done)
                .ok_or(VerbsError::OutOfBounds)?;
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
        let region = self.table.get_mut(&stag.index()).ok_or(VerbsError::InvalidStag)?;
        if region.pd != owner.pd {
            return Err(VerbsError::WrongDomain);
        }
        if !region.reusable {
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
}
