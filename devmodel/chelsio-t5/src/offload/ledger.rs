//! A list of what the RDMA driver has made and must give back.

use crate::abi::{Iq, Tid};
use card::{ListenerId, QpId, SrqId};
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

pub type Ledger = card::Ledger<Resource>;
