//! Events in queue 2.

use super::{RESULT, qp_state};
use card::{ConnId, Field, be, ipv4, layouts};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub const ACTIVE_CONNECT_RESULTS: u8 = 0x81;
pub const CONNECTION_REQUEST: u8 = 0x82;
pub const LLP_CLOSE_COMPLETE: u8 = 0x83;
pub const TERMINATE_MESSAGE_RECEIVED: u8 = 0x84;
pub const LLP_CONNECTION_RESET: u8 = 0x85;
pub const LLP_CONNECTION_LOST: u8 = 0x86;
pub const BAD_CLOSE: u8 = 0x97;
pub const CQ_OVERFLOW: u8 = 0xa7;
pub const CQ_OPERATION_ERROR: u8 = 0xa8;

/// What an event is about.
pub const QP: u32 = 1;
pub const LISTENER: u32 = 2;
pub const CQ: u32 = 3;

const RESOURCE: Field = be(28, 4);
const QP_STATE: Field = be(32, 4).names(qp_state::NAMES);

layouts! {
    /// The driver follows `user_context` unchecked, so faults are not offered it.
    pub struct Subject[36] {
        id: u8 = be(4, 1),
        user_context: u64 = be(16, 8),
        resource_type: u32 = be(24, 4),
        resource: u32 = RESOURCE,
    }
    pub struct Plain[36] { result: u8 = RESULT, resource: u32 = RESOURCE, qp_state: u32 = QP_STATE }
    /// Private data follows this and the next.
    pub struct ConnectResults[52] {
        result: u8 = RESULT,
        resource: u32 = RESOURCE,
        qp_state: u32 = QP_STATE,
        laddr: Ipv4Addr = ipv4(36),
        raddr: Ipv4Addr = ipv4(40),
        lport: u16 = be(44, 2),
        rport: u16 = be(46, 2),
        private_data_length: usize = be(48, 4),
    }
    pub struct ConnectionRequest[56] {
        result: u8 = RESULT,
        resource: u32 = RESOURCE,
        cr_handle: ConnId = be(36, 4),
        laddr: Ipv4Addr = ipv4(40),
        raddr: Ipv4Addr = ipv4(44),
        lport: u16 = be(48, 2),
        rport: u16 = be(50, 2),
        private_data_length: usize = be(52, 4),
    }
}

/// The card has only IPv4 addresses.
pub fn ipv4_of(address: SocketAddr) -> Ipv4Addr {
    if let IpAddr::V4(ip) = address.ip() { ip } else { Ipv4Addr::UNSPECIFIED }
}
