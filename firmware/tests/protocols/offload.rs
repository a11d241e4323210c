//! Checksum, segmentation and VLAN offload, and ping, judged by smoltcp's parsers.

use crate::noise;
use crate::pair::{CLIENT, Pair, SERVER};
use rnicsim_firmware::net::flag::{ACK, CWR, FIN, PSH, SYN};
use rnicsim_firmware::net::{Flow, Frame, HeaderLengths, Hop, Mac, Packet, Segment};
use smoltcp::wire::{
    Icmpv4Message, Icmpv4Packet, IpAddress, IpProtocol, Ipv4Packet, Ipv6Packet, TcpPacket,
    UdpPacket,
};

const MAC: Mac = Mac([2, 0, 0, 0, 0, 2]);

fn flow(v6: bool) -> Flow {
    let [local, remote] = match v6 {
        true => ["[2001:db8::1]:1", "[2001:db8::2]:2"],
        false => ["192.0.2.1:1", "192.0.2.2:7174"],
    };
    Flow { local: local.parse().unwrap(), remote: remote.parse().unwrap() }
}

/// A packet as a driver hands it over, with wrong checksums.
fn unfinished(v6: bool, udp: bool, payload: &[u8]) -> (Vec<u8>, HeaderLengths) {
    let lengths = HeaderLengths { ethernet: 14, ip: if v6 { 40 } else { 20 } };
    let flags = ACK | CWR | PSH | FIN;
    let tcp = Segment { seq: u32::MAX - 1500, flags, ..Segment::default() };
    let mut frame = Frame::tcp(MAC, Hop::default(), flow(v6), tcp).to_vec();
    frame.truncate(14 + lengths.ip + if udp { 8 } else { 20 });
    frame.extend(payload);
    let protocol = if udp { IpProtocol::Udp } else { IpProtocol::Tcp };
    let len = (frame.len() - 14) as u16;
    if v6 {
        let mut ip = Ipv6Packet::new_unchecked(&mut frame[14..]);
        ip.set_next_header(protocol);
        ip.set_payload_len(len - 40);
    } else {
        let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
        ip.set_next_header(protocol);
        ip.set_total_len(len);
    }
    (frame, lengths)
}

/// The payload of a frame whose lengths and checksums are all right.
fn checked_payload(frame: &[u8], v6: bool, udp: bool) -> Vec<u8> {
    let (src, dst, body): (IpAddress, IpAddress, _) = if v6 {
        let ip = Ipv6Packet::new_checked(&frame[14..]).unwrap();
        (ip.src_addr().into(), ip.dst_addr().into(), ip.payload())
    } else {
        let ip = Ipv4Packet::new_checked(&frame[14..]).unwrap();
        assert!(ip.verify_checksum());
        (ip.src_addr().into(), ip.dst_addr().into(), ip.payload())
    };
    if udp {
        let packet = UdpPacket::new_checked(body).unwrap();
        assert!(packet.checksum() != 0 && packet.verify_checksum(&src, &dst));
        packet.payload().to_vec()
    } else {
        let packet = TcpPacket::new_checked(body).unwrap();
        assert!(packet.verify_checksum(&src, &dst));
        packet.payload().to_vec()
    }
}

const KINDS: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

#[test]
fn checksums_are_filled_in_and_padding_is_left_out() {
    for ((v6, udp), len) in
        KINDS.into_iter().flat_map(|kind| [0, 1, 64, 1399].map(|len| (kind, len)))
    {
        let (mut frame, lengths) = unfinished(v6, udp, &noise(1, len));
        frame.extend([0xee; 5]);
        lengths.fill_checksums(&mut frame, udp).unwrap();
        assert_eq!(checked_payload(&frame, v6, udp), noise(1, len));
    }
}

