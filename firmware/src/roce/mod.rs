//! RoCEv2: InfiniBand's transport in UDP datagrams. Sections are those of the InfiniBand specification, volume 1.
//!
//! [`Roce`](engine::Roce) has reliable connections and datagrams. It has no part in setting a connection up: Linux
//! does that with datagrams on QP 1, and so does [`Cm`](cm::Cm) for the built-in peers.

pub mod cm;
mod datagram;
pub mod engine;
pub mod event;
#[allow(missing_docs, reason = "the names are the specification's")]
pub mod mad;
mod outlets;
pub mod packet;
pub mod points;
mod requester;
mod responder;

use crate::time::Timer;
use crate::transport::{Phase, Protocol};

/// Its points, timers and phases.
pub static ROCE: Protocol = Protocol {
    name: "roce",
    points: points::POINTS.as_flattened(),
    timers: &[Timer::CONNECT, Timer::CLOSE, Timer::RETRANSMIT],
    phases: &[
        ("cm-req", Phase::Connect),
        ("cm-rep", Phase::Handshake),
        ("send", Phase::Transfer),
        ("write", Phase::Transfer),
        ("read-request", Phase::Transfer),
        ("cm-dreq", Phase::Close),
        ("cm-rej", Phase::Close),
    ],
};
