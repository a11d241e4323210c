//! What the engine tells its owner.

use crate::intervention::TerminateCode;
use crate::iwarp::tcp::TcpError;
use crate::iwarp::terminate::ProtocolError;
use crate::net::{Flow, HeaderLengths, Hop};
use crate::verbs::Completion;
use crate::{ConnId, ListenerId, QpId, Stag};

/// Something that has happened to a connection or to a work request.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant tells of its fields")]
#[non_exhaustive]
pub enum EngineEvent {
    /// `listener` has a SYN, which came from `hop`. Answer with `Engine::accept` or `Engine::release`.
    Syn { conn: ConnId, listener: ListenerId, flow: Flow, hop: Hop, syn: Box<Syn> },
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
    Failed { conn: ConnId, error: TcpError },
    /// The stream has halted on an error that we found. `opcode`, and `stag` if it is tagged, are
    /// those of the peer's segment that is to blame.
    /// [`Engine::terminate`](crate::iwarp::engine::Engine::terminate) tells the peer.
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
    Terminated { conn: ConnId, code: TerminateCode, quote: Vec<u8> },
    /// Bytes of the stream from `offset` on, which the driver is to make whole FPDUs of, for
    /// [`Engine::take_joined`](crate::iwarp::engine::Engine::take_joined). Those from `first` on
    /// have all gone to the driver. Both count from the stream's first FPDU, and wrap.
    Partial { conn: ConnId, first: u32, offset: u32, bytes: Vec<u8> },
    /// A work request is over. One that has failed comes directly before its `ProtocolError`.
    Completion(Completion),
}

/// What a SYN says beyond its addresses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Syn {
    /// Its Ethernet, IP and TCP headers.
    pub headers: Vec<u8>,
    /// The lengths of the first two.
    pub lengths: HeaderLengths,
    /// IP's type of service.
    pub tos: u8,
    /// The peer's maximum segment size.
    pub mss: Option<u16>,
    /// The scale of its window.
    pub scale: Option<u8>,
}
