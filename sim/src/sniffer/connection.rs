//! A watched connection: takes its messages through the gate, and lets their frames follow.

use super::stream::{Found, Stream};
use super::{Onward, Outlet};
use crate::gate::{NodeGate, Subject};
use firmware::ConnId;
use firmware::gate::{Decision, HoldId};
use firmware::iwarp::engine::{Head, HeadKind};
use firmware::iwarp::mpa::{Header, REQUEST_KEY};
use firmware::layout::Layout;
use firmware::net::{Flow, Frame, Hop, Mac, Segment, flag};
use std::collections::VecDeque;

/// Frames that wait behind a held message, each way. Further ones are lost.
const MAX_WAITING: usize = 4096;

/// What one end sends.
struct Half {
    stream: Stream,
    /// The first has the head of the message that is held, if one is.
    waiting: VecDeque<(Frame, Segment)>,
    hold: Option<HoldId>,
    has_closed: bool,
}

/// What a connection has turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingRequest,
    Iwarp,
    /// Its FPDUs have markers, and are not read.
    Marked,
    /// Some other protocol.
    Foreign,
    /// A fault has reset it. What either end still sends is refused.
    Reset,
}

/// Arrays have what the node receives, and then what it sends.
pub struct Connection {
    id: ConnId,
    flow: Flow,
    /// The Ethernet source and destination of the frames.
    ways: [(Mac, Hop); 2],
    /// Each from its SYN on.
    halves: [Option<Half>; 2],
    stage: Stage,
}

impl Connection {
    /// Its first frame went `from` one Ethernet address `to` another.
    pub fn new(id: ConnId, flow: Flow, sending: bool, from: Hop, to: Mac) -> Connection {
        let (there, back) = ((from.mac, Hop { mac: to, ..from }), (to, from));
        let ways = if sending { [back, there] } else { [there, back] };
        Connection { id, flow, ways, halves: [None, None], stage: Stage::AwaitingRequest }
    }

    fn half(&mut self, sending: bool) -> Option<&mut Half> {
        self.halves[usize::from(sending)].as_mut()
    }

    /// Whether it has seen this SYN.
    pub fn began_with(&self, sending: bool, syn: &Segment) -> bool {
        self.halves[usize::from(sending)].as_ref().is_some_and(|half| half.stream.follows(syn.seq))
    }

    /// Whether nothing more is to be seen of it, or done to it.
    pub fn is_over(&self) -> bool {
        let has_closed = |half: &Option<Half>| half.as_ref().is_some_and(|half| half.has_closed);
        self.stage == Stage::Foreign || self.halves.iter().all(has_closed)
    }

    fn frame(&self, sending: bool, segment: Segment) -> Frame {
        let (mac, hop) = self.ways[usize::from(sending)];
        Frame::tcp(mac, hop, if sending { self.flow } else { self.flow.reversed() }, segment)
    }

    /// Takes a frame that is no reset.
    pub fn cross(&mut self, sending: bool, frame: Frame, segment: Segment, outlet: &mut Outlet) {
        if self.stage == Stage::Reset {
            let refusal = segment.refusal().map(|reset| self.frame(!sending, reset));
            return outlet.frames.extend(refusal.map(|frame| Onward { sending: !sending, frame }));
        }
        if segment.has(flag::SYN) && !self.began_with(sending, &segment) {
            let kind = if segment.has(flag::ACK) { HeadKind::Reply } else { HeadKind::Request };
            let stream = Stream::new(segment.seq, kind);
            self.halves[usize::from(sending)] =
                Some(Half { stream, waiting: VecDeque::new(), hold: None, has_closed: false });
        }
        if let Some(other) = self.half(!sending).filter(|_| segment.has(flag::ACK)) {
            other.stream.acknowledge(segment.ack);
        }
        // Bare acknowledgements pass a held message, so that the other direction goes on.
        let is_in_stream =
            !segment.has(flag::SYN) && (!segment.payload.is_empty() || segment.has(flag::FIN));
        match self.half(sending).filter(|_| is_in_stream) {
            Some(half) if half.waiting.len() < MAX_WAITING => {
                half.waiting.push_back((frame, segment))
            }
            Some(_) => {}
            None => outlet.frames.push_back(Onward { sending, frame }),
        }
    }

