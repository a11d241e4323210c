//! A connection that the driver's own TCP runs, and whose segments the card only passes on.
//!
//! The start-up frames in them cross the gate like any others. Where a fault changes the length of
//! one, or writes into the stream, sequence numbers are shifted so that both ends' TCPs stay healthy.

use super::pdu::{Body, Pdu};
use crate::bytes::Bytes;
use crate::gate::{Decision, Message, Value};
use crate::intervention::{Intervention, Unaffected};
use crate::iwarp::rdmap::DdpSegment;
use crate::lane::Lane;
use crate::net::flag::{ACK, FIN, PSH, RST, SYN};
use crate::net::{Flow, Frame, Hop, Mac, Segment};
use crate::point::Point;
use crate::{ConnId, Env};
use std::collections::VecDeque;

/// Segments that may wait behind a held start-up frame, or on a mute connection. Further ones are lost.
const MAX_WAITING: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Driver,
    Peer,
}

impl Side {
    fn other(self) -> Side {
        if self == Side::Driver { Side::Peer } else { Side::Driver }
    }
}

/// Where a relay's segments go.
pub(super) struct Outlets<'a, 'b> {
    pub mac: Mac,
    pub driver: &'a mut VecDeque<(Option<ConnId>, Frame)>,
    pub env: &'a mut Env<'b>,
}

/// A segment on its way through the gate, which sees only the start-up frame in it.
struct Passing {
    frame: Frame,
    segment: Segment,
    startup: Option<Pdu>,
}

impl Message for Passing {
    fn point(&self) -> Option<&'static Point> {
        self.startup.as_ref()?.point()
    }

    fn get(&self, field: usize) -> Option<Value> {
        self.startup.as_ref()?.get(field)
    }

    fn set(&mut self, field: usize, value: &Value) {
        if let Some(startup) = &mut self.startup {
            startup.set(field, value);
        }
    }

    fn conn(&self) -> Option<ConnId> {
        self.startup.as_ref()?.conn()
    }
}

/// What has become of one end's start-up frame. The gate sees it once, however often it is sent.
#[derive(Default)]
enum Fate {
    #[default]
    Unsent,
    AtGate,
    Passed,
    /// The other end gets `bytes` in its place, at the number `seq`.
    Replaced {
        seq: u32,
        bytes: Bytes,
    },
}

/// One end. Its numbers are as it sees them itself.
#[derive(Default)]
struct End {
    /// The number of its first byte.
    first: Option<u32>,
    /// The number behind all that it has sent.
    next: Option<u32>,
    /// The number behind all that it was given.
    given: Option<u32>,
    window: u16,
    /// What its numbers gain on their way to the other end.
    shift: u32,
    startup: Fate,
    lane: Lane<Passing>,
}

impl End {
    fn has_startup(&self, segment: &Segment) -> bool {
        !segment.payload.is_empty() && self.first == Some(segment.seq)
    }
}

/// Moves `mark` on to the end of `segment`, unless it is further already.
fn advance(mark: &mut Option<u32>, segment: &Segment) {
    let end = segment.end();
    if mark.is_none_or(|mark| end.wrapping_sub(mark).cast_signed() > 0) {
        *mark = Some(end);
    }
}

pub(super) struct Relay {
    pub id: ConnId,
    pub flow: Flow,
    hop: Hop,
    initiator: Side,
    /// The card acknowledges for each end, and passes on no bytes and no FIN.
    pub muted: bool,
    /// What it has kept back meanwhile.
    withheld: Vec<(Side, Frame, Segment)>,
    /// A reset has passed.
    pub is_over: bool,
    ends: [End; 2],
}

impl Relay {
    pub fn new(id: ConnId, flow: Flow, hop: Hop, initiator: Side) -> Relay {
        Relay {
            id,
            flow,
            hop,
            initiator,
            muted: false,
            withheld: Vec::new(),
            is_over: false,
            ends: Default::default(),
        }
    }

    fn end(&self, side: Side) -> &End {
        &self.ends[side as usize]
    }

    fn end_mut(&mut self, side: Side) -> &mut End {
        &mut self.ends[side as usize]
    }

