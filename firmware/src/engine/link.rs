//! One established connection above TCP: the framer, the two lanes through the gate, and the RDMA stream.

use super::pdu::{Body, Pdu};
use super::{Event, RdmaOptions, Shared};
use crate::gate::{Decision, Lane};
use crate::mpa::{Cutter, Deframer, Framer, REPLY_KEY, Startup};
use crate::rdmap::{Resources, Segment, Stream, terminate_segment};
use crate::tcp::Tcp;
use crate::terminate::{self, Code};
use crate::{ConnId, Env, QpId};
use bytes::Bytes;
use std::collections::VecDeque;

/// Segments made for one connection in one step, and start-up frames that may wait on it.
const SLICE: usize = 256;

/// How the peer's bytes are read.
#[derive(Debug)]
enum Reading {
    Startup(Cutter),
    /// The start-up frame is in; what follows waits for the switch to RDMA.
    Paused,
    Fpdus(Deframer),
    Discarding,
    Ended,
}

#[derive(Debug)]
pub(super) struct Link {
    id: ConnId,
    initiator: bool,
    reading: Reading,
    framer: Framer,
    pub stream: Option<Stream>,
    inbound: Lane<Pdu>,
    outbound: Lane<Pdu>,
    startup_dropped: bool,
    pub startup_sent: bool,
    /// Where each start-up frame that is not acknowledged yet ends in the stream.
    unacknowledged: VecDeque<u64>,
    /// The owner has closed, and the FIN has taken its place in the lane.
    pub closing: bool,
    end_queued: bool,
    terminated: bool,
    pub muted: bool,
    /// The slice ran out with more to send.
    pub has_more: bool,
}

impl Link {
    pub fn new(id: ConnId, initiator: bool) -> Link {
        Link {
            id,
            initiator,
            reading: Reading::Startup(Cutter::default()),
            framer: Framer::new(Default::default()),
            stream: None,
            inbound: Lane::default(),
            outbound: Lane::default(),
            startup_dropped: false,
            startup_sent: false,
            unacknowledged: VecDeque::new(),
            closing: false,
            end_queued: false,
            terminated: false,
            muted: false,
            has_more: false,
        }
    }

