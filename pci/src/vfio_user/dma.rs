//! The client's memory, as far as it has mapped it for the device.

use rustix::fs::SealFlags;
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use vfio_bindings::bindings::vfio::{VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory};

/// With a guest IOMMU each page is a map of its own.
pub const MAX_MAPS: usize = 1 << 20;
const MAX_FILES: usize = 64;
const HUGETLBFS_MAGIC: u32 = 0x9584_58f6;

/// A file of the client's memory.
struct Backing {
    file: Arc<File>,
    /// None for a file that can shrink, as touching a mapping of it could then raise SIGBUS.
    mapping: Option<MmapRegion>,
}

/// Whether `file` has `len` bytes, and can never have fewer.
fn seal(file: &File, len: u64) -> bool {
    let _ = rustix::fs::fcntl_add_seals(file, SealFlags::SHRINK);
    let sealed =
        rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    // The length must be read again behind the seal.
    sealed && file.metadata().is_ok_and(|now| now.len() >= len)
}

fn is_on_huge_pages(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type as u32 == HUGETLBFS_MAGIC)
}

impl Backing {
    /// A file on huge pages is mapped even if it cannot be sealed, since it takes no `write`.
    fn open(file: File, len: u64) -> Backing {
        let file = Arc::new(file);
        let mut mapping = None;
        if seal(&file, len) || is_on_huge_pages(&file) {
            let whole = FileOffset::from_arc(file.clone(), 0);
            mapping = MmapRegion::from_file(whole, len as usize).ok();
        }
        Backing { file, mapping }
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        match &self.mapping {
            Some(mapping) => {
                mapping.get_slice(offset as usize, into.len()).ok()?.copy_to(into);
                Some(())
            }
            None => self.file.read_exact_at(into, offset).ok(),
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Option<()> {
        match &self.mapping {
            Some(mapping) => {
                mapping.get_slice(offset as usize, bytes.len()).ok()?.copy_from(bytes);
                Some(())
            }
            None if self.is_shorter_than(offset + bytes.len() as u64) => None,
            None => self.file.write_all_at(bytes, offset).ok(),
        }
    }

    fn is_shorter_than(&self, len: u64) -> bool {
        !self.file.metadata().is_ok_and(|now| now.len() >= len)
    }
}

struct Map {
    len: u64,
    flags: u32,
    backing: Rc<Backing>,
    offset: u64,
}

/// The client's memory. That on huge pages may be cut short under its mapping, so the process
/// must be ready to survive a SIGBUS.
#[derive(Default)]
pub struct Dma {
    maps: BTreeMap<u64, Map>,
    /// Each file is opened once, however many maps it has. Keyed by device, inode and length.
    files: BTreeMap<(u64, u64, u64), Weak<Backing>>,
}

impl Dma {
    /// Whether nothing is mapped.
    pub fn is_empty(&self) -> bool {
        self.maps.is_empty()
    }

    /// Whether a file is shorter now than it was when it was mapped.
    pub fn has_shrunk(&self) -> bool {
        self.files.iter().any(|(&(_, _, len), backing)| {
            backing.upgrade().is_some_and(|backing| backing.is_shorter_than(len))
        })
    }

    pub(super) fn map(
        &mut self,
        address: u64,
        len: u64,
        flags: u32,
        file: File,
        offset: u64,
    ) -> Result<(), Errno> {
        let metadata = file.metadata().map_err(|_| Errno::BADF)?;
        let end = address.checked_add(len).ok_or(Errno::INVAL)?;
        if len == 0
            || !metadata.is_file()
            || offset.checked_add(len).is_none_or(|last| last > metadata.len())
        {
            return Err(Errno::INVAL);
        }
        if self.maps.range(..end).next_back().is_some_and(|(start, map)| start + map.len > address)
        {
            return Err(Errno::EXIST);
        }
        self.files.retain(|_, backing| backing.strong_count() > 0);
        let key = (metadata.dev(), metadata.ino(), metadata.len());
        let known = self.files.get(&key).and_then(Weak::upgrade);
        if self.maps.len() >= MAX_MAPS || known.is_none() && self.files.len() >= MAX_FILES {
            return Err(Errno::NOSPC);
        }
        let backing = known.unwrap_or_else(|| Rc::new(Backing::open(file, metadata.len())));
        self.files.insert(key, Rc::downgrade(&backing));
        self.maps.insert(address, Map { len, flags, backing, offset });
        Ok(())
    }

    /// Drops every map that the range touches.
    pub(super) fn unmap(&mut self, address: u64, len: u64) {
        let end = address.saturating_add(len);
        while let Some((&start, _)) =
            self.maps.range(..end).next_back().filter(|(start, map)| *start + map.len > address)
        {
            self.maps.remove(&start);
        }
    }

    /// Calls `copy` for the part of the access that lies in each map.
    fn walk(
        &self,
        address: u64,
        len: usize,
        right: u32,
        mut copy: impl FnMut(&Backing, u64, Range<usize>) -> Option<()>,
    ) -> Option<()> {
        let mut done = 0;
        while done < len {
            let at = address.checked_add(done as u64)?;
            let (start, map) =
                self.maps.range(..=at).next_back().filter(|(_, map)| map.flags & right != 0)?;
            let room = map.len.checked_sub(at - start).filter(|&room| room > 0)?;
            let end = done + room.min((len - done) as u64) as usize;
            copy(&map.backing, map.offset + (at - start), done..end)?;
            done = end;
        }
        Some(())
    }

    /// `None` unless all of the range is mapped for reading.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.walk(address, into.len(), VFIO_DMA_MAP_FLAG_READ, |backing, offset, part| {
            backing.read(offset, &mut into[part])
        })
    }

    /// `None` unless all of the range is mapped for writing.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        // A driver that sees a generation bit must see the entry written before it.
        fence(Ordering::Release);
        self.walk(address, bytes.len(), VFIO_DMA_MAP_FLAG_WRITE, |backing, offset, part| {
            backing.write(offset, &bytes[part])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Mapping it takes no huge page yet, so this runs on a host that has none.
    #[test]
    fn a_file_on_huge_pages_is_mapped_though_it_cannot_be_sealed() {
        use rustix::fs::MemfdFlags;
        for (flags, is_mapped) in [(MemfdFlags::HUGETLB, true), (MemfdFlags::empty(), false)] {
            let file = File::from(rustix::fs::memfd_create("guest", flags).unwrap());
            file.set_len(1 << 30).unwrap();
            assert!(!seal(&file, 1 << 30));
            assert_eq!(Backing::open(file, 1 << 30).mapping.is_some(), is_mapped);
        }
    }

    /// Through the socket it would take ten times as long.
    #[test]
    fn there_are_1048576_maps_at_most() {
        let flags = rustix::fs::MemfdFlags::CLOEXEC;
        let (mut dma, file) =
            (Dma::default(), File::from(rustix::fs::memfd_create("guest", flags).unwrap()));
        file.set_len(1).unwrap();
        let mut map = |address| dma.map(address, 1, 0, file.try_clone().unwrap(), 0).err();
        assert_eq!((0..).find_map(|n| Some((n, map(n)?))), Some((1 << 20, Errno::NOSPC)));
    }
}
