//! Writes the headers of the frames that a node sends.
//!
//! Checksums are added up from the fields. To read back what was just stored would stall the processor.

use super::checksum::Checksum;
use super::headers::{self, Ethernet, Ipv4, Ipv6, Tcp, VlanTag, option};
use super::{Flow, Frame, HeaderLengths, Hop, MAX_HEAD, Mac, Segment};
use crate::layout::Layout;
use std::net::{IpAddr, SocketAddr};

const TTL: u8 = 64;
/// With no options.
const IPV4_WORDS: u8 = 5;
const DONT_FRAGMENT: u16 = 0x4000;

/// What an IP header says. `len` is that of its payload.
#[derive(Clone, Copy)]
pub(super) struct Datagram {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub protocol: u8,
    pub tos: u8,
    pub len: usize,
}

/// Writes an Ethernet header, and returns its length.
#[inline(always)]
pub(super) fn put_ethernet(head: &mut [u8; MAX_HEAD], src: Mac, hop: Hop, ethertype: u16) -> usize {
    let outer = if hop.vlan.is_some() { headers::VLAN } else { ethertype };
    Ethernet { dst: hop.mac, src, ethertype: outer }.store(head);
    let Some(tci) = hop.vlan else { return Ethernet::SIZE };
    VlanTag { tci, ethertype }.store(&mut head[Ethernet::SIZE..]);
    Ethernet::SIZE + VlanTag::SIZE
}

/// Writes the Ethernet and IP headers, and returns their length.
#[inline(always)]
pub(super) fn put_ip(head: &mut [u8; MAX_HEAD], mac: Mac, hop: Hop, datagram: Datagram) -> usize {
    let Datagram { src: IpAddr::V4(src), dst: IpAddr::V4(dst), protocol, tos, len } = datagram
    else {
        return put_ipv6(head, mac, hop, datagram);
    };
    let length = Ipv4::SIZE + len;
    let checksum = Checksum::default()
        .with(&[4 << 4 | IPV4_WORDS, tos, TTL, protocol])
        .with_field(length as u16)
        .with_field(DONT_FRAGMENT)
        .with_field(src)
        .with_field(dst)
        .finish();
    let ip = Ipv4 {
        version: 4,
        words: IPV4_WORDS.into(),
        tos,
        length,
        id: 0,
        dont_fragment: true,
        fragment: 0,
        ttl: TTL,
        protocol,
        checksum,
        src,
        dst,
    };
    let at = put_ethernet(head, mac, hop, headers::IPV4);
    ip.store(&mut head[at..][..Ipv4::SIZE]);
    at + Ipv4::SIZE
}

fn put_ipv6(head: &mut [u8; MAX_HEAD], mac: Mac, hop: Hop, datagram: Datagram) -> usize {
    let [src, dst] = [datagram.src, datagram.dst].map(|ip| match ip {
        IpAddr::V4(ip) => u128::from(ip.to_ipv6_mapped()),
        IpAddr::V6(ip) => u128::from(ip),
    });
    let ip = Ipv6 {
        version: 6,
        traffic_class: datagram.tos,
        length: datagram.len,
        protocol: datagram.protocol,
        hop_limit: TTL,
        src_high: (src >> 64) as u64,
        src_low: src as u64,
        dst_high: (dst >> 64) as u64,
        dst_low: dst as u64,
    };
    let at = put_ethernet(head, mac, hop, headers::IPV6);
    ip.store(&mut head[at..]);
    at + Ipv6::SIZE
}

