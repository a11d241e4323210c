//! Neither a peer nor a driver can make a connection keep more than its buffers.

use crate::pair::*;
use rnicsim_firmware::bytes::Bytes;
use rnicsim_firmware::intervention::TerminateCode;
use rnicsim_firmware::iwarp::tcp::{Tcp, TcpOptions};
use rnicsim_firmware::net::{Flow, Frame, Hop, Mac, Packet, Segment, flag};
use rnicsim_firmware::time::Time;

fn sent(station: &Station) -> u64 {
    station.cm.state(station.now).connections[0].unacknowledged
}

#[test]
fn what_is_written_to_a_dead_peer_stops_at_the_send_buffer() {
    type Flood = fn(&mut Station);
    let floods: [(u64, Flood); 4] = [
        (257 << 10, |station| station.post(1, write(sge(0, 5000), OPEN, 0))),
        (1024 * 20, |station| station.post(1, write(sge(0, 0), OPEN, 0))),
        (260 << 10, |station| {
            let conn = station.cm.conn_of(QP).unwrap();
            station.cm.engine.send_startup(conn, vec![0; 4000])
        }),
        (28, |station| {
            let conn = station.cm.conn_of(QP).unwrap();
            station.cm.engine.terminate(conn, TerminateCode::default())
        }),
    ];
    for (most, flood) in floods {
        let mut pair = Pair::established(1);
        pair.cable = Box::new(|_| false);
        for _ in 0..2000 {
            flood(&mut pair.client);
            pair.run(LATENCY);
        }
        assert!((most / 2..=most + 1024).contains(&sent(&pair.client)), "{}", sent(&pair.client));
    }
}

/// How many of these segments' buffers a receiver with a window of 60,000 keeps alive.
fn kept(offsets: impl Iterator<Item = i32>) -> usize {
    let syn = Segment { flags: flag::SYN, seq: u32::MAX, ..Segment::default() };
    let mut tcp =
        Tcp::accept(TcpOptions { iss: 0, mss: 9000, window: 60_000, scale: None, tos: 0 }, &syn);
    let deliver = |offset: i32| {
        let payload = Bytes::from(vec![0; 6000]);
        let segment =
            Segment { seq: offset as u32, ack: 1, flags: flag::ACK, ..Segment::default() };
        tcp.handle_segment(Segment { payload: payload.clone(), ..segment }, Time::ZERO);
        payload
    };
    let buffers: Vec<_> = offsets.map(deliver).collect();
    buffers.iter().filter(|buffer| !buffer.is_unique()).count()
}

#[test]
fn overlapping_segments_keep_no_more_than_twice_the_window() {
    assert_eq!(kept(1..1000), 20, "beyond a gap");
    assert_eq!(kept(-5999..-5000), 0, "one new byte each");
}

#[test]
fn a_payload_does_not_keep_its_frames_padding() {
    let flow = Flow { local: (CLIENT, 1).into(), remote: SERVER.into() };
    let segment = Segment { payload: vec![1].into(), ..Segment::default() };
    let mut bytes = Frame::tcp(Mac::default(), Hop::default(), flow, segment).to_vec();
    bytes.resize(9000, 0);
    let frame = Frame::from(bytes);
    let payload = Packet::parse(frame.headers()).unwrap().segment(&frame).unwrap().1.payload;
    assert!(*payload == [1] && payload.is_unique());
}

#[test]
fn a_flood_of_neighbours_is_forgotten_and_a_real_one_is_found_again() {
    let mut pair = Pair::established(1);
    pair.client.with(|cm, env| cm.abort(QP, env));
    for stranger in 0..4096u32 {
        let head =
            b"\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\x08\x06\0\x01\x08\0\x06\x04\0\x02\0\0\0\0\0\0";
        let reply = [&head[..], &stranger.to_be_bytes(), &[0; 6], &CLIENT.octets()].concat();
        assert!(pair.client.with(|cm, env| cm.receive(&reply.into(), env)));
    }
    pair.settle();
    pair.client.with(|cm, env| cm.connect(QP, SERVER, params(1, 1, b""), env));
    assert_eq!(pair.client.cm.state(pair.now).connections[0].state, "resolving");
    pair.settle();
    assert_eq!(pair.server.requests().len(), 2);
}
