//! The memory that the driver lends the card for its objects (HMC). Only page lists are read there.

use super::abi::control::{self, FpmCommit, FpmQuery, Segment, UpdateSds};
use super::abi::{CEQS, Generation, PAGE, second};
use super::capacity::Capacity;
use super::ring::Backing;
use crate::ring::Ring;
use card::{Checked, Env, Layout, Map, Refusal, parse, within};

const SEGMENT: u64 = 2 << 20;
const SEGMENTS: u32 = 64;
/// The first segment is for all that the card never looks at.
const PBLE_BASE: u64 = SEGMENT;
/// The size of an entry of a page list (PBLE).
const PBLE: u64 = 8;
const PBLES_PER_PAGE: u64 = PAGE / PBLE;
/// The driver halves the QPs until each has room for so many Reads, by generation.
const READS_PER_QP: [u32; 2] = [128, 512];

/// Reads a structure that a command points at.
pub fn fetch<L: Layout>(address: u64, what: &str, env: &mut Env) -> Checked<L> {
    let mut bytes = vec![0; L::SIZE];
    Refusal::unless_read(address, &mut bytes, what, env)?;
    parse(&bytes)
}

pub struct Hmc {
    capacity: Capacity,
    /// The valid ones.
    segments: Map<u32, Segment>,
}

impl Hmc {
    pub fn new(capacity: Capacity) -> Hmc {
        Hmc { capacity, segments: Map::default() }
    }

    /// Tells the driver what the card can have.
    pub fn query(&self, buffer: u64, env: &mut Env) {
        let Capacity { generation, qps, cqs, regions, pages, neighbours } = self.capacity;
        let [groups, handles] = if generation == Generation::Second {
            [second::GROUPS, second::HANDLES]
        } else {
            [0, 0]
        };
        let answer = FpmQuery {
            segments: SEGMENTS,
            qps,
            cqs,
            hash_entries: qps,
            neighbours,
            // No region gets index 0.
            regions: regions + 1,
            transmit_block: 64,
            reads: qps * READS_PER_QP[generation as usize],
            groups,
            handles,
            read_block: 64,
            pbles: pages,
            ceqs: CEQS,
            hash_multiplier: 1,
            timer_bucket: 1,
        };
        env.write(buffer, &answer.to_vec(), "the answer to a query");
    }

    /// Takes what the driver wants, and tells it where that is to lie.
    pub fn commit(&self, buffer: u64, env: &mut Env) -> Checked {
        let wanted: FpmCommit = fetch(buffer, "the commit buffer", env)?;
        within("qps", wanted.qps, 0..=self.capacity.qps)?;
        within("pbles", wanted.pbles, 0..=self.capacity.pages)?;
        let answer = FpmCommit { pble_base: PBLE_BASE / 512, ..wanted };
        env.write(buffer, &answer.to_vec(), "the commit buffer");
        Ok(())
    }

    pub fn update_segments(&mut self, command: &[u8], env: &mut Env) -> Checked {
        let update: UpdateSds = parse(command)?;
        let mut segments: Vec<Segment> = vec![parse(command)?];
        for (is_there, at) in [(update.has_second, 32), (update.has_third, 48)] {
            if is_there {
                segments.push(parse(&command[at..])?);
            }
        }
        for index in 0..update.more {
            let address = (update.buffer << 7).wrapping_add((index * Segment::SIZE) as u64);
            segments.push(fetch(address, "a list of segments", env)?);
        }
        for segment in segments {
            within("index", segment.index, 0..=SEGMENTS - 1)?;
            if segment.valid {
                self.segments.insert(segment.index, segment);
            } else {
                self.segments.swap_remove(&segment.index);
            }
        }
        Ok(())
    }

    /// The bus address of a PBLE.
    fn locate(&self, pble: u64, env: &mut Env) -> Checked<u64> {
        let at = PBLE_BASE + pble * PBLE;
        let missing = || Refusal::bad(format_args!("the card was lent no memory for PBLE {pble}"));
        let segment = self.segments.get(&((at / SEGMENT) as u32)).ok_or_else(missing)?;
        let (start, within) = (segment.page * PAGE, at % SEGMENT);
        if segment.direct {
            return Ok(start.wrapping_add(within));
        }
        let mut entry = [0; PBLE as usize];
        Refusal::unless_read(
            start + within / PAGE * PBLE,
            &mut entry,
            "a segment's page table",
            env,
        )?;
        let page = u64::from_le_bytes(entry);
        if page & 1 == 0 { Err(missing()) } else { Ok(page / PAGE * PAGE + at % PAGE) }
    }

    /// `count` PBLEs in a row.
    fn list(&self, first: u64, count: u64, env: &mut Env) -> Checked<Vec<u64>> {
        let end = first.saturating_add(count);
        if end > self.capacity.pages.into() {
            let have = self.capacity.pages;
            return Err(Refusal::bad(format_args!("a page list ends at PBLE {end}, of {have}")));
        }
        let mut bytes = vec![0; (count * PBLE) as usize];
        let mut pble = first;
        while pble < end {
            let run = (end - pble).min(PBLES_PER_PAGE - pble % PBLES_PER_PAGE);
            let into = &mut bytes[((pble - first) * PBLE) as usize..][..(run * PBLE) as usize];
            Refusal::unless_read(self.locate(pble, env)?, into, "a page list", env)?;
            pble += run;
        }
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// The `count` pages of a list of the kind `list`.
    pub fn pages(&self, list: u8, first: u32, count: u64, env: &mut Env) -> Checked<Vec<u64>> {
        within("pages", count, 0..=self.capacity.pages.into())?;
        match list {
            control::LIST_FLAT => self.list(first.into(), count, env),
            control::LIST_TWO_LEVELS => {
                let mut pages = Vec::new();
                for leaf in self.list(first.into(), count.div_ceil(PBLES_PER_PAGE), env)? {
                    let left = count - pages.len() as u64;
                    pages.extend(self.list(leaf, left.min(PBLES_PER_PAGE), env)?);
                }
                Ok(pages)
            }
            _ => Err(Refusal::bad(format_args!("`list` is {list}"))),
        }
    }

    /// A ring of `entries`. If it is `paged`, `start` is its first PBLE.
    pub fn ring(
        &self,
        (paged, start): (bool, u64),
        entries: u32,
        entry_size: usize,
        what: &'static str,
        env: &mut Env,
    ) -> Checked<Ring> {
        let pages = (u64::from(entries) * entry_size as u64).div_ceil(PAGE);
        let place = if paged {
            Backing::Paged(self.list(start, pages, env)?)
        } else {
            Backing::Contiguous(start)
        };
        Ok(Ring::new(place, entries, entry_size, what))
    }
}
