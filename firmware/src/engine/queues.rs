//! The engine's QPs and shared receive queues, and what their owner posts to them.

use super::{Engine, Event};
use crate::qp::{Completion, Posted, Progress, Qp, ReceiveRing, RecvRequest, SendRequest, Srq};
use crate::region::{Access, Owner, Sge};
use crate::terminate::Cause;
use crate::{Env, Pd, QpId, SrqId};
use std::collections::VecDeque;

impl Engine {
    /// Replaces any QP of that number.
    pub fn create_qp(&mut self, id: QpId, owner: Owner, srq: Option<SrqId>) {
        self.destroy_qp(id);
        self.shared.qps.insert(id, Qp { id, owner, srq, ..Qp::default() });
    }

    /// Its requests vanish without completions, but for a half-filled shared receive, which goes back.
    pub fn destroy_qp(&mut self, id: QpId) {
        let Some(mut qp) = self.shared.qps.swap_remove(&id) else { return };
        if let Some(srq) = qp.srq
            && let Some(srq) = self.shared.common.srqs.get_mut(&srq)
            && let Some(receive) = qp.rq.pop_front()
        {
            srq.receives.push_front(receive);
        }
        if let Some(conn) = qp.conn {
            self.stop_rdma(conn);
        }
    }

    /// The QP of that number.
    pub fn qp(&self, id: QpId) -> Option<&Qp> {
        self.shared.qps.get(&id)
    }

    /// For a card that learns a QP's domain only when it is connected.
    pub fn set_owner(&mut self, id: QpId, owner: Owner) {
        if let Some(qp) = self.shared.qps.get_mut(&id) {
            qp.owner = owner;
        }
    }

    /// A Send that finds the QP without a receive takes one from `ring`.
    pub fn set_receive_ring(&mut self, id: QpId, ring: Box<dyn ReceiveRing>) {
        if let Some(qp) = self.shared.qps.get_mut(&id) {
            qp.ring = Some(ring);
        }
    }

    /// Takes the next receive off that ring, without a Send.
    pub fn take_receive(&mut self, id: QpId, env: &mut Env) -> Option<RecvRequest> {
        self.shared.qps.get_mut(&id)?.ring.as_mut()?.fetch(env)
    }

    /// The bytes of `range`, as a request of `owner` would read them.
    pub fn read_local(&self, owner: Owner, range: Sge, env: &mut Env) -> Result<Vec<u8>, Cause> {
        let mut bytes = vec![0; range.len as usize];
        self.shared.common.regions.read(owner, range, Access::LocalRead, &mut bytes, env)?;
        Ok(bytes)
    }

    /// Adds a request to a send queue. It starts once the QP has a connection.
    pub fn post_send(&mut self, id: QpId, request: SendRequest) {
        let Some(qp) = self.shared.qps.get_mut(&id) else { return };
        qp.sq.push_back(Posted { request, progress: Progress::Issuing(0) });
        if let Some(conn) = qp.conn {
            self.wake(conn);
        }
    }

    /// Adds a receive to a QP's own queue.
    pub fn post_recv(&mut self, id: QpId, request: RecvRequest) {
        if let Some(qp) = self.shared.qps.get_mut(&id) {
            qp.rq.push_back(request);
        }
    }

    /// Replaces any shared receive queue of that number. Its receives must lie in regions of `pd`.
    pub fn create_srq(&mut self, id: SrqId, pd: Pd) {
        self.shared.common.srqs.insert(id, Srq { pd, receives: VecDeque::new() });
    }

    /// Adds a receive to a shared queue.
    pub fn post_shared_recv(&mut self, id: SrqId, request: RecvRequest) {
        if let Some(srq) = self.shared.common.srqs.get_mut(&id) {
            srq.receives.push_back(request);
        }
    }

    /// How many receives of a shared queue no QP has taken yet.
    pub fn srq_depth(&self, id: SrqId) -> usize {
        self.shared.common.srqs.get(&id).map_or(0, |srq| srq.receives.len())
    }

    /// Its receives vanish without completions.
    pub fn destroy_srq(&mut self, id: SrqId) {
        self.shared.common.srqs.swap_remove(&id);
    }

    /// Takes the QP off its connection, and returns all its completions that were not taken yet.
    /// Requests that are not done come last, as flushed.
    pub fn flush(&mut self, id: QpId) -> Vec<Completion> {
        if let Some(conn) = self.qp(id).and_then(|qp| qp.conn) {
            self.stop_rdma(conn);
        }
        let mut completions = Vec::new();
        if let Some(qp) = self.shared.qps.get_mut(&id) {
            self.shared.common.events.retain(|event| match event {
                Event::Completion(completion) if completion.qp == id => {
                    completions.push(*completion);
                    false
                }
                _ => true,
            });
            completions.extend(std::iter::from_fn(|| qp.flush_one()));
        }
        completions
    }
}
