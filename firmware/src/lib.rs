//! Everything that any RDMA card does, once.
//!
//! [`verbs`] has the queues and regions, and [`iwarp`] and [`roce`] are each a [`transport`] that works on them.
//! Every message passes the [`gate`]. Cards reach this crate only through `rnicsim-card`.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[doc(hidden)]
pub mod bytes;
#[doc(hidden)]
pub mod crc;
mod env;
pub mod gate;
pub mod intervention;
pub mod iwarp;
pub mod lane;
pub mod layout;
pub mod memory;
pub mod net;
pub mod point;
mod recent;
pub mod refusal;
pub mod roce;
pub mod state;
pub mod time;
pub mod transport;
pub mod verbs;

pub use env::Env;

/// A hash map whose order follows from its history alone.
pub type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;

/// Declares an identifier that prints as its number.
#[macro_export]
macro_rules! id {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(
            /// Its number.
            pub u32,
        );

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
    /// A connection. Numbers are not reused.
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
