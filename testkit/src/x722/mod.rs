//! A driver for the Intel X722.

pub mod nic;
