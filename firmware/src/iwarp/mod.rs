//! iWARP: RDMAP, DDP and MPA over TCP.
//!
//! [`Engine`](engine::Engine) is the offload engine: TCP, the MPA framer and the RDMA stream.
//! [`Cm`](cm::Cm) adds the MPA negotiation and its timers, for nodes whose driver does not negotiate.

pub mod cm;
#[doc(hidden)]
pub mod ddp;
pub mod engine;
mod event;
#[doc(hidden)]
pub mod mpa;
mod rdmap;
pub mod tcp;
pub mod terminate;

use crate::time::Timer;
use crate::transport::{Phase, Protocol};

/// Its points, timers and phases.
pub static IWARP: Protocol = Protocol {
    name: "iwarp",
    points: engine::STREAM_POINTS.as_flattened(),
    timers: &Timer::OF_IWARP,
    phases: &[
        ("syn", Phase::Connect),
        ("mpa-request", Phase::Handshake),
        ("fpdu", Phase::Transfer),
        ("fin", Phase::Close),
        ("rst", Phase::Close),
    ],
};

/// The timers of iWARP. RoCEv2 has three of them.
impl Timer {
    /// From the first ARP request or SYN until TCP is established.
    pub const CONNECT: Timer = Timer::new(0, "connect", 10);
    /// From then until the initiator's MPA request has arrived.
    pub const MPA_REQUEST: Timer = Timer::new(1, "mpa-request", 10);
    /// From the MPA request until the responder's reply has arrived.
    pub const MPA_REPLY: Timer = Timer::new(2, "mpa-reply", 10);
    /// From the MPA request until the user accepts or rejects it.
    pub const ACCEPT: Timer = Timer::new(3, "accept", 10);
    /// From the start of an orderly close until both sides have closed.
    pub const CLOSE: Timer = Timer::new(4, "close", 10);
    /// How long established data may stay unacknowledged.
    pub const RETRANSMIT: Timer = Timer::new(5, "retransmit", 30);
    /// All of them.
    pub const OF_IWARP: [Timer; 6] = [
        Self::CONNECT,
        Self::MPA_REQUEST,
        Self::MPA_REPLY,
        Self::ACCEPT,
        Self::CLOSE,
        Self::RETRANSMIT,
    ];
}
