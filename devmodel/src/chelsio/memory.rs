//! Writes to card memory: translation entries and page lists.

use super::T5;
use super::abi::limits::{PBL_MEMORY, STAG_MEMORY};
use super::abi::ri::{self, Data, MEMORY_UNIT, MemWrite, Tpte};
use super::ethernet::gather;
use super::ledger::{Origin, Resource};
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::layout::Layout;
use firmware::region::{Pages, Region, Rights};
use firmware::{Env, Stag};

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
    let (len, page_shift) = (entry.len_hi << 32 | entry.len_lo, ri::SMALLEST_PAGE_SHIFT + entry.ps);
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

impl T5 {
    pub(super) fn write_memory(&mut self, bytes: &[u8], origin: Origin, env: &mut Env) -> Checked {
        let request: MemWrite = parse(bytes)?;
        let rest = &bytes[MemWrite::SIZE..];
        let (data, mut content): (Data, _) = (parse(rest)?, Vec::new());
        match data.op {
            ri::DATA_DSGL => gather(rest, &mut content, MAX_WRITE, env)?,
            _ => content.extend(
                &rest[Data::SIZE..][..within("len", data.immdlen, 0..=rest.len() - Data::SIZE)?],
            ),
        }
        let regions = self.engine.regions();
        regions.pool_size = POOL;
        for (unit, bytes) in (request.addr..).zip(content.chunks_exact(MEMORY_UNIT)) {
            let address = (unit * MEMORY_UNIT) as u32;
            if STAG_MEMORY.contains(&address) {
                let (index, entry) =
                    ((address - STAG_MEMORY.start()) / MEMORY_UNIT as u32, parse::<Tpte>(bytes)?);
                regions.remove(index);
                self.ledger.remove(Resource::Region(index));
                if entry.valid {
                    regions.insert(region(index, entry));
                    self.ledger.add(Resource::Region(index), origin);
                }
            } else if PBL_MEMORY.contains(&address) {
                let first = (address - PBL_MEMORY.start()) as usize / ADDRESS;
                _ = regions.store_pages(first, &Vec::from_iter(addresses(bytes)));
            } else {
                return Err(Refusal::bad(format_args!(
                    "`addr` {address:#x} is in neither the STAG nor the PBL range"
                )));
            }
        }
        Ok(())
    }
}
