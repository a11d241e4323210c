//! Runs a scenario, judges what came of it, and writes the verdict and the reports.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

#[macro_use]
pub mod terminal;

pub mod clock;
pub mod expect_trace;
pub mod gdb;
pub mod judge;
pub mod outcome;
pub mod repeat;
pub mod report;
pub mod run;
pub mod verdict;
