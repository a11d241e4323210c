//! How much the card has of each thing.

use super::abi::limits;
use card::{Limit, Settings};

const CONNECTIONS: Limit =
    Limit::new("connections", "QPs that are connecting or connected", 0, limits::QPS as u32);
const LISTENERS: Limit = Limit::new("listeners", "Listeners", 0, limits::LISTENERS as u32);
const QPS: Limit = Limit::new("qps", "Queue pairs", 0, limits::QPS as u32);
const CQS: Limit = Limit::new("cqs", "Completion queues", 0, limits::CQS as u32);
const PDS: Limit = Limit::new("pds", "Protection domains", 1, limits::PDS as u32);
const REGIONS: Limit = Limit::new("regions", "Memory regions", 0, limits::REGIONS as u32);
const PAGES: Limit =
    Limit::new("pages", "Pages of all regions together", 0, limits::ALL_PAGES as u32);
const QUEUE_DEPTH: Limit =
    Limit::new("queue-depth", "Requests in a send or receive queue", 1, limits::QUEUE_DEPTH);
const CQ_DEPTH: Limit =
    Limit::new("cq-depth", "Entries in a completion queue", 1, limits::CQ_DEPTH);
pub const READS: Limit = Limit::new("reads", "A QP's ORD and IRD", 1, limits::READS);

pub const LIMITS: &[Limit] =
    &[CONNECTIONS, LISTENERS, QPS, CQS, PDS, REGIONS, PAGES, QUEUE_DEPTH, CQ_DEPTH, READS];

/// The values of [`LIMITS`] that one card has.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub connections: usize,
    pub listeners: usize,
    pub qps: usize,
    pub cqs: usize,
    pub pds: usize,
    pub regions: usize,
    pub pages: usize,
    pub queue_depth: u32,
    pub cq_depth: u32,
    pub reads: u32,
}

impl Capacity {
    pub fn new(settings: &Settings) -> Capacity {
        Capacity {
            connections: settings.limit(&CONNECTIONS) as usize,
            listeners: settings.limit(&LISTENERS) as usize,
            qps: settings.limit(&QPS) as usize,
            cqs: settings.limit(&CQS) as usize,
            pds: settings.limit(&PDS) as usize,
            regions: settings.limit(&REGIONS) as usize,
            pages: settings.limit(&PAGES) as usize,
            queue_depth: settings.limit(&QUEUE_DEPTH) as u32,
            cq_depth: settings.limit(&CQ_DEPTH) as u32,
            reads: settings.limit(&READS) as u32,
        }
    }
}
