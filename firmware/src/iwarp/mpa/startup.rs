//! The MPA request and reply.

use crate::layout::{Layout, be};
use crate::layouts;
use std::fmt;

/// The length of the text that a start-up frame begins with.
pub const KEY_LEN: usize = 16;
/// That text in a request.
pub const REQUEST_KEY: &[u8; KEY_LEN] = b"MPA ID Req Frame";
/// That text in a reply.
pub const REPLY_KEY: &[u8; KEY_LEN] = b"MPA ID Rep Frame";
/// The most that a start-up frame carries, with the IRD and ORD of revision 2.
pub const MAX_PRIVATE_DATA: usize = 512;

layouts! {
    /// RFC 5044 section 7.1.1. The key comes first.
    pub struct Header[20] {
        markers: bool = be(16, 1).bit(7),
        crc: bool = be(16, 1).bit(6),
        reject: bool = be(16, 1).bit(5),
        enhanced: bool = be(16, 1).bit(4),
        revision: u8 = be(17, 1),
        length: usize = be(18, 2),
    }

    /// RFC 6581 section 9: the start of the private data in revision 2.
    pub struct Enhanced[4] {
        ird: u32 = be(0, 2).bits(0, 14),
        ord: u32 = be(2, 2).bits(0, 14),
        peer_to_peer: bool = be(0, 2).bit(15),
        rtr_send: bool = be(0, 2).bit(14),
        rtr_write: bool = be(2, 2).bit(15),
        rtr_read: bool = be(2, 2).bit(14),
    }
}

/// The kind of zero-length message with which an initiator says that it is ready to receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rtr {
    /// A Send.
    Send,
    /// An RDMA Write.
    Write,
    /// An RDMA Read.
    Read,
}

impl Enhanced {
    /// Whether it names `rtr`. Without flag A, the others mean nothing.
    pub fn allows(&self, rtr: Rtr) -> bool {
        let named = match rtr {
            Rtr::Send => self.rtr_send,
            Rtr::Write => self.rtr_write,
            Rtr::Read => self.rtr_read,
        };
        self.peer_to_peer && named
    }

    /// The one that we pick of those that it names.
    pub fn preferred_rtr(&self) -> Option<Rtr> {
        [Rtr::Read, Rtr::Write, Rtr::Send].into_iter().find(|&rtr| self.allows(rtr))
    }

    /// The same depths, with only `rtr` named.
    pub fn with_rtr(self, rtr: Option<Rtr>) -> Enhanced {
        Enhanced {
            peer_to_peer: rtr.is_some(),
            rtr_send: rtr == Some(Rtr::Send),
            rtr_write: rtr == Some(Rtr::Write),
            rtr_read: rtr == Some(Rtr::Read),
            ..self
        }
    }
}

/// A whole request or reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Startup {
    pub markers: bool,
    pub crc: bool,
    pub reject: bool,
    pub revision: u8,
    pub enhanced: Option<Enhanced>,
    pub private_data: Vec<u8>,
}

/// Why bytes are no start-up frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadStartup {
    Key,
    TooLong,
    TooShort,
}

impl fmt::Display for BadStartup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            BadStartup::Key => f.write_str("its key is wrong"),
            BadStartup::TooLong => {
                write!(f, "it has more than {MAX_PRIVATE_DATA} bytes of private data")
            }
            BadStartup::TooShort => f.write_str("it is too short for its IRD and ORD"),
        }
    }
}

impl Startup {
    /// `Ok(None)` while the frame is incomplete.
    pub fn parse(bytes: &[u8], key: &[u8; KEY_LEN]) -> Result<Option<Startup>, BadStartup> {
        let Some((header, rest)) = Header::split(bytes) else { return Ok(None) };
        if !bytes.starts_with(key) {
            return Err(BadStartup::Key);
        }
        if header.length > MAX_PRIVATE_DATA {
            return Err(BadStartup::TooLong);
        }
        let Some(mut data) = rest.get(..header.length) else { return Ok(None) };
        let mut enhanced = None;
        if header.revision >= 2 && header.enhanced {
            let (limits, rest) = Enhanced::split(data).ok_or(BadStartup::TooShort)?;
            enhanced = Some(limits);
            data = rest;
        }
        let Header { markers, crc, reject, revision, .. } = header;
        Ok(Some(Startup { markers, crc, reject, revision, enhanced, private_data: data.to_vec() }))
    }

    /// Its bytes, behind `key`.
    pub fn emit(&self, key: &[u8; KEY_LEN]) -> Vec<u8> {
        let limits = self.enhanced.map(|enhanced| enhanced.to_vec()).unwrap_or_default();
        let Startup { markers, crc, reject, revision, .. } = *self;
        let length = limits.len() + self.private_data.len();
        let mut header =
            Header { markers, crc, reject, revision, enhanced: !limits.is_empty(), length }
                .to_vec();
        header[..KEY_LEN].copy_from_slice(key);
        [header, limits, self.private_data.clone()].concat()
    }
}

/// Finds where the start-up frame ends in a stream, without judging it.
#[derive(Debug, Default)]
pub(crate) struct Cutter {
    header: [u8; Header::SIZE],
    taken: usize,
}

impl Cutter {
    /// How many more bytes are known to belong to the frame.
    pub fn wanted(&self) -> usize {
        match Header::parse(&self.header) {
            Some(header) if self.taken >= Header::SIZE => Header::SIZE + header.length - self.taken,
            _ => Header::SIZE - self.taken,
        }
    }

    pub fn take(&mut self, bytes: &[u8]) {
        for (place, byte) in self.header.iter_mut().skip(self.taken).zip(bytes) {
            *place = *byte;
        }
        self.taken += bytes.len();
    }

    pub fn has_begun(&self) -> bool {
        self.taken > 0
    }
}
