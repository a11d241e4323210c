//! The QEMU plugin that makes a guest run in lock-step, and the messages that it exchanges.
//!
//! Its source is in `inside/`. That of a second plugin, for coverage, is in `coverage/`.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod protocol;

/// The shared library. QEMU must both preload it and take it as a plugin, with `fd=` its socket.
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librnicsim_plugin.so"));

/// The plugin for coverage. `fd=` is a file, to which it writes the address of each instruction above `from=` that runs.
pub static COVERAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librnicsim_coverage.so"));
