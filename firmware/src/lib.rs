//! Everything that any iWARP card does, once.
//!
//! [`Engine`](engine::Engine) is the offload engine: TCP, the MPA framer and the RDMA stream.
//! [`Cm`](cm::Cm) adds the MPA negotiation and its timers, for nodes whose driver does not negotiate.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod bytes;
pub mod cm;
pub mod cq;
pub mod crc;
pub mod ddp;
pub mod engine;
mod event;
pub mod gate;
pub mod layout;
pub mod memory;
pub mod mpa;
pub mod net;
pub mod qp;
mod rdmap;
mod recent;
pub mod region;
pub mod snapshot;
pub mod tcp;
pub mod terminate;
pub mod time;

use gate::{Gate, ViolationKind};
use memory::GuestMemory;
use net::Frame;
use time::Time;

/// A hash map whose order follows from its history alone.
pub type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;

/// What a node may touch during one step.
pub struct Env<'a> {
    pub now: Time,
    pub gate: &'a mut dyn Gate,
    pub memory: &'a mut dyn GuestMemory,
    /// The frames that the step sends.
    pub frames: &'a mut Vec<Frame>,
}

impl Env<'_> {
    /// Reads by DMA. A failure is the driver's fault, and is reported with `what` was being read.
    pub fn read(&mut self, address: u64, into: &mut [u8], what: &str) -> bool {
        let done = self.memory.read(address, into).is_ok();
        if !done {
            self.unmapped("read", address, into.len(), what);
        }
        done
    }

    /// Writes by DMA, reporting a failure as [`Env::read`] does.
    pub fn write(&mut self, address: u64, bytes: &[u8], what: &str) -> bool {
        let done = self.memory.write(address, bytes).is_ok();
        if !done {
            self.unmapped("write", address, bytes.len(), what);
        }
        done
    }

    #[cold]
    fn unmapped(&mut self, verb: &str, address: u64, len: usize, what: &str) {
        let why = self.memory.why_not();
        self.gate.violation(
            ViolationKind::UnmappedDma,
            format_args!("cannot {verb} {what}: {len} bytes at {address:#x} {why}"),
        );
    }
}

/// A station on the Ethernet: a card or a built-in peer.
///
/// Hand it inputs, then call [`Node::poll`]. Call that again at [`Node::deadline`], and after
/// [`Node::retry_held`] or a change through [`Node::engine`].
pub trait Node {
    /// A frame has come from the wire.
    fn receive(&mut self, frame: &Frame, env: &mut Env);
    /// Does what is due, or a slice of it.
    fn poll(&mut self, env: &mut Env);
    /// When there is work next. A time in the past means that a slice of work is left.
    fn deadline(&self) -> Option<Time>;
    /// The gate has opened or released a message.
    fn retry_held(&mut self);
    /// For faults that act on its connections.
    fn engine(&mut self) -> &mut engine::Engine;
    /// Its state, for people to look at.
    fn snapshot(&self, now: Time) -> snapshot::Snapshot;
}

/// Declares an identifier that prints as its number.
#[macro_export]
macro_rules! id {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(pub u32);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl $crate::layout::Scalar for $name {
            fn from_bits(bits: u64) -> Self {
                Self(bits as u32)
            }
            fn to_bits(self) -> u64 {
                self.0.into()
            }
        }
    )*};
}

id! {
    /// A TCP connection. Numbers are not reused.
    pub struct ConnId;
    /// A listener, numbered by its owner.
    pub struct ListenerId;
    /// A queue pair, numbered by its owner.
    pub struct QpId;
    /// A shared receive queue, numbered by its owner.
    pub struct SrqId;
    /// A protection domain.
    pub struct Pd;
    /// A steering tag: a region's index, then a key of 8 bits.
    pub struct Stag;
}
