//! Starts the QEMU processes of a run, and supervises their guests.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod abilities;
pub mod arguments;
mod binary;
mod collected;
pub mod coverage;
pub mod kernel_log;
mod machine;
pub mod session;
mod snapshot;
mod source_lines;

pub use machine::Ingredients;
