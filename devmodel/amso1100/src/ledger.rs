//! Names what the driver has made and must give back.

use super::abi::points;
use card::{ConnId, ListenerId, Origin, QpId, Stag, Time};
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Qp(QpId),
    Cq(u32),
    Region(Stag),
    Listener(ListenerId),
    Request(ConnId),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Resource::Qp(id) => write!(f, "QP {id}"),
            Resource::Cq(id) => write!(f, "CQ {id}"),
            Resource::Region(stag) => write!(f, "STag {:#x}", stag.0),
            Resource::Listener(id) => write!(f, "listener {id}"),
            Resource::Request(conn) => write!(f, "connection request {conn}"),
        }
    }
}

pub type Ledger = card::Ledger<Resource>;

/// That of something which `verb` made at `time`.
pub fn made_by(verb: u8, time: Time) -> Origin {
    Origin { point: points::of_verb(verb), time }
}
