//! What the RDMA driver has made and must give back. It outlasts the driver, so that a leak can be named.

use super::abi::{Iq, Tid};
use firmware::gate::Point;
use firmware::snapshot::Allocation;
use firmware::time::Time;
use firmware::{ListenerId, QpId, SrqId};
use std::collections::BTreeMap;
use std::fmt;

/// L2T entries and the rings of a QP are not among these: no message frees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Connection(Tid),
    Listener(ListenerId),
    /// From its init until it stops.
    Qp(QpId),
    Cq(Iq),
    Srq(SrqId),
    /// By its index, as a fast registration changes the key.
    Region(u32),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Resource::Connection(tid) => write!(f, "tid {tid}"),
            Resource::Listener(stid) => write!(f, "stid {stid}"),
            Resource::Qp(id) => write!(f, "QP {id}"),
            Resource::Cq(id) => write!(f, "CQ {id}"),
            Resource::Srq(id) => write!(f, "SRQ {id}"),
            Resource::Region(index) => write!(f, "STag index {index:#x}"),
        }
    }
}

/// The message that made a resource, and when it crossed.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub point: &'static Point,
    pub time: Time,
}

struct Entry {
    origin: Origin,
    ended: bool,
}

#[derive(Default)]
pub struct Ledger(BTreeMap<Resource, Entry>);

impl Ledger {
    pub fn add(&mut self, resource: Resource, origin: Origin) {
        self.0.insert(resource, Entry { origin, ended: false });
    }

    /// Returns whether it was listed.
    pub fn remove(&mut self, resource: Resource) -> bool {
        self.0.remove(&resource).is_some()
    }

    /// Only the release is left of this connection.
    pub fn mark_ended(&mut self, tid: Tid) {
        if let Some(entry) = self.0.get_mut(&Resource::Connection(tid)) {
            entry.ended = true;
        }
    }

    pub fn allocations(&self) -> Vec<Allocation> {
        let describe = |(resource, entry): (&Resource, &Entry)| Allocation {
            what: resource.to_string(),
            made_by: entry.origin.point.to_string(),
            ns: entry.origin.time.0,
            ended: entry.ended,
        };
        self.0.iter().map(describe).collect()
    }
}
