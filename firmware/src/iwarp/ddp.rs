//! The headers of DDP (RFC 5041 section 4) and RDMAP (RFC 5040 section 4).

use crate::layout::{Layout, be};
use crate::{Stag, layouts};

pub(crate) const VERSION: u8 = 1;

/// RDMAP's opcodes.
pub mod opcode {
    pub const WRITE: u8 = 0;
    pub const READ_REQUEST: u8 = 1;
    pub const READ_RESPONSE: u8 = 2;
    pub const SEND: u8 = 3;
    pub const SEND_INVALIDATE: u8 = 4;
    pub const SEND_SOLICITED: u8 = 5;
    pub const SEND_SOLICITED_INVALIDATE: u8 = 6;
    pub const TERMINATE: u8 = 7;
    /// RFC 7306 section 6.
    pub const IMMEDIATE: u8 = 8;
    pub const IMMEDIATE_SOLICITED: u8 = 9;

    /// As scenarios and traces spell the opcodes.
    pub const NAMES: crate::layout::Names = &[
        ("write", 0),
        ("read-request", 1),
        ("read-response", 2),
        ("send", 3),
        ("send", 4),
        ("send", 5),
        ("send", 6),
        ("terminate", 7),
        ("immediate", 8),
        ("immediate", 9),
    ];

    /// Which of the four Sends.
    pub fn for_send(solicited: bool, invalidate: bool) -> u8 {
        SEND + u8::from(invalidate) + 2 * u8::from(solicited)
    }

    /// Whether a Send is solicited, and whether it invalidates.
    pub fn send_flags(opcode: u8) -> (bool, bool) {
        (opcode >= SEND_SOLICITED, matches!(opcode, SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE))
    }
}

/// The queue numbers of untagged segments.
pub(crate) mod queue {
    pub const SEND: u32 = 0;
    pub const READ: u32 = 1;
    pub const TERMINATE: u32 = 2;
}

layouts! {
    /// How every segment starts.
    pub struct Control[2] {
        tagged: bool = be(0, 1).bit(7),
        last: bool = be(0, 1).bit(6),
        ddp_version: u8 = be(0, 1).bits(0, 2),
        rdmap_version: u8 = be(1, 1).bits(6, 2),
        opcode: u8 = be(1, 1).bits(0, 4),
    }

    /// The header of a Write or a Read Response.
    pub struct Tagged[14] { stag: Stag = be(2, 4), offset: u64 = be(6, 8) }

    /// The header of a Send, a Read Request or a Terminate.
    pub struct Untagged[18] {
        /// The STag that a Send invalidates.
        stag: Stag = be(2, 4),
        queue: u32 = be(6, 4),
        msn: u32 = be(10, 4),
        offset: u32 = be(14, 4),
    }

    /// The payload of a Read Request.
    pub struct ReadRequest[28] {
        sink_stag: Stag = be(0, 4),
        sink_offset: u64 = be(4, 8),
        len: u32 = be(12, 4),
        stag: Stag = be(16, 4),
        offset: u64 = be(20, 8),
    }

    /// The start of a Terminate's payload.
    pub(crate) struct TerminateControl[4] {
        layer: u8 = be(0, 1).bits(4, 4),
        r#type: u8 = be(0, 1).bits(0, 4),
        code: u8 = be(1, 1),
        has_length: bool = be(2, 1).bit(7),
        has_ddp_header: bool = be(2, 1).bit(6),
        has_read_request: bool = be(2, 1).bit(5),
    }
}

impl Control {
    /// The length of the whole header that this is the start of.
    pub(crate) fn header_size(self) -> usize {
        if self.tagged { Tagged::SIZE } else { Untagged::SIZE }
    }
}
