//! Memory regions: who may touch which bytes, and where those bytes are.

use super::VerbsError;
use crate::state::RegionState;
use crate::{Pd, QpId, Stag};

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
    /// Memory windows may be bound to it.
    pub bind: bool,
}

/// What verbs give a region that asks for nothing.
impl Default for Rights {
    fn default() -> Rights {
        Rights {
            local_read: true,
            local_write: false,
            remote_read: false,
            remote_write: false,
            bind: false,
        }
    }
}

impl Rights {
    /// Every right.
    pub const ALL: Rights = Rights {
        local_read: true,
        local_write: true,
        remote_read: true,
        remote_write: true,
        bind: true,
    };

    pub(super) fn allow(self, access: Access) -> bool {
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
    /// In the card memory of [`super::Regions::store_pages`], from this index.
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
    /// [`Verbs`](super::Verbs) fills it in.
    pub(super) qp: QpId,
}

impl Owner {
    /// A QP of the domain `pd`.
    pub fn new(pd: Pd, privileged: bool) -> Owner {
        Owner { pd, privileged, qp: QpId::default() }
    }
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

/// How far `offset` is into the `size` bytes from `base`, if `len` bytes from there are all among those.
#[inline(always)]
pub(super) fn place(offset: u64, len: u64, base: u64, size: u64) -> Result<u64, VerbsError> {
    let end = offset.checked_add(len).ok_or(VerbsError::Wrap)?;
    if offset < base || end - base > size {
        return Err(VerbsError::OutOfBounds);
    }
    Ok(offset - base)
}

/// What STag 0 stands for.
pub(super) static BUS: Region = Region {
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
