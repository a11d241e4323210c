//! A list of what the driver has made and must give back.

use super::abi::CqId;
use card::{Env, Flow, QpId, Refusal};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// Neighbours are not among these: the driver leaves them to the end of the control QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Qp(QpId),
    Cq(CqId),
    /// By its index, as a fast registration changes the key.
    Region(u32),
    Listener(SocketAddr),
    Handle(u32),
    Group(IpAddr),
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
            Resource::Handle(_) => "address handles",
            Resource::Group(_) => "multicast groups",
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
            Resource::Handle(id) => write!(f, "address handle {id}"),
            Resource::Group(address) => write!(f, "the multicast group {address}"),
            Resource::Listener(local) => write!(f, "the qhash entry for {local}"),
            Resource::Steering(local, remote) => {
                write!(f, "the qhash entry for {local} with {remote}")
            }
        }
    }
}

pub type Ledger = card::Ledger<Resource>;

/// The driver is going.
pub fn report_leaks(ledger: &Ledger, env: &mut Env) {
    let nouns: Vec<_> = ledger.iter().map(Resource::plural).collect();
    let left: Vec<_> = nouns.chunk_by(|a, b| a == b).map(|same| (same.len(), same[0])).collect();
    Refusal::report_leaks(&left, env);
}
