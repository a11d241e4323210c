//! A packet's headers (section 9.2 and 9.3), and its invariant CRC (annex A17.3.3).

use crate::layout::{Layout, Names, be};
use crate::net::{self, Frame, Hop, Mac};
use crate::verbs::VerbsError;
use crate::{QpId, Stag, layouts};
use crc_fast::{CrcAlgorithm, Digest};
use std::net::IpAddr;
use std::ops::Range;

/// RoCEv2's UDP port.
pub const PORT: u16 = 4791;
/// The only partition, with the bit of a full member.
pub const PKEY: u16 = 0xffff;
/// The destination of a multicast datagram.
pub const MULTICAST_QP: QpId = QpId(0xff_ffff);
/// The most bytes that a packet carries.
pub const MAX_PAYLOAD: usize = 4096;
/// Sequence numbers have 24 bits.
pub(super) const PSN_MASK: u32 = 0xff_ffff;
pub(super) const ICRC: usize = 4;
const UDP: usize = 8;

layouts! {
    /// The base transport header.
    pub struct Bth[12] {
        opcode: u8 = be(0, 1).names(&OPCODE_NAMES),
        solicited: bool = be(1, 1).bit(7),
        pad: usize = be(1, 1).bits(4, 2),
        version: u8 = be(1, 1).bits(0, 4),
        pkey: u16 = be(2, 2),
        qp: QpId = be(5, 3),
        ack_request: bool = be(8, 1).bit(7),
        psn: u32 = be(9, 3),
    }
    /// The memory that a Write or a Read names.
    pub struct Reth[16] { address: u64 = be(0, 8), rkey: Stag = be(8, 4), dma_length: u32 = be(12, 4) }
    /// An acknowledgement. `code` counts credits in an ACK, and is the time to wait in an RNR NAK.
    pub struct Aeth[4] { kind: u8 = be(0, 1).bits(5, 2), code: u8 = be(0, 1).bits(0, 5), msn: u32 = be(1, 3) }
    /// What a datagram adds.
    pub struct Deth[8] { qkey: u32 = be(0, 4), source_qp: QpId = be(5, 3) }
}

/// The `kind`s and `code`s of an acknowledgement.
pub(super) mod ack {
    pub const ACK: u8 = 0;
    pub const RNR: u8 = 1;
    pub const NAK: u8 = 3;
    /// The responder does not count its receives.
    pub const NO_CREDITS: u8 = 31;
    pub const SEQUENCE: u8 = 0;
    pub const INVALID_REQUEST: u8 = 1;
    pub const ACCESS: u8 = 2;
    pub const OPERATION: u8 = 3;
    pub const NAMES: super::Names =
        &[("sequence", 0), ("invalid-request", 1), ("access", 2), ("operation", 3)];
}

/// What a packet is a part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Write,
    ReadRequest,
    ReadResponse,
    Ack,
    Datagram,
}

/// What the four bytes behind a packet's other headers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    None,
    Immediate,
    Invalidate,
}

/// What an opcode stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub kind: Kind,
    pub is_first: bool,
    pub is_last: bool,
    pub word: Word,
}

const fn form(kind: Kind, is_first: bool, is_last: bool, word: Word) -> Form {
    Form { kind, is_first, is_last, word }
}

/// There are no atomics, and no unreliable connections.
const OPCODES: [(u8, &str, Form); 22] = [
    (0x00, "send-first", form(Kind::Send, true, false, Word::None)),
    (0x01, "send-middle", form(Kind::Send, false, false, Word::None)),
    (0x02, "send-last", form(Kind::Send, false, true, Word::None)),
    (0x03, "send-last-immediate", form(Kind::Send, false, true, Word::Immediate)),
    (0x04, "send-only", form(Kind::Send, true, true, Word::None)),
    (0x05, "send-only-immediate", form(Kind::Send, true, true, Word::Immediate)),
    (0x06, "write-first", form(Kind::Write, true, false, Word::None)),
    (0x07, "write-middle", form(Kind::Write, false, false, Word::None)),
    (0x08, "write-last", form(Kind::Write, false, true, Word::None)),
    (0x09, "write-last-immediate", form(Kind::Write, false, true, Word::Immediate)),
    (0x0a, "write-only", form(Kind::Write, true, true, Word::None)),
    (0x0b, "write-only-immediate", form(Kind::Write, true, true, Word::Immediate)),
    (0x0c, "read-request", form(Kind::ReadRequest, true, true, Word::None)),
    (0x0d, "response-first", form(Kind::ReadResponse, true, false, Word::None)),
    (0x0e, "response-middle", form(Kind::ReadResponse, false, false, Word::None)),
    (0x0f, "response-last", form(Kind::ReadResponse, false, true, Word::None)),
    (0x10, "response-only", form(Kind::ReadResponse, true, true, Word::None)),
    (0x11, "acknowledge", form(Kind::Ack, true, true, Word::None)),
    (0x16, "send-last-invalidate", form(Kind::Send, false, true, Word::Invalidate)),
    (0x17, "send-only-invalidate", form(Kind::Send, true, true, Word::Invalidate)),
    (0x64, "datagram", form(Kind::Datagram, true, true, Word::None)),
    (0x65, "datagram-immediate", form(Kind::Datagram, true, true, Word::Immediate)),
];

