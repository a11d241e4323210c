//! Registers memory regions. A long page list comes in several verbs.

use super::abi::verbs::{NSMR_REGISTER, Page, Pbl, Register, RegisterReply, StagDealloc};
use super::abi::{limits, result};
use super::answer::{Answer, Failure, OrResult, Outcome};
use super::capacity::Capacity;
use super::ledger::{Ledger, Resource, made_by};
use card::{
    Checked, Layout, Map, Pages, Pd, Refusal, Region, Regions, Rights, Stag, Time, parse, within,
};

const INDICES: u32 = 1 << 24;

/// What the card keeps of a region beside the engine.
struct Entry {
    /// The length of its whole page list.
    depth: usize,
    made: Time,
}

pub struct Memory {
    entries: Map<Stag, Entry>,
    /// The sum of their depths.
    pages: usize,
    last_index: u32,
    capacity: Capacity,
}

fn page_list(bytes: &[u8], count: usize) -> Checked<Vec<u64>> {
    within("addrs_length", count, 0..=bytes.len() / Page::SIZE)?;
    // `c2_reg_phys_mr` works addresses out in an `int`, which extends the sign from 2 GiB up.
    let mend = |address: u64| if !address >> 31 == 0 { (address as u32).into() } else { address };
    Ok(Page::array(bytes, count).into_iter().flatten().map(|page| mend(page.address)).collect())
}

fn stale(stag: Stag) -> Failure {
    Failure(result::INVALID_STAG_INDEX, Refusal::stale(format_args!("STag {:#x}", stag.0)))
}

impl Memory {
    pub fn new(capacity: Capacity) -> Memory {
        Memory { entries: Map::default(), pages: 0, last_index: 0, capacity }
    }

    pub fn register(&mut self, bytes: &[u8], regions: &mut Regions, now: Time) -> Outcome {
        let request: Register = parse(bytes)?;
        let Register { pbl_depth, pbe_size, fbo, length, .. } = request;
        within("pbl_depth", pbl_depth, 1..=limits::REGION_PAGES).or_result(result::PBL_TOO_BIG)?;
        if !pbe_size.is_power_of_two() {
            let why = format_args!("`pbe_size` is {pbe_size}, and must be a power of two");
            return Err(Failure(result::INVALID_PAGE_SIZE, Refusal::bad(why)));
        }
        within("fbo", fbo, 0..=pbe_size - 1).or_result(result::INVALID_FBO)?;
        within("length", length, 0..=pbl_depth as u64 * pbe_size - fbo)
            .or_result(result::INVALID_LENGTH)?;
        let least = if request.pbl_complete { pbl_depth } else { 0 };
        let count = within("addrs_length", request.addrs_length, least..=pbl_depth)?;
        let pages = page_list(&bytes[Register::SIZE..], count)?;

        if self.count() >= self.capacity.regions || self.pages + pbl_depth > self.capacity.pages {
            return Ok(Answer::result(result::INSUFFICIENT_RESOURCES));
        }
        // Indices go round, so that a freed STag stays invalid for as long as can be.
        let index = loop {
            self.last_index = self.last_index % (INDICES - 1) + 1;
            if !regions.has_index(self.last_index) {
                break self.last_index;
            }
        };
        let stag = Stag(index << 8 | request.stag_key);
        self.entries.insert(stag, Entry { depth: pbl_depth, made: now });
        self.pages += pbl_depth;
        let Register { local_write, remote_read, remote_write, .. } = request;
        regions.insert(Region {
            stag,
            pd: Pd(request.pd_id.swap_bytes()),
            valid: count == pbl_depth,
            // A peer may invalidate what it may use.
            reusable: remote_read || remote_write,
            // The driver asks for local reads of every region.
            rights: Rights {
                local_read: true,
                local_write,
                remote_read,
                remote_write,
                bind: false,
            },
            base: request.va,
            len: length,
            first_byte: fbo,
            page_shift: pbe_size.ilog2(),
            pages: Pages::Own(pages),
        });
        Ok(Answer::with(RegisterReply { result: result::OK, stag_index: stag }))
    }

    pub fn add_pages(&mut self, bytes: &[u8], regions: &mut Regions) -> Outcome {
        let request: Pbl = parse(bytes)?;
        let stag = request.stag_index;
        let (Some(&Entry { depth, .. }), Some(Region { pages: Pages::Own(pages), valid, .. })) =
            (self.entries.get(&stag), regions.get_mut(stag))
        else {
            return Err(stale(stag));
        };
        let missing = depth - pages.len();
        if missing == 0 {
            return Err(Refusal::wrong_state("the region has all its pages").into());
        }
        let least = if request.pbl_complete { missing } else { 0 };
        let more = within("addrs_length", request.addrs_length, least..=missing)
            .and_then(|count| page_list(&bytes[Pbl::SIZE..], count));
        match more {
            Ok(more) => {
                pages.extend(more);
                *valid = pages.len() == depth;
                Ok(Answer::default())
            }
            // The driver does not free an STag whose registration has failed.
            Err(refusal) => {
                self.remove(stag, regions);
                Err(refusal.into())
            }
        }
    }

    pub fn deregister(&mut self, request: &StagDealloc, regions: &mut Regions) -> Outcome {
        self.remove(request.stag_index, regions).ok_or_else(|| stale(request.stag_index))?;
        Ok(Answer::default())
    }

    fn remove(&mut self, stag: Stag, regions: &mut Regions) -> Option<Region> {
        self.pages -= self.entries.swap_remove(&stag)?.depth;
        regions.remove(stag.index())
    }

    /// Drops every region.
    pub fn clear(&mut self, regions: &mut Regions) {
        *regions = Regions::default();
        *self = Memory::new(self.capacity);
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (stag, entry) in &self.entries {
            ledger.add(Resource::Region(*stag), made_by(NSMR_REGISTER, entry.made));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sign_extended_page_addresses_are_mended() {
        let sent = [0xffff_ffff_8000_8000u64, 0x7fff_8000, 0x1_8000_0000];
        let pages = page_list(&sent.map(u64::to_be_bytes).concat(), 3).ok();
        assert_eq!(pages, Some(vec![0x8000_8000, 0x7fff_8000, 0x1_8000_0000]));
    }
}
