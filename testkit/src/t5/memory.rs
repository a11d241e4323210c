//! Translation entries and page lists, which the driver places in card memory.

use super::T5;
use super::rings::seal;
use crate::bus::{Ranges, pages};
use crate::verbs::Result;
use chelsio_t5::abi::limits::{PBL_MEMORY, STAG_MEMORY};
use chelsio_t5::abi::ri::{self, Data, MEMORY_UNIT, MemWrite, Tpte};
use chelsio_t5::abi::{formats, sge};
use firmware::layout::Layout;
use firmware::verbs::Rights;
use firmware::{Map, Pd, Stag};

const INLINE_BYTES: usize = 96;
const PAGES_PER_UNIT: usize = MEMORY_UNIT / 8;

pub struct Stags {
    indices: Ranges,
    pool: Ranges,
    /// Where each region's list starts in the pool.
    lists: Map<u32, u64>,
    key: u8,
}

impl Default for Stags {
    fn default() -> Self {
        Stags { indices: Ranges::from(1), pool: Ranges::default(), lists: Map::default(), key: 0 }
    }
}

pub fn permissions(rights: Rights) -> u8 {
    let bit = |has, bit| if has { bit } else { 0 };
    bit(rights.local_read, ri::LOCAL_READ)
        | bit(rights.local_write, ri::LOCAL_WRITE)
        | bit(rights.remote_read, ri::REMOTE_READ)
        | bit(rights.remote_write, ri::REMOTE_WRITE)
}

pub fn memory_write(address: usize, bytes: &[u8]) -> Vec<u8> {
    let header = MemWrite { dlen: bytes.len() / MEMORY_UNIT, addr: address / MEMORY_UNIT };
    let data = Data { op: ri::DATA_IMMD, nsge: 0, immdlen: bytes.len() };
    let mut request = seal(sge::ULPTX_WR, [&header.to_vec(), &data.to_vec(), bytes].concat());
    let ulp_len16 = request.len() / 16 - 1;
    ri::MemWriteRest { ulp_len16, ..Layout::zero() }.store(&mut request);
    formats::MEMORY_COMMAND.set(&mut request, 3);
    request
}

impl T5 {
    pub(super) fn write_region(
        &mut self,
        pd: Pd,
        va: u64,
        len: u32,
        rights: Rights,
    ) -> Result<Stag> {
        let (perm, len_lo) = (permissions(rights), len.into());
        let entry =
            Tpte { stagstate: true, pdid: pd, perm, va_based: true, len_lo, va, ..Tpte::zero() };
        self.add_entry(entry, pages(va, len_lo).collect())
    }

    /// An STag for fast registrations of up to `pages` pages.
    pub fn allocate_stag(&mut self, pd: Pd, pages: usize) -> Result<Stag> {
        self.add_entry(Tpte { pdid: pd, va_based: true, ..Tpte::zero() }, vec![0; pages])
    }

    fn add_entry(&mut self, entry: Tpte, mut pages: Vec<u64>) -> Result<Stag> {
        pages.resize(pages.len().max(1).next_multiple_of(PAGES_PER_UNIT), 0);
        let (index, first) =
            (self.stags.indices.take(1) as u32, self.stags.pool.take(pages.len() as u64));
        self.stags.lists.insert(index, first);
        self.stags.key = self.stags.key.wrapping_add(1);
        let list: Vec<u8> = pages.into_iter().flat_map(u64::to_be_bytes).collect();
        let start = *PBL_MEMORY.start() as usize + first as usize * 8;
        for (address, part) in (start..).step_by(INLINE_BYTES).zip(list.chunks(INLINE_BYTES)) {
            self.control.send(&mut *self.bus, &memory_write(address, part))?;
        }
        let stagkey = self.stags.key.into();
        self.write_entry(index, Tpte { valid: true, stagkey, pbladdr: first as usize, ..entry })?;
        Ok(Stag(index << 8 | stagkey))
    }

    fn write_entry(&mut self, index: u32, entry: Tpte) -> Result {
        self.call(memory_write(
            *STAG_MEMORY.start() as usize + index as usize * Tpte::SIZE,
            &entry.to_vec(),
        ))
    }

    pub(super) fn clear_region(&mut self, stag: Stag) -> Result {
        self.write_entry(stag.index(), Tpte::zero())?;
        self.stags.indices.give_back(stag.index().into());
        self.stags.pool.give_back(self.stags.lists.swap_remove(&stag.index()).expect("a region"));
        Ok(())
    }
}
