//! One TCP connection (RFC 9293), with window scaling (RFC 7323) and NewReno (RFC 6582).
//!
//! Positions in either stream are 64-bit offsets from its first byte, so that only the conversion
//! from sequence numbers has to think of wrap-around. A FIN takes the offset behind the last byte.

mod options;
mod receiver;
mod rto;
mod sender;

pub use options::{Tcb, TcpOptions};

use crate::bytes::Bytes;
use crate::net::Segment;
use crate::net::flag::{ACK, FIN, PSH, RST, SYN};
use crate::time::Time;
use receiver::Receiver;
use sender::Sender;
use std::time::Duration;

const DEFAULT_MSS: u16 = 536;
/// Leaves room for an FPDU's headers, its markers and a Read Request.
const MIN_MSS: u16 = 128;
const MAX_SCALE: u8 = 14;

/// What has gone through the sending half.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub written: u64,
    pub unacknowledged: u64,
    pub retransmissions: u64,
}

/// What a time-out leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Expiry {
    SendAgain,
    /// The connection has failed.
    GiveUp,
}

/// Why a connection has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpError {
    /// The peer has answered the SYN with a reset.
    Refused,
    /// It has reset the connection later.
    Reset,
    /// A timer has run out.
    TimedOut,
}

/// How far the handshake has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum State {
    SynSent,
    SynReceived,
    /// Synchronised, whichever directions are still open.
    Established,
    Failed(TcpError),
}

