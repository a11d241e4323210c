//! What the connection manager tells its user.

use crate::net::Flow;
use crate::qp::Completion;
use crate::terminate::{Code, ProtocolError};
use crate::{ConnId, ListenerId, QpId};

/// Why a connect has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectError {
    /// None of our addresses is on the peer's network.
    NoRoute,
    NoResources,
    Refused,
    TimedOut,
    Rejected,
    /// The peer reset or closed the connection in place of a reply.
    Reset,
    Protocol,
    Cancelled,
}

/// How an established connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    Orderly,
    Reset,
    /// The peer stopped acknowledging.
    Lost,
    /// The `close` timer ran out, or a Terminate ended the stream.
    Bad,
}

/// Something that has happened to a connection or to a work request.
#[derive(Clone, Debug)]
pub enum Event {
    /// Answer with [`Cm::accept`](super::Cm::accept) or [`Cm::reject`](super::Cm::reject).
    /// Either may find that the peer has gone.
    Request {
        conn: ConnId,
        listener: ListenerId,
        flow: Flow,
        private_data: Vec<u8>,
    },
    /// A connect has ended: well, with the reply's private data, or not.
    Connected {
        qp: QpId,
        conn: Option<ConnId>,
        result: Result<(Flow, Vec<u8>), ConnectError>,
    },
    /// We have found an error, and sent a Terminate. The connection is closing.
    ProtocolError {
        qp: QpId,
        error: ProtocolError,
    },
    /// The peer has sent a Terminate. The connection is closing.
    Terminated {
        qp: QpId,
        code: Code,
    },
    /// The connection has ended, and its QP is flushed.
    Closed {
        qp: QpId,
        conn: ConnId,
        reason: CloseReason,
    },
    Completion(Completion),
}
