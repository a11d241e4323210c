//! What the connection manager tells its user.

use crate::intervention::TerminateCode;
use crate::iwarp::terminate::ProtocolError;
use crate::net::Flow;
use crate::verbs::Completion;
use crate::{ConnId, ListenerId, QpId};

/// Why a connect has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectError {
    /// None of our addresses is on the peer's network.
    NoRoute,
    /// There is no free port, or no room for a connection.
    NoResources,
    /// The peer has answered the SYN with a reset.
    Refused,
    /// A timer has run out.
    TimedOut,
    /// The reply is a rejection.
    Rejected,
    /// The peer reset or closed the connection in place of a reply.
    Reset,
    /// The reply is malformed, or asks for what we cannot do.
    Protocol,
    /// The user has aborted it.
    Cancelled,
}

/// How an established connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloseReason {
    /// Both sides have closed.
    Orderly,
    /// The peer has reset it.
    Reset,
    /// The peer stopped acknowledging.
    Lost,
    /// The `close` timer ran out, or a Terminate ended the stream.
    Bad,
}

/// Something that has happened to a connection or to a work request.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant tells of its fields")]
#[non_exhaustive]
pub enum CmEvent {
    /// A peer asks `listener` for a connection. Answer with [`Cm::accept`](super::Cm::accept) or [`Cm::reject`](super::Cm::reject).
    /// Either may find that the peer has gone.
    Request { conn: ConnId, listener: ListenerId, flow: Flow, private_data: Vec<u8> },
    /// A connect has ended: well, with the reply's private data, or not.
    Connected { qp: QpId, conn: Option<ConnId>, result: Result<(Flow, Vec<u8>), ConnectError> },
    /// We have found an error, and sent a Terminate. The connection is closing.
    ProtocolError { qp: QpId, error: ProtocolError },
    /// The peer has sent a Terminate. The connection is closing.
    Terminated { qp: QpId, code: TerminateCode },
    /// The connection has ended, and its QP is flushed.
    Closed { qp: QpId, conn: ConnId, reason: CloseReason },
    /// A work request is over.
    Completion(Completion),
}