const OPCODE_NAMES: [(&str, u64); OPCODES.len()] = {
    let (mut names, mut at) = ([("", 0); OPCODES.len()], 0);
    while at < names.len() {
        names[at] = (OPCODES[at].1, OPCODES[at].0 as u64);
        at += 1;
    }
    names
};

impl Form {
    /// That of a message of one packet.
    pub const fn only(kind: Kind) -> Form {
        form(kind, true, true, Word::None)
    }

    /// That of the packet at `index` among a message's `count`. Only the last has the `word`.
    pub fn at(kind: Kind, index: u64, count: u64, word: Word) -> Form {
        let is_last = index + 1 == count;
        form(kind, index == 0, is_last, if is_last { word } else { Word::None })
    }

    pub fn of(opcode: u8) -> Option<Form> {
        OPCODES.iter().find(|entry| entry.0 == opcode).map(|entry| entry.2)
    }

    fn opcode(self) -> u8 {
        OPCODES
            .iter()
            .find(|entry| entry.2 == self)
            .expect("an opcode for each form that is sent")
            .0
    }

    /// The length of the header that follows the base one.
    fn extension(self) -> usize {
        match self.kind {
            Kind::Write | Kind::ReadRequest if self.is_first => Reth::SIZE,
            Kind::Ack | Kind::ReadResponse if self.is_first || self.is_last => Aeth::SIZE,
            Kind::Datagram => Deth::SIZE,
            _ => 0,
        }
    }

    /// The length of all its headers above UDP.
    pub fn headers(self) -> usize {
        Bth::SIZE + self.extension() + if self.word == Word::None { 0 } else { 4 }
    }
}

/// How many packets a message of `len` bytes takes.
pub(super) fn packets(len: u64, mtu: usize) -> u64 {
    len.div_ceil(mtu as u64).max(1)
}

/// The way from a QP to its peer.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The sender's Ethernet address.
    pub mac: Mac,
    /// The next station.
    pub hop: Hop,
    /// The sender's IP address.
    pub local: IpAddr,
    /// The peer's.
    pub remote: IpAddr,
    /// The type of service, or the traffic class.
    pub tos: u8,
    /// UDP's, which only tells flows apart.
    pub source_port: u16,
    /// The peer's QP.
    pub qp: QpId,
}

/// The headers of a packet that is to be sent.
pub(super) struct Head {
    pub form: Form,
    pub psn: u32,
    pub solicited: bool,
    pub ack_request: bool,
    pub word: u32,
    extension: [u8; Reth::SIZE],
}

impl Head {
    /// The packet has the `extension` only if its form does.
    pub fn new(form: Form, psn: u32, extension: impl Layout) -> Head {
        let mut head = Head {
            form,
            psn,
            solicited: false,
            ack_request: false,
            word: 0,
            extension: [0; Reth::SIZE],
        };
        extension.store(&mut head.extension);
        head
    }

    /// Its frame, with a payload of `len` bytes that `fill` writes.
    pub fn frame(
        &self,
        path: &Path,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), VerbsError>,
    ) -> Result<Frame, VerbsError> {
        let Head { form, psn, solicited, ack_request, word, extension } = *self;
        let pad = len.next_multiple_of(4) - len;
        let size = form.headers() + len + pad + ICRC;
        let ends = [(path.local, path.source_port).into(), (path.remote, PORT).into()];
        let (mut bytes, skipped, ip) =
            net::start_udp(path.mac, path.hop, ends, path.tos, size, Bth::SIZE);
        let start = bytes.len();
        bytes.resize(start + size, 0);
        let (headers, rest) = bytes[start..].split_at_mut(form.headers());
        Bth {
            opcode: form.opcode(),
            solicited,
            pad,
            version: 0,
            pkey: PKEY,
            qp: path.qp,
            ack_request,
            psn,
        }
        .store(headers);
        let (first, last) = headers[Bth::SIZE..].split_at_mut(form.extension());
        first.copy_from_slice(&extension[..first.len()]);
        last.copy_from_slice(&word.to_be_bytes()[..last.len()]);
        fill(&mut rest[..len])?;
        Place { ip, transport: start..start + size }.seal(&mut bytes);
        Ok(Frame::of_buffer(bytes, skipped))
    }

    /// Its frame, with these bytes as its payload.
    pub fn frame_of(&self, path: &Path, payload: &[u8]) -> Frame {
        let copy = |into: &mut [u8]| {
            into.copy_from_slice(payload);
            Ok(())
        };
        self.frame(path, payload.len(), copy).expect("a copy does not fail")
    }
}

