//! Ethernet, ARP, IP, and the frames that carry TCP's segments.

#[doc(hidden)]
pub mod checksum;
mod emit;
mod headers;
pub(crate) mod host;
mod offload;
mod packet;
mod segment;

pub(crate) use emit::start_udp;
pub use headers::Tcp as TcpHeader;
pub(crate) use headers::UDP;
pub use offload::{Checksums, HeaderLengths};
pub use packet::{Flow, Hop, Ip, Packet};
pub use segment::{Segment, flag};

use crate::bytes::Bytes;
use crate::layout::{Layout, Scalar};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};

/// An Ethernet address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Every station.
    pub const BROADCAST: Mac = Mac([0xff; 6]);

    /// That of another port of the card whose first has this one. Odd fourth bytes are left to the card.
    #[doc(hidden)]
    pub fn of_port(mut self, port: PortId) -> Mac {
        self.0[3] = port.0 << 1;
        self
    }

    /// Whether it is a multicast address, or the broadcast one.
    pub fn is_group(self) -> bool {
        self.0[0] & 1 != 0
    }
}

/// As one word: the switch looks up two addresses for each frame.
impl Hash for Mac {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.to_bits());
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl Scalar for Mac {
    #[inline]
    fn from_bits(bits: u64) -> Self {
        let [_, _, mac @ ..] = bits.to_be_bytes();
        Mac(mac)
    }

    #[inline]
    fn to_bits(self) -> u64 {
        let [a, b, c, d, e, f] = self.0;
        u64::from_be_bytes([0, 0, a, b, c, d, e, f])
    }
}

/// One of a card's Ethernet ports, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortId(pub u8);

impl PortId {
    /// The only port of most cards.
    pub const FIRST: PortId = PortId(0);
}

/// The address that a layout has as two fields.
pub fn ipv6(high: u64, low: u64) -> IpAddr {
    Ipv6Addr::from(u128::from(high) << 64 | u128::from(low)).into()
}

/// Ethernet with a VLAN tag, IPv6, and TCP with the options of a SYN.
const MAX_HEAD: usize = 18 + 40 + 28;

/// An Ethernet frame, without its FCS.
///
/// It is one run of bytes kept in two parts, so that a TCP segment shares its payload with the
/// sender's retransmission queue. If the first part is not empty, it holds all the headers.
#[derive(Clone, Debug)]
pub struct Frame {
    head: [u8; MAX_HEAD],
    head_len: u8,
    body: Bytes,
    /// The port of its card by which it has come, or is to leave.
    pub port: PortId,
}

impl From<Vec<u8>> for Frame {
    fn from(bytes: Vec<u8>) -> Frame {
        Frame { body: bytes.into(), ..Frame::EMPTY }
    }
}

impl Frame {
    /// The largest MTU that a node can have.
    pub const MAX_MTU: u16 = 9600;
    /// The length of the longest frame, with a VLAN tag.
    pub const MAX_SIZE: usize = Frame::MAX_MTU as usize + 18;
    /// A port counts a frame as it is on a cable: padded to this length, and then with its FCS.
    pub const MIN_SIZE: usize = 60;
    /// The length of that checksum.
    pub const FCS: usize = 4;
    const EMPTY: Frame =
        Frame { head: [0; MAX_HEAD], head_len: 0, body: Bytes::new(), port: PortId::FIRST };

    /// Its bytes, in order.
    #[inline]
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.head[..self.head_len.into()], &self.body]
    }

    /// Its length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        usize::from(self.head_len) + self.body.len()
    }

    /// The one that begins at `start` of `buffer`.
    pub(crate) fn of_buffer(buffer: Vec<u8>, start: usize) -> Frame {
        let mut frame = Frame::from(buffer);
        frame.body.advance(start);
        frame
    }

    /// Gives it other bytes.
    pub(crate) fn replace(&mut self, bytes: Vec<u8>) {
        *self = Frame { port: self.port, ..bytes.into() };
    }

    /// Its bytes in one piece.
    pub fn to_vec(&self) -> Vec<u8> {
        self.parts().concat()
    }

    /// The start of the frame, as far as its headers go at least.
    #[inline]
    pub fn headers(&self) -> &[u8] {
        if self.head_len == 0 { &self.body } else { &self.head[..self.head_len.into()] }
    }

    /// Whether it holds an IPv6 packet.
    pub fn is_ipv6(&self) -> bool {
        Packet::parse(self.headers())
            .and_then(|packet| packet.ip)
            .is_some_and(|ip| ip.src.is_ipv6())
    }

    /// The destination and the source.
    #[inline]
    pub fn addresses(&self) -> Option<(Mac, Mac)> {
        let ethernet = headers::Ethernet::parse(self.headers())?;
        Some((ethernet.dst, ethernet.src))
    }

    /// The bytes `start..end`, which lie behind the headers.
    #[inline(always)]
    fn payload(&self, start: usize, end: usize) -> Option<Bytes> {
        let skip = usize::from(self.head_len);
        let (start, end) = (start.checked_sub(skip)?, end.checked_sub(skip)?);
        let bytes = self.body.get(start..end)?;
        // TCP may keep the payload, and must not keep a frame that is mostly padding with it.
        let padded = self.body.len() - end > bytes.len();
        Some(if padded { Bytes::copy_from_slice(bytes) } else { self.body.slice(start..end) })
    }
}
