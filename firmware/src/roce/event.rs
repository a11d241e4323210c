//! What the transport tells its owner.

use crate::QpId;
use crate::net::Hop;
use crate::verbs::{Completion, VerbsError};
use std::fmt;
use std::net::IpAddr;

/// Something that has happened to a request or to a QP.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum RoceEvent {
    /// A request has succeeded.
    Completion(Completion, Arrival),
    /// The QP has halted. Its requests stay until it is flushed, and the one to blame is the first of its queue.
    Failed(QpId, RoceError),
}

/// What has come with the bytes of a receive.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Arrival {
    /// The immediate data of a Send or a Write.
    pub immediate: Option<u32>,
    /// Of a datagram: its sender's QP, the way back, and its sender's address.
    pub sender: Option<(QpId, Hop, IpAddr)>,
}

/// Why a QP has halted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoceError {
    /// A request of its send queue has failed this check.
    Local(VerbsError),
    /// A request has had no answer, however often it was sent.
    Retries,
    /// The peer has had no receive for it, however often it was sent.
    RnrRetries,
    /// The peer has found it invalid.
    RemoteInvalid,
    /// The peer has refused the access.
    RemoteAccess,
    /// The peer could not carry it out.
    RemoteOperation,
    /// A Read's response does not fit its request.
    BadResponse,
    /// A receive has failed this check.
    Receive(VerbsError),
    /// The peer's Write, Read or invalidation has failed this check.
    Access(VerbsError),
    /// The peer's request makes no sense, or is one Read too many.
    InvalidRequest,
}

impl fmt::Display for RoceError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(cause) => write!(f, "a request has failed ({cause:?})"),
            Self::Retries => f.write_str("its retries are used up"),
            Self::RnrRetries => f.write_str("its retries after an RNR NAK are used up"),
            Self::RemoteInvalid => f.write_str("the peer has found a request invalid"),
            Self::RemoteAccess => f.write_str("the peer has refused an access"),
            Self::RemoteOperation => f.write_str("the peer could not carry out a request"),
            Self::BadResponse => f.write_str("a response does not fit its request"),
            Self::Receive(cause) => write!(f, "a receive has failed ({cause:?})"),
            Self::Access(cause) => write!(f, "the peer's access is refused ({cause:?})"),
            Self::InvalidRequest => f.write_str("the peer's request is invalid"),
        }
    }
}
