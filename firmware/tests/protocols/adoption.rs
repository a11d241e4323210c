//! The engine takes over a connection from a driver that is its own TCP until the MPA exchange ends.

use crate::noise;
use crate::pair::*;
use rnicsim_firmware::iwarp::cm::CloseReason;
use rnicsim_firmware::iwarp::engine::{Adoption, EngineError, EngineEvent, RdmaOptions};
use rnicsim_firmware::iwarp::mpa::{Enhanced, REPLY_KEY, REQUEST_KEY, Rtr, Startup};
use rnicsim_firmware::iwarp::tcp::{Tcb, Tcp, TcpOptions};
use rnicsim_firmware::layout::Layout;
use rnicsim_firmware::net::{Flow, Frame, Hop, Packet, Segment, flag};
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::{CompletionStatus, Owner, Work};
use rnicsim_firmware::{ConnId, ListenerId, QpId};

/// The numbers wrap during the transfer.
const OPTIONS: TcpOptions =
    TcpOptions { iss: u32::MAX - 5000, mss: 1000, window: 200_000, scale: Some(2), tos: 0 };
const RDMA: RdmaOptions = RdmaOptions {
    crc: true,
    send_markers: false,
    receive_markers: false,
    ord: 1,
    ird: 1,
    rtr: None,
    await_first_fpdu: false,
    immediate: false,
    driver_joins: false,
};

fn startup() -> Startup {
    let enhanced = Enhanced { ird: 1, ord: 1, ..Enhanced::zero() }.with_rtr(Some(Rtr::Read));
    Startup { crc: true, revision: 2, enhanced: Some(enhanced), ..Startup::default() }
}

/// The driver's TCP on the client. It speaks with the server past the client's engine.
struct Driver {
    tcp: Tcp,
    flow: Flow,
    hop: Hop,
    /// The last segments that it has sent and received.
    sent: Segment,
    received: Segment,
    peer_scale: u8,
}

impl Driver {
    fn new(pair: &Pair, tcp: Tcp, flow: Flow) -> Driver {
        let hop = Hop { mac: pair.server.cm.engine.mac(), vlan: None };
        Driver {
            tcp,
            flow,
            hop,
            sent: Segment::default(),
            received: Segment::default(),
            peer_scale: 0,
        }
    }

    fn exchange(&mut self, pair: &mut Pair) {
        let mac = pair.client.cm.engine.mac();
        for _ in 0..4 {
            let mut frames = Vec::new();
            while let Some(segment) = self.tcp.poll_segment(pair.now) {
                self.sent = segment.clone();
                frames.push(Frame::tcp(mac, self.hop, self.flow, segment));
            }
            pair.server.step(pair.now, frames);
            for frame in pair.server.frames.drain(..) {
                self.received = segment_of(&frame).1;
                self.peer_scale = self.received.scale.unwrap_or(self.peer_scale);
                self.tcp.handle_segment(self.received.clone(), pair.now);
            }
        }
    }

    fn hand_over(self, is_initiator: bool) -> Adoption {
        assert_eq!((self.sent.flags, self.sent.payload.len()), (flag::ACK, 0));
        let tcb = Tcb {
            send_next: self.sent.seq,
            receive_next: self.sent.ack,
            mss: self.tcp.mss(),
            send_window: u32::from(self.received.window) << self.peer_scale,
            receive_window: OPTIONS.window,
            send_scale: self.peer_scale,
            receive_scale: OPTIONS.scale.unwrap(),
            tos: 0,
        };
        Adoption { flow: self.flow, hop: self.hop, tcb, is_initiator }
    }
}

fn segment_of(frame: &Frame) -> (Flow, Segment) {
    Packet::parse(frame.headers()).unwrap().segment(frame).unwrap()
}

/// The driver has connected, and has the server's reply.
fn connected_by_the_driver() -> (Pair, Adoption) {
    let mut pair = Pair::new();
    pair.client.bare = Some(Vec::new());
    let flow = Flow { local: (CLIENT, 4000).into(), remote: SERVER.into() };
    let mut driver = Driver::new(&pair, Tcp::connect(OPTIONS), flow);
    driver.tcp.write(startup().emit(REQUEST_KEY).into());
    driver.exchange(&mut pair);
    let conn = pair.server.requests()[0].0;
    pair.server.with(|cm, env| cm.accept(conn, QP, &params(1, 1, b""), env)).unwrap();
    driver.exchange(&mut pair);
    assert!(driver.tcp.read(usize::MAX).unwrap().starts_with(REPLY_KEY));
    (pair, driver.hand_over(true))
}

