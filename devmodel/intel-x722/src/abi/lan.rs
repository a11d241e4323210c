//! The LAN queues' contexts and descriptors, after `i40e_lan_hmc.c` and `i40e_type.h`.

use card::{layouts, le};

/// The unit of a ring's address, and of the size of a receive buffer.
pub const UNIT: u64 = 128;

/// The types of a transmit descriptor.
pub const DATA: u8 = 0;
pub const CONTEXT: u8 = 1;
pub const FILTER: u8 = 8;

/// The values of [`TxData::transport`].
pub const TCP: u8 = 1;
pub const SCTP: u8 = 2;
pub const UDP: u8 = 3;

/// The values of [`RxDone::packet_type`].
pub mod packet_type {
    pub const OTHER: u8 = 1;
    pub const UDP4: u8 = 24;
    pub const TCP4: u8 = 26;
    pub const UDP6: u8 = 90;
    pub const TCP6: u8 = 92;
}

layouts! {
    pub struct TxQueueContext[128] {
        base: u64 = le(4, 8).bits(0, 57),
        entries: u32 = le(16, 8).bits(33, 13),
        /// Where the card writes its head.
        head_address: u64 = le(24, 8),
    }

    pub struct RxQueueContext[32] {
        base: u64 = le(4, 8).bits(0, 57),
        entries: u32 = le(8, 8).bits(25, 13),
        buffer_size: u64 = le(8, 8).bits(38, 7),
        /// Descriptors have 32 bytes, of which the card uses the first 16.
        long_descriptors: bool = le(8, 8).bit(52),
        /// With its FCS.
        max_frame: usize = le(16, 8).bits(46, 14),
    }

    /// One buffer of a frame. Each of them repeats the offloads.
    pub struct TxData[16] {
        address: u64 = le(0, 8),
        r#type: u8 = le(8, 8).bits(0, 4).read_only(),
        last: bool = le(8, 8).bit(4).read_only(),
        insert_vlan: bool = le(8, 8).bit(7),
        /// The protocol whose checksum the card is to fill in, or 0.
        transport: u8 = le(8, 8).bits(12, 2),
        /// In units of 2 bytes.
        mac_length: usize = le(8, 8).bits(16, 7),
        /// In units of 4 bytes.
        ip_length: usize = le(8, 8).bits(23, 7),
        length: usize = le(8, 8).bits(34, 14),
        vlan: u16 = le(8, 8).bits(48, 16),
    }

    /// It precedes the buffers of a large send, or of a frame in a tunnel.
    pub struct TxContext[16] {
        /// In units of 4 bytes.
        outer_ip_length: usize = le(0, 4).bits(2, 7),
        /// In units of 2 bytes.
        tunnel_length: usize = le(0, 4).bits(12, 7),
        r#type: u8 = le(8, 8).bits(0, 4),
        segment: bool = le(8, 8).bit(4),
        mss: usize = le(8, 8).bits(50, 14),
    }

    /// A receive descriptor as the driver posts it.
    pub struct RxBuffer[16] { address: u64 = le(0, 8) }

    /// The same, as the card gives it back. Only a frame's last one has more than a length.
    pub struct RxDone[16] {
        vlan: u16 = le(2, 2),
        done: bool = le(8, 8).bit(0).read_only(),
        last: bool = le(8, 8).bit(1).read_only(),
        has_vlan: bool = le(8, 8).bit(2),
        /// The card has looked at the checksums.
        checked: bool = le(8, 8).bit(3),
        ip_error: bool = le(8, 8).bit(22),
        transport_error: bool = le(8, 8).bit(23),
        packet_type: u8 = le(8, 8).bits(30, 8),
        length: usize = le(8, 8).bits(38, 14).read_only(),
    }
}
