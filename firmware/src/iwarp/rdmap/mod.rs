//! An RDMA stream: turns a QP's requests into DDP segments, and places the peer's.

mod receive;
mod segment;
mod transmit;

pub(crate) use segment::DdpSegment;

use crate::iwarp::ddp::{Control, ReadRequest, Tagged};
use crate::iwarp::event::EngineEvent;
use crate::iwarp::mpa::{Enhanced, Framing, Rtr, Spares};
use crate::iwarp::terminate::{self, ProtocolError, Site};
use crate::layout::Layout;
use crate::recent::Recent;
use crate::verbs::{CompletionStatus, Sge, Transfer};
use crate::{ConnId, QpId};
use std::collections::VecDeque;

/// What the MPA negotiation came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct RdmaOptions {
    /// Whether FPDUs have CRCs, in both directions.
    pub crc: bool,
    /// Whether the peer wants markers.
    pub send_markers: bool,
    /// Whether we do.
    pub receive_markers: bool,
    /// How many of our Reads may be outstanding.
    pub ord: u32,
    /// How many of the peer's may.
    pub ird: u32,
    /// The message that an initiator begins with.
    pub rtr: Option<Rtr>,
    /// A responder may have to keep quiet until the initiator's first FPDU (RFC 5044 section 7.1.2).
    pub await_first_fpdu: bool,
    /// Whether the peer may send immediate data (RFC 7306).
    pub immediate: bool,
    /// Whether an FPDU that straddles segments is for the driver to join: see [`EngineEvent::Partial`].
    pub driver_joins: bool,
}

impl RdmaOptions {
    /// That of what we send, and that of what we receive.
    pub(crate) fn framing(&self) -> [Framing; 2] {
        [self.send_markers, self.receive_markers].map(|markers| Framing { crc: self.crc, markers })
    }
}

/// How far a request of the send queue has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    /// So many of its bytes have become FPDUs.
    Issuing(u32),
    /// Its last FPDU is at the gate.
    Crossing,
    /// Done once TCP has acknowledged so many bytes.
    Unacknowledged(u64),
    Reading,
    Over(CompletionStatus),
}

/// What all streams of a node have in common.
#[derive(Default)]
pub(crate) struct Common {
    pub spares: Spares,
    pub events: VecDeque<EngineEvent>,
}

/// One of our Reads whose response has not all come.
#[derive(Debug)]
struct OutstandingRead {
    /// The part of the sink that is still to fill.
    rest: Sge,
    /// The request's serial number; the ready-to-receive Read has none.
    request: Option<u64>,
}

/// One of the peer's Reads whose response has not all left.
#[derive(Debug)]
struct PeerRead {
    msn: u32,
    /// Its request, moved on by what has left.
    rest: ReadRequest,
}

#[derive(Debug)]
enum Activity {
    /// Nothing is sent until the peer's first FPDU.
    AwaitingFirst,
    Running,
    /// After an error or the peer's Terminate nothing moves. Our own error calls for this Terminate.
    Halted(Option<DdpSegment>),
}

/// The message sequence numbers that come next in one direction.
#[derive(Debug)]
struct Msns {
    send: u32,
    read: u32,
}

#[derive(Debug)]
pub(crate) struct Stream {
    conn: ConnId,
    pub qp: QpId,
    /// Where that is among the node's QPs.
    pub qp_place: Recent,
    ord: usize,
    ird: usize,
    max_ulpdu: usize,
    activity: Activity,
    /// The ready-to-receive messages that our reply allowed, until the first FPDU.
    expected_rtr: Option<Enhanced>,
    rtr_to_send: Option<Rtr>,
    /// Requests have serial numbers, from 1: `retired` is that of the send queue's first, `issued` of the next to start.
    retired: u64,
    issued: u64,
    /// That of each request which has begun, from the send queue's first.
    progress: VecDeque<Progress>,
    reads: VecDeque<OutstandingRead>,
    responses: VecDeque<PeerRead>,
    /// Whether it is the responses' turn. A message is finished before the next begins.
    responding: bool,
    our_msns: Msns,
    peer_msns: Msns,
    /// How much of the peer's current Send is placed.
    placed: u32,
    takes_immediate: bool,
    /// The length of the peer's current Write so far, and that of its last whole one.
    writing: u32,
    written: u32,
}