    /// Whether `syn` is one that this connection has had before.
    pub fn repeats(&self, from: Side, syn: &Segment) -> bool {
        self.end(from).first == Some(syn.end())
    }

    /// How far the numbers of `side` are from those that the other end sees.
    pub fn shift(&self, side: Side) -> u32 {
        self.end(side).shift
    }

    pub fn is_held(&self) -> bool {
        self.ends.iter().any(|end| !end.lane.is_empty())
    }

    /// Takes the `segment` in `frame`, and passes on all that the gate lets through.
    pub fn take(&mut self, from: Side, frame: Frame, segment: Segment, out: &mut Outlets) {
        let (conn, muted, request) = (self.id, self.muted, from == self.initiator);
        let end = self.end_mut(from);
        if segment.has(SYN) {
            end.first = Some(segment.seq.wrapping_add(1));
        }
        advance(&mut end.next, &segment);
        end.window = segment.window;
        let has_startup = end.has_startup(&segment);
        let mut startup = None;
        if end.lane.len() >= MAX_WAITING || has_startup && matches!(end.startup, Fate::AtGate) {
            return;
        }
        if has_startup && matches!(end.startup, Fate::Unsent) && !muted {
            end.startup = Fate::AtGate;
            let body = Body::Startup { bytes: segment.payload.to_vec(), request };
            startup = Some(Pdu { conn, sending: from == Side::Driver, body });
        }
        end.lane.push(Passing { frame, segment: segment.clone(), startup });
        self.cross(out);
        // A fault holds the frame above TCP, so the peer has no cause to send it again.
        if has_startup && from == Side::Peer && matches!(self.end(from).startup, Fate::AtGate) {
            self.acknowledge(from, &segment, out);
        }
    }

    /// Passes on all that the gate lets through.
    pub fn cross(&mut self, out: &mut Outlets) {
        for from in [Side::Driver, Side::Peer] {
            while let Some((passing, decision)) = self.end_mut(from).lane.cross(out.env.gate) {
                if let Some(Pdu { body: Body::Startup { bytes, .. }, .. }) = passing.startup {
                    self.settle(from, &passing.segment, bytes, decision);
                }
                self.pass_on(from, passing.frame, &passing.segment, out);
            }
        }
    }

    /// Notes what the gate has made of the start-up frame in `segment`.
    fn settle(&mut self, from: Side, segment: &Segment, mut bytes: Vec<u8>, decision: Decision) {
        match decision {
            Decision::Pass => {}
            Decision::Truncate(len) => bytes.truncate(len),
            Decision::Drop | Decision::Hold(_) => bytes.clear(),
        }
        let end = self.end_mut(from);
        if *bytes == *segment.payload {
            end.startup = Fate::Passed;
            return;
        }
        let seq = segment.seq.wrapping_add(end.shift);
        end.shift = end.shift.wrapping_sub((segment.payload.len() - bytes.len()) as u32);
        end.startup = Fate::Replaced { seq, bytes: bytes.into() };
    }

    fn pass_on(&mut self, from: Side, frame: Frame, sent: &Segment, out: &mut Outlets) {
        let takes_numbers = sent.has(FIN) || !sent.payload.is_empty();
        if self.muted && (takes_numbers || sent.has(RST) && from == Side::Driver) {
            if self.withheld.len() < MAX_WAITING {
                self.withheld.push((from, frame, sent.clone()));
            }
            if takes_numbers {
                self.acknowledge(from, sent, out);
            }
            return;
        }
        self.is_over |= sent.has(RST);
        let end = self.end(from);
        let mut segment = Segment { seq: sent.seq.wrapping_add(end.shift), ..sent.clone() };
        if let Fate::Replaced { seq, bytes } = &end.startup
            && end.has_startup(sent)
        {
            segment.seq = *seq;
            segment.payload = bytes.clone();
        }
        if segment.has(ACK) {
            segment.ack = segment.ack.wrapping_sub(self.shift(from.other()));
        }
        if segment.payload.is_empty() && !sent.payload.is_empty() {
            self.acknowledge(from, sent, out);
        }
        let unchanged = (segment == *sent).then_some(frame);
        self.give(from.other(), segment, unchanged, out);
    }

