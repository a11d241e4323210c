//! How the card runs out and says no: the limits that a scenario may lower, and the verbs that a fault may refuse.

use super::abi::verbs::{ADD_ADDRESS, SetConfig};
use super::abi::{limits, result};
use crate::{Limit, Refusable, Settings};
use firmware::layout::Names;

const fn limit(name: &'static str, about: &'static str, least: u64, most: u64) -> Limit {
    Limit { name, about, range: least..=most, default: most }
}

const CONNECTIONS: Limit =
    limit("connections", "QPs that are connecting or connected", 0, limits::QPS as u64);
const LISTENERS: Limit = limit("listeners", "Listeners", 0, limits::LISTENERS as u64);
const QPS: Limit = limit("qps", "Queue pairs", 0, limits::QPS as u64);
const CQS: Limit = limit("cqs", "Completion queues", 0, limits::CQS as u64);
const PDS: Limit = limit("pds", "Protection domains", 1, limits::PDS as u64);
const REGIONS: Limit = limit("regions", "Memory regions", 0, limits::REGIONS as u64);
const PAGES: Limit = limit("pages", "Pages of all regions together", 0, limits::ALL_PAGES as u64);
const QUEUE_DEPTH: Limit =
    limit("queue-depth", "Requests in a send or receive queue", 1, limits::QUEUE_DEPTH as u64);
const CQ_DEPTH: Limit =
    limit("cq-depth", "Entries in a completion queue", 1, limits::CQ_DEPTH as u64);
pub const READS: Limit = limit("reads", "A QP's ORD and IRD", 1, limits::READS as u64);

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

/// A result, with the name that traces have for it.
const fn error(code: u8) -> (&'static str, u64) {
    let mut index = 0;
    while result::NAMES[index].1 != code as u64 {
        index += 1;
    }
    result::NAMES[index]
}

const fn refusable(point: &'static str, errors: Names) -> Refusable {
    Refusable { point, only: &[], errors }
}

const NO_RESOURCES: (&str, u64) = error(result::INSUFFICIENT_RESOURCES);

pub const REFUSABLE: &[Refusable] = &[
    refusable("command.rnic-open", &[NO_RESOURCES]),
    Refusable {
        point: "command.rnic-setconfig",
        only: &[(SetConfig::option, ADD_ADDRESS as u64)],
        errors: &[NO_RESOURCES],
    },
    refusable("command.cq-create", &[NO_RESOURCES]),
    refusable("command.qp-create", &[NO_RESOURCES]),
    refusable("command.nsmr-register", &[NO_RESOURCES, error(result::PBL_TOO_BIG)]),
    refusable("command.ep-listen-create", &[NO_RESOURCES, error(result::ADDR_IN_USE)]),
    refusable("command.qp-connect", &[error(result::NO_BUFS), error(result::NET_UNREACHABLE)]),
    refusable("command.cr-accept", &[NO_RESOURCES, error(result::CONN_RESET)]),
];
