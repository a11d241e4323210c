//! One TCP connection (RFC 9293), with window scaling (RFC 7323) and NewReno (RFC 6582).
//!
//! Positions in either stream are 64-bit offsets from its first byte, so that only the conversion
//! from sequence numbers has to think of wrap-around. A FIN takes the offset behind the last byte.

mod receiver;
mod rto;
mod sender;

use crate::time::{Time, earliest};
use bytes::Bytes;
use receiver::Receiver;
use sender::Sender;
use std::time::Duration;

pub mod flag {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
    pub const CWR: u8 = 0x80;
}
use flag::{ACK, FIN, PSH, RST, SYN};

const DEFAULT_MSS: u16 = 536;
/// Leaves room for an FPDU's headers, its markers and a Read Request.
const MIN_MSS: u16 = 128;
const MAX_SCALE: u8 = 14;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    /// The type of service of the IP packet that carries it.
    pub tos: u8,
    pub payload: Bytes,
}

impl Segment {
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// Whether this asks for a new connection.
    pub fn opens(&self) -> bool {
        self.flags & (SYN | ACK | RST) == SYN
    }

    /// The answer of a port that has no such connection (RFC 9293 section 3.10.7.1).
    pub fn refusal(&self) -> Option<Segment> {
        let len = self.payload.len() as u32 + u32::from(self.has(SYN)) + u32::from(self.has(FIN));
        match self.flags & (RST | ACK) {
            0 => Some(Segment {
                ack: self.seq.wrapping_add(len),
                flags: RST | ACK,
                ..Segment::default()
            }),
            ACK => Some(Segment { seq: self.ack, flags: RST, ..Segment::default() }),
            _ => None,
        }
    }
}

/// What the owner of a connection chooses.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub iss: u32,
    pub mss: u16,
    /// The receive buffer, in bytes.
    pub window: u32,
    pub scale: Option<u8>,
    /// The type of service of its IP packets: the DSCP, shifted left by two.
    pub tos: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Refused,
    Reset,
    TimedOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    SynSent,
    SynReceived,
    /// Synchronised, whichever directions are still open.
    Established,
    Failed(Error),
}

#[derive(Debug)]
pub struct Tcp {
    state: State,
    options: Options,
    /// The peer's initial sequence number.
    irs: u32,
    peer_scale: u8,
    syn_due: bool,
    /// The answer to a segment that belongs to an earlier connection.
    refusal: Option<Segment>,
    tx: Sender,
    rx: Receiver,
}

impl Tcp {
    pub fn connect(mut options: Options) -> Tcp {
        options.mss = options.mss.max(MIN_MSS);
        options.scale = options.scale.map(|shift| shift.min(MAX_SCALE));
        Tcp {
            state: State::SynSent,
            options,
            irs: 0,
            peer_scale: 0,
            syn_due: true,
            refusal: None,
            tx: Sender::new(options.mss),
            rx: Receiver::new(options.window),
        }
    }

    pub fn accept(options: Options, syn: &Segment) -> Tcp {
        let mut tcp = Tcp { state: State::SynReceived, ..Tcp::connect(options) };
        tcp.synchronise(syn);
        tcp
    }

