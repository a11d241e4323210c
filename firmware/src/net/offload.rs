//! What a NIC does to the host's own frames: checksums, TCP segmentation and VLAN tags.

use super::Packet;
use super::checksum::Checksum;
use super::headers::{self, Ethernet, Ipv4, Ipv6, Tcp, Udp};
use crate::layout::Layout;
use crate::tcp::flag;

/// Below this a large send would become thousands of frames.
const MIN_MSS: usize = 32;

/// The lengths of a frame's headers, as the driver states them.
#[derive(Clone, Copy, Debug)]
pub struct Lengths {
    pub ethernet: usize,
    pub ip: usize,
}

/// Fills in the checksums of a TCP or UDP packet. `None` if the lengths do not fit the frame.
pub fn fill_checksums(frame: &mut [u8], lengths: Lengths, udp: bool) -> Option<()> {
    let ip = Packet::parse(frame)?.ip?;
    let start = lengths.ethernet + lengths.ip;
    if ip.src.is_ipv4() {
        let header = frame.get_mut(lengths.ethernet..start)?;
        let ipv4 = Ipv4::parse(header)?;
        Ipv4 { checksum: 0, ..ipv4 }.store(header);
        Ipv4 { checksum: Checksum::default().with(header).finish(), ..ipv4 }.store(header);
    }
    let body = frame.get_mut(start..ip.end)?;
    let pseudo =
        Checksum::pseudo(ip.src, ip.dst, if udp { headers::UDP } else { headers::TCP }, body.len());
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
pub fn segment(frame: &[u8], lengths: Lengths, udp: bool, mss: usize) -> Option<Vec<Vec<u8>>> {
    let start = lengths.ethernet + lengths.ip;
    let tcp = if udp { None } else { Some(Tcp::parse(frame.get(start..)?)?) };
    let (head, payload) =
        frame.split_at_checked(start + tcp.map_or(Udp::SIZE, |tcp| tcp.words * 4))?;
    if mss < MIN_MSS {
        return None;
    }
    let piece = |(index, chunk): (usize, &[u8])| {
        let mut piece = [head, chunk].concat();
        let packet = &mut piece[lengths.ethernet..];
        let ip = Ipv4::parse(packet)?;
        let length = packet.len();
        if ip.version == 4 {
            Ipv4 { length, id: ip.id.wrapping_add(index as u16), ..ip }.store(packet);
        } else {
            Ipv6 { length: length.checked_sub(Ipv6::SIZE)?, ..Ipv6::parse(packet)? }.store(packet);
        }
        if let Some(tcp) = tcp {
            let not_first = if index > 0 { flag::CWR } else { 0 };
            let not_last =
                if (index + 1) * mss < payload.len() { flag::FIN | flag::PSH } else { 0 };
            let seq = tcp.seq.wrapping_add((index * mss) as u32);
            Tcp { seq, flags: tcp.flags & !(not_first | not_last), ..tcp }
                .store(&mut piece[start..]);
        }
        fill_checksums(&mut piece, lengths, udp)?;
        Some(piece)
    };
    payload.chunks(mss).enumerate().map(piece).collect()
}

/// Adds an IEEE 802.1Q tag.
pub fn insert_vlan(frame: &mut Vec<u8>, tci: u16) {
    let at = (Ethernet::SIZE - 2).min(frame.len());
    frame.splice(at..at, [headers::VLAN, tci].into_iter().flat_map(u16::to_be_bytes));
}
