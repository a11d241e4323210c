//! What a NIC does to the host's own frames: checksums, TCP segmentation and VLAN tags.

use super::checksum::Checksum;
use super::headers::{self, Ethernet, Ipv4, Ipv6, Tcp, Udp};
use super::{Flow, Frame, Hop, Packet, flag};
use crate::layout::{Layout, be};

/// Below this a large send would become thousands of frames.
const MIN_MSS: usize = 32;

/// The lengths of a frame's headers, as the driver states them.
#[derive(Clone, Copy, Debug)]
pub struct HeaderLengths {
    /// With any VLAN tag.
    pub ethernet: usize,
    /// With options and extension headers.
    pub ip: usize,
}

impl HeaderLengths {
    /// Those that an IP packet's own headers say.
    pub fn of(frame: &[u8]) -> Option<HeaderLengths> {
        let packet = Packet::parse(frame)?;
        Some(HeaderLengths { ethernet: packet.start, ip: packet.ip?.start - packet.start })
    }

    /// Finishes the checksum of a packet of the IP `protocol` TCP, UDP or SCTP.
    /// In the first two, the driver has put the sum of the pseudo-header where the checksum belongs.
    pub fn finish_checksum(self, frame: &mut [u8], protocol: u8) -> Option<()> {
        let packet = frame.get_mut(self.ethernet + self.ip..)?;
        if protocol == headers::SCTP {
            packet.get_mut(8..12)?.fill(0);
            let crc = crate::crc::crc32c(packet);
            packet[8..12].copy_from_slice(&crc.to_le_bytes());
            return Some(());
        }
        let (at, sum) = match (protocol, Checksum::default().with(packet).finish()) {
            (headers::TCP, sum) => (16, sum),
            // Zero would mean "no checksum" (RFC 768).
            (_, 0) => (6, 0xffff),
            (_, sum) => (6, sum),
        };
        packet.get_mut(at..at + 2)?.copy_from_slice(&sum.to_be_bytes());
        Some(())
    }

    /// Fills in the checksums of a TCP or UDP packet. `None` if the lengths do not fit the frame.
    pub fn fill_checksums(self, frame: &mut [u8], udp: bool) -> Option<()> {
        let ip = Packet::parse(frame)?.ip?;
        let start = self.ethernet + self.ip;
        self.fill_ip_checksum(frame)?;
        let body = frame.get_mut(start..ip.end)?;
        let pseudo = Checksum::pseudo(
            ip.src,
            ip.dst,
            if udp { headers::UDP } else { headers::TCP },
            body.len(),
        );
        if udp {
            let length = body.len();
            Udp { length, checksum: 0 }.store(body);
            // Zero would mean "no checksum" (RFC 768).
            let sum = pseudo.with(body).finish();
            let checksum = if sum == 0 { 0xffff } else { sum };
            Udp { length, checksum }.store(body);
        } else {
            let tcp = Tcp::parse(body)?;
            Tcp { checksum: 0, ..tcp }.store(body);
            Tcp { checksum: pseudo.with(body).finish(), ..tcp }.store(body);
        }
        Some(())
    }

    /// Cuts one large TCP or UDP packet into frames with at most `mss` bytes of payload.
    pub fn segment(self, frame: &[u8], udp: bool, mss: usize) -> Option<Vec<Vec<u8>>> {
        let start = self.ethernet + self.ip;
        let tcp = if udp { None } else { Some(Tcp::parse(frame.get(start..)?)?) };
        let (head, payload) =
            frame.split_at_checked(start + tcp.map_or(Udp::SIZE, |tcp| tcp.words * 4))?;
        if mss < MIN_MSS {
            return None;
        }
        let piece = |(index, chunk): (usize, &[u8])| {
            let mut piece = [head, chunk].concat();
            fit_ip_header(&mut piece[self.ethernet..], index)?;
            if let Some(tcp) = tcp {
                let not_first = if index > 0 { flag::CWR } else { 0 };
                let not_last =
                    if (index + 1) * mss < payload.len() { flag::FIN | flag::PSH } else { 0 };
                let seq = tcp.seq.wrapping_add((index * mss) as u32);
                Tcp { seq, flags: tcp.flags & !(not_first | not_last), ..tcp }
                    .store(&mut piece[start..]);
            }
            self.fill_checksums(&mut piece, udp)?;
            Some(piece)
        };
        payload.chunks(mss).enumerate().map(piece).collect()
    }

    /// The same for a packet in a tunnel. These are the lengths of the outer headers, which `tunnel`
    /// more bytes follow, and then an IP header of `inner_ip` bytes.
    pub fn segment_in_tunnel(
        self,
        [tunnel, inner_ip]: [usize; 2],
        frame: &[u8],
        udp: bool,
        mss: usize,
    ) -> Option<Vec<Vec<u8>>> {
        let (outer, inner) = frame.split_at_checked(self.ethernet + self.ip + tunnel)?;
        let ethertype =
            if Ipv4::parse(inner)?.version == 4 { headers::IPV4 } else { headers::IPV6 };
        let bare = [&Ethernet { ethertype, ..Ethernet::zero() }.to_vec(), inner].concat();
        let pieces =
            HeaderLengths { ethernet: Ethernet::SIZE, ip: inner_ip }.segment(&bare, udp, mss)?;
        let wrap = |(index, piece): (usize, Vec<u8>)| {
            let mut piece = [outer, &piece[Ethernet::SIZE..]].concat();
            fit_ip_header(&mut piece[self.ethernet..], index)?;
            self.fill_tunnel_header(&mut piece)?;
            Some(piece)
        };
        pieces.into_iter().enumerate().map(wrap).collect()
    }

