//! What `irdma` and the card say to each other. All of it is little-endian, in 64-bit words.

pub mod control;
pub mod events;
pub mod formats;
pub mod points;
pub mod second;
pub mod work;

use card::{Field, QpId, ipv6, le};
use std::net::{IpAddr, Ipv4Addr};

/// Which of the interface's versions a card has. The layouts are those of the first, but for the module [`second`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// The X722's.
    First,
    /// The E810's.
    Second,
}

card::id! {
    /// A completion queue.
    pub struct CqId;
}

/// The QP on which the driver joins FPDUs.
pub const IEQ: QpId = QpId(2);
/// The CQ that gets the answers to control commands.
pub const CONTROL_CQ: CqId = CqId(0);
/// The size of the pages that rings and page lists lie in.
pub const PAGE: u64 = 4096;
/// How many completion event queues there are.
pub const CEQS: u32 = 16;

/// In the control QP's consumer index: the last command has failed.
pub const TAIL_ERROR: u32 = 1 << 31;
/// In its status: it could not be made.
pub const STATUS_ERROR: u32 = 1 << 31;

const fn word(index: usize) -> Field {
    le(8 * index, 8)
}

/// Bits `high` down to `low` of a word, as the driver's masks name them.
const fn bits(index: usize, high: u32, low: u32) -> Field {
    word(index).bits(low, high - low + 1)
}

const fn bit(index: usize, bit: u32) -> Field {
    word(index).bit(bit)
}

/// The address that two words hold. One of IPv4 is in the lower.
pub fn address(ipv4: bool, high: u64, low: u64) -> IpAddr {
    if ipv4 { Ipv4Addr::from_bits(low as u32).into() } else { ipv6(high, low) }
}
