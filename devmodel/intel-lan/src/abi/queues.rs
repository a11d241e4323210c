//! The LAN queues' contexts and descriptors.

use card::{layouts, le};

/// The unit of a ring's address, and of the size of a receive buffer.
pub const UNIT: u64 = 128;

/// The types of a transmit descriptor.
pub const DATA: u8 = 0;
pub const CONTEXT: u8 = 1;
pub const FILTER: u8 = 8;
/// What the card makes of the last one of a request, if it writes no head.
pub const DONE: u8 = 15;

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
    pub struct RxQueueContext[32] {
        base: u64 = le(4, 8).bits(0, 57),
        entries: u32 = le(8, 8).bits(25, 13),
        buffer_size: u64 = le(8, 8).bits(38, 7),
        /// Descriptors have 32 bytes, of which the card uses the first 16.
        long_descriptors: bool = le(8, 8).bit(52),
        strips_fcs: bool = le(8, 8).bit(53),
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

    /// The frame is only there to program a filter, and is not sent.
    pub struct TxDummy[16] { dummy: bool = le(8, 8).bit(8) }

    /// It precedes such a frame, for `i40e`.
    pub struct Filter[16] {
        queue: usize = le(0, 2).bits(0, 11),
        remove: bool = le(8, 8).bit(5),
        /// 0 drops what matches.
        destination: u8 = le(8, 8).bits(7, 2),
    }

    /// The same for `ice`.
    pub struct FlexFilter[16] {
        queue: usize = le(0, 2).bits(0, 11),
        drop: bool = le(0, 8).bit(40),
        remove: bool = le(8, 8).bit(4),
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

    /// The same for `ice`.
    pub struct FlexDone[16] {
        profile: u8 = le(0, 1),
        packet_type: u8 = le(2, 2).bits(0, 10),
        length: usize = le(4, 2).bits(0, 14),
        done: bool = le(8, 2).bit(0),
        last: bool = le(8, 2).bit(1),
        checked: bool = le(8, 2).bit(3),
        ip_error: bool = le(8, 2).bit(4),
        transport_error: bool = le(8, 2).bit(5),
        has_vlan: bool = le(8, 2).bit(13),
        vlan: u16 = le(10, 2),
    }
}

impl From<RxDone> for FlexDone {
    fn from(
        RxDone {
            vlan,
            done,
            last,
            has_vlan,
            checked,
            ip_error,
            transport_error,
            packet_type,
            length,
        }: RxDone,
    ) -> FlexDone {
        FlexDone {
            profile: 2,
            packet_type,
            length,
            done,
            last,
            checked,
            ip_error,
            transport_error,
            has_vlan,
            vlan,
        }
    }
}