    /// A tunnel over UDP gets its length, and a checksum unless it does without.
    fn fill_tunnel_header(self, frame: &mut [u8]) -> Option<()> {
        if Packet::parse(frame)?.ip?.protocol != headers::UDP {
            return self.fill_ip_checksum(frame);
        }
        let start = self.ethernet + self.ip;
        let has_checksum = Udp::parse(frame.get(start..)?)?.checksum != 0;
        self.fill_checksums(frame, true)?;
        if !has_checksum {
            Udp::checksum.set(&mut frame[start..], 0);
        }
        Some(())
    }

    /// IPv6 has none.
    fn fill_ip_checksum(self, frame: &mut [u8]) -> Option<()> {
        if Packet::parse(frame)?.ip?.src.is_ipv4() {
            let header = frame.get_mut(self.ethernet..self.ethernet + self.ip)?;
            let ipv4 = Ipv4::parse(header)?;
            Ipv4 { checksum: 0, ..ipv4 }.store(header);
            Ipv4 { checksum: Checksum::default().with(header).finish(), ..ipv4 }.store(header);
        }
        Some(())
    }
}

/// Gives the piece number `index` of a large send its own length and id.
fn fit_ip_header(packet: &mut [u8], index: usize) -> Option<()> {
    let (ip, length) = (Ipv4::parse(packet)?, packet.len());
    if ip.version == 4 {
        Ipv4 { length, id: ip.id.wrapping_add(index as u16), ..ip }.store(packet);
    } else {
        Ipv6 { length: length.checked_sub(Ipv6::SIZE)?, ..Ipv6::parse(packet)? }.store(packet);
    }
    Some(())
}

/// What a NIC finds in the checksums of a TCP or UDP packet that it receives.
#[derive(Clone, Copy, Debug)]
pub struct Checksums {
    /// Whether it is UDP, and not TCP.
    pub is_udp: bool,
    /// Whether it came over IPv6, and not IPv4.
    pub is_ipv6: bool,
    /// Whether the checksum of an IPv4 header is wrong.
    pub ip_error: bool,
    /// Whether that of TCP or UDP is.
    pub transport_error: bool,
}

impl Checksums {
    /// `None` unless `frame` has a whole packet with a checksum.
    pub fn of(frame: &[u8]) -> Option<Checksums> {
        let packet = Packet::parse(frame)?;
        let ip = packet.ip?;
        let (header, body) = (frame.get(packet.start..ip.start)?, frame.get(ip.start..ip.end)?);
        let is_udp = ip.protocol == headers::UDP;
        let has_sum =
            if is_udp { Udp::parse(body)?.checksum != 0 } else { ip.protocol == headers::TCP };
        has_sum.then(|| Checksums {
            is_udp,
            is_ipv6: ip.src.is_ipv6(),
            ip_error: ip.src.is_ipv4() && Checksum::default().with(header).finish() != 0,
            transport_error: Checksum::pseudo(ip.src, ip.dst, ip.protocol, body.len())
                .with(body)
                .finish()
                != 0,
        })
    }
}

impl Frame {
    /// The way back to the sender of an IP packet, with that packet's header and its payload.
    pub fn split_ip(frame: &[u8]) -> Option<(Hop, &[u8], &[u8])> {
        let packet = Packet::parse(frame)?;
        let ip = packet.ip?;
        Some((packet.from, frame.get(packet.start..ip.start)?, frame.get(ip.start..ip.end)?))
    }

    /// The protocol of an IP packet, and its ends as its receiver sees them. A port that it lacks is 0.
    pub fn ends(frame: &[u8]) -> Option<(u8, Flow)> {
        let ip = Packet::parse(frame)?.ip?;
        // TCP, UDP and SCTP all start with the ports.
        let has_ports = matches!(ip.protocol, 6 | 17 | 132);
        let port = |at| be(ip.start + at, 2).get(frame).filter(|_| has_ports).unwrap_or(0) as u16;
        Some((
            ip.protocol,
            Flow { local: (ip.dst, port(2)).into(), remote: (ip.src, port(0)).into() },
        ))
    }

    /// Adds the frame check sequence to a frame's bytes.
    pub fn append_fcs(frame: &mut Vec<u8>) {
        let sum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32IsoHdlc, frame) as u32;
        frame.extend(sum.to_le_bytes());
    }

    /// Takes the IEEE 802.1Q tag out of a frame's bytes, if they have one.
    pub fn strip_vlan(frame: &mut Vec<u8>) -> Option<u16> {
        let tci = Packet::parse(frame)?.from.vlan?;
        frame.drain(Ethernet::SIZE - 2..Ethernet::SIZE + 2);
        Some(tci)
    }

    /// Adds an IEEE 802.1Q tag to a frame's bytes.
    pub fn insert_vlan(frame: &mut Vec<u8>, tci: u16) {
        let at = (Ethernet::SIZE - 2).min(frame.len());
        frame.splice(at..at, [headers::VLAN, tci].into_iter().flat_map(u16::to_be_bytes));
    }
}
