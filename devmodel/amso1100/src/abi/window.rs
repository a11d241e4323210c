//! What is where in the card's RAM.

use card::{Mac, be, layouts};
use std::ops::Range;

pub const RAM_SIZE: u64 = 256 << 20;
/// The boot block is here, and the offsets that the driver is told count from here.
pub const WINDOW: u64 = 0x1_0000;
pub const WINDOW_SIZE: u64 = 1 << 20;

/// The request, reply and event queues all have this shape. The driver copies whole request slots
/// from its stack, so they are no larger than need be.
pub const SLOTS: u16 = 16;
pub const SLOT_SIZE: usize = 256;
pub const REQUEST_CONTROL: u64 = WINDOW + 0x1000;
pub const REPLY_CONTROL: u64 = WINDOW + 0x1040;
pub const EVENT_CONTROL: u64 = WINDOW + 0x1080;
pub const REQUEST_SLOTS: u64 = WINDOW + 0x2000;

pub const RX_RING: u64 = 0x800_0000;
pub const RX_SLOTS: u64 = 256;
pub const TX_RING: u64 = 0x800_1000;
pub const TX_SLOTS: u64 = 341;
pub const RX_POSITION: u64 = 0x800_1ffc;

/// Where CQs, SQs and RQs go.
pub const HEAPS: [Range<u64>; 2] = [WINDOW + WINDOW_SIZE..RX_RING, 0x800_2000..RAM_SIZE];

pub const MAGIC: u64 = u64::from_be_bytes(*b"CEPHEUS\0");
pub const VERSION: u32 = 4;
pub const INTERFACE: u32 = 18;
/// The RX ring's address, as the card's own processor sees it.
pub const RX_RING_INSIDE: u64 = 0xffff_c000;

/// Places in a control block that the host writes.
pub const ARMED: u64 = 2;
pub const INDEX: u64 = 8;
pub const NOTIFY_NEXT: u8 = 2;
pub const NOTIFY_SOLICITED: u8 = 3;

pub const TX_READY: u16 = 1;
pub const TX_DONE: u16 = 0;
pub const RX_READY: u16 = 1;
pub const RX_DONE: u16 = 2;
pub const RX_GOOD: u16 = 1;

layouts! {
    pub struct BootBlock[0x6c] {
        magic: u64 = be(0, 8),
        version: u32 = be(0x08, 4),
        ivn: u32 = be(0x0c, 4),
        pci_window_size: u64 = be(0x10, 4),
        q0_q_size: u16 = be(0x14, 4),
        q0_msg_size: usize = be(0x18, 4),
        q0_pool_start: u64 = be(0x1c, 4),
        q0_shared: u64 = be(0x20, 4),
        q1_q_size: u16 = be(0x24, 4),
        q1_msg_size: usize = be(0x28, 4),
        q1_shared: u64 = be(0x30, 4),
        q2_q_size: u16 = be(0x34, 4),
        q2_msg_size: usize = be(0x38, 4),
        q2_shared: u64 = be(0x40, 4),
        enaddr: Mac = be(0x4c, 6),
        rdma_enaddr: Mac = be(0x54, 6),
    }
    /// It follows the boot block, and tells a new driver where the RX ring has got to.
    pub struct CurrentRx[4] { address: u64 = be(0, 4) }

    pub struct ControlBlock[64] {
        armed: u8 = be(ARMED as usize, 1),
        notification_type: u8 = be(3, 1),
        shared: u16 = be(INDEX as usize, 2),
    }

    pub struct TxSlot[12] { flags: u16 = be(0, 2), len: usize = be(2, 2), address: u64 = be(4, 8) }
    pub struct RxSlot[16] {
        flags: u16 = be(0, 2),
        status: u16 = be(2, 2),
        count: usize = be(4, 2),
        capacity: usize = be(6, 2),
        address: u64 = be(8, 8),
    }
    pub struct RxPosition[4] { stop: bool = be(0, 4).bit(31), index: u64 = be(0, 4).bits(0, 31) }
}
