//! Drivers of our own for the cards, and what tests, fuzz targets and the benchmark do with them.
//!
//! They follow the Linux drivers' order of commands, and prove nothing about those drivers.

pub mod amso1100;
pub mod bus;
mod cards;
pub mod fuzz;
pub mod host;
pub mod intel;
pub mod lab;
pub mod rig;
pub mod schedule;
pub mod shared;
pub mod socket;
pub mod stack;
pub mod t5;
pub mod verbs;
