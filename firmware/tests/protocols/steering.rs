//! The engine relays the handshake of a driver's own TCP, and faults reach it there.

use crate::pair::*;
use rnicsim_firmware::ConnId;
use rnicsim_firmware::gate::Value;
use rnicsim_firmware::intervention::Intervention;
use rnicsim_firmware::iwarp::cm::CloseReason;
use rnicsim_firmware::iwarp::engine::{Adoption, RdmaOptions};
use rnicsim_firmware::iwarp::mpa::{REPLY_KEY, REQUEST_KEY, Startup};
use rnicsim_firmware::iwarp::tcp::{self, Tcb, Tcp, TcpOptions};
use rnicsim_firmware::net::{Flow, Frame, Hop, Packet, Segment};
use rnicsim_firmware::transport::Transport;

/// A driver on the client that connects to the server. Its numbers wrap in the request.
struct Relayed {
    pair: Pair,
    tcp: Tcp,
    flow: Flow,
    hop: Hop,
    last_sent: Segment,
}

fn request() -> Vec<u8> {
    Startup { crc: true, revision: 1, ..Startup::default() }.emit(REQUEST_KEY)
}

impl Relayed {
    /// TCP is up, and the request is not written yet.
    fn new() -> Relayed {
        let mut pair = Pair::new();
        let flow = Flow { local: (CLIENT, 4000).into(), remote: SERVER.into() };
        let hop = Hop { mac: pair.server.cm.engine.mac(), vlan: None };
        pair.client.bare = Some(Vec::new());
        pair.client.cm.engine.steer_syns();
        pair.client.cm.engine.steer(flow);
        let options =
            TcpOptions { iss: u32::MAX - 9, mss: 1000, window: 9000, scale: None, tos: 0 };
        let mut relayed =
            Relayed { pair, tcp: Tcp::connect(options), flow, hop, last_sent: Segment::default() };
        relayed.run();
        relayed
    }

    fn run(&mut self) {
        let Relayed { pair, tcp, flow, hop, last_sent } = self;
        for _ in 0..4 {
            while let Some(segment) = tcp.poll_segment(pair.now) {
                *last_sent = segment.clone();
                let frame = Frame::tcp(pair.client.cm.engine.mac(), *hop, *flow, segment);
                pair.client.with(|cm, env| cm.engine.send_for_driver(frame, env));
            }
            pair.server.step(pair.now, std::mem::take(&mut pair.client.frames));
            for frame in std::mem::take(&mut pair.server.frames) {
                pair.client.with(|cm, env| cm.engine.receive(&frame, env));
            }
            while let Some((_, frame)) = pair.client.cm.engine.next_for_driver() {
                let (_, segment) = Packet::parse(frame.headers()).unwrap().segment(&frame).unwrap();
                tcp.handle_segment(segment, pair.now);
            }
        }
    }

    fn conn(&self) -> ConnId {
        self.pair.client.cm.engine.conn_of(self.flow).unwrap()
    }

    fn intervene(&mut self, what: Intervention) {
        let conn = self.conn();
        self.pair.client.with(|cm, env| cm.engine.intervene(conn, &what, env)).unwrap();
        self.run();
    }

    fn write_request(&mut self) {
        self.tcp.write(request().into());
        self.run();
    }

    fn accept(&mut self) {
        let conn = self.pair.server.requests()[0].0;
        self.pair.server.with(|cm, env| cm.accept(conn, QP, &params(1, 1, b""), env)).unwrap();
        self.run();
    }

    /// Hands the connection over with the driver's numbers, and checks that a Write gets through.
    fn hand_over(mut self) {
        let tcb = Tcb {
            send_next: self.last_sent.seq.wrapping_add(self.last_sent.payload.len() as u32),
            receive_next: self.last_sent.ack,
            mss: 1000,
            send_window: 9000,
            receive_window: 9000,
            send_scale: 0,
            receive_scale: 0,
            tos: 0,
        };
        let adoption = Adoption { flow: self.flow, hop: self.hop, tcb, is_initiator: true };
        let options = RdmaOptions { crc: true, ord: 1, ..Default::default() };
        let (conn, pair) = (self.conn(), &mut self.pair);
        assert_eq!(
            pair.client.with(|cm, env| cm.engine.adopt(adoption, QP, &options, env)),
            Ok(conn)
        );
        pair.client.fill(0, b"through");
        pair.client.post(1, write(sge(0, 7), OPEN, 0));
        pair.client.post(2, read(sge(100, 7), OPEN, 0));
        pair.settle();
        assert_eq!(&pair.client.ram.0[100..107], b"through");
    }
}

#[test]
fn both_start_up_frames_cross_the_gate_and_the_connection_keeps_its_number() {
    let mut relayed = Relayed::new();
    relayed.pair.client.gate.edits.push(("rx.mpa-reply", "revision", Value::Number(9)));
    relayed.write_request();
    let owed = relayed.pair.client.cm.engine.state(relayed.pair.now).owed;
    assert!(owed[0].ends_with("MPA request sent to 192.0.2.2:7174, no reply"), "{owed:?}");
    relayed.accept();
    let reply = Startup::parse(&relayed.tcp.read(usize::MAX).unwrap(), REPLY_KEY);
    assert_eq!(reply.unwrap().unwrap().revision, 9);
    let points: Vec<_> = relayed.pair.client.gate.seen.iter().map(|seen| &seen.0).collect();
    assert_eq!(points, ["tx.mpa-request", "rx.mpa-reply"]);
    relayed.hand_over();
}

#[test]
fn a_dropped_request_is_acknowledged_and_never_arrives() {
    let mut relayed = Relayed::new();
    relayed.pair.client.gate.drops.push("tx.mpa-request");
    relayed.write_request();
    assert_eq!(relayed.tcp.acked(), request().len() as u64);
    assert!(relayed.pair.server.requests().is_empty());
    relayed.tcp.close();
    relayed.run();
    assert!(relayed.tcp.is_fin_acked(), "the server's TCP saw a gap");
}

#[test]
fn a_connection_is_handed_over_with_the_numbers_that_the_peer_has_seen() {
    let mut relayed = Relayed::new();
    relayed.pair.client.gate.drops.push("rx.mpa-reply");
    relayed.intervene(Intervention::Inject(request()));
    relayed.accept();
    assert_eq!(relayed.tcp.read(usize::MAX), None);
    relayed.hand_over();
}

#[test]
fn a_mute_handshake_acknowledges_and_goes_on_afterwards() {
    let mut relayed = Relayed::new();
    relayed.intervene(Intervention::Mute);
    relayed.write_request();
    assert_eq!(relayed.tcp.acked(), request().len() as u64);
    assert!(relayed.pair.server.requests().is_empty());
    let conn = relayed.conn();
    relayed.pair.client.with(|cm, env| cm.engine.unmute(conn, env));
    relayed.run();
    relayed.accept();
    relayed.hand_over();
}

#[test]
fn a_fin_and_a_reset_reach_both_ends() {
    let mut relayed = Relayed::new();
    relayed.intervene(Intervention::Fin);
    assert!(relayed.tcp.is_at_end());
    assert_eq!(relayed.pair.server.connections(), 0);

    let mut relayed = Relayed::new();
    relayed.write_request();
    relayed.accept();
    relayed.intervene(Intervention::Rst);
    assert_eq!(relayed.tcp.state(), tcp::State::Failed(tcp::TcpError::Reset));
    assert_eq!(relayed.pair.server.closes(), [CloseReason::Reset]);
    assert_eq!(relayed.pair.client.cm.engine.connections(), []);
}
