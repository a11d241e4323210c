//! A connection that the card has: its hand-over, the card's events, and how it ends.

use super::nic::write;
use super::qps::{MPA_REPLY, Q2, Stage};
use super::ring::Ring;
use super::{Intel, Timer, wqe};
use crate::verbs::{Error, Event, Result};
use firmware::layout::Layout;
use firmware::net::Flow;
use firmware::verbs::{Payload, SendRequest, Sge, Work};
use firmware::{QpId, Stag};
use irdma::abi::control::{self, NO_FIN, NO_TERMINATE, QpContext, op, state};
use irdma::abi::events::{Aeqe, code, source};
use irdma::abi::work::{self, FirstWqe, UNIT, Wqe};
use irdma::abi::{Generation, formats};
use std::time::Duration;

/// How long a close may take before the connection is reset.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// A Terminate that tells of a catastrophic error in RDMAP, and quotes nothing.
const TERMINATE: [u8; 4] = [0x00, 0xff, 0, 0];

/// What the card sends first on a connection.
pub enum First {
    /// The MPA reply, and whether the peer's first FPDU must come before any of ours.
    Reply {
        bytes: Vec<u8>,
        wait: bool,
    },
    ReadyToReceive,
}

impl Intel {
    /// Moves a QP to RTS. `context` has all that is known of its connection.
    pub(super) fn hand_over(
        &mut self,
        id: QpId,
        flow: Flow,
        context: QpContext,
        first: First,
    ) -> Result {
        let (qp, bus) = (&self.qps[&id], &mut *self.bus);
        let unsignalled =
            |work| SendRequest { signalled: false, ..SendRequest::signalled(0, work) };
        let request = match first {
            First::Reply { bytes, wait } => {
                // A privileged QP reaches bus addresses with STag 0.
                let offset = qp.beside(MPA_REPLY);
                bus.poke(offset, &bytes);
                let reply = Sge { stag: Stag(0), offset, len: bytes.len() as u32 };
                let payload = Payload::Gather(vec![reply]);
                let send = Work::Send { payload, solicited: false, invalidate: None };
                let mut request = wqe::encode(self.chip.generation, &unsignalled(send))?;
                FirstWqe { stream: true, wait }.store(&mut request);
                request
            }
            First::ReadyToReceive => {
                let sink = Sge { stag: Stag(0xabcd), offset: 0, len: 0 };
                let read = Work::Read { sink, stag: Stag(0x1234), offset: 0, invalidate: false };
                wqe::encode(self.chip.generation, &unsignalled(read))?
            }
        };
        let mut own = Ring::new(qp.sq.address, qp.sq.entries, UNIT);
        own.push(bus, request);
        if self.chip.generation == Generation::Second {
            own.push(bus, Wqe { opcode: work::op::NOP, local_fence: true, ..Wqe::zero() }.to_vec());
            own.push(bus, Wqe { opcode: work::op::ESTABLISH, ..Wqe::zero() }.to_vec());
        }
        let command = qp.command(id, state::RTS);
        let (send_max, send_unacknowledged) = (context.send_next, context.send_next);
        let context =
            QpContext { q2: qp.beside(Q2) >> 8, send_max, send_unacknowledged, ..context };
        let mut bytes = context.to_vec();
        formats::CONTEXT[0]
            .required
            .iter()
            .for_each(|(field, value)| field.set(&mut bytes, *value));
        bus.poke(command.context, &bytes);
        self.call_with_flags(
            op::MODIFY_QP,
            command,
            &[formats::ORD_VALID, formats::TCP_VALID, formats::CQS_VALID, formats::ARP_VALID],
        )?;
        self.qps[&id].context = context;
        self.qps[&id].stage = Stage::Connected(flow);
        Ok(())
    }

    /// Starts a close, or takes the next step of a Terminate.
    pub(super) fn wind_down(&mut self, id: QpId, state: u8, terminate: u8) -> Result {
        let qp = &mut self.qps[&id];
        if !matches!(qp.stage, Stage::Connected(_)) {
            return Ok(());
        }
        let due = qp.timer.unwrap_or(self.bus.now() + CLOSE_TIMEOUT);
        self.timers.set(Timer::Close(id), &mut qp.timer, Some(due));
        let command = control::Qp { terminate, ..qp.command(id, state) };
        self.call(op::MODIFY_QP, command)
    }

    /// Fails a QP and flushes it. That resets its connection, if that is still open.
    pub(super) fn fail(&mut self, id: QpId) -> Result {
        let qp = &mut self.qps[&id];
        let before = std::mem::replace(&mut qp.stage, Stage::Flushed);
        if before == Stage::Flushed {
            return Ok(());
        }
        self.timers.set(Timer::Close(id), &mut qp.timer, None);
        let command = control::Qp { reset: true, ..qp.command(id, state::ERROR) };
        self.call(op::MODIFY_QP, command)?;
        self.call(op::FLUSH_WQES, control::Flush { qp: id, sq: true, rq: true, ..Layout::zero() })?;
        self.drain_cq(self.qps[&id].cq);
        let has_overflowed = self.errors.iter().any(|event| event.code == code::CQ_ERROR);
        assert!(has_overflowed || !self.qps[&id].is_owed_something(), "a flush has left a request");
        if let Stage::Connected(_) = before {
            self.events.push_back(Event::Closed(id));
        }
        Ok(())
    }

    pub(super) fn take_asynchronous_events(&mut self) -> Result {
        while let Some(event) = self.control.aeq.pop::<Aeqe>(&*self.bus) {
            write(&mut *self.bus, self.chip.aeqalloc, 1);
            self.react(event)?;
        }
        Ok(())
    }

    fn react(&mut self, event: Aeqe) -> Result {
        if event.source == source::CQ {
            self.errors.push(event);
            return Ok(());
        }
        let id = QpId(event.id);
        // An event may outlast its QP.
        let Some(qp) = self.qps.get_mut(&id).filter(|qp| qp.context.cookie == event.cookie) else {
            return Ok(());
        };
        if self.chip.uses_roce {
            self.errors.push(event);
            return self.abort_roce(id);
        }
        match event.code {
            code::ESTABLISHED
            | code::SUSPEND_COMPLETE
            | code::DOUBT_REACHABILITY
            | code::RESOURCE_EXHAUSTION
            | code::RESET_NOT_SENT => Ok(()),
            code::FIN_RECEIVED => self.wind_down(id, state::CLOSING, 0),
            code::CLOSE_COMPLETE
            | code::CONNECTION_RESET
            | code::RESET_SENT
            | code::TOO_MANY_RETRIES => self.fail(id),
            code::TERMINATE_SENT | code::TERMINATE_RECEIVED => {
                self.wind_down(id, state::TERMINATE, NO_TERMINATE)
            }
            _ => {
                if let source::SQ | source::RQ = event.source {
                    qp.culprit = Some((event.source == source::SQ, event.index));
                }
                self.bus.poke(qp.beside(Q2), &TERMINATE);
                self.errors.push(event);
                self.wind_down(id, state::TERMINATE, NO_FIN)
            }
        }
    }
}

/// Whether `result` is the card's refusal, which ends only one connection.
pub fn is_refused(result: Result) -> Result<bool> {
    match result {
        Err(Error::Refused(_)) => Ok(true),
        other => other.map(|()| false),
    }
}
