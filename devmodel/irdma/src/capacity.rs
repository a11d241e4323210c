//! How much the card has of each thing.

use crate::abi::Generation;
use card::{Limit, Settings};

const QPS: Limit = Limit::new(
    "qps",
    "QPs, rounded down to a power of two, and twice as many CQs. The driver keeps 3 of each",
    16,
    16384,
)
.by_default(512);
const REGIONS: Limit = Limit::new(
    "regions",
    "Memory regions and windows. An accepted connection takes one",
    1,
    (1 << 20) - 1,
)
.by_default(32767);
const PAGES: Limit = Limit::new(
    "pages",
    "Pages in the lists of all regions and rings, rounded down to a multiple of 512",
    512,
    MAX_PAGES as u32,
)
.by_default(1 << 20);
const NEIGHBOURS: Limit = Limit::new(
    "neighbours",
    "Entries of the ARP table. Each of the card's own addresses takes one",
    1,
    4096,
)
.by_default(256);

/// The most that `limits.pages` can be.
pub const MAX_PAGES: u64 = 1 << 22;

/// What a scenario can choose.
pub const LIMITS: &[Limit] = &[QPS, REGIONS, PAGES, NEIGHBOURS];

/// One card's limits, and which interface it has.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub generation: Generation,
    pub qps: u32,
    pub cqs: u32,
    pub regions: u32,
    pub pages: u32,
    pub neighbours: u32,
}

impl Capacity {
    pub fn new(generation: Generation, settings: &Settings) -> Capacity {
        let count = |limit: &Limit| settings.limit(limit) as u32;
        let qps = 1 << count(&QPS).ilog2();
        Capacity {
            generation,
            qps,
            cqs: 2 * qps,
            regions: count(&REGIONS),
            pages: count(&PAGES) / 512 * 512,
            neighbours: count(&NEIGHBOURS),
        }
    }
}
