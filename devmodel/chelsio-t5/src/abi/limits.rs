//! The sizes that the firmware reports to the driver, unless a scenario lowers them.

use std::ops::RangeInclusive;

/// Version 1.23.3.0.
pub const FIRMWARE_VERSION: u32 = 0x0117_0300;
/// The core clock.
pub const CLOCK_KHZ: u32 = 250_000;
/// For MSI-X.
pub const VECTORS: u16 = 32;
/// Connections. The ids of listeners and filters follow theirs.
pub const TIDS: u32 = 8192;
pub const SERVERS: RangeInclusive<u32> = TIDS..=TIDS + 1023;
pub const FILTERS: RangeInclusive<u32> = TIDS + 1024..=TIDS + 1039;
pub const INGRESS_QUEUES: RangeInclusive<u32> = 0..=127;
pub const EGRESS_QUEUES: RangeInclusive<u32> = 0..=255;
/// The ids of send, receive and completion queues.
pub const RDMA_QUEUES: RangeInclusive<u32> = 1024..=17407;
pub const SRQS: RangeInclusive<u32> = 0..=255;
/// Next hops.
pub const L2T: RangeInclusive<u32> = 0..=2047;
/// Own IPv6 addresses.
pub const CLIP: RangeInclusive<u32> = 0..=31;
/// The greatest ORD and IRD.
pub const READS_PER_QP: u32 = 32;

/// Byte addresses in card memory.
pub const STAG_MEMORY: RangeInclusive<u32> = 1 << 20..=(2 << 20) - 1;
pub const PBL_MEMORY: RangeInclusive<u32> = 2 << 20..=(16 << 20) - 1;
pub const RQ_MEMORY: RangeInclusive<u32> = 16 << 20..=(144 << 20) - 1;

/// How many queues have their doorbells in one page of BAR2.
pub const QUEUES_PER_PAGE: u64 = 8;
pub const PAGE: usize = 4096;
/// A connection names its MTU by an index into these.
pub const MTUS: [u16; 16] =
    [88, 256, 512, 576, 808, 1024, 1280, 1488, 1500, 2002, 2048, 4096, 4352, 8192, 9000, 9600];