    pub fn is_held(&self) -> bool {
        !self.muted && self.inbound.len() + self.outbound.len() > 0
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.reading, Reading::Ended)
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.reading, Reading::Startup(_) | Reading::Paused)
    }

    fn queue(&mut self, body: Body) {
        self.outbound.push(Pdu { conn: self.id, sending: true, body });
    }

    fn with_stream<R>(
        &mut self,
        shared: &mut Shared,
        act: impl FnOnce(&mut Stream, &mut Resources) -> R,
    ) -> Option<R> {
        let stream = self.stream.as_mut()?;
        let Shared { qps, srqs, regions, spares, events, .. } = shared;
        let qp = qps.get_mut(&stream.qp)?;
        Some(act(stream, &mut Resources { qp, srqs, regions, spares, events }))
    }

    pub fn send_startup(&mut self, bytes: Vec<u8>) {
        if let (Some(stream), Ok(Some(reply))) =
            (&mut self.stream, Startup::parse(&bytes, REPLY_KEY))
        {
            stream.expected_rtr =
                reply.enhanced.filter(|enhanced| enhanced.preferred_rtr().is_some());
        }
        self.startup_sent = true;
        if self.outbound.len() + self.unacknowledged.len() < SLICE {
            self.queue(Body::Startup { bytes, request: self.initiator });
        }
    }

    pub fn start_rdma(&mut self, qp: QpId, options: &RdmaOptions, mss: u16) {
        self.framer = Framer::new(options.send);
        self.stream = Some(Stream::new(self.id, qp, options, mss));
        if self.is_starting() {
            self.reading = Reading::Fpdus(Deframer::new(options.receive));
        }
    }

    /// Lets go of the QP. The peer's bytes are thrown away from here on.
    pub fn stop_rdma(&mut self) -> Option<QpId> {
        self.discard_input();
        self.stream.take().map(|stream| stream.qp)
    }

    fn discard_input(&mut self) {
        if !self.has_ended() {
            self.reading = Reading::Discarding;
        }
    }

    /// Throws away what waits at the gate too: it may lie behind a message that was not handled.
    pub fn drop_input(&mut self) {
        self.inbound = Lane::default();
        self.reading = Reading::Ended;
    }

    pub fn close(&mut self) {
        self.closing = true;
        if self.stream.is_none() {
            self.discard_input();
        }
    }

    /// Sends the Terminate that our own fault calls for, or else one with `code`.
    pub fn terminate(&mut self, code: Code) {
        let own = self.stream.as_mut().and_then(|stream| {
            stream.halt();
            stream.terminate.take()
        });
        if !self.end_queued && !std::mem::replace(&mut self.terminated, true) {
            let payload = own.unwrap_or_else(|| terminate::payload(code, &[]));
            self.queue(Body::ToSend { segment: terminate_segment(&payload), crc: None });
        }
    }

    /// Writes a Terminate ahead of whatever waits at the gate.
    pub fn inject_terminate(&mut self, code: Code, tcp: &mut Tcp) {
        let segment = terminate_segment(&terminate::payload(code, &[]));
        tcp.write(self.framer.frame(segment.buffer, None));
    }

    /// Takes the stream as closed by the peer, though it is not.
    pub fn end_input(&mut self, events: &mut VecDeque<Event>) {
        if !self.has_ended() {
            events.push_back(Event::PeerClosed { conn: self.id });
        }
        self.drop_input();
    }

    /// Completes whatever TCP's acknowledgements allow.
    pub fn retire(&mut self, tcp: &Tcp, shared: &mut Shared) {
        while self.unacknowledged.pop_front_if(|end| *end <= tcp.acked()).is_some() {
            shared.events.push_back(Event::StartupAcked { conn: self.id });
        }
        self.with_stream(shared, |stream, res| stream.retire(tcp.acked(), res));
    }

    pub fn receive(&mut self, tcp: &mut Tcp, shared: &mut Shared, env: &mut Env) {
        while !self.muted {
            if self.inbound.is_empty() {
                let Some(body) = self.cut(tcp) else { return };
                self.inbound.push(Pdu { conn: self.id, sending: false, body });
            }
            let Some((pdu, verdict)) = self.inbound.cross(env.gate) else { return };
            match pdu.body {
                Body::Startup { .. } if verdict != Decision::Pass => self.startup_dropped = true,
                Body::Startup { bytes, .. } | Body::StartupRest(bytes) if !self.startup_dropped => {
                    shared.events.push_back(Event::Startup { conn: self.id, bytes });
                }
                Body::Received(ulpdu) if verdict == Decision::Pass => {
                    self.with_stream(shared, |stream, res| {
                        stream.receive(&ulpdu, res, env);
                        stream.retire(tcp.acked(), res);
                    });
                }
                Body::End => self.end_input(&mut shared.events),
                _ => {}
            }
        }
    }

    /// The next thing in the peer's stream.
    fn cut(&mut self, tcp: &mut Tcp) -> Option<Body> {
        let body = match &mut self.reading {
            Reading::Startup(cutter) => {
                let (is_rest, mut bytes) = (cutter.has_begun(), Vec::new());
                while let Some(piece) = tcp.read(cutter.wanted()) {
                    cutter.take(&piece);
                    bytes.extend_from_slice(&piece);
                }
                if cutter.wanted() == 0 {
                    self.reading = Reading::Paused;
                }
                match bytes {
                    _ if bytes.is_empty() => None,
                    _ if is_rest => Some(Body::StartupRest(bytes)),
                    _ => Some(Body::Startup { bytes, request: !self.initiator }),
                }
            }
            Reading::Paused if !self.startup_dropped => None,
            Reading::Fpdus(deframer) => deframer.next(|| tcp.read(usize::MAX)).map(Body::Received),
            Reading::Paused | Reading::Discarding | Reading::Ended => {
                while tcp.read(usize::MAX).is_some() {}
                None
            }
        };
        body.or_else(|| (tcp.is_at_end() && !self.has_ended()).then_some(Body::End))
    }

    pub fn transmit(&mut self, tcp: &mut Tcp, shared: &mut Shared, env: &mut Env) {
        self.has_more = false;
        for _ in 0..SLICE {
            if self.muted || self.outbound.is_empty() && !self.refill(tcp, shared, env) {
                return;
            }
            let Some((pdu, verdict)) = self.outbound.cross(env.gate) else { return };
            self.write(pdu.body, verdict, tcp, shared);
        }
        self.has_more = true;
    }

    /// Puts the next thing to send in the lane. False if there is none.
    fn refill(&mut self, tcp: &Tcp, shared: &mut Shared, env: &mut Env) -> bool {
        if self.end_queued || !tcp.has_room() {
            return false;
        }
        let mut segment = None;
        if self.startup_sent {
            self.with_stream(shared, |stream, res| {
                // Completing a request that sent nothing can lift a fence.
                while segment.is_none() {
                    let before = res.qp.send_depth();
                    segment = stream.next_segment(res, env);
                    stream.retire(tcp.acked(), res);
                    if res.qp.send_depth() == before {
                        break;
                    }
                }
            });
        }
        match segment {
            Some(segment) => self.queue(Body::ToSend { segment, crc: None }),
            None if self.closing => {
                self.end_queued = true;
                self.queue(Body::End);
            }
            None => return false,
        }
        true
    }

    fn write(&mut self, body: Body, verdict: Decision, tcp: &mut Tcp, shared: &mut Shared) {
        match body {
            Body::Startup { bytes, .. } => {
                put(|| bytes.into(), verdict, tcp);
                self.unacknowledged.push_back(tcp.written());
            }
            Body::ToSend { segment: Segment { buffer, ends }, crc } => {
                put(|| self.framer.frame(buffer, crc), verdict, tcp);
                if let Some(request) = ends {
                    self.with_stream(shared, |stream, res| {
                        stream.handed_over(res.qp, request, tcp.written())
                    });
                }
            }
            Body::End => tcp.close(),
            Body::StartupRest(_) | Body::Received(_) => {}
        }
    }
}

/// What is dropped is not even framed, so that the markers stay in their places.
fn put(bytes: impl FnOnce() -> Bytes, verdict: Decision, tcp: &mut Tcp) {
    let most = match verdict {
        Decision::Pass => usize::MAX,
        Decision::Truncate(len) => len,
        Decision::Drop | Decision::Hold(_) => return,
    };
    let mut bytes = bytes();
    bytes.truncate(most);
    tcp.write(bytes);
}
