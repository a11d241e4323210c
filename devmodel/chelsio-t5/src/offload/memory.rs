//! Card memory: translation entries and page lists.

use super::ledger::{Ledger, Resource};
use crate::abi::ri::{self, Data, MEMORY_UNIT, MemWrite, PAGE_ADDRESS, Tpte};
use crate::abi::{Iq, formats};
use crate::capacity::Capacity;
use crate::rings::{Ingress, gather};
use card::{
    Checked, Env, Layout, Map, Origin, Pages, Refusal, Region, Regions, Rights, Stag, parse, within,
};
use std::ops::RangeInclusive;

/// The most that one request writes.
const MAX_WRITE: usize = 1024;

/// What the permission bits of an entry or a fast registration allow.
pub fn rights(bits: u8) -> Rights {
    let has = |bit| bits & bit != 0;
    Rights {
        local_read: has(ri::LOCAL_READ),
        local_write: has(ri::LOCAL_WRITE),
        remote_read: has(ri::REMOTE_READ),
        remote_write: has(ri::REMOTE_WRITE),
        bind: false,
    }
}

fn permissions(rights: Rights) -> u8 {
    let bit = |has, bit| if has { bit } else { 0 };
    bit(rights.local_read, ri::LOCAL_READ)
        | bit(rights.local_write, ri::LOCAL_WRITE)
        | bit(rights.remote_read, ri::REMOTE_READ)
        | bit(rights.remote_write, ri::REMOTE_WRITE)
}

/// The pages of a page list.
pub fn addresses(list: &[u8]) -> impl Iterator<Item = u64> {
    list.as_chunks().0.iter().map(|address| u64::from_be_bytes(*address))
}

fn region(index: u32, entry: Tpte) -> Region {
    let len = entry.len_hi << 32 | entry.len_lo;
    let page_shift = ri::SMALLEST_PAGE_SHIFT + entry.ps;
    Region {
        stag: Stag(index << 8 | entry.stagkey),
        pd: entry.pdid,
        valid: entry.stagstate,
        reusable: !entry.stagstate,
        rights: rights(entry.perm),
        base: if entry.va_based { entry.va } else { 0 },
        len,
        first_byte: entry.va % (1 << page_shift),
        page_shift,
        // The longest length marks a region of plain bus addresses. An empty region has it too, and no rights.
        pages: if len == u64::MAX {
            Pages::Contiguous(entry.va)
        } else {
            Pages::Pooled(entry.pbladdr)
        },
    }
}

/// What a request writes: it has the bytes inline, or points at them. For that its `fid` must name a queue.
fn content(behind_header: &[u8], fid: Checked<Iq>, env: &mut Env) -> Checked<Vec<u8>> {
    let data: Data = parse(behind_header)?;
    if data.op == ri::DATA_DSGL {
        fid?;
        let mut content = Vec::new();
        gather(behind_header, &mut content, MAX_WRITE, env)?;
        return Ok(content);
    }
    let inline = &behind_header[Data::SIZE..];
    Ok(inline[..within("len", data.immdlen, 0..=inline.len())?].to_vec())
}

/// A translation entry as the driver wrote it.
struct Written {
    entry: Tpte,
    origin: Origin,
}

/// The engine's [`Regions`] hold what is in force, which work requests and the peer change too.
pub struct Memory {
    /// By their index.
    entries: Map<u32, Written>,
    stag_range: RangeInclusive<u32>,
    pbl_range: RangeInclusive<u32>,
}

impl Memory {
    pub fn new(capacity: &Capacity) -> Memory {
        Memory {
            entries: Map::default(),
            stag_range: capacity.stag_memory.clone(),
            pbl_range: capacity.pbl_memory.clone(),
        }
    }

    /// The index of the translation entry at an address.
    fn index_at(&self, address: u32) -> Option<u32> {
        let is_entry = self.stag_range.contains(&address);
        is_entry.then(|| (address - self.stag_range.start()) / Tpte::SIZE as u32)
    }

    /// Carries out an `FW_ULPTX_WR`.
    pub fn write(
        &mut self,
        request: &[u8],
        origin: Origin,
        ingress: &Ingress,
        regions: &mut Regions,
        env: &mut Env,
    ) -> Checked {
        let MemWrite { addr: first_unit, dlen } = parse(request)?;
        let ri::MemWriteRest { fid, ulp_len16 } = parse(request)?;
        let behind_header = request.len() / 16 - 1;
        within("len16", ulp_len16, behind_header..=behind_header)?;
        let content = content(&request[MemWrite::SIZE..], ingress.check(fid), env)?;
        // The field has no room for the longest write's last bit.
        if content.len() % MAX_WRITE != dlen * MEMORY_UNIT {
            return Err(Refusal::bad(format_args!(
                "`dlen` is {dlen} units, and its data have {} bytes",
                content.len()
            )));
        }
        let pbl_bytes = (self.pbl_range.end() - self.pbl_range.start() + 1) as usize;
        regions.pool_size = pbl_bytes.next_multiple_of(MEMORY_UNIT) / PAGE_ADDRESS;
        for (unit, bytes) in (first_unit..).zip(content.chunks_exact(MEMORY_UNIT)) {
            let address = (unit * MEMORY_UNIT) as u32;
            if let Some(index) = self.index_at(address) {
                formats::ENTRY.check(bytes)?;
                self.write_entry(index, parse(bytes)?, origin, regions);
            } else if self.pbl_range.contains(&address) {
                let first = (address - self.pbl_range.start()) as usize / PAGE_ADDRESS;
                // The pool is as large as the range, so they fit.
                _ = regions.store_pages(first, &Vec::from_iter(addresses(bytes)));
            } else {
                return Err(Refusal::bad(format_args!(
                    "`addr` {address:#x} is in neither the STAG nor the PBL range"
                )));
            }
        }
        Ok(())
    }

    fn write_entry(&mut self, index: u32, entry: Tpte, origin: Origin, regions: &mut Regions) {
        regions.remove(index);
        self.entries.swap_remove(&index);
        if entry.valid {
            regions.insert(region(index, entry));
            self.entries.insert(index, Written { entry, origin });
        }
    }

    /// The word at an aligned address. `None` unless it is part of a region's translation entry.
    pub fn read(&self, address: u32, regions: &Regions) -> Option<[u8; 4]> {
        let index = self.index_at(address)?;
        let written = self.entries.get(&index)?.entry;
        let region = regions.at(index)?;
        let entry = Tpte {
            stagkey: region.stag.0 & 0xff,
            stagstate: region.valid,
            perm: permissions(region.rights),
            ps: region.page_shift - ri::SMALLEST_PAGE_SHIFT,
            va: if written.va_based { region.base } else { written.va },
            len_lo: region.len & u64::from(u32::MAX),
            len_hi: region.len >> 32,
            ..written
        };
        entry.to_vec()[address as usize % Tpte::SIZE..].first_chunk().copied()
    }

    pub fn clear(&mut self, regions: &mut Regions) {
        self.entries.clear();
        *regions = Regions::default();
    }

    /// How many regions there are.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (index, written) in &self.entries {
            ledger.add(Resource::Region(*index), written.origin);
        }
    }
}
