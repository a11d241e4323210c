//! What generation 2 adds, and what it has in other places than generation 1.

use super::{CqId, bit, bits, word};
use card::{Mac, Pd, QpId, Stag, layouts};

/// The bytes in front of a TCP segment that the ILQ receives. An IPv4 header is in the last 20.
pub const IP_ROOM: usize = 40;
/// The units at the start of a send queue that are the driver's own.
pub const OWN_UNITS: usize = 3;
/// So many bytes of inline data are in the second word of a request's first unit.
pub const INLINE_IN_FIRST: usize = 8;
/// So many are in each further unit, whose last byte has a valid bit.
pub const INLINE_IN_FURTHER: usize = 31;
/// The `protocol` in the control QP's context.
pub const IWARP: u8 = 1;
pub const ROCE: u8 = 2;
/// How many multicast groups there are.
pub const GROUPS: u32 = 64;
/// How many QPs each can have.
pub const MEMBERS: usize = 8;
/// How many address handles there are.
pub const HANDLES: u32 = 1 << 16;

layouts! {

    /// A request's element.
    pub struct Element[16] {
        address: u64 = word(0),
        stag: Stag = bits(1, 31, 0),
        length: u32 = bits(1, 62, 32),
    }

    /// What a request with immediate data has in place of its first element.
    pub struct Immediate[16] { data: u64 = word(0), unused: u64 = word(1) }

    /// Creates, resizes or destroys a CQ.
    pub struct Cq[64] {
        cq: CqId = bits(3, 18, 0),
        size: u32 = bits(0, 20, 0),
        ceq: u32 = bits(3, 31, 22),
    }

    /// Allocates, registers or frees an STag.
    pub struct Region[64] {
        stag: Stag = bits(2, 31, 0),
        pd: Pd = bits(1, 63, 46),
        is_region: bool = bit(3, 43),
        rights: u8 = bits(3, 52, 48),
        va: u64 = word(0),
        length: u64 = bits(1, 45, 0),
    }

    /// Creates or destroys an address handle, from which the card makes a segment's headers.
    pub struct Handle[64] {
        handle: u32 = bits(3, 16, 0),
pd: Pd = bits(1, 63, 48), pd_high: u32 = bits(2, 21, 20),
        mac: Mac = bits(0, 63, 16),
        has_vlan: bool = bit(3, 60),
        vlan: u16 = bits(1, 15, 0),
        tos: u8 = bits(1, 39, 32),
        arp_index: u16 = bits(2, 63, 48),
        ipv4: bool = bit(3, 59),
        loopback: bool = bit(3, 62),
        remote_low: u64 = word(4),
        remote_high: u64 = word(5),
        local_low: u64 = word(6),
        local_high: u64 = word(7),
    }

/// What a QP's context has on RoCEv2, beside the rings, CQs, addresses, domain and rights of iWARP's.
pub struct RoceContext[200] { has_failed_receive: bool = bit(0, 19),
        mtu: usize = bits(6, 29, 16), remote_qp: QpId = bits(8, 23, 0), qkey: u32 = bits(8, 63, 32), send_psn: u32 = bits(10, 23, 0), receive_psn: u32 = bits(11, 23, 0), retries: u8 = bits(16, 53, 48), rnr_retries: u8 = bits(16, 56, 54), mac: Mac = bits(19, 63, 16),
/// A datagram's completion is to have its sender's Ethernet address.
wants_sender: bool = bit(20, 19), }

/// Where the Send of a datagram goes, beside its handle.
pub struct Datagram[32] { qkey: u32 = bits(2, 31, 0), qp: QpId = bits(2, 55, 32) }

/// Creates, changes or destroys a multicast group.
pub struct Group[64] { group: u32 = bits(3, 12, 0), ipv4: bool = bit(3, 60), address_low: u64 = word(6), address_high: u64 = word(7),
/// The address of its [`Member`]s.
members: u64 = word(4), }

/// A QP in such a group.
pub struct Member[8] { qp: QpId = bits(0, 17, 0), valid: bool = bit(0, 31) }

    /// The handle by which the ILQ is to send a segment, or a QP its datagram.
    pub struct Addressed[32] { handle: u32 = bits(3, 16, 0) }

    /// Adds, changes or deletes a node of the scheduler's tree.
    pub struct SchedulerNode[64] { node: u32 = bits(3, 9, 0), parent: u32 = bits(3, 25, 16) }

    /// The answer to the query for features, which is a list of two.
    pub struct Features[16] {
        minor: u16 = bits(0, 15, 0),
        major: u16 = bits(0, 31, 16),
        count: u16 = bits(0, 47, 32),
        second_kind: u16 = bits(1, 63, 48),
    }

    /// The counts of TCP segments and of RoCEv2's packets, among the others that `rdma statistic` shows.
    pub struct Statistics[240] {
        received: u64 = bits(24, 63, 32),
        sent: u64 = bits(26, 47, 0),
        retransmitted: u64 = bits(27, 63, 32),
 udp_received: u64 = bits(28, 47, 0),
 udp_sent: u64 = bits(29, 47, 0),
    }

    /// A completion that takes two entries of its CQ.
    pub struct LongCqe[64] {
        is_long: bool = bit(3, 50),
        immediate: u64 = word(4),
        has_immediate: bool = bit(7, 62),
        mac: Mac = bits(6, 47, 0),
        has_mac: bool = bit(7, 61),
        vlan: u16 = bits(6, 63, 48),
        has_vlan: bool = bit(7, 60),
    }

    /// What the ILQ has received.
    pub struct Received[32] { ipv4: bool = bit(3, 53) }
}