#[test]
fn a_large_send_is_cut_into_frames_that_add_up_to_it() {
    for ((v6, udp), len) in
        KINDS.into_iter().flat_map(|kind| [1, 3000, 64_001].map(|len| (kind, len)))
    {
        let (frame, lengths) = unfinished(v6, udp, &noise(2, len));
        let frames = lengths.segment(&frame, udp, 1000).unwrap();
        let pieces: Vec<_> = frames.iter().map(|frame| checked_payload(frame, v6, udp)).collect();
        assert_eq!(pieces, noise(2, len).chunks(1000).collect::<Vec<_>>());
        for (index, frame) in frames.iter().enumerate().filter(|_| !udp) {
            let tcp = TcpPacket::new_checked(&frame[14 + lengths.ip..]).unwrap();
            let last = index + 1 == frames.len();
            assert_eq!(tcp.seq_number().0, -1501 + 1000 * index as i32);
            assert_eq!(
                (tcp.cwr(), tcp.psh(), tcp.fin(), tcp.ack()),
                (index == 0, last, last, true)
            );
            assert!(v6 || Ipv4Packet::new_unchecked(&frame[14..]).ident() == index as u16);
        }
    }
}

#[test]
fn lengths_beyond_the_frame_and_a_tiny_mss_are_refused() {
    let (mut frame, lengths) = unfinished(false, false, &[0; 100]);
    assert_eq!(lengths.segment(&frame, false, 0), None);
    for lengths in
        [HeaderLengths { ip: 16_000, ..lengths }, HeaderLengths { ethernet: 150, ..lengths }]
    {
        assert_eq!(lengths.segment(&frame, false, 1000), None);
        assert_eq!(lengths.fill_checksums(&mut frame, false), None);
    }
}

#[test]
fn a_tag_goes_behind_the_addresses_and_is_read_back() {
    let syn = Segment { flags: SYN, mss: Some(1440), scale: Some(7), ..Segment::default() };
    let hop = Hop { mac: MAC, vlan: Some(0x2005) };
    let tagged = Frame::tcp(MAC, hop, flow(true), syn.clone());
    let mut frame = Frame::tcp(MAC, Hop { vlan: None, ..hop }, flow(true), syn.clone()).to_vec();
    Frame::insert_vlan(&mut frame, 0x2005);
    assert_eq!(frame[12..18], [0x81, 0x00, 0x20, 0x05, 0x86, 0xdd]);
    assert_eq!(frame, tagged.to_vec());
    let packet = Packet::parse(&frame).unwrap();
    assert_eq!((packet.from, packet.segment(&tagged)), (hop, Some((flow(true).reversed(), syn))));
}

#[test]
fn a_segment_with_a_wrong_checksum_is_counted_and_ignored() {
    let (mut server, hop) = (Pair::new().server, Hop { mac: MAC, vlan: None });
    let syn = Frame::tcp(MAC, hop, flow(false), Segment { flags: SYN, ..Segment::default() });
    // The time to live, and the window.
    for at in [22, 48] {
        let mut bytes = syn.to_vec();
        bytes[at] ^= 1;
        assert!(server.with(|cm, env| cm.receive(&bytes.into(), env)));
    }
    let counters = server.cm.state(server.now).counters;
    assert!(counters.iter().any(|counter| (counter.name, counter.value) == ("bad-checksums", 2)));
    assert_eq!(server.connections(), 0);
    server.with(|cm, env| cm.receive(&syn, env));
    assert_eq!(server.connections(), 1);
}

#[test]
fn a_ping_is_answered_with_its_data() {
    let (mut frame, _) = unfinished(false, true, b"odd");
    frame[..6].copy_from_slice(&MAC.0);
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
    ip.set_next_header(IpProtocol::Icmp);
    ip.fill_checksum();
    let mut ping = Icmpv4Packet::new_unchecked(ip.payload_mut());
    ping.set_msg_type(Icmpv4Message::EchoRequest);
    ping.set_msg_code(0);
    ping.fill_checksum();
    let mut server = Pair::new().server;
    server.with(|cm, env| cm.receive(&frame.into(), env));
    let answer = server.frames[0].to_vec();
    let ip = Ipv4Packet::new_checked(&answer[14..]).unwrap();
    let pong = Icmpv4Packet::new_checked(ip.payload()).unwrap();
    assert!(ip.verify_checksum() && pong.verify_checksum());
    assert_eq!((ip.src_addr(), ip.dst_addr()), (*SERVER.ip(), CLIENT));
    assert_eq!((pong.msg_type(), pong.data()), (Icmpv4Message::EchoReply, &b"odd"[..]));
}
