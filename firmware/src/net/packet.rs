//! Reads frames, and builds those that carry TCP.

use super::checksum::Checksum;
use super::headers::{self, Arp, Ethernet, Ipv4, Ipv6, Tcp, VlanTag};
use super::{Frame, MAX_HEAD, Mac, ipv6};
use crate::layout::Layout;
use crate::tcp::Segment;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

const OPTION_END: u8 = 0;
const OPTION_NOP: u8 = 1;
const OPTION_MSS: u8 = 2;
const OPTION_SCALE: u8 = 3;
const TTL: u8 = 64;

/// A connection's addresses, as one end sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Flow {
    /// As the other end sees them.
    pub fn reversed(self) -> Flow {
        Flow { local: self.remote, remote: self.local }
    }

    /// The largest segment that fits `mtu`.
    pub fn mss(self, mtu: u16) -> u16 {
        let ip = if self.local.is_ipv4() { Ipv4::SIZE } else { Ipv6::SIZE };
        mtu.saturating_sub((ip + Tcp::SIZE) as u16)
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} with {}", self.local, self.remote)
    }
}

/// The next station on the way to an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hop {
    pub mac: Mac,
    pub vlan: Option<u16>,
}

/// A whole IP packet's header, and where its payload lies in the frame.
#[derive(Clone, Copy, Debug)]
pub struct Ip {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub protocol: u8,
    /// The type of service, or the traffic class.
    pub tos: u8,
    pub start: usize,
    pub end: usize,
}

/// A frame's headers below the transport layer.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub dst: Mac,
    /// The way back to the sender.
    pub from: Hop,
    pub ethertype: u16,
    /// The length of the Ethernet header.
    pub start: usize,
    pub ip: Option<Ip>,
}

impl Packet {
    /// `None` if `headers` is too short for Ethernet.
    #[inline(always)]
    pub fn parse(headers: &[u8]) -> Option<Packet> {
        let (ethernet, mut rest) = Ethernet::split(headers)?;
        let mut ethertype = ethernet.ethertype;
        let mut vlan = None;
        if ethertype == headers::VLAN {
            let tag = VlanTag::parse(rest)?;
            rest = &rest[VlanTag::SIZE..];
            ethertype = tag.ethertype;
            vlan = Some(tag.tci);
        }
        let start = headers.len() - rest.len();
        let ip = Self::parse_ip(ethertype, rest, start);
        Some(Packet {
            dst: ethernet.dst,
            from: Hop { mac: ethernet.src, vlan },
            ethertype,
            start,
            ip,
        })
    }

    #[inline(always)]
    fn parse_ip(ethertype: u16, bytes: &[u8], at: usize) -> Option<Ip> {
        match ethertype {
            headers::IPV4 => {
                let ip = Ipv4::parse(bytes)?;
                if ip.version != 4 || ip.words * 4 < Ipv4::SIZE || ip.fragment != 0 {
                    return None;
                }
                Some(Ip {
                    src: ip.src.into(),
                    dst: ip.dst.into(),
                    protocol: ip.protocol,
                    tos: ip.tos,
                    start: at + ip.words * 4,
                    end: at + ip.length,
                })
            }
            headers::IPV6 => {
                let ip = Ipv6::parse(bytes)?;
                if ip.version != 6 {
                    return None;
                }
                Some(Ip {
                    src: ipv6(ip.src_high, ip.src_low),
                    dst: ipv6(ip.dst_high, ip.dst_low),
                    protocol: ip.protocol,
                    tos: ip.traffic_class,
                    start: at + Ipv6::SIZE,
                    end: at + Ipv6::SIZE + ip.length,
                })
            }
            _ => None,
        }
    }

    /// Whether the frame carries ARP.
    #[inline]
    pub fn is_arp(&self) -> bool {
        self.ethertype == headers::ARP
    }

    /// The address that an ARP frame asks for or answers to.
    pub fn arp_target(&self, frame: &Frame) -> Option<Ipv4Addr> {
        if !self.is_arp() {
            return None;
        }
        Some(Arp::parse(frame.headers().get(self.start..)?)?.target)
    }

    /// The fixed part of the TCP header in `frame`, and the length of the payload.
    #[inline(always)]
    pub fn tcp(&self, frame: &Frame) -> Option<(Tcp, usize)> {
        let ip = self.ip.as_ref().filter(|ip| ip.protocol == headers::TCP)?;
        let tcp = Tcp::parse(frame.headers().get(ip.start..)?)?;
        let start = ip.start + tcp.words * 4;
        let whole =
            tcp.words * 4 >= Tcp::SIZE && start <= frame.headers().len() && ip.end <= frame.size();
        if whole { Some((tcp, ip.end.checked_sub(start)?)) } else { None }
    }