/// Writes the headers in front of `segment`'s payload, and returns their length.
#[inline(always)]
fn put_tcp(head: &mut [u8; MAX_HEAD], mac: Mac, hop: Hop, flow: &Flow, segment: &Segment) -> usize {
    let options = [
        segment.mss.map(u16::to_be_bytes).map(|[high, low]| [option::MSS, 4, high, low]),
        segment.scale.map(|shift| [option::NOP, option::SCALE, 3, shift]),
    ];
    let words = Tcp::SIZE / 4 + options.iter().flatten().count();
    let (src, dst) = (flow.local.ip(), flow.remote.ip());
    let len = words * 4 + segment.payload.len();
    let start = put_ip(
        head,
        mac,
        hop,
        Datagram { src, dst, protocol: headers::TCP, tos: segment.tos, len },
    );
    let mut sum = Checksum::pseudo(src, dst, headers::TCP, len)
        .with_field(flow.local.port())
        .with_field(flow.remote.port())
        .with_field(segment.seq)
        .with_field(segment.ack)
        .with(&[(words as u8) << 4, segment.flags])
        .with_field(segment.window);
    let mut end = start + Tcp::SIZE;
    for option in options.iter().flatten() {
        head[end..][..option.len()].copy_from_slice(option);
        sum = sum.with(option);
        end += option.len();
    }
    let tcp = Tcp {
        src_port: flow.local.port(),
        dst_port: flow.remote.port(),
        seq: segment.seq,
        ack: segment.ack,
        words,
        flags: segment.flags,
        window: segment.window,
        checksum: sum.with(&segment.payload).finish(),
    };
    tcp.store(&mut head[start..][..Tcp::SIZE]);
    end
}

/// A buffer with the headers of a UDP datagram that has no checksum, and with room for its `len` bytes. Also
/// where the frame starts in it, and where the IP header does.
///
/// The datagram's byte number `aligned` starts a cache line, from where a copy and a CRC are quickest.
pub(crate) fn start_udp(
    mac: Mac,
    hop: Hop,
    [src, dst]: [SocketAddr; 2],
    tos: u8,
    len: usize,
    aligned: usize,
) -> (Vec<u8>, usize, usize) {
    const LINE: usize = 64;
    let len = headers::Udp::SIZE + len;
    let mut head = [0; MAX_HEAD];
    let end = put_ip(
        &mut head,
        mac,
        hop,
        Datagram { src: src.ip(), dst: dst.ip(), protocol: headers::UDP, tos, len },
    );
    let mut bytes = Vec::<u8>::with_capacity(LINE + end + len);
    let skipped =
        bytes.as_ptr().wrapping_add(end + headers::Udp::SIZE + aligned).align_offset(LINE);
    bytes.resize(skipped, 0);
    bytes.extend_from_slice(&head[..end]);
    let udp = [src.port(), dst.port(), len as u16, 0].map(u16::to_be_bytes);
    bytes.extend_from_slice(udp.as_flattened());
    (bytes, skipped, skipped + Ethernet::SIZE + hop.vlan.map_or(0, |_| VlanTag::SIZE))
}

impl Frame {
    /// The frame in which `mac` sends `segment` of `flow`.
    #[doc(hidden)]
    pub fn tcp(mac: Mac, hop: Hop, flow: Flow, segment: Segment) -> Frame {
        let mut frame = Frame::EMPTY;
        frame.fill_tcp(mac, hop, &flow, segment);
        frame
    }

    /// The frame in which `mac` sends a TCP segment that its driver has made, with checksums.
    /// `None` unless `segment` has a TCP header, and fits into a frame.
    pub fn around_tcp(
        mac: Mac,
        hop: Hop,
        [src, dst]: [IpAddr; 2],
        tos: u8,
        segment: &[u8],
    ) -> Option<Frame> {
        let datagram = Datagram { src, dst, protocol: headers::TCP, tos, len: segment.len() };
        let mut head = [0; MAX_HEAD];
        let length = put_ip(&mut head, mac, hop, datagram);
        let mut bytes = [&head[..length], segment].concat();
        HeaderLengths::of(&bytes)?.fill_checksums(&mut bytes, false)?;
        (bytes.len() <= Frame::MAX_SIZE).then(|| bytes.into())
    }

    /// As [`Frame::tcp`], but built in its place at the end of `frames`.
    #[inline(always)]
    pub(crate) fn push_tcp(
        frames: &mut Vec<Frame>,
        mac: Mac,
        hop: Hop,
        flow: &Flow,
        segment: Segment,
    ) {
        frames.push_mut(Frame::EMPTY).fill_tcp(mac, hop, flow, segment);
    }

    #[inline(always)]
    fn fill_tcp(&mut self, mac: Mac, hop: Hop, flow: &Flow, segment: Segment) {
        self.head_len = put_tcp(&mut self.head, mac, hop, flow, &segment) as u8;
        self.body = segment.payload;
    }
}
