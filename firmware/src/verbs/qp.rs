//! Queue pairs: work requests, in the order in which they were posted.

use super::region::Owner;
use super::request::{
    Completion, CompletionStatus, Op, ReceiveRing, RecvRequest, SendRequest, Work,
};
use crate::{Pd, QpId, SrqId};
use std::collections::VecDeque;

/// A shared receive queue.
#[derive(Debug)]
pub(crate) struct Srq {
    /// The domain that its receives are checked against.
    pub pd: Pd,
    pub receives: VecDeque<RecvRequest>,
}

/// A send queue and a receive queue.
#[derive(Debug, Default)]
pub(crate) struct Qp {
    pub id: QpId,
    pub owner: Owner,
    pub srq: Option<SrqId>,
    pub sq: VecDeque<SendRequest>,
    pub rq: VecDeque<RecvRequest>,
    pub ring: Option<Box<dyn ReceiveRing>>,
}

impl Qp {
    pub fn complete_send(&mut self, status: CompletionStatus) -> Option<Completion> {
        let request = self.sq.pop_front()?;
        let (op, len) = match &request.work {
            Work::Send { payload, solicited, invalidate } => (
                Op::Send { solicited: *solicited, invalidate: invalidate.is_some() },
                payload.size(),
            ),
            Work::Write { payload, .. } => (Op::Write, payload.size()),
            Work::Read { sink, .. } => (Op::Read { sink: sink.stag }, sink.len.into()),
            Work::Immediate { .. } => (Op::Write, 0),
            Work::Nop => (Op::Nop, 0),
            Work::Register(_) => (Op::Register, 0),
            Work::Bind(_) => (Op::Bind, 0),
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

    pub fn complete_receive(
        &mut self,
        op: Op,
        status: CompletionStatus,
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

    pub fn fail_receive(&mut self, status: CompletionStatus) -> Option<Completion> {
        self.complete_receive(Op::Receive { solicited: false, invalidated: None }, status, 0)
    }

    /// Takes the next request off either queue as flushed.
    pub fn flush_one(&mut self) -> Option<Completion> {
        self.complete_send(CompletionStatus::Flushed)
            .or_else(|| self.fail_receive(CompletionStatus::Flushed))
    }
}