/// Where a packet lies in its frame.
#[derive(Clone, Debug)]
pub struct Place {
    ip: usize,
    /// From the base header to the end of the CRC.
    pub transport: Range<usize>,
}

impl Place {
    /// `None` unless the frame is for RoCEv2's port, and has room for a base header and a CRC.
    pub fn of(frame: &Frame) -> Option<(Place, net::Packet, net::Ip)> {
        let below = net::Packet::parse(frame.headers())?;
        let ip = below.ip.filter(|ip| ip.protocol == net::UDP)?;
        let udp = frame.headers().get(ip.start..ip.end)?;
        let is_packet = udp.len() >= UDP + Bth::SIZE + ICRC && udp[2..4] == PORT.to_be_bytes();
        is_packet.then_some((
            Place { ip: below.start, transport: ip.start + UDP..ip.end },
            below,
            ip,
        ))
    }

    /// All that a router may change counts as ones.
    fn icrc(&self, frame: &[u8]) -> [u8; ICRC] {
        let Range { start, end } = self.transport;
        let headers = &frame[self.ip..start + Bth::SIZE];
        // InfiniBand's link header, IPv4 with all its options, UDP and the base header.
        let masked = &mut [0xff; 8 + 60 + UDP + Bth::SIZE][..8 + headers.len()];
        let own = &mut masked[8..];
        own.copy_from_slice(headers);
        let bth = own.len() - Bth::SIZE;
        let in_ip: &[usize] = if own[0] >> 4 == 4 {
            &[1, 8, 10, 11]
        } else {
            own[0] |= 0x0f;
            &[1, 2, 3, 7]
        };
        in_ip.iter().chain(&[bth - 2, bth - 1, bth + 4]).for_each(|&at| own[at] = 0xff);
        let mut digest = Digest::new(CrcAlgorithm::Crc32IsoHdlc);
        digest.update(masked);
        digest.update(&frame[start + Bth::SIZE..end - ICRC]);
        (digest.finalize() as u32).to_le_bytes()
    }

    /// Gives the packet its right CRC, and no checksum of UDP's.
    pub fn seal(&self, frame: &mut [u8]) {
        let icrc = self.icrc(frame);
        frame[self.transport.start - 2..][..2].fill(0);
        frame[self.transport.end - ICRC..][..ICRC].copy_from_slice(&icrc);
    }
}

/// Why a frame gives no packet.
pub(super) enum Unreadable {
    NotRoce,
    BadCrc,
    Malformed,
}

/// A packet that has come whole.
pub(super) struct Packet<'a> {
    pub bth: Bth,
    /// `None` for an opcode that we lack.
    pub form: Option<Form>,
    /// The header behind the base one, and the word behind that.
    pub extension: &'a [u8],
    pub word: u32,
    pub payload: &'a [u8],
    pub ip_header: &'a [u8],
    pub from: Hop,
    pub source: IpAddr,
    pub destination: IpAddr,
}

impl Packet<'_> {
    pub fn parse(frame: &Frame) -> Result<Packet<'_>, Unreadable> {
        let (place, below, ip) = Place::of(frame).ok_or(Unreadable::NotRoce)?;
        let (bytes, icrc) = frame.headers()[place.transport.clone()]
            .split_last_chunk()
            .ok_or(Unreadable::Malformed)?;
        if *icrc != place.icrc(frame.headers()) {
            return Err(Unreadable::BadCrc);
        }
        let bth = Bth::parse(bytes)
            .filter(|bth| bth.version == 0 && bth.pkey | 0x8000 == PKEY)
            .ok_or(Unreadable::Malformed)?;
        let form = Form::of(bth.opcode);
        let (headers, rest) = bytes
            .split_at_checked(form.map_or(Bth::SIZE, Form::headers))
            .ok_or(Unreadable::Malformed)?;
        let len = rest
            .len()
            .checked_sub(bth.pad)
            .filter(|_| rest.len() % 4 == 0)
            .ok_or(Unreadable::Malformed)?;
        let (extension, word) = headers[Bth::SIZE..].split_at(form.map_or(0, Form::extension));
        Ok(Packet {
            bth,
            form,
            extension,
            word: word.try_into().map_or(0, u32::from_be_bytes),
            payload: &rest[..len],
            ip_header: &frame.headers()[below.start..ip.start],
            from: below.from,
            source: ip.src,
            destination: ip.dst,
        })
    }

    /// Its immediate data, if it has some.
    pub fn immediate(&self) -> Option<u32> {
        (self.form?.word == Word::Immediate).then_some(self.word)
    }
}
