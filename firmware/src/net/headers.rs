//! The layouts of Ethernet, ARP, IP, ICMP, TCP and UDP headers.

use super::Mac;
use crate::layout::{be, ipv4};
use crate::layouts;
use std::net::Ipv4Addr;

pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const VLAN: u16 = 0x8100;
pub const IPV6: u16 = 0x86dd;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SCTP: u8 = 132;

/// The kinds of TCP's options.
pub mod option {
    pub const END: u8 = 0;
    pub const NOP: u8 = 1;
    pub const MSS: u8 = 2;
    pub const SCALE: u8 = 3;
}

layouts! {
    pub struct Ethernet[14] { dst: Mac = be(0, 6), src: Mac = be(6, 6), ethertype: u16 = be(12, 2) }

    /// IEEE 802.1Q.
    pub struct VlanTag[4] { tci: u16 = be(0, 2), ethertype: u16 = be(2, 2) }

    /// RFC 826.
    pub struct Arp[28] {
        /// The types and lengths of both addresses.
        format: u64 = be(0, 6),
        operation: u16 = be(6, 2),
        sender_mac: Mac = be(8, 6),
        sender: Ipv4Addr = ipv4(14),
        target_mac: Mac = be(18, 6),
        target: Ipv4Addr = ipv4(24),
    }

    /// RFC 791 section 3.1.
    pub struct Ipv4[20] {
        version: u8 = be(0, 1).bits(4, 4),
        words: usize = be(0, 1).bits(0, 4),
        tos: u8 = be(1, 1),
        length: usize = be(2, 2),
        id: u16 = be(4, 2),
        dont_fragment: bool = be(6, 2).bit(14),
        /// The offset and the "more fragments" flag.
        fragment: u16 = be(6, 2).bits(0, 14),
        ttl: u8 = be(8, 1),
        protocol: u8 = be(9, 1),
        checksum: u16 = be(10, 2),
        src: Ipv4Addr = ipv4(12),
        dst: Ipv4Addr = ipv4(16),
    }

    /// RFC 8200 section 3.
    pub struct Ipv6[40] {
        version: u8 = be(0, 1).bits(4, 4),
        traffic_class: u8 = be(0, 2).bits(4, 8),
        length: usize = be(4, 2),
        protocol: u8 = be(6, 1),
        hop_limit: u8 = be(7, 1),
        src_high: u64 = be(8, 8),
        src_low: u64 = be(16, 8),
        dst_high: u64 = be(24, 8),
        dst_low: u64 = be(32, 8),
    }

    /// RFC 792.
    pub struct Icmp[4] { r#type: u8 = be(0, 1), checksum: u16 = be(2, 2) }

    /// RFC 9293 section 3.1.
    pub struct Tcp[20] {
        src_port: u16 = be(0, 2),
        dst_port: u16 = be(2, 2),
        seq: u32 = be(4, 4),
        ack: u32 = be(8, 4),
        words: usize = be(12, 1).bits(4, 4),
        flags: u8 = be(13, 1),
        window: u16 = be(14, 2),
        checksum: u16 = be(16, 2),
    }

    /// RFC 768.
    pub struct Udp[8] { length: usize = be(4, 2), checksum: u16 = be(6, 2) }
}
