//! The live world: the event loop, the real clock, sockets, guest images and QEMU processes.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

mod error;
pub mod guest;
pub mod live;
mod process;
pub mod session;
pub mod setup;

pub use error::{Context, Error, Result};