    /// Ends a hold. Returns its direction, if it is one of this connection's.
    pub fn release(&mut self, hold: HoldId) -> Option<bool> {
        let mut takes = |sending| self.half(sending)?.hold.take_if(|own| *own == hold);
        [false, true].into_iter().find(|&sending| takes(sending).is_some())
    }

    /// Lets the frames that wait go on, as far as the gate passes the messages that begin in them.
    pub fn pump(&mut self, sending: bool, gate: &mut NodeGate, outlet: &mut Outlet) {
        while let Some(half) = self.half(sending)
            && half.hold.is_none()
            && let Some((_, segment)) = half.waiting.front()
        {
            half.stream.take(segment.seq, &segment.payload);
            if let Some(found) = half.stream.find() {
                self.show(sending, found, gate, outlet);
                continue;
            }
            let Some((mut frame, segment)) = half.waiting.pop_front() else { break };
            let has_fin = segment.has(flag::FIN);
            half.has_closed |= has_fin;
            if let Some(payload) = half.stream.pass(segment.seq, &segment.payload, has_fin) {
                frame = self.frame(sending, Segment { payload, ..segment });
            }
            outlet.frames.push_back(Onward { sending, frame });
        }
    }

    /// Learns from a message what the connection is. False if the message is none of iWARP's.
    fn learn(&mut self, Found { kind, head, .. }: &Found) -> bool {
        if self.stage == Stage::AwaitingRequest {
            let is_request = *kind == HeadKind::Request && head.starts_with(REQUEST_KEY);
            self.stage = if is_request { Stage::Iwarp } else { Stage::Foreign };
        }
        if *kind == HeadKind::Fpdu || self.stage == Stage::Foreign {
            return self.stage == Stage::Iwarp;
        }
        if Header::parse(head).is_some_and(|header| header.markers) {
            self.stage = Stage::Marked;
        }
        true
    }

    fn show(&mut self, sending: bool, found: Found, gate: &mut NodeGate, outlet: &mut Outlet) {
        let (id, flow, is_message) = (self.id, self.flow, self.learn(&found));
        let Some(half) = self.half(sending) else { return };
        if !is_message {
            return half.stream.stop();
        }
        let Found { kind, start, head } = found;
        let mut head = Head::new(kind, id, sending, head, half.stream.gone_from(start));
        let decision = gate.gates.inspect(gate.node, &mut head, |_| Subject::Flow(flow, None));
        half.stream.change(start, head.changes());
        match decision {
            Decision::Pass => {}
            Decision::Hold(hold) => {
                half.hold = Some(hold);
                outlet.holds.insert(hold, flow);
            }
            // Only an action that ends the connection takes a message's place here.
            Decision::Drop | Decision::Truncate(_) => {
                half.stream.stop();
                half.waiting.clear();
            }
        }
    }

    /// Tells each end that the other has reset it. False if that was done before.
    pub fn reset(&mut self, outlet: &mut Outlet) -> bool {
        if std::mem::replace(&mut self.stage, Stage::Reset) == Stage::Reset {
            return false;
        }
        self.halves.iter_mut().flatten().for_each(|half| half.waiting.clear());
        for sending in [false, true] {
            let mut number = |sending| Some(self.half(sending)?.stream.next_number());
            // An end that has sent no SYN knows of no connection.
            let Some(ack) = number(!sending) else { continue };
            let (seq, flags) = (number(sending).unwrap_or(0), flag::RST | flag::ACK);
            let frame = self.frame(sending, Segment { seq, ack, flags, ..Segment::default() });
            outlet.frames.push_back(Onward { sending, frame });
        }
        true
    }
}
