//! How much the card has of each thing, and what its firmware can do.

use super::abi::limits::*;
use super::abi::ri::{PAGE_ADDRESS, Tpte};
use card::{Feature, Layout, Limit, Settings};
use std::ops::RangeInclusive;

const fn size(range: RangeInclusive<u32>) -> u32 {
    *range.end() - *range.start() + 1
}

/// The driver hands out page lists in multiples of this many pages.
const SHORTEST_PAGE_LIST: u32 = 32;
/// The driver gives each process the ids of a page of doorbells at a time. A QP has two.
const QPS_PER_GROUP: u32 = QUEUES_PER_PAGE as u32 / 2;
const ENTRY: u32 = Tpte::SIZE as u32;

// No connection gets tid 0, and no region STag index 0.
const CONNECTIONS: Limit =
    Limit::new("connections", "Connections, until their release", 1, TIDS - 1);
const LISTENERS: Limit =
    Limit::new("listeners", "Listeners. One for IPv6 counts twice", 1, size(SERVERS));
const QPS: Limit = Limit::new(
    "qps",
    "QPs, rounded down to a multiple of 4, and twice as many CQs",
    QPS_PER_GROUP,
    size(RDMA_QUEUES) / 2,
);
const SHARED_QUEUES: Limit = Limit::new("srqs", "Shared receive queues", 1, size(SRQS));
const REGIONS: Limit = Limit::new("regions", "Memory regions", 1, size(STAG_MEMORY) / ENTRY - 1);
const PAGES: Limit = Limit::new(
    "pages",
    "Pages in the lists of all regions. A region takes a multiple of 32",
    SHORTEST_PAGE_LIST,
    size(PBL_MEMORY) / PAGE_ADDRESS as u32,
);
pub const READS: Limit =
    Limit::new("reads", "Reads outstanding on a QP, each way", 1, READS_PER_QP);
const IRD: Limit = Limit::new("ird", "The sum of all connected QPs' IRDs", 0, READS_PER_QP * TIDS);

pub const LIMITS: &[Limit] =
    &[CONNECTIONS, LISTENERS, QPS, SHARED_QUEUES, REGIONS, PAGES, READS, IRD];

const MEMWRITE_DSGL: Feature = Feature::new(
    "memwrite-dsgl",
    "Page lists by DMA. Without it a fast registration has 32 pages at most, not 128",
);
const SRQ: Feature = Feature::new("srq", "Shared receive queues");
const FR_NSMR_TPTE: Feature =
    Feature::new("fr-nsmr-tpte", "The fast path for registrations of one or two pages")
        .by_default(false);
const WRITE_CMPL: Feature =
    Feature::new("write-cmpl", "A Write and a Send of 16 bytes in one request").by_default(false);

pub const FEATURES: &[Feature] = &[MEMWRITE_DSGL, SRQ, FR_NSMR_TPTE, WRITE_CMPL];

/// One card's limits, as the ranges that its firmware reports, and its features.
#[derive(Clone, Debug)]
pub struct Capacity {
    pub connections: usize,
    pub stids: RangeInclusive<u32>,
    /// The ids of send, receive and completion queues.
    pub queue_ids: RangeInclusive<u32>,
    /// `None` if the firmware has no shared receive queues.
    pub srq_ids: Option<RangeInclusive<u32>>,
    pub stag_memory: RangeInclusive<u32>,
    pub pbl_memory: RangeInclusive<u32>,
    pub reads_per_qp: u32,
    pub ird_pool: u32,
    pub memwrite_dsgl: bool,
    pub fr_nsmr_tpte: bool,
    pub write_cmpl: bool,
}

fn first(count: u32, of: RangeInclusive<u32>) -> RangeInclusive<u32> {
    *of.start()..=of.start() + count - 1
}

impl Capacity {
    pub fn new(settings: &Settings) -> Capacity {
        let count = |limit: &Limit| settings.limit(limit) as u32;
        let qps = count(&QPS);
        Capacity {
            connections: count(&CONNECTIONS) as usize,
            stids: first(count(&LISTENERS), SERVERS),
            queue_ids: first(2 * (qps - qps % QPS_PER_GROUP), RDMA_QUEUES),
            srq_ids: settings.has(&SRQ).then(|| first(count(&SHARED_QUEUES), SRQS)),
            stag_memory: first((count(&REGIONS) + 1) * ENTRY, STAG_MEMORY),
            pbl_memory: first(count(&PAGES) * PAGE_ADDRESS as u32, PBL_MEMORY),
            reads_per_qp: count(&READS),
            ird_pool: count(&IRD),
            memwrite_dsgl: settings.has(&MEMWRITE_DSGL),
            fr_nsmr_tpte: settings.has(&FR_NSMR_TPTE),
            write_cmpl: settings.has(&WRITE_CMPL),
        }
    }
}
