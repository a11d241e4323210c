//! Where a connection's frames go, and with which type of service.

use crate::pair::*;
use rnicsim_firmware::iwarp::cm::ConnectError;
use rnicsim_firmware::iwarp::tcp::TcpOptions;
use rnicsim_firmware::net::{Flow, Frame, Hop, Mac, Packet};
use rnicsim_firmware::verbs::CompletionStatus;
use smoltcp::wire::{Ipv4Packet, Ipv6Packet};
use std::net::Ipv4Addr;
use std::time::Duration;

const MOVED: Mac = Mac([2, 0, 0, 0, 0, 0x99]);

/// An ARP request from `sender`, which is at [`MOVED`].
fn arp(sender: Ipv4Addr, target: Ipv4Addr) -> Frame {
    let kind = b"\x08\x06\0\x01\x08\0\x06\x04\0\x01";
    [&[0xff; 6][..], &MOVED.0, kind, &MOVED.0, &sender.octets(), &[0; 6], &target.octets()]
        .concat()
        .into()
}

#[test]
fn either_end_of_a_connection_follows_a_neighbour_that_asks_or_announces() {
    let server = *SERVER.ip();
    for (sender, target) in [(server, CLIENT), (server, server), (CLIENT, server), (CLIENT, CLIENT)]
    {
        let mut pair = Pair::established(1);
        let (moved, other) = if sender == server {
            (&mut pair.server, &mut pair.client)
        } else {
            (&mut pair.client, &mut pair.server)
        };
        moved.cm.engine.set_mac(MOVED);
        let taken = other.with(|cm, env| cm.receive(&arp(sender, target), env));
        assert_eq!(taken, sender != target, "an announcement is the Ethernet function's too");
        pair.client.post(1, write(sge(0, 8), OPEN, 0));
        pair.settle();
        assert_eq!(pair.client.statuses(), [(1, CompletionStatus::Done)], "{sender} to {target}");
    }
}

#[test]
fn a_neighbour_that_has_moved_in_silence_is_asked_for_after_a_time_out() {
    let mut pair = Pair::established(1);
    pair.client.with(|cm, env| cm.abort(QP, env));
    pair.settle();
    pair.server.cm.engine.set_mac(MOVED);
    pair.connect(params(1, 1, b""));
    pair.run(Duration::from_secs(11));
    assert_eq!(pair.client.outcomes()[1..], [Err(ConnectError::TimedOut)]);
    pair.connect(params(1, 1, b""));
    assert_eq!(pair.server.requests().len(), 2);
}

#[test]
fn a_station_that_claims_our_address_does_not_get_our_connections_to_ourselves() {
    let mut station = Pair::new().server;
    station.with(|cm, env| cm.connect(QP, SERVER, params(1, 1, b""), env));
    station.with(|cm, env| cm.receive(&arp(*SERVER.ip(), *SERVER.ip()), env));
    station.frames.clear();
    station.step(station.now, Vec::new());
    assert_eq!(station.frames[0].addresses().unwrap().0, station.cm.engine.mac());
}

#[test]
fn the_owners_next_hop_and_type_of_service_reach_every_frame() {
    let options = TcpOptions { iss: 1, mss: 1400, window: 65_535, scale: None, tos: 96 };
    for ends in [["198.51.100.1:1", "198.51.100.2:2"], ["[2001:db8::1]:1", "[2001:db8::2]:2"]] {
        let flow = Flow { local: ends[0].parse().unwrap(), remote: ends[1].parse().unwrap() };
        let mut station = Pair::new().client;
        station.bare = Some(Vec::new());
        let conn =
            station.with(|cm, env| cm.engine.connect(flow, Some(Hop::default()), options, env));
        station.step(station.now, Vec::new());
        station.cm.engine.set_hop(conn.unwrap(), Hop { mac: MOVED, vlan: None });
        station.step(station.now + Duration::from_secs(1), Vec::new());
        let mut seen = Vec::new();
        for frame in &station.frames {
            let ip = &frame.to_vec()[14..];
            let tos = if flow.local.is_ipv4() {
                Ipv4Packet::new_checked(ip).unwrap().dscp() << 2
            } else {
                Ipv6Packet::new_checked(ip).unwrap().traffic_class()
            };
            let packet = Packet::parse(frame.headers()).unwrap();
            assert_eq!(packet.segment(frame).unwrap().1.tos, tos);
            seen.push((packet.dst, tos));
        }
        assert_eq!(seen, [(Mac::default(), 96), (MOVED, 96)]);
    }
}
