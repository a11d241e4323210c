//! Registers memory regions. A long page list comes in several verbs.

use super::Amso;
use super::abi::verbs::{Page, Pbl, Register, RegisterReply, StagDealloc};
use super::abi::{limits, result};
use super::commands::{Answer, Failure, OrResult, Outcome};
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::layout::Layout;
use firmware::region::{Pages, Region, Rights};
use firmware::{Map, Pd, Stag};

const INDICES: u32 = 1 << 24;

#[derive(Default)]
pub struct Memory {
    /// The length of each region's whole page list.
    depths: Map<Stag, usize>,
    /// The sum of those.
    pages: usize,
    last_index: u32,
}

impl Memory {
    pub fn regions(&self) -> usize {
        self.depths.len()
    }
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

impl Amso {
    pub(super) fn register(&mut self, bytes: &[u8]) -> Outcome {
        let request: Register = parse(bytes)?;
        self.check_rnic(request.rnic_handle)?;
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

        let (memory, regions) = (&mut self.memory, self.cm.engine.regions());
        if memory.regions() >= limits::REGIONS || memory.pages + pbl_depth > limits::ALL_PAGES {
            return Ok(Answer::result(result::INSUFFICIENT_RESOURCES));
        }
        // Indices go round, so that a freed STag stays invalid for as long as can be.
        let index = loop {
            memory.last_index = memory.last_index % (INDICES - 1) + 1;
            if !regions.has_index(memory.last_index) {
                break memory.last_index;
            }
        };
        let stag = Stag(index << 8 | request.stag_key);
        memory.depths.insert(stag, pbl_depth);
        memory.pages += pbl_depth;
        let Register { local_write, remote_read, remote_write, .. } = request;
        regions.insert(Region {
            stag,
            pd: Pd(request.pd_id.swap_bytes()),
            valid: count == pbl_depth,
            // A peer may invalidate what it may use.
            reusable: remote_read || remote_write,
            rights: Rights { local_read: true, local_write, remote_read, remote_write },
            base: request.va,
            len: length,
            first_byte: fbo,
            page_shift: pbe_size.ilog2(),
            pages: Pages::Own(pages),
        });
        Ok(Answer::with(RegisterReply { result: result::OK, stag_index: stag }))
    }

    pub(super) fn add_pages(&mut self, bytes: &[u8]) -> Outcome {
        let request: Pbl = parse(bytes)?;
        self.check_rnic(request.rnic_handle)?;
        let stag = request.stag_index;
        let (Some(&depth), Some(Region { pages: Pages::Own(pages), valid, .. })) =
            (self.memory.depths.get(&stag), self.cm.engine.regions().get_mut(stag))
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
                self.drop_region(stag);
                Err(refusal.into())
            }
        }
    }

    pub(super) fn deregister(&mut self, request: &StagDealloc) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        self.drop_region(request.stag_index).ok_or_else(|| stale(request.stag_index))?;
        Ok(Answer::default())
    }

    fn drop_region(&mut self, stag: Stag) -> Option<Region> {
        self.memory.pages -= self.memory.depths.swap_remove(&stag)?;
        self.cm.engine.regions().remove(stag.index())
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
