//! What the engine tells its owner.

use crate::net::{Flow, Frame, Hop};
use crate::qp::Completion;
use crate::terminate::{Code, ProtocolError};
use crate::{ConnId, ListenerId, QpId, Stag, tcp};

/// Something that has happened to a connection or to a work request.
#[derive(Clone, Debug)]
pub enum Event {
    /// A listener has a SYN. Answer with [`Engine::accept`](crate::engine::Engine::accept) or
    /// [`Engine::release`](crate::engine::Engine::release).
    Syn { conn: ConnId, listener: ListenerId, flow: Flow, hop: Hop, frame: Box<Frame> },
    /// TCP is up. `numbers` are the sequence numbers of the first bytes sent and received, and
    /// `scale` is that of the peer's window.
    Established { conn: ConnId, numbers: (u32, u32), mss: u16, scale: Option<u8> },
    /// Bytes of the peer's MPA request or reply.
    Startup { conn: ConnId, bytes: Vec<u8> },
    /// The peer has acknowledged one of our start-up frames.
    StartupAcked { conn: ConnId },
    /// The peer's FIN has come, behind all its bytes.
    PeerClosed { conn: ConnId },
    /// The peer has acknowledged our FIN.
    FinAcked { conn: ConnId },
    /// The connection is over, and has let go of its QP.
    Failed { conn: ConnId, error: tcp::Error },
    /// The stream has halted on an error that we found. `opcode`, and `stag` if it is tagged, are
    /// those of the peer's segment that is to blame.
    /// [`Engine::terminate`](crate::engine::Engine::terminate) tells the peer.
    ProtocolError {
        conn: ConnId,
        qp: QpId,
        error: ProtocolError,
        opcode: Option<u8>,
        stag: Option<Stag>,
        /// How the FPDU of that segment begins. Empty if none is to blame.
        quote: Vec<u8>,
    },
    /// The stream has halted on the peer's Terminate, whose FPDU begins with `quote`.
    Terminated { conn: ConnId, code: Code, quote: Vec<u8> },
    /// A work request is over. One that has failed comes directly before its `ProtocolError`.
    Completion(Completion),
}