/// One end of a connection. Hand it segments and time-outs, then take its segments.
#[derive(Debug)]
#[doc(hidden)]
pub struct Tcp {
    state: State,
    options: TcpOptions,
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
    /// The end that sends the first SYN.
    pub fn connect(mut options: TcpOptions) -> Tcp {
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

    /// The end that answers `syn`.
    pub fn accept(options: TcpOptions, syn: &Segment) -> Tcp {
        let mut tcp = Tcp { state: State::SynReceived, ..Tcp::connect(options) };
        tcp.synchronise(syn);
        tcp
    }

    /// Goes on where another TCP has stopped. Its first segment tells the peer of our window.
    pub(crate) fn adopt(tcb: Tcb) -> Tcp {
        let mut tcp = Tcp::connect(TcpOptions {
            iss: tcb.send_next.wrapping_sub(1),
            mss: tcb.mss,
            window: tcb.receive_window,
            scale: Some(tcb.receive_scale),
            tos: tcb.tos,
        });
        tcp.state = State::Established;
        tcp.syn_due = false;
        tcp.irs = tcb.receive_next.wrapping_sub(1);
        tcp.peer_scale = tcb.send_scale.min(MAX_SCALE);
        tcp.tx.synchronise(tcp.options.mss, tcb.send_window);
        tcp
    }

    fn synchronise(&mut self, syn: &Segment) {
        self.irs = syn.seq;
        self.options.mss = self.options.mss.min(syn.mss.unwrap_or(DEFAULT_MSS)).max(MIN_MSS);
        self.options.scale = syn.scale.and(self.options.scale);
        self.peer_scale = self.options.scale.and(syn.scale).map_or(0, |shift| shift.min(MAX_SCALE));
        self.tx.synchronise(self.options.mss, syn.window.into());
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub(crate) fn error(&self) -> Option<TcpError> {
        if let State::Failed(error) = self.state { Some(error) } else { None }
    }

    /// The longest payload of a segment.
    pub fn mss(&self) -> u16 {
        self.options.mss
    }

    pub(crate) fn peer_scale(&self) -> Option<u8> {
        self.options.scale.map(|_| self.peer_scale)
    }

    /// The sequence numbers of the first byte sent and of the first byte received.
    pub(crate) fn first_numbers(&self) -> (u32, u32) {
        (self.options.iss.wrapping_add(1), self.irs.wrapping_add(1))
    }

    /// Takes a segment whose checksum is right.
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
                self.state = State::Failed(TcpError::Reset);
            }
            return;
        }
        if self.state == State::SynReceived {
            if !acks_syn {
                self.syn_due |= segment.has(SYN);
                self.refusal = if segment.has(ACK) { segment.refusal() } else { None };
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
        if ack > self.tx.highest() as i64 {
            // It acknowledges what was never sent.
            return self.rx.ack_now();
        }
        if ack >= self.tx.acked() as i64 {
            self.tx.handle_ack(ack as u64, window, bare, now);
        }
        let fin = segment.has(FIN);
        self.rx.handle_data(offset, segment.payload, fin);
    }

    fn handle_in_syn_sent(&mut self, segment: &Segment, acks_syn: bool, now: Time) {
        if segment.has(ACK) && !acks_syn {
            self.refusal = segment.refusal();
        } else if segment.has(RST) {
            if acks_syn {
                self.state = State::Failed(TcpError::Refused);
            }
        } else if segment.has(SYN) {
            self.synchronise(segment);
            if acks_syn {
                self.establish(now);
                self.rx.ack_now();
            } else {
                self.state = State::SynReceived;
                self.syn_due = true;
            }
        }
    }

    fn establish(&mut self, now: Time) {
        self.state = State::Established;
        self.syn_due = false;
        self.tx.handshake_done(now);
    }

    /// When [`Tcp::handle_timeout`] is due, if data may stay unacknowledged for `patience`.
    pub fn deadline(&self, patience: Option<Duration>) -> Option<Time> {
        match self.state {
            State::Failed(_) => None,
            _ => Time::earliest(self.tx.timer(), self.gives_up_at(patience)),
        }
    }

    fn gives_up_at(&self, patience: Option<Duration>) -> Option<Time> {
        Some(self.tx.waiting_since()? + patience?)
    }

    /// Does what is due at `now`, if anything is.
    pub fn handle_timeout(&mut self, now: Time, patience: Option<Duration>) -> Option<Expiry> {
        if now < self.deadline(patience)? {
            return None;
        }
        if self.gives_up_at(patience).is_some_and(|end| end <= now) {
            self.fail(TcpError::TimedOut);
            return Some(Expiry::GiveUp);
        }
        self.syn_due = self.state != State::Established;
        self.tx.handle_timeout(!self.syn_due);
        Some(Expiry::SendAgain)
    }

    /// Ends the connection without a word to the peer.
    pub(crate) fn fail(&mut self, error: TcpError) {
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
    #[inline(always)]
    pub fn poll_segment(&mut self, now: Time) -> Option<Segment> {
        match self.state {
            State::Failed(_) => None,
            _ if self.refusal.is_some() => self.refusal.take(),
            State::SynSent | State::SynReceived => {
                std::mem::take(&mut self.syn_due).then(|| self.syn(now))
            }
            State::Established => match self.tx.poll(now) {
                Some(piece) => {
                    let push = if piece.payload.is_empty() { 0 } else { PSH };
                    let flags = if piece.fin { push | FIN } else { push };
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

    #[inline(always)]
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
    #[inline(always)]
    pub fn write(&mut self, record: Bytes) {
        self.tx.write(record);
    }

    /// The records that the last segment acknowledged.
    pub(crate) fn take_spent(&mut self) -> impl Iterator<Item = Bytes> {
        self.tx.spent.drain(..)
    }

    /// Whether the send buffer takes more.
    pub fn has_room(&self) -> bool {
        self.tx.has_room()
    }

    /// Sends a FIN behind what was written.
    pub fn close(&mut self) {
        self.tx.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.tx.is_closed()
    }

    /// How many bytes were written.
    pub fn written(&self) -> u64 {
        self.tx.written()
    }

    /// How many of them the peer has acknowledged, counting the FIN.
    pub fn acked(&self) -> u64 {
        self.tx.acked()
    }

    /// Whether the peer has all our bytes, and our FIN.
    pub fn is_fin_acked(&self) -> bool {
        self.tx.acked() > self.tx.written()
    }

    /// Since when the peer has owed an acknowledgement.
    pub(crate) fn waiting_since(&self) -> Option<Time> {
        self.tx.waiting_since()
    }

    /// Takes up to `most` bytes of the stream, as they came in one segment.
    #[inline(always)]
    pub fn read(&mut self, most: usize) -> Option<Bytes> {
        self.rx.read(most)
    }

    /// Whether the peer has closed and all its bytes were read.
    pub fn is_at_end(&self) -> bool {
        self.rx.is_at_end()
    }

    pub(crate) fn totals(&self) -> Totals {
        Totals {
            written: self.written(),
            unacknowledged: self.written().saturating_sub(self.acked()),
            retransmissions: self.retransmissions(),
        }
    }

    /// How many segments were sent again.
    pub fn retransmissions(&self) -> u64 {
        self.tx.retransmissions
    }
}

/// The offset nearest to `near` whose low 32 bits are `low`. It can lie before the stream's start.
fn unwrap(low: u32, near: u64) -> i64 {
    near as i64 + i64::from(low.wrapping_sub(near as u32) as i32)
}
