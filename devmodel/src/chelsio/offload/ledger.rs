//! A list of what the RDMA driver has made and must give back.

use crate::chelsio::abi::{Iq, Tid};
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

#[derive(Clone, Default)]
pub struct Ledger(BTreeMap<Resource, Entry>);

#[derive(Clone)]
struct Entry {
    origin: Origin,
    ended: bool,
}

impl Ledger {
    pub fn add(&mut self, resource: Resource, origin: Origin) {
        self.0.insert(resource, Entry { origin, ended: false });
    }

    /// Once a connection has `ended`, only its release is left.
    pub fn add_connection(&mut self, tid: Tid, origin: Origin, ended: bool) {
        self.0.insert(Resource::Connection(tid), Entry { origin, ended });
    }

    /// Returns whether it was listed.
    pub fn remove(&mut self, resource: Resource) -> bool {
        self.0.remove(&resource).is_some()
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