    fn synchronise(&mut self, syn: &Segment) {
        self.irs = syn.seq;
        self.options.mss = self.options.mss.min(syn.mss.unwrap_or(DEFAULT_MSS)).max(MIN_MSS);
        self.options.scale = syn.scale.and(self.options.scale);
        self.peer_scale = self.options.scale.and(syn.scale).map_or(0, |shift| shift.min(MAX_SCALE));
        self.tx.synchronise(self.options.mss, syn.window);
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn mss(&self) -> u16 {
        self.options.mss
    }

    pub fn peer_scale(&self) -> Option<u8> {
        self.options.scale.map(|_| self.peer_scale)
    }

    /// The sequence numbers of the first byte sent and of the first byte received.
    pub fn first_numbers(&self) -> (u32, u32) {
        (self.options.iss.wrapping_add(1), self.irs.wrapping_add(1))
    }

    pub fn handle_segment(&mut self, segment: Segment, now: Time) {
        let (first_sent, first_received) = self.first_numbers();
        let acks_syn = segment.has(ACK) && segment.ack == first_sent;
        match self.state {
            State::Failed(_) => return,
            State::SynSent => return self.handle_in_syn_sent(&segment, acks_syn, now),
            State::SynReceived | State::Established => {}
        }
        let offset = unwrap(segment.seq.wrapping_sub(first_received), self.rx.next());
        if segment.has(RST) {
            if self.rx.accepts_reset_at(offset) {
                self.state = State::Failed(Error::Reset);
            }
            return;
        }
        if self.state == State::SynReceived {
            if !acks_syn {
                self.syn_due |= segment.has(SYN);
                self.refusal = segment.refusal().filter(|_| segment.has(ACK));
                return;
            }
            self.establish(now);
        }
        if segment.has(SYN) || !self.rx.is_near(offset) {
            return self.rx.ack_now();
        }
        if !segment.has(ACK) {
            return;
        }
        let ack = unwrap(segment.ack.wrapping_sub(first_sent), self.tx.acked());
        let window = u64::from(segment.window) << self.peer_scale;
        let bare = segment.payload.is_empty() && !segment.has(FIN);
        if !self.tx.handle_ack(ack, window, bare, now) {
            return self.rx.ack_now();
        }
        let fin = segment.has(FIN);
        self.rx.handle_data(offset, segment.payload, fin);
    }

    fn handle_in_syn_sent(&mut self, segment: &Segment, acks_syn: bool, now: Time) {
        if segment.has(ACK) && !acks_syn {
            self.refusal = segment.refusal();
        } else if segment.has(RST) {
            if acks_syn {
                self.state = State::Failed(Error::Refused);
            }
        } else if segment.has(SYN) {
            self.synchronise(segment);
            if acks_syn {
                self.establish(now);
                self.rx.ack_now();
            } else {
                (self.state, self.syn_due) = (State::SynReceived, true);
            }
        }
    }

    fn establish(&mut self, now: Time) {
        (self.state, self.syn_due) = (State::Established, false);
        self.tx.handshake_done(now);
    }

    /// When [`Tcp::handle_timeout`] is due, if data may stay unacknowledged for `patience`.
    pub fn deadline(&self, patience: Option<Duration>) -> Option<Time> {
        match self.state {
            State::Failed(_) => None,
            _ => earliest(self.tx.timer(), self.gives_up_at(patience)),
        }
    }

    fn gives_up_at(&self, patience: Option<Duration>) -> Option<Time> {
        Some(self.tx.waiting_since()? + patience?)
    }

    /// Returns whether something is to be sent again.
    pub fn handle_timeout(&mut self, now: Time, patience: Option<Duration>) -> bool {
        if self.gives_up_at(patience).is_some_and(|end| end <= now) {
            self.fail(Error::TimedOut);
        }
        if matches!(self.state, State::Failed(_)) || self.tx.timer().is_none_or(|timer| now < timer)
        {
            return false;
        }
        self.syn_due = self.state != State::Established;
        self.tx.handle_timeout(!self.syn_due);
        true
    }

    /// Ends the connection without a word to the peer.
    pub fn fail(&mut self, error: Error) {
        if !matches!(self.state, State::Failed(_)) {
            self.state = State::Failed(error);
        }
    }

    /// The segment that resets the connection, if the peer knows of it.
    pub fn reset_segment(&self) -> Option<Segment> {
        let known = matches!(self.state, State::SynReceived | State::Established);
        let (first_sent, first_received) = self.first_numbers();
        known.then(|| Segment {
            seq: first_sent.wrapping_add(self.tx.highest() as u32),
            ack: first_received.wrapping_add(self.rx.next() as u32),
            flags: RST | ACK,
            tos: self.options.tos,
            ..Segment::default()
        })
    }

    /// The next segment to send.
    pub fn poll_segment(&mut self, now: Time) -> Option<Segment> {
        match self.state {
            State::Failed(_) => None,
            _ if self.refusal.is_some() => self.refusal.take(),
            State::SynSent | State::SynReceived => {
                std::mem::take(&mut self.syn_due).then(|| self.syn(now))
            }
            State::Established => match self.tx.poll(now) {
                Some(piece) => {
                    let flags = if piece.payload.is_empty() { 0 } else { PSH }
                        | if piece.fin { FIN } else { 0 };
                    Some(self.segment(piece.offset, flags, piece.payload))
                }
                None => {
                    self.tx.rest();
                    self.rx.owes_ack().then(|| self.segment(self.tx.highest(), 0, Bytes::new()))
                }
            },
        }
    }

    /// An acknowledgement that should not wait for the end of a burst of frames.
    pub fn poll_urgent_ack(&mut self) -> Option<Segment> {
        let due = self.state == State::Established && self.rx.owes_ack_now();
        due.then(|| self.segment(self.tx.highest(), 0, Bytes::new()))
    }

    fn syn(&mut self, now: Time) -> Segment {
        self.tx.syn_sent(now);
        let answering = self.state == State::SynReceived;
        Segment {
            seq: self.options.iss,
            ack: if answering { self.irs.wrapping_add(1) } else { 0 },
            flags: if answering { SYN | ACK } else { SYN },
            window: self.rx.advertise(0),
            mss: Some(self.options.mss),
            scale: self.options.scale,
            tos: self.options.tos,
            payload: Bytes::new(),
        }
    }

    fn segment(&mut self, offset: u64, flags: u8, payload: Bytes) -> Segment {
        let (first_sent, first_received) = self.first_numbers();
        Segment {
            seq: first_sent.wrapping_add(offset as u32),
            ack: first_received.wrapping_add(self.rx.next() as u32),
            flags: flags | ACK,
            window: self.rx.advertise(self.options.scale.unwrap_or(0)),
            mss: None,
            scale: None,
            tos: self.options.tos,
            payload,
        }
    }

    /// Queues `record`. It starts a segment and ends one, in retransmissions too (RFC 5044 section 5.1).
    pub fn write(&mut self, record: Bytes) {
        self.tx.write(record);
    }

    /// The records that the last segment acknowledged.
    pub fn take_spent(&mut self) -> impl Iterator<Item = Bytes> {
        self.tx.spent.drain(..)
    }

    pub fn has_room(&self) -> bool {
        self.tx.has_room()
    }

    /// Sends a FIN behind what was written.
    pub fn close(&mut self) {
        self.tx.close();
    }

    /// How many bytes were written.
    pub fn written(&self) -> u64 {
        self.tx.written()
    }

    /// How many of them the peer has acknowledged, counting the FIN.
    pub fn acked(&self) -> u64 {
        self.tx.acked()
    }

    pub fn is_fin_acked(&self) -> bool {
        self.tx.acked() > self.tx.written()
    }

    /// Since when the peer has owed an acknowledgement.
    pub fn waiting_since(&self) -> Option<Time> {
        self.tx.waiting_since()
    }

    /// Takes up to `most` bytes of the stream, as they came in one segment.
    pub fn read(&mut self, most: usize) -> Option<Bytes> {
        self.rx.read(most)
    }

    /// Whether the peer has closed and all its bytes were read.
    pub fn is_at_end(&self) -> bool {
        self.rx.is_at_end()
    }

    pub fn retransmissions(&self) -> u64 {
        self.tx.retransmissions
    }
}

/// The offset nearest to `near` whose low 32 bits are `low`. It can lie before the stream's start.
fn unwrap(low: u32, near: u64) -> i64 {
    near as i64 + i64::from(low.wrapping_sub(near as u32) as i32)
}
