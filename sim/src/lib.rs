//! The world around the cards: a virtual clock, one Ethernet, built-in peers, faults and the trace.
//!
//! [`World`] is a pure state machine. All that enters is an [`Input`] or the result of a DMA, and all
//! that leaves goes through [`Outside`], so a [`recording`] of those two repeats a run.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod cables;
pub mod faults;
mod gate;
mod ids;
mod interrupts;
mod io;
pub mod names;
mod node;
mod peers;
pub mod recording;
mod slot;
mod sniffer;
mod spec;
mod station;
mod stored;
mod switch;
pub mod trace;
mod wire;
mod world;

pub use gate::Violation;
pub use ids::NodeId;
pub use io::{Input, Output, Outside, Remark};
pub use peers::{MAX_CONNECTIONS, MAX_PING_SIZE};
pub use spec::{
    Address, LinkSpec, Models, NodeKind, NodeSpec, PeerKind, PeerSpec, Spec, TRANSPORTS,
};
pub use station::SpecError;
pub use stored::StoredSpec;
pub use world::World;
