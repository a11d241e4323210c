//! A TCP segment, apart from its addresses and its checksum.

use crate::bytes::Bytes;
use flag::{ACK, FIN, RST, SYN};

/// The bits of [`Segment::flags`].
#[doc(hidden)]
pub mod flag {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
    pub const CWR: u8 = 0x80;
}

/// A parsed segment. `mss` and `scale` are the options of a SYN.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    /// The type of service of the IP packet that carries it.
    pub tos: u8,
    pub payload: Bytes,
}

impl Segment {
    /// Whether any of `flags` is set.
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// Whether this asks for a new connection.
    pub(crate) fn opens(&self) -> bool {
        self.flags & (SYN | ACK | RST) == SYN
    }

    /// The sequence number behind it.
    pub(crate) fn end(&self) -> u32 {
        let len = self.payload.len() as u32 + u32::from(self.has(SYN)) + u32::from(self.has(FIN));
        self.seq.wrapping_add(len)
    }

    /// The answer of a port that has no such connection (RFC 9293 section 3.10.7.1).
    pub fn refusal(&self) -> Option<Segment> {
        match self.flags & (RST | ACK) {
            0 => Some(Segment { ack: self.end(), flags: RST | ACK, ..Segment::default() }),
            ACK => Some(Segment { seq: self.ack, flags: RST, ..Segment::default() }),
            _ => None,
        }
    }
}
