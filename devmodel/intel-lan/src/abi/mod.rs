//! What `i40e` and `ice` both say to their cards. All of it is little-endian.

pub mod admin;
pub mod points;
pub mod queues;
pub mod register;

/// The BAR that has every register.
pub const REGISTER_BAR: u8 = 0;
/// MSI-X vectors. The drivers take two for each CPU, and a few more.
pub const VECTORS: usize = 64;
/// LAN queues in each direction.
pub const QUEUES: usize = 16;
