//! Messages that are read off a port's wire.
//!
//! Behind the port is a built-in client in a world of its own. What that client's own gate sees is
//! what the port must show.

use firmware::gate::Value;
use firmware::intervention::Intervention;
use firmware::net::{Frame, Hop, Packet, Segment, flag};
use firmware::point::Boundary;
use firmware::time::Time;
use rand_core::RngCore;
use rand_pcg::Pcg32;
use rnicsim_sim::faults::{Action, End, FaultSpec};
use rnicsim_sim::trace::EventKind;
use rnicsim_sim::{
    Address, Input, NodeId, NodeKind, NodeSpec, Output, Outside, PeerKind, PeerSpec, Spec, World,
};
use std::time::Duration;

/// In both worlds.
const PEER: NodeId = NodeId(0);
const PORT: NodeId = NodeId(1);
const SECOND: Duration = Duration::from_secs(1);
const RST: Action = Action::Connection(Intervention::Rst);

/// A message above TCP.
#[derive(Debug, PartialEq)]
struct Seen {
    point: String,
    /// Without an FPDU's CRC.
    values: Vec<Option<Value>>,
}

#[derive(Default)]
struct Log {
    frames: Vec<Frame>,
    messages: Vec<(NodeId, Time, Seen)>,
    printed: String,
    exit: Option<i32>,
}

