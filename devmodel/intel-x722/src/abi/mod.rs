//! The interface between `i40e` and the card. All of it is little-endian.
//!
//! That of `irdma` is in the module `rdma`.

pub mod admin;
pub mod lan;
pub mod points;
pub mod rdma;
pub mod register;

/// The BAR that has every register.
pub const REGISTER_BAR: u8 = 0;
/// MSI-X vectors. The drivers take two for each CPU, and two more.
pub const VECTORS: usize = 64;
/// LAN queues in each direction.
pub const QUEUES: usize = 16;