    /// Answers `segment` in the other end's name.
    fn acknowledge(&mut self, to: Side, segment: &Segment, out: &mut Outlets) {
        let ack = Segment { ack: segment.end(), ..self.next_for(to, ACK) };
        self.give(to, ack, None, out);
    }

    /// The empty segment that `to` could get next.
    fn next_for(&self, to: Side, flags: u8) -> Segment {
        Segment {
            seq: self.end(to).given.unwrap_or(0),
            ack: self.end(to).next.unwrap_or(0),
            flags,
            window: self.end(to.other()).window,
            ..Segment::default()
        }
    }

    /// `frame` is the one that has `segment` already, if there is one.
    fn give(&mut self, to: Side, segment: Segment, frame: Option<Frame>, out: &mut Outlets) {
        advance(&mut self.end_mut(to).given, &segment);
        let (mac, hop, flow) = (out.mac, self.hop, self.flow);
        if to == Side::Peer {
            out.env.frames.push(frame.unwrap_or_else(|| Frame::tcp(mac, hop, flow, segment)));
        } else {
            let build = || Frame::tcp(hop.mac, Hop { mac, ..hop }, flow.reversed(), segment);
            out.driver.push_back((Some(self.id), frame.unwrap_or_else(build)));
        }
    }

    pub fn intervene(&mut self, what: &Intervention, out: &mut Outlets) -> Result<(), Unaffected> {
        let is_open = self.ends.iter().all(|end| end.given.is_some());
        match what {
            Intervention::Rst => {
                for side in [Side::Peer, Side::Driver] {
                    if self.end(side).next.is_some() {
                        self.give(side, self.next_for(side, RST | ACK), None, out);
                    }
                }
                self.is_over = true;
            }
            _ if self.muted => return Err(Unaffected::Already),
            Intervention::Mute => self.muted = true,
            _ if !is_open => return Err(Unaffected::NotOpen),
            Intervention::Fin => {
                for side in [Side::Peer, Side::Driver] {
                    self.give(side, self.next_for(side, FIN | ACK), None, out);
                }
                self.muted = true;
            }
            Intervention::Terminate(code) => self.write(DdpSegment::early_terminate(*code), out),
            Intervention::Inject(bytes) => self.write(bytes.clone().into(), out),
        }
        Ok(())
    }

    pub fn unmute(&mut self, out: &mut Outlets) {
        self.muted = false;
        for (from, frame, segment) in std::mem::take(&mut self.withheld) {
            self.take(from, frame, segment, out);
        }
    }

    /// Sends the peer bytes of which the driver knows nothing. They are not sent again.
    fn write(&mut self, bytes: Bytes, out: &mut Outlets) {
        let driver = self.end_mut(Side::Driver);
        driver.shift = driver.shift.wrapping_add(bytes.len() as u32);
        // The smallest segment that every TCP takes.
        for chunk in bytes.chunks(536) {
            let payload = Bytes::copy_from_slice(chunk);
            let segment = Segment { payload, ..self.next_for(Side::Peer, PSH | ACK) };
            self.give(Side::Peer, segment, None, out);
        }
    }

    /// What the handshake waits for, in words.
    pub fn explain(&self) -> String {
        let (asker, answerer) = (self.end(self.initiator), self.end(self.initiator.other()));
        let has_sent = |end: &End| !matches!(end.startup, Fate::Unsent);
        let remote = self.flow.remote;
        match self.initiator {
            _ if self.muted => "a fault has made the connection mute".into(),
            _ if self.is_held() => "a fault holds a message of the connection".into(),
            Side::Driver if answerer.first.is_none() => format!("SYN sent to {remote}, no answer"),
            Side::Peer if answerer.first.is_none() => "the driver has not answered the SYN".into(),
            _ if !has_sent(asker) => format!("TCP is up with {remote}, no MPA request"),
            _ if !has_sent(answerer) && self.initiator == Side::Driver => {
                format!("MPA request sent to {remote}, no reply")
            }
            _ => "the driver has not handed the connection over".into(),
        }
    }
}