    /// The TCP segment in `frame`, and its flow as the receiver sees it. Checksums are not checked.
    #[inline]
    pub fn segment(&self, frame: &Frame) -> Option<(Flow, Segment)> {
        let ip = self.ip.as_ref()?;
        let (tcp, len) = self.tcp(frame)?;
        let mut options = &frame.headers()[ip.start + Tcp::SIZE..ip.end - len];
        let mut segment = Segment {
            seq: tcp.seq,
            ack: tcp.ack,
            flags: tcp.flags,
            window: tcp.window,
            mss: None,
            scale: None,
            tos: ip.tos,
            payload: frame.payload(ip.end - len, ip.end)?,
        };
        loop {
            options = match *options {
                [OPTION_NOP, ref rest @ ..] => rest,
                [OPTION_MSS, 4, high, low, ref rest @ ..] => {
                    segment.mss = Some(u16::from_be_bytes([high, low]));
                    rest
                }
                [OPTION_SCALE, 3, shift, ref rest @ ..] => {
                    segment.scale = Some(shift);
                    rest
                }
                [kind, len @ 2..=u8::MAX, ..] if kind != OPTION_END => {
                    options.get(len.into()..).unwrap_or(&[])
                }
                _ => break,
            };
        }
        let flow =
            Flow { local: (ip.dst, tcp.dst_port).into(), remote: (ip.src, tcp.src_port).into() };
        Some((flow, segment))
    }

    /// Whether the IP and TCP checksums of the frame that `segment` came from are right.
    pub fn verify(&self, frame: &Frame, segment: &Segment) -> bool {
        let Some(ip) = self.ip else { return false };
        let headers = frame.headers();
        let ip_good = ip.src.is_ipv6()
            || Checksum::default().with(&headers[self.start..ip.start]).finish() == 0;
        let tcp = Checksum::pseudo(ip.src, ip.dst, ip.protocol, ip.end - ip.start)
            .with(&headers[ip.start..ip.end - segment.payload.len()])
            .with(&segment.payload);
        ip_good && tcp.finish() == 0
    }
}

/// Writes an Ethernet header, and returns its length.
pub(super) fn put_ethernet(into: &mut [u8], src: Mac, hop: Hop, ethertype: u16) -> usize {
    let outer = if hop.vlan.is_some() { headers::VLAN } else { ethertype };
    Ethernet { dst: hop.mac, src, ethertype: outer }.store(into);
    let Some(tci) = hop.vlan else { return Ethernet::SIZE };
    VlanTag { tci, ethertype }.store(&mut into[Ethernet::SIZE..]);
    Ethernet::SIZE + VlanTag::SIZE
}

/// Stores the checksum of the IPv4 header that is all of `header`.
#[inline]
pub(super) fn seal_ipv4(header: &mut [u8], ip: Ipv4) {
    Ipv4 { checksum: 0, ..ip }.store(header);
    Ipv4 { checksum: Checksum::default().with(header).finish(), ..ip }.store(header);
}

/// Writes the Ethernet and IP headers for `len` bytes of `protocol`, and returns their length.
pub(super) fn put_ip(
    into: &mut [u8],
    mac: Mac,
    hop: Hop,
    ends: (IpAddr, IpAddr),
    protocol: u8,
    tos: u8,
    len: usize,
) -> usize {
    if let (IpAddr::V4(src), IpAddr::V4(dst)) = ends {
        let at = put_ethernet(into, mac, hop, headers::IPV4);
        let length = Ipv4::SIZE + len;
        let ip = Ipv4 {
            version: 4,
            words: 5,
            tos,
            length,
            dont_fragment: true,
            ttl: TTL,
            protocol,
            src,
            dst,
            ..Ipv4::zero()
        };
        seal_ipv4(&mut into[at..at + Ipv4::SIZE], ip);
        return at + Ipv4::SIZE;
    }
    let at = put_ethernet(into, mac, hop, headers::IPV6);
    let [src, dst] = [ends.0, ends.1].map(|ip| match ip {
        IpAddr::V4(ip) => u128::from(ip.to_ipv6_mapped()),
        IpAddr::V6(ip) => u128::from(ip),
    });
    let ip = Ipv6 {
        version: 6,
        traffic_class: tos,
        length: len,
        protocol,
        hop_limit: TTL,
        src_high: (src >> 64) as u64,
        src_low: src as u64,
        dst_high: (dst >> 64) as u64,
        dst_low: dst as u64,
    };
    ip.store(&mut into[at..]);
    at + Ipv6::SIZE
}

impl Frame {
    /// The frame in which `mac` sends `segment` of `flow`.
    pub fn tcp(mac: Mac, hop: Hop, flow: Flow, segment: Segment) -> Frame {
        let mss = segment.mss.map(u16::to_be_bytes).map(|[high, low]| [OPTION_MSS, 4, high, low]);
        let scale = segment.scale.map(|shift| [OPTION_NOP, OPTION_SCALE, 3, shift]);
        let options = || [mss, scale].into_iter().flatten();
        let header_len = Tcp::SIZE + options().count() * 4;
        let (ends, len) = ((flow.local.ip(), flow.remote.ip()), header_len + segment.payload.len());
        let mut head = [0; MAX_HEAD];
        let at = put_ip(&mut head, mac, hop, ends, headers::TCP, segment.tos, len);
        let header = &mut head[at..at + header_len];
        for (place, option) in header[Tcp::SIZE..].chunks_mut(4).zip(options()) {
            place.copy_from_slice(&option);
        }
        let mut tcp = Tcp {
            src_port: flow.local.port(),
            dst_port: flow.remote.port(),
            seq: segment.seq,
            ack: segment.ack,
            words: header_len / 4,
            flags: segment.flags,
            window: segment.window,
            checksum: 0,
        };
        tcp.store(header);
        tcp.checksum = Checksum::pseudo(ends.0, ends.1, headers::TCP, len)
            .with(header)
            .with(&segment.payload)
            .finish();
        tcp.store(header);
        Frame { head, head_len: (at + header_len) as u8, body: segment.payload }
    }
}
