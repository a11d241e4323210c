//! What `irdma` and the card say to each other. All of it is little-endian, in 64-bit words.

pub mod control;
pub mod events;
pub mod points;
pub mod work;

use firmware::layout::{Field, le};
use firmware::net::ipv6;
use std::net::{IpAddr, Ipv4Addr};

firmware::id! {
    /// A completion queue.
    pub struct CqId;
}

/// The CQ that gets the answers to control commands.
pub const CONTROL_CQ: CqId = CqId(0);
/// The size of the pages that rings and page lists lie in.
pub const PAGE: u64 = 4096;
/// How many completion event queues there are.
pub const CEQS: u32 = 16;

/// The registers of BAR0.
pub mod register {
    /// Takes the control QP's producer index.
    pub const CQPDB: u64 = 0x8000;
    /// Its consumer index, and [`TAIL_ERROR`].
    pub const CQPTAIL: u64 = 0x8080;
    /// 1 while the control QP exists.
    pub const CCQPSTATUS: u64 = 0x8100;
    /// The address of its context. Writing this half makes or destroys it.
    pub const CCQPLOW: u64 = 0x8180;
    pub const CCQPHIGH: u64 = 0x8200;
    /// The major and minor code of the last command that failed.
    pub const CQPERRCODES: u64 = 0x8880;
    /// Takes a CQ to arm.
    pub const CQARM: u64 = 0x13_1080;
    /// Takes a CQ whose notification the driver has seen.
    pub const CQACK: u64 = 0x13_1100;
    /// Takes a count of asynchronous events that it has seen.
    pub const AEQALLOC: u64 = 0x13_1180;
    /// Takes a QP with new send requests.
    pub const WQEALLOC: u64 = 0x13_8c00;
    /// The same two, in the page that programs map.
    pub const USER_WQEALLOC: u64 = 0x3f_0000;
    pub const USER_CQARM: u64 = 0x3f_0040;

    /// The low words of the function's counts of TCP segments.
    pub const TCPRXSEGS: u64 = 0x1_3000;
    pub const TCPTXSEGS: u64 = 0x1_3400;
    pub const TCPRTXSEGS: u64 = 0x1_3600;

    /// The last command has failed.
    pub const TAIL_ERROR: u32 = 1 << 31;
    /// In `CCQPSTATUS`: the control QP could not be made.
    pub const STATUS_ERROR: u32 = 1 << 31;
}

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
