//! Queue pairs: work requests, in the order in which they were posted, and their completions.

use crate::region::{Owner, Registration, Sge};
use crate::terminate::Cause;
use crate::{ConnId, Env, Pd, QpId, SrqId, Stag};
use std::collections::VecDeque;

/// The bytes of a Send or a Write.
#[derive(Clone, Debug)]
pub enum Payload {
    Inline(Vec<u8>),
    Gather(Vec<Sge>),
}

impl Payload {
    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        match self {
            Payload::Inline(bytes) => bytes.len() as u64,
            Payload::Gather(sges) => total(sges),
        }
    }
}

pub(crate) fn total(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.len)).sum()
}

/// The parts of `sges` that hold bytes `skip..skip + len` of their message, each with its place in that range.
pub(crate) fn slice(
    sges: &[Sge],
    mut skip: u64,
    len: usize,
) -> impl Iterator<Item = (Sge, std::ops::Range<usize>)> {
    let mut done = 0;
    sges.iter().filter_map(move |sge| {
        let within = skip.min(sge.len.into());
        let take = (len - done).min((u64::from(sge.len) - within) as usize);
        skip -= within;
        done += take;
        let part =
            Sge { stag: sge.stag, offset: sge.offset.wrapping_add(within), len: take as u32 };
        (take > 0).then_some((part, done - take..done))
    })
}

/// What a send queue's request asks for. `stag` and `offset` name the peer's memory.
#[derive(Clone, Debug)]
pub enum Work {
    Send {
        payload: Payload,
        solicited: bool,
        invalidate: Option<Stag>,
    },
    Write {
        payload: Payload,
        stag: Stag,
        offset: u64,
    },
    /// `invalidate` asks to invalidate the sink afterwards.
    Read {
        sink: Sge,
        stag: Stag,
        offset: u64,
        invalidate: bool,
    },
    Register(Box<Registration>),
    Invalidate(Stag),
    /// What the card could not make sense of. It fails in its turn.
    Malformed,
}

/// A request for a send queue. Its completion carries `id`.
#[derive(Clone, Debug)]
pub struct SendRequest {
    pub id: u64,
    pub work: Work,
    pub signalled: bool,
    /// It starts once earlier Reads are complete.
    pub read_fence: bool,
    /// It starts once all earlier requests are complete.
    pub local_fence: bool,
}

impl SendRequest {
    /// A signalled request with no fence.
    pub fn signalled(id: u64, work: Work) -> SendRequest {
        SendRequest { id, work, signalled: true, read_fence: false, local_fence: false }
    }
}

/// Room for one Send. Its completion carries `id`.
#[derive(Clone, Debug)]
pub struct RecvRequest {
    pub id: u64,
    pub sges: Vec<Sge>,
}

/// Receives that stay in guest memory until a Send needs one, as no doorbell announces them.
pub trait ReceiveRing: std::fmt::Debug {
    /// Takes the oldest, if there is one now.
    fn fetch(&mut self, env: &mut Env) -> Option<RecvRequest>;
}

/// What kind of request has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Send { solicited: bool, invalidate: bool },
    Write,
    Read { sink: Stag },
    Register,
    Invalidate,
    Receive { solicited: bool, invalidated: Option<Stag> },
}

/// How a request has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done,
    Flushed,
    Failed(Cause),
}

/// Every request has one, signalled or not: the card decides what its driver sees.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub qp: QpId,
    pub id: u64,
    pub op: Op,
    pub status: Status,
    pub signalled: bool,
    pub len: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// So many of its bytes have become FPDUs.
    Issuing(u32),
    /// Its last FPDU is at the gate.
    Crossing,
    /// Done once TCP has acknowledged so many bytes.
    Unacknowledged(u64),
    Reading,
    Over(Status),
}

#[derive(Debug)]
pub(crate) struct Posted {
    pub request: SendRequest,
    pub progress: Progress,
}

/// A shared receive queue.
#[derive(Debug)]
pub(crate) struct Srq {
    /// The domain that its receives are checked against.
    pub pd: Pd,
    pub receives: VecDeque<RecvRequest>,
}

/// A send queue and a receive queue.
#[derive(Debug, Default)]
pub struct Qp {
    pub(crate) id: QpId,
    pub(crate) owner: Owner,
    pub(crate) srq: Option<SrqId>,
    pub(crate) conn: Option<ConnId>,
    pub(crate) sq: VecDeque<Posted>,
    pub(crate) rq: VecDeque<RecvRequest>,
    pub(crate) ring: Option<Box<dyn ReceiveRing>>,
}

impl Qp {
    /// How many requests are in the send queue.
    pub fn send_depth(&self) -> usize {
        self.sq.len()
    }

    /// How many requests are in the receive queue.
    pub fn receive_depth(&self) -> usize {
        self.rq.len()
    }

    /// Requests that an earlier connection has left unfinished start again.
    pub(crate) fn attach(&mut self, conn: ConnId) {
        self.conn = Some(conn);
        for posted in &mut self.sq {
            posted.progress = Progress::Issuing(0);
        }
    }

    pub(crate) fn complete_send(&mut self, status: Status) -> Option<Completion> {
        let request = self.sq.pop_front()?.request;
        let (op, len) = match &request.work {
            Work::Send { payload, solicited, invalidate } => (
                Op::Send { solicited: *solicited, invalidate: invalidate.is_some() },
                payload.size(),
            ),
            Work::Write { payload, .. } => (Op::Write, payload.size()),
            Work::Read { sink, .. } => (Op::Read { sink: sink.stag }, sink.len.into()),
            Work::Register(_) => (Op::Register, 0),
            Work::Invalidate(_) => (Op::Invalidate, 0),
            Work::Malformed => (Op::Send { solicited: false, invalidate: false }, 0),
        };
        Some(Completion {
            qp: self.id,
            id: request.id,
            op,
            status,
            signalled: request.signalled,
            len: len as u32,
        })
    }

    pub(crate) fn complete_receive(
        &mut self,
        op: Op,
        status: Status,
        len: u32,
    ) -> Option<Completion> {
        Some(Completion {
            qp: self.id,
            id: self.rq.pop_front()?.id,
            op,
            status,
            signalled: true,
            len,
        })
    }

    pub(crate) fn fail_receive(&mut self, status: Status) -> Option<Completion> {
        self.complete_receive(Op::Receive { solicited: false, invalidated: None }, status, 0)
    }

    /// Takes the next request off either queue as flushed.
    pub(crate) fn flush_one(&mut self) -> Option<Completion> {
        self.complete_send(Status::Flushed).or_else(|| self.fail_receive(Status::Flushed))
    }
}