impl Stream {
    pub fn new(conn: ConnId, qp: QpId, options: &RdmaOptions, mss: u16) -> Stream {
        Stream {
            conn,
            qp,
            qp_place: Recent::default(),
            ord: options.ord as usize,
            ird: options.ird as usize,
            max_ulpdu: options.framing()[0].max_ulpdu(mss.into()),
            activity: if options.await_first_fpdu {
                Activity::AwaitingFirst
            } else {
                Activity::Running
            },
            expected_rtr: None,
            rtr_to_send: options.rtr,
            retired: 1,
            issued: 1,
            progress: VecDeque::new(),
            reads: VecDeque::new(),
            responses: VecDeque::new(),
            responding: false,
            our_msns: Msns { send: 1, read: 1 },
            peer_msns: Msns { send: 1, read: 1 },
            placed: 0,
            takes_immediate: options.immediate,
            writing: 0,
            written: 0,
        }
    }

    /// If our `reply` names ready-to-receive messages, the first FPDU must be one of them.
    pub fn expect_rtr(&mut self, reply: Option<Enhanced>) {
        self.expected_rtr = reply.filter(|reply| reply.preferred_rtr().is_some());
    }

    pub fn is_halted(&self) -> bool {
        matches!(self.activity, Activity::Halted(_))
    }

    /// Returns the Terminate that our own error calls for, once.
    pub fn halt(&mut self) -> Option<DdpSegment> {
        match std::mem::replace(&mut self.activity, Activity::Halted(None)) {
            Activity::Halted(terminate) => terminate,
            Activity::AwaitingFirst | Activity::Running => None,
        }
    }

    pub fn awaits_response(&self) -> bool {
        !self.reads.is_empty()
    }
}

/// A stream with what it works on, for the length of a call.
pub(crate) struct Bound<'a> {
    pub stream: &'a mut Stream,
    pub verbs: Transfer<'a>,
    pub common: &'a mut Common,
}

impl Bound<'_> {
    /// The place in the send queue of the request with this serial number.
    fn index_of(&self, request: u64) -> usize {
        request.wrapping_sub(self.stream.retired) as usize
    }

    fn set_progress(&mut self, request: u64, progress: Progress) {
        let index = self.index_of(request);
        if let Some(old) = self.stream.progress.get_mut(index) {
            *old = progress;
        }
    }

    /// The last FPDU of `request` has left the gate, and TCP has taken `written` bytes in all.
    pub fn handed_over(&mut self, request: u64, written: u64) {
        self.set_progress(request, Progress::Unacknowledged(written));
    }

    /// Completes requests, in order, now that TCP has acknowledged `acked` bytes.
    #[inline(always)]
    pub fn retire(&mut self, acked: u64) {
        while !self.stream.is_halted()
            && let Some(&progress) = self.stream.progress.front()
        {
            match progress {
                Progress::Unacknowledged(end) if end <= acked => {
                    self.complete_send(CompletionStatus::Done)
                }
                Progress::Over(status) => self.complete_send(status),
                _ => return,
            }
        }
    }

    #[inline(never)]
    fn complete_send(&mut self, status: CompletionStatus) {
        self.stream.retired += 1;
        self.stream.progress.pop_front();
        self.common.events.extend(self.verbs.qp.complete_send(status).map(EngineEvent::Completion));
        if let CompletionStatus::Failed(cause) = status {
            self.fail(Site::Local.error(cause), &[]);
        }
    }

    /// Halts the stream. `culprit` is the peer's segment that is to blame, if one is.
    #[cold]
    fn fail(&mut self, error: ProtocolError, culprit: &[u8]) {
        let terminate = DdpSegment::terminate_quoting(error.code(), culprit);
        self.stream.activity = Activity::Halted(Some(terminate));
        let control = Control::parse(culprit);
        let opcode = control.map(|control| control.opcode);
        let stag = match control {
            Some(control) if control.tagged => Tagged::parse(culprit).map(|header| header.stag),
            _ => None,
        };
        let (conn, qp) = (self.stream.conn, self.stream.qp);
        let quote = terminate::quote(culprit);
        self.common.events.push_back(EngineEvent::ProtocolError {
            conn,
            qp,
            error,
            opcode,
            stag,
            quote,
        });
    }
}
