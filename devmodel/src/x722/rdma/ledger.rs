//! A list of what the driver has made and must give back.

use super::abi::CqId;
use crate::refusal::report_leaks;
use firmware::QpId;
use firmware::gate::{Gate, Point};
use firmware::net::Flow;
use firmware::snapshot::Allocation;
use firmware::time::Time;
use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

/// Neighbours are not among these: the driver leaves them to the end of the control QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Qp(QpId),
    Cq(CqId),
    /// By its index, as a fast registration changes the key.
    Region(u32),
    Listener(SocketAddr),
    /// The steering entry of a connection that was not handed over, by its two ends.
    Steering(SocketAddr, SocketAddr),
}

impl Resource {
    pub fn steering(flow: Flow) -> Resource {
        Resource::Steering(flow.local, flow.remote)
    }

    fn plural(&self) -> &'static str {
        match self {
            Resource::Qp(_) => "QPs",
            Resource::Cq(_) => "CQs",
            Resource::Region(_) => "regions",
            Resource::Listener(_) => "listeners",
            Resource::Steering(..) => "steering entries",
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Resource::Qp(id) => write!(f, "QP {id}"),
            Resource::Cq(id) => write!(f, "CQ {id}"),
            Resource::Region(index) => write!(f, "STag index {index:#x}"),
            Resource::Listener(local) => write!(f, "the qhash entry for {local}"),
            Resource::Steering(local, remote) => {
                write!(f, "the qhash entry for {local} with {remote}")
            }
        }
    }
}

/// Each resource, with the command that made it and when.
#[derive(Default)]
pub struct Ledger(BTreeMap<Resource, (&'static Point, Time)>);

impl Ledger {
    pub fn add(&mut self, resource: Resource, command: &'static Point, now: Time) {
        self.0.insert(resource, (command, now));
    }

    pub fn remove(&mut self, resource: Resource) {
        self.0.remove(&resource);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The driver is going.
    pub fn report_leaks(&self, gate: &mut dyn Gate) {
        let nouns: Vec<_> = self.0.keys().map(Resource::plural).collect();
        let left: Vec<_> =
            nouns.chunk_by(|a, b| a == b).map(|same| (same.len(), same[0])).collect();
        report_leaks(&left, gate);
    }

    pub fn allocations(&self) -> Vec<Allocation> {
        let describe = |(resource, (command, time)): (&Resource, &(&Point, Time))| Allocation {
            what: resource.to_string(),
            made_by: command.to_string(),
            ns: time.0,
            ended: false,
        };
        self.0.iter().map(describe).collect()
    }
}
