//! The MPA request and reply.

use crate::layout;
use crate::layout::{Layout, be};

pub const KEY_LEN: usize = 16;
pub const REQUEST_KEY: &[u8; KEY_LEN] = b"MPA ID Req Frame";
pub const REPLY_KEY: &[u8; KEY_LEN] = b"MPA ID Rep Frame";
pub const MAX_PRIVATE_DATA: usize = 512;

layout! {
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
    Send,
    Write,
    Read,
}

impl Enhanced {
    pub fn allows(&self, rtr: Rtr) -> bool {
        self.peer_to_peer && [self.rtr_send, self.rtr_write, self.rtr_read][rtr as usize]
    }

    pub fn preferred_rtr(&self) -> Option<Rtr> {
        [Rtr::Read, Rtr::Write, Rtr::Send].into_iter().find(|&rtr| self.allows(rtr))
    }

    pub fn with_rtr(self, rtr: Option<Rtr>) -> Enhanced {
        let [rtr_send, rtr_write, rtr_read] =
            [Rtr::Send, Rtr::Write, Rtr::Read].map(|kind| rtr == Some(kind));
        Enhanced { peer_to_peer: rtr.is_some(), rtr_send, rtr_write, rtr_read, ..self }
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

impl Startup {
    /// `Ok(None)` while the frame is incomplete.
    pub fn parse(bytes: &[u8], key: &[u8; KEY_LEN]) -> Result<Option<Startup>, &'static str> {
        let Some((header, rest)) = Header::split(bytes) else { return Ok(None) };
        if !bytes.starts_with(key) {
            return Err("its key is wrong");
        }
        if header.length > MAX_PRIVATE_DATA {
            return Err("it has more than 512 bytes of private data");
        }
        let Some(mut data) = rest.get(..header.length) else { return Ok(None) };
        let mut enhanced = None;
        if header.revision >= 2 && header.enhanced {
            let (limits, rest) =
                Enhanced::split(data).ok_or("it is too short for its IRD and ORD")?;
            (enhanced, data) = (Some(limits), rest);
        }
        let Header { markers, crc, reject, revision, .. } = header;
        Ok(Some(Startup { markers, crc, reject, revision, enhanced, private_data: data.to_vec() }))
    }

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
pub struct Cutter {
    header: [u8; Header::SIZE],
    taken: usize,
}

impl Cutter {
    /// How many more bytes are known to belong to the frame.
    pub fn wanted(&self) -> usize {
        let header = Header::parse(&self.header).filter(|_| self.taken >= Header::SIZE);
        Header::SIZE + header.map_or(0, |header| header.length) - self.taken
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
