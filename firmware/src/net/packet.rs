//! Reads frames.

use super::checksum::Checksum;
use super::headers::{self, Arp, Ethernet, Ipv4, Ipv6, Tcp, VlanTag, option};
use super::{Frame, Mac, Segment, ipv6};
use crate::layout::Layout;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// A connection's addresses, as one end sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The node's own end.
    pub local: SocketAddr,
    /// The peer's.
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

/// Each frame is looked up by its flow, so this is two words where the derived one is a dozen.
impl Hash for Flow {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        for end in [&self.local, &self.remote] {
            let address = match end {
                SocketAddr::V4(end) => u64::from(end.ip().to_bits()),
                SocketAddr::V6(end) => (end.ip().to_bits() >> 64 ^ end.ip().to_bits()) as u64,
            };
            state.write_u64(address.rotate_left(16) ^ u64::from(end.port()));
        }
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
    /// Its Ethernet address.
    pub mac: Mac,
    /// The tag that frames to it have.
    pub vlan: Option<u16>,
}

/// A whole IP packet's header, and where its payload lies in the frame.
#[doc(hidden)]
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
#[doc(hidden)]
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
    #[inline(always)]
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
                [option::NOP, ref rest @ ..] => rest,
                [option::MSS, 4, high, low, ref rest @ ..] => {
                    segment.mss = Some(u16::from_be_bytes([high, low]));
                    rest
                }
                [option::SCALE, 3, shift, ref rest @ ..] => {
                    segment.scale = Some(shift);
                    rest
                }
                [kind, len @ 2..=u8::MAX, ..] if kind != option::END => {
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
    #[inline(always)]
    pub fn verify(&self, frame: &Frame, segment: &Segment) -> bool {
        let Some(ip) = &self.ip else { return false };
        let headers = frame.headers();
        let ip_good = ip.src.is_ipv6()
            || Checksum::default().with_header(&headers[self.start..ip.start]).finish() == 0;
        let tcp = Checksum::pseudo(ip.src, ip.dst, ip.protocol, ip.end - ip.start)
            .with_header(&headers[ip.start..ip.end - segment.payload.len()])
            .with(&segment.payload);
        ip_good && tcp.finish() == 0
    }
}
