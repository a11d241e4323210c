//! The interface between `i40e` and the card. All of it is little-endian.
//!
//! That of `irdma` is in the module `rdma`, and what `ice` has too is in the crate `intel_lan`.

pub mod admin;
pub mod formats;
pub mod points;
pub mod rdma;
pub mod register;
