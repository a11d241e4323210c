//! The QEMU plugin that makes a guest run in lock-step, and the messages that it exchanges.
//!
//! Its source is in `inside/`.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod protocol;

/// The shared library. QEMU must both preload it and take it as a plugin, with `fd=` its socket.
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librnicsim_plugin.so"));
