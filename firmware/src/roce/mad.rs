//! The connection manager's messages (section 12.6), with the part that RDMA's IP service adds (annex A11).

use super::packet::{Deth, Form, Head, Kind, Path};
use crate::layout::{Layout, be, ipv4};
use crate::net::Frame;
use crate::{QpId, layouts};
use std::net::Ipv4Addr;

/// The QP at which a node takes them, and its key.
pub const QP: QpId = QpId(1);
pub const QKEY: u32 = 0x8001_0000;
/// Of every message.
pub const SIZE: usize = 256;
/// Version 1 of all management, the connection manager's class in its version 2, and the method Send.
pub const CLASS: u32 = 0x0107_0203;
/// A service's id above its port, for the port space of TCP.
pub const TCP_SERVICE: u64 = 0x106;

pub const REQ: u16 = 0x10;
pub const MRA: u16 = 0x11;
pub const REJ: u16 = 0x12;
pub const REP: u16 = 0x13;
pub const RTU: u16 = 0x14;
pub const DREQ: u16 = 0x15;
pub const DREP: u16 = 0x16;

/// The reasons of a rejection.
pub const NO_SERVICE: u16 = 8;
pub const STALE: u16 = 10;
pub const BAD_MTU: u16 = 26;
pub const BY_USER: u16 = 28;

layouts! {
    pub struct Header[24] { class: u32 = be(0, 4), transaction: u64 = be(8, 8), attribute: u16 = be(16, 2) }

    /// What all but a request start with: the sender's name for the connection, and the receiver's.
    pub struct Ids[32] { local_id: u32 = be(24, 4), remote_id: u32 = be(28, 4) }

    /// `start_psn` is the first that the sender expects, here and in a reply.
    pub struct Req[200] {
        local_id: u32 = be(24, 4),
        service: u64 = be(32, 6),
        port: u16 = be(38, 2),
        guid: u64 = be(40, 8),
        local_qp: QpId = be(56, 3),
        ird: u8 = be(59, 1),
        ord: u8 = be(63, 1),
        remote_timeout: u8 = be(67, 1).bits(3, 5),
        start_psn: u32 = be(68, 3),
        local_timeout: u8 = be(71, 1).bits(3, 5),
        retries: u8 = be(71, 1).bits(0, 3),
        path_pkey: u16 = be(72, 2),
        mtu: u8 = be(74, 1).bits(4, 4),
        rnr_retries: u8 = be(74, 1).bits(0, 3),
        cm_retries: u8 = be(75, 1).bits(4, 4),
        hop_limit: u8 = be(117, 1),
        ack_timeout: u8 = be(119, 1).bits(3, 5),
        ip_version: u8 = be(165, 1).bits(4, 4),
        source_port: u16 = be(166, 2),
        source: Ipv4Addr = ipv4(180),
        destination: Ipv4Addr = ipv4(196),
    }

    /// The same two addresses as a request's GIDs, behind their prefixes.
    pub struct Gids[112] { lids: u32 = be(76, 4), local: u64 = be(88, 8), remote: u64 = be(104, 8) }

    pub struct Rep[60] {
        local_id: u32 = be(24, 4),
        remote_id: u32 = be(28, 4),
        local_qp: QpId = be(36, 3),
        start_psn: u32 = be(44, 3),
        ird: u8 = be(48, 1),
        ord: u8 = be(49, 1),
        rnr_retries: u8 = be(51, 1).bits(5, 3),
        guid: u64 = be(52, 8),
    }

    pub struct Rej[108] { local_id: u32 = be(24, 4), remote_id: u32 = be(28, 4), rejected: u8 = be(32, 1).bits(6, 2), reason: u16 = be(34, 2) }

    pub struct Mra[34] { local_id: u32 = be(24, 4), remote_id: u32 = be(28, 4), acknowledged: u8 = be(32, 1).bits(6, 2), timeout: u8 = be(33, 1).bits(3, 5) }

    pub struct Dreq[35] { local_id: u32 = be(24, 4), remote_id: u32 = be(28, 4), remote_qp: QpId = be(32, 3) }
}

/// What a packet adds to its payload at most, as Linux counts it.
const OVERHEAD: usize = 96;

/// The code of the largest packets that fit frames of `mtu`. 1 stands for 256 bytes, and 5 for 4096.
pub fn mtu_code(mtu: u16) -> u8 {
    ((usize::from(mtu) - OVERHEAD).ilog2() - 7).min(5) as u8
}

/// A message, with as much of `private_data` behind its `body` as fits.
pub fn message<L: Layout>(
    attribute: u16,
    transaction: u64,
    body: L,
    private_data: &[u8],
) -> Vec<u8> {
    let mut bytes = [&body.to_vec(), private_data].concat();
    bytes.resize(SIZE, 0);
    Header { class: CLASS, transaction, attribute }.store(&mut bytes);
    bytes
}

/// What follows an `L` in `message`. Its length is not sent, so the zeros at its end are left out.
pub fn private_data<L: Layout>(message: &[u8]) -> Vec<u8> {
    let bytes = &message[L::SIZE..];
    bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)].into()
}

pub fn frame(path: &Path, message: &[u8]) -> Frame {
    Head::new(Form::only(Kind::Datagram), 0, Deth { qkey: QKEY, source_qp: QP })
        .frame_of(&Path { qp: QP, ..*path }, message)
}

/// The attribute of `payload`, if that is one of the connection manager's messages.
pub fn attribute(payload: &[u8]) -> Option<u16> {
    Header::parse(payload)
        .filter(|header| header.class == CLASS && payload.len() >= SIZE)
        .map(|header| header.attribute)
}