impl Outside for Log {
    fn dma_read(&mut self, _: NodeId, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn dma_write(&mut self, _: NodeId, _: u64, _: &[u8]) -> bool {
        false
    }

    fn output(&mut self, now: Time, output: Output) {
        match output {
            Output::Frame { frame, .. } => self.frames.push(frame.clone()),
            Output::Print { text, .. } => self.printed += text,
            Output::Exit { status, .. } => self.exit = Some(status),
            Output::Event(event) => {
                if let (EventKind::Message(crossing), Some(node)) = (&event.kind, &event.node)
                    && matches!(crossing.point.boundary, Boundary::StreamRx | Boundary::StreamTx)
                {
                    let point = crossing.point.to_string();
                    let mut values = crossing.values.clone();
                    if point.ends_with("fpdu") {
                        let fields = crossing.point.fields;
                        values.remove(fields.iter().position(|f| f.name() == "crc").unwrap());
                    }
                    self.messages.push((node.id, now, Seen { point, values }));
                }
            }
            _ => {}
        }
    }
}

impl Log {
    fn at(&self, node: NodeId, prefix: &str) -> Vec<&Seen> {
        let own = self.messages.iter().filter(|entry| entry.0 == node);
        own.map(|entry| &entry.2).filter(|seen| seen.point.starts_with(prefix)).collect()
    }
}

/// Both worlds, when their run has ended.
struct Pair {
    client: Log,
    /// Of the world with the server, and with the port that reads iWARP.
    network: Log,
    notes: Vec<String>,
}

/// The same TCP payload in several frames.
fn cut_up(frame: &Frame, dice: &mut Pcg32) -> Vec<Frame> {
    let packet = Packet::parse(frame.headers()).unwrap();
    let Some((flow, segment)) = packet.segment(frame) else { return vec![frame.clone()] };
    let at = dice.next_u32() as usize % 60;
    if at == 0 || at >= segment.payload.len() || segment.has(flag::FIN) {
        return vec![frame.clone()];
    }
    let hop = Hop { mac: packet.dst, vlan: None };
    let piece = |seq, payload| {
        Frame::tcp(
            packet.from.mac,
            hop,
            flow.reversed(),
            Segment { seq, payload, ..segment.clone() },
        )
    };
    let mut pieces = vec![
        piece(segment.seq, segment.payload.slice(0..at)),
        piece(
            segment.seq.wrapping_add(at as u32),
            segment.payload.slice(at..segment.payload.len()),
        ),
    ];
    pieces.rotate_left(dice.next_u32() as usize % 2);
    pieces
}

/// Three pings. With `dice`, the client's frames are cut anywhere, and their pieces swapped.
fn ping(faults: &[FaultSpec], markers: bool, mut dice: Option<Pcg32>) -> Pair {
    let address = |host| Address { ip: [192, 0, 2, host].into(), prefix: 24 };
    let client = PeerSpec {
        server: address(2).ip,
        count: 3,
        size: 5000,
        private_data: b"hello".into(),
        ..PeerSpec::new(PeerKind::RpingClient, address(1))
    };
    let world = |seed, peer, speaks_iwarp, faults: &[FaultSpec]| {
        let port = NodeSpec { speaks_iwarp, ..NodeSpec::new("port", NodeKind::Port) };
        let mut peer = NodeSpec::new("peer", NodeKind::Peer(peer));
        peer.offer.markers = Some(markers);
        World::new(Spec { seed, faults: faults.into(), ..Spec::new(vec![peer, port]) }).unwrap()
    };
    let server = PeerSpec::new(PeerKind::RpingServer, address(2));
    let mut worlds = [world(1, client, false, &[]), world(2, server, true, faults)];
    let mut logs = [Log::default(), Log::default()];
    let mut input = Input::Start;
    loop {
        (0..2).for_each(|side| worlds[side].handle(input.clone(), &mut logs[side]));
        for (from, to) in [(0, 1), (1, 0)] {
            for frame in std::mem::take(&mut logs[from].frames) {
                let dice = dice.as_mut().filter(|_| from == 0);
                for piece in dice.map_or(vec![frame.clone()], |dice| cut_up(&frame, dice)) {
                    let bytes = piece.to_vec();
                    worlds[to].handle(Input::Frame { node: PORT, bytes }, &mut logs[to]);
                }
            }
        }
        let Some(next) = Time::earliest(worlds[0].deadline(), worlds[1].deadline()) else { break };
        input = Input::Advance(next);
    }
    let review = worlds[1].review_faults();
    assert!(
        review.failures.iter().all(|failure| failure.contains("changed nothing")),
        "{review:?}"
    );
    let [client, network] = logs;
    Pair { client, network, notes: [review.failures, review.notes].concat() }
}

fn at(on: &str, opcode: &str, action: Action) -> FaultSpec {
    let mut fault = FaultSpec::new(PORT, on, action);
    if !opcode.is_empty() {
        fault.matches.push(("opcode".into(), Value::Text(opcode.into())));
    }
    fault
}

fn set(field: &str, value: u64) -> Action {
    Action::Edit(vec![(field.into(), Value::Number(value))])
}

fn lose(on: &str) -> FaultSpec {
    FaultSpec { chance: Some(0.2), times: None, nth: 5, ..at(on, "", Action::Drop) }
}

#[test]
fn a_port_shows_each_message_once_however_its_bytes_are_cut_swapped_and_lost() {
    for seed in 0..20 {
        let faults = if seed % 2 == 0 { vec![] } else { vec![lose("rx.frame"), lose("tx.frame")] };
        let pair = ping(&faults, false, Some(Pcg32::new(seed, 0)));
        assert_eq!(pair.client.exit, Some(0), "{seed}");
        for way in ["rx", "tx"] {
            let shown = pair.network.at(PORT, way);
            assert!(shown.len() >= 20);
            assert_eq!(shown, pair.client.at(PEER, way), "{seed}");
        }
    }
}

#[test]
fn with_markers_only_the_start_up_frames_are_shown() {
    let pair = ping(&[], true, None);
    let points: Vec<_> = pair.network.at(PORT, "").iter().map(|seen| &seen.point).collect();
    assert_eq!(points, ["tx.mpa-request", "rx.mpa-reply"]);
    assert_eq!(pair.client.exit, Some(0));
}

#[test]
fn an_edit_arrives_with_a_right_crc_even_when_its_frame_is_sent_again() {
    let stag = "Terminate: layer 1, type 1, code 0";
    for (fault, text) in [
        (at("rx.mpa-reply", "", set("reject", 1)), "REJECTED, error -111"),
        (at("tx.mpa-request", "", set("revision", 9)), "REJECTED, error -104"),
        (at("rx.fpdu", "write", set("stag", 0x99_9900)), &format!("sent {stag}")),
        (at("tx.fpdu", "send", set("msn", 9)), "received Terminate: layer 1, type 2, code 3"),
        (at("tx.fpdu", "send", set("crc", 1)), "received Terminate: layer 2, type 0, code 2"),
    ] {
        let fault = FaultSpec { mark: Some("edited".into()), ..fault };
        let lost = FaultSpec { after: Some("edited".into()), ..at("tx.frame", "", Action::Drop) };
        for faults in [vec![fault.clone()], vec![fault.clone(), lost]] {
            let pair = ping(&faults, false, None);
            assert!(pair.client.printed.contains(text), "{faults:?}: {}", pair.client.printed);
            assert_eq!(pair.notes, [""; 0]);
        }
    }
}

#[test]
fn an_edit_is_whole_or_says_that_its_bytes_had_passed() {
    let mut outcomes = [0, 0];
    for seed in 0..40 {
        let pair = ping(&[at("tx.fpdu", "send", set("msn", 9))], false, Some(Pcg32::new(seed, 0)));
        let is_late = pair.notes.concat().contains("`msn` had passed in an earlier frame");
        let wanted = if is_late { "rdma-ping-2" } else { "layer 1, type 2, code 3" };
        assert!(pair.client.printed.contains(wanted), "{seed}: {}", pair.client.printed);
        outcomes[usize::from(is_late)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
}

#[test]
fn a_held_message_and_those_behind_it_wait_though_tcp_sends_them_again() {
    let down =
        FaultSpec { end: Some(End::For(SECOND)), ..at("rx.fpdu", "write", Action::LinkDown) };
    for fault in [at("rx.fpdu", "write", Action::HoldFor(SECOND)), down] {
        let pair = ping(&[fault], false, None);
        assert_eq!(pair.client.exit, Some(0));
        let early = pair.client.messages.iter().filter(|entry| entry.1 < Time::ZERO + SECOND);
        // The answers to the ready-to-receive message and to the first advertisement.
        assert_eq!(early.filter(|entry| entry.2.point == "rx.fpdu").count(), 3);
        assert_eq!(pair.network.at(PORT, "rx"), pair.client.at(PEER, "rx"));
    }
}

#[test]
fn a_reset_reaches_both_ends() {
    let marks = FaultSpec { mark: Some("go".into()), ..at("rx.fpdu", "write", Action::Pass) };
    let port = |port| vec![("remote_port".into(), Value::Number(port))];
    let at_mark = |number| FaultSpec { matches: port(number), ..at("mark.go", "", RST) };
    for faults in [
        vec![at("rx.fpdu", "write", RST)],
        vec![at("tx.fpdu", "read-response", RST)],
        vec![FaultSpec { nth: 9, ..at("tx.frame", "", RST) }],
        vec![marks.clone(), at_mark(7174)],
    ] {
        let pair = ping(&faults, false, None);
        for log in [pair.client, pair.network] {
            assert!(log.printed.contains("disconnected: reset"), "{faults:?}: {}", log.printed);
        }
    }
    for on in ["tx.syn", "rx.syn-ack", "tx.mpa-request", "rx.mpa-reply"] {
        let printed = ping(&[at(on, "", RST)], false, None).client.printed;
        assert!(printed.contains("REJECTED, error -104"), "{on}: {printed}");
    }
    let other = ping(&[marks, at_mark(1)], false, None);
    assert!(other.client.exit == Some(0) && other.notes[0].contains("no open connection"));
}
