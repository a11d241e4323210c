//! The flush, which is the only source of failed completions.
//!
//! A queue with unfinished requests gets one. Software repeats it for the rest of them.

use super::qp::Qp;
use super::{Qps, find};
use crate::abi::control::{FLUSHED_BOTH, FLUSHED_RQ, FLUSHED_SQ, Flush, PLAIN_FLUSH, state};
use crate::abi::events::Aeqe;
use crate::abi::work::{Cqe, op};
use crate::abi::{Generation, second};
use crate::aeq::Aeq;
use crate::control::Outcome;
use crate::cqs::Cqs;
use card::{Checked, Env, Transport};

impl Qp {
    /// Empties the send queue, and returns its first unfinished request.
    fn drain_sends(&mut self, env: &mut Env) -> Option<u32> {
        // The first units are the driver's, even on a QP that was never connected.
        if self.connection.is_none()
            && !self.carries_frames
            && self.roce.is_none()
            && self.sq.ring.is_at_start()
        {
            let own = if self.sq.generation == Generation::First { 1 } else { second::OWN_UNITS };
            (0..own).for_each(|_| self.sq.ring.advance());
        }
        let at_gate = std::mem::take(&mut self.sq.lane).iter().next().map(|request| request.index);
        let mut first = self.unfinished.send.take().or(at_gate);
        for _ in 0..self.sq.ring.entries {
            let Some((wqe, request)) = self.sq.fetch(env) else { break };
            if wqe.opcode != op::NOP {
                first.get_or_insert(request.index);
            }
        }
        first
    }

    /// The same for the receive queue.
    fn drain_receives(&mut self, transport: &mut dyn Transport, env: &mut Env) -> Option<u32> {
        let mut first = self.unfinished.receive.take();
        for _ in 0..self.receives {
            let Some(receive) = transport.verbs().take_receive(self.id, env) else { break };
            first.get_or_insert(receive.id as u32);
        }
        first
    }
}

impl Qps {
    pub fn flush(
        &mut self,
        command: &Flush,
        cqs: &mut Cqs,
        aeq: &mut Aeq,
        transport: &mut dyn Transport,
        env: &mut Env,
    ) -> Checked<Outcome> {
        let qp = find(&mut self.qps, command.qp)?;
        if command.generate_ae {
            aeq.post(Aeqe { source: command.ae_source, ..qp.event(command.ae_code) }, qp.conn());
        }
        if !command.sq && !command.rq {
            return Ok(Outcome::Done(0));
        }
        // The driver also flushes a QP whose close it has stopped waiting for.
        qp.state = state::ERROR;
        for completion in transport.flush(qp.id) {
            qp.complete(completion, cqs);
        }
        let send = if command.sq { qp.drain_sends(env) } else { None };
        let receive = if command.rq { qp.drain_receives(transport, env) } else { None };
        for (sq, first, code) in [(true, send, command.sq_code), (false, receive, command.rq_code)]
        {
            cqs.note_flush(qp.addressed(qp.entry(sq, 0)).0);
            if let Some(index) = first {
                let code = if command.has_codes { code } else { PLAIN_FLUSH };
                let (cq, entry) = qp.addressed(Cqe { error: true, code, ..qp.entry(sq, index) });
                cqs.push(cq, entry, true);
            }
        }
        Ok(Outcome::Done(match (send, receive) {
            (None, None) => 0,
            (None, Some(_)) => FLUSHED_RQ,
            (Some(_), None) => FLUSHED_SQ,
            (Some(_), Some(_)) => FLUSHED_BOTH,
        }))
    }
}
