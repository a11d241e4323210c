//! Card memory: translation entries and page lists.

use super::ledger::{Ledger, Origin, Resource};
use crate::chelsio::abi::limits::{PBL_MEMORY, STAG_MEMORY};
use crate::chelsio::abi::ri::{self, Data, MEMORY_UNIT, MemWrite, Tpte};
use crate::chelsio::rings::gather;
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::layout::Layout;
use firmware::region::{Pages, Region, Regions, Rights};
use firmware::{Env, Map, Stag};

const ADDRESS: usize = 8;
const POOL: usize = (*PBL_MEMORY.end() - *PBL_MEMORY.start() + 1) as usize / ADDRESS;
/// The most that one request writes.
const MAX_WRITE: usize = 1024;

pub fn rights(bits: u8) -> Rights {
    let has = |bit| bits & bit != 0;
    Rights {
        local_read: true,
        local_write: has(ri::LOCAL_WRITE),
        remote_read: has(ri::REMOTE_READ),
        remote_write: has(ri::REMOTE_WRITE),
    }
}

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
        // The longest length marks a region of plain bus addresses.
        pages: if len == u64::MAX {
            Pages::Contiguous(entry.va)
        } else {
            Pages::Pooled(entry.pbladdr)
        },
    }
}

/// What a request writes: it has the bytes inline, or points at them.
fn content(behind_header: &[u8], env: &mut Env) -> Checked<Vec<u8>> {
    let data: Data = parse(behind_header)?;
    if data.op == ri::DATA_DSGL {
        let mut content = Vec::new();
        gather(behind_header, &mut content, MAX_WRITE, env)?;
        return Ok(content);
    }
    let inline = &behind_header[Data::SIZE..];
    Ok(inline[..within("len", data.immdlen, 0..=inline.len())?].to_vec())
}

/// The engine's [`Regions`] hold the contents. This is what made each entry, by its index.
#[derive(Default)]
pub struct Memory(Map<u32, Origin>);

impl Memory {
    /// Carries out an `FW_ULPTX_WR`.
    pub fn write(
        &mut self,
        request: &[u8],
        origin: Origin,
        regions: &mut Regions,
        env: &mut Env,
    ) -> Checked {
        let MemWrite { addr: first_unit, .. } = parse(request)?;
        let content = content(&request[MemWrite::SIZE..], env)?;
        regions.pool_size = POOL;
        for (unit, bytes) in (first_unit..).zip(content.chunks_exact(MEMORY_UNIT)) {
            let address = (unit * MEMORY_UNIT) as u32;
            if STAG_MEMORY.contains(&address) {
                let index = (address - STAG_MEMORY.start()) / MEMORY_UNIT as u32;
                self.write_entry(index, parse(bytes)?, origin, regions);
            } else if PBL_MEMORY.contains(&address) {
                let first = (address - PBL_MEMORY.start()) as usize / ADDRESS;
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
        self.0.swap_remove(&index);
        if entry.valid {
            regions.insert(region(index, entry));
            self.0.insert(index, origin);
        }
    }

    pub fn clear(&mut self, regions: &mut Regions) {
        self.0.clear();
        *regions = Regions::default();
    }

    /// How many regions there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (index, origin) in &self.0 {
            ledger.add(Resource::Region(*index), *origin);
        }
    }
}