/// Moves more than a window each way, and closes in order.
fn use_and_close(mut pair: Pair, conn: ConnId) {
    const LEN: usize = 250_000;
    let data = noise(1, LEN);
    pair.client.fill(0, &data);
    pair.client.post(1, write(sge(0, LEN), OPEN, 0));
    pair.client.post(2, read(sge(LEN, LEN), OPEN, 0));
    pair.settle();
    assert!(pair.client.ram.0[LEN..][..LEN] == data);
    assert_eq!(pair.client.cm.engine.tcp_counts(false).retransmitted, 0);
    pair.client.cm.engine.close(conn);
    pair.settle();
    assert_eq!(pair.server.closes(), [CloseReason::Orderly]);
    let mut events = pair.client.bare.unwrap();
    events.retain(|event| !matches!(event, EngineEvent::StartupAcked { .. }));
    let [
        EngineEvent::Completion(first),
        EngineEvent::Completion(second),
        EngineEvent::PeerClosed { .. },
        EngineEvent::FinAcked { .. },
    ] = events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!([first.status, second.status], [CompletionStatus::Done; 2]);
}

#[test]
fn an_adopted_initiator_begins_with_its_ready_to_receive_message() {
    let (mut pair, adoption) = connected_by_the_driver();
    let options = RdmaOptions { rtr: Some(Rtr::Read), ..RDMA };
    let conn = pair.client.with(|cm, env| cm.engine.adopt(adoption, QP, &options, env)).unwrap();
    pair.settle();
    assert_eq!(pair.server.gate.values("rx.fpdu", "opcode"), [1]);
    use_and_close(pair, conn);
}

#[test]
fn an_adopted_responder_sends_its_reply_and_waits_for_the_first_fpdu() {
    let mut pair = Pair::new();
    pair.client.bare = Some(Vec::new());
    pair.server.cm.unlisten(ListenerId(1));
    let address = std::net::SocketAddrV4::new(CLIENT, 4000);
    pair.server.with(|cm, env| cm.connect(QP, address, params(1, 1, b""), env));
    pair.server.step(pair.now, Vec::new());
    pair.client.step(pair.now, std::mem::take(&mut pair.server.frames));
    pair.server.step(pair.now, std::mem::take(&mut pair.client.frames));
    let (flow, syn) = segment_of(&pair.server.frames.remove(0));
    let mut driver = Driver::new(&pair, Tcp::accept(OPTIONS, &syn), flow);
    driver.peer_scale = syn.scale.unwrap();
    driver.exchange(&mut pair);
    assert!(driver.tcp.read(usize::MAX).unwrap().starts_with(REQUEST_KEY));

    let adoption = driver.hand_over(false);
    let options = RdmaOptions { await_first_fpdu: true, ..RDMA };
    let conn = pair.client.with(|cm, env| cm.engine.adopt(adoption, QP, &options, env)).unwrap();
    pair.client.cm.engine.send_startup(conn, startup().emit(REPLY_KEY));
    pair.settle();
    assert_eq!(pair.server.outcomes(), [Ok(vec![])]);
    let points: Vec<_> = pair.client.gate.seen.iter().map(|seen| &seen.0).collect();
    assert_eq!(points, ["tx.mpa-reply", "rx.fpdu", "tx.fpdu"]);
    use_and_close(pair, conn);
}

#[test]
fn an_adoption_that_fails_leaves_nothing() {
    let (mut pair, adoption) = connected_by_the_driver();
    let other =
        Adoption { flow: Flow { local: (CLIENT, 4001).into(), ..adoption.flow }, ..adoption };
    pair.client.cm.engine.verbs().create_qp(QpId(2), Owner::default(), None);
    let mut adopt =
        |adoption, qp| pair.client.with(|cm, env| cm.engine.adopt(adoption, qp, &RDMA, env));
    assert_eq!(adopt(adoption, QpId(9)), Err(EngineError::Qp));
    assert!(adopt(adoption, QP).is_ok());
    assert_eq!(adopt(other, QP), Err(EngineError::Qp));
    assert_eq!(adopt(adoption, QpId(2)), Err(EngineError::InUse));
    let snapshot = pair.client.cm.state(pair.now);
    assert_eq!((snapshot.connections.len(), snapshot.qps[1].connection), (1, None));
}

#[test]
fn immediate_data_for_a_peer_that_does_not_know_them_get_a_terminate() {
    let (mut pair, adoption) = connected_by_the_driver();
    let options = RdmaOptions { rtr: Some(Rtr::Read), immediate: true, ..RDMA };
    pair.client.with(|cm, env| cm.engine.adopt(adoption, QP, &options, env)).unwrap();
    pair.client.post(1, Work::Immediate { data: 7, solicited: false });
    pair.settle();
    let events = pair.client.bare.unwrap();
    assert!(
        events.iter().any(|event| matches!(event, EngineEvent::Terminated { .. })),
        "{events:?}"
    );
}
