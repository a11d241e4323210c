//! From a doorbell to the engine, and from a completion to its CQ.

use super::Qps;
use super::ilq::{self, Paths};
use super::qp::{Qp, Request, elements};
use super::wqe::{self, Ticket};
use crate::abi::control::state;
use crate::abi::second::LongCqe;
use crate::abi::work::{Cqe, Doorbell, Wqe, op};
use crate::abi::{Generation, points};
use crate::capacity::MAX_PAGES;
use crate::cqs::Cqs;
use crate::hmc::Hmc;
use crate::memory::Memory;
use crate::transports::Transports;
use card::{
    Completion, CompletionStatus, Env, Layout, Op, QpId, Raw, SendRequest, Sge, Transport, Verbs,
    Work, opcode,
};

/// Requests of one QP, and QPs, served in one step.
const SLICE: usize = 64;
/// Doorbells that may wait at the gate. Further ones are lost.
const MAX_DOORBELLS: usize = 1 << 16;

/// What has ended a QP's turn.
enum Turn {
    Empty,
    Held,
    Sliced,
    /// The IEQ has FPDUs for another QP.
    Joined(Request),
}

impl Qp {
    /// The next request that the gate passes.
    fn next_request(&mut self, env: &mut Env) -> Result<Option<Request>, Turn> {
        if self.sq.lane.is_empty() {
            let (wqe, mut request) = self.sq.fetch(env).ok_or(Turn::Empty)?;
            if wqe.opcode == op::NOP {
                return Ok(None);
            }
            request.raw.conn = self.conn();
            if self.carries_frames {
                request.raw.point = if self.is_ieq { &points::IEQ_SEND } else { &points::ILQ_SEND };
            }
            self.sq.lane.push(request);
        }
        let (request, passes) = self.sq.lane.take(env).ok_or(Turn::Held)?;
        Ok(passes.then_some(request))
    }

    /// A driver reuses a unit only once it has completed, so more requests than units are an overrun.
    fn is_overrun(&self, verbs: &Verbs) -> bool {
        let depth = verbs.send_depth(self.id);
        // A Write with immediate data is two requests of the engine's, and a Read one for each element.
        let each = if self.sq.generation == Generation::First { 1 } else { 2 };
        depth > each * self.sq.ring.entries as usize || self.sq.pages > MAX_PAGES
    }

    fn post(&mut self, wqe: &Wqe, index: u32, work: Work, transport: &mut dyn Transport) {
        transport.post_send(self.id, self.ticketed(wqe, index, work));
    }

    /// The request for `work`, with an id that says where it came from.
    pub fn ticketed(&mut self, wqe: &Wqe, index: u32, work: Work) -> SendRequest {
        let pages = if let Work::Register(new) = &work { new.pages.len() as u64 } else { 0 };
        self.sq.pages += pages;
        let id = Ticket { index, opcode: wqe.opcode, is_hidden: false, pages }.to_id();
        let Wqe { signalled, read_fence, local_fence, .. } = *wqe;
        SendRequest { id, work, signalled, read_fence, local_fence }
    }

    /// Immediate data follow their Write as a message of their own.
    fn post_with_immediate(
        &mut self,
        wqe: Wqe,
        request: &Request,
        data: u64,
        transport: &mut dyn Transport,
    ) {
        let plain = Wqe { immediate: false, signalled: false, ..wqe };
        let write = wqe::transfer(&plain, &request.raw.bytes)
            .filter(|work| matches!(work, Work::Write { .. }));
        self.post(&plain, request.index, write.unwrap_or(Work::Malformed), transport);
        let work = Work::Immediate { data, solicited: wqe.opcode == op::WRITE_SOLICITED };
        self.post(
            &Wqe { read_fence: false, local_fence: false, ..wqe },
            request.index,
            work,
            transport,
        );
    }

    /// The transports' Read has one sink, so each element gets a Read of its own.
    fn post_scattered_read(&mut self, wqe: Wqe, request: &Request, transport: &mut dyn Transport) {
        let Some(mut sinks) = elements(&request.raw.bytes).filter(|_| !wqe.inline) else {
            return self.post(&wqe, request.index, Work::Malformed, transport);
        };
        sinks.resize(sinks.len().max(1), Sge::default());
        let mut offset = wqe.remote_address;
        for (place, &sink) in sinks.iter().enumerate() {
            let (is_first, is_last) = (place == 0, place + 1 == sinks.len());
            let part = Wqe {
                signalled: wqe.signalled && is_last,
                read_fence: wqe.read_fence && is_first,
                local_fence: wqe.local_fence && is_first,
                ..wqe
            };
            let work = Work::Read { sink, stag: wqe.remote_stag, offset, invalidate: false };
            self.post(&part, request.index, work, transport);
            offset = offset.wrapping_add(sink.len.into());
        }
    }

    /// Puts a completion into its CQ. One that has failed waits for the flush.
    pub fn complete(&mut self, completion: Completion, cqs: &mut Cqs) {
        let Completion { id, op, status, signalled, len: length, .. } = completion;
        let (entry, unfinished) = if let Op::Receive { solicited, invalidated } = op {
            let entry = Cqe {
                opcode: opcode::for_send(solicited, invalidated.is_some()),
                length,
                solicited,
                invalidated: invalidated.is_some(),
                stag: invalidated.unwrap_or_default(),
                ..self.entry(false, id as u32)
            };
            (entry, &mut self.unfinished.receive)
        } else if let Op::Immediate { solicited, .. } = op {
            let opcode = opcode::IMMEDIATE + u8::from(solicited);
            let entry = Cqe { opcode, length, solicited, ..self.entry(false, id as u32) };
            (entry, &mut self.unfinished.receive)
        } else {
            let Ticket { index, opcode, is_hidden, pages } = Ticket::from_id(id);
            if is_hidden {
                return;
            }
            self.sq.pages -= pages;
            (Cqe { opcode, length, ..self.entry(true, index) }, &mut self.unfinished.send)
        };
        if status != CompletionStatus::Done {
            unfinished.get_or_insert(entry.index);
            self.last_failure = Some(entry);
        } else if signalled {
            let (cq, mut raw) = self.addressed(entry);
            if let Op::Immediate { data: immediate, .. } = op {
                raw.bytes.resize(LongCqe::SIZE, 0);
                LongCqe { is_long: true, has_immediate: true, immediate, ..LongCqe::zero() }
                    .store(&mut raw.bytes);
            }
            cqs.push(cq, raw, entry.solicited);
        }
    }
}

impl Qps {
    /// A doorbell is only a QP's number, and any program may write any.
    pub fn ring(&mut self, doorbell: Doorbell) {
        if self.doorbells.len() < MAX_DOORBELLS {
            let conn = self.conn_of(doorbell.qp);
            self.doorbells.push(Raw::new(&points::DOORBELL, doorbell.to_vec()).on(conn));
        }
    }

    /// Has the next poll look at a QP's send queue.
    pub(super) fn wake(&mut self, id: QpId) {
        if let Some(qp) = self.qps.get_mut(&id)
            && !std::mem::replace(&mut qp.sq.is_ready, true)
        {
            self.ready.push_back(id);
        }
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn retry_held(&mut self) {
        for id in std::mem::take(&mut self.held) {
            self.wake(id);
        }
    }

    /// Serves a slice of the send queues that have something new.
    pub fn serve(
        &mut self,
        memory: &Memory,
        hmc: &Hmc,
        cqs: &mut Cqs,
        transports: &mut Transports,
        env: &mut Env,
    ) {
        while let Some(doorbell) = self.doorbells.pop(env) {
            if let Some(Doorbell { qp, .. }) = Doorbell::parse(&doorbell.bytes) {
                self.wake(qp);
            }
        }
        for _ in 0..self.ready.len().min(SLICE) {
            let Some(qp) = self.ready.pop_front().and_then(|id| self.qps.get_mut(&id)) else {
                continue;
            };
            qp.sq.is_ready = false;
            let id = qp.id;
            let paths = Paths { handles: &self.handles, neighbours: &self.neighbours };
            match take_turn(qp, paths, memory, hmc, cqs, transports, env) {
                Turn::Empty => {}
                Turn::Held => _ = self.held.insert(id),
                Turn::Sliced => self.wake(id),
                Turn::Joined(request) => {
                    self.take_joined(&request, cqs, &mut transports.engine, env);
                    self.wake(id);
                }
            }
        }
    }
}

fn take_turn(
    qp: &mut Qp,
    paths: Paths,
    memory: &Memory,
    hmc: &Hmc,
    cqs: &mut Cqs,
    transports: &mut Transports,
    env: &mut Env,
) -> Turn {
    for _ in 0..SLICE {
        if qp.state != state::RTS
            || qp.is_suspended
            || qp.is_overrun(transports.chosen_mut().verbs())
        {
            return Turn::Empty;
        }
        let request = match qp.next_request(env) {
            Ok(Some(request)) => request,
            Ok(None) => continue,
            Err(turn) => return turn,
        };
        if qp.carries_frames {
            if qp.is_ieq {
                return Turn::Joined(request);
            }
            ilq::send(qp, &request, paths, cqs, &mut transports.engine, env);
        } else if let Some(wqe) = Wqe::parse(&request.raw.bytes) {
            if let Some(data) = request.immediate.filter(|_| !transports.uses_roce) {
                qp.post_with_immediate(wqe, &request, data, &mut transports.engine);
            } else if qp.sq.generation == Generation::Second
                && wqe.opcode == op::READ
                && wqe.more_elements > 0
            {
                qp.post_scattered_read(wqe, &request, transports.chosen_mut());
            } else {
                let may_bind = qp.connection.as_ref().is_some_and(|it| it.may_bind)
                    || qp.roce.as_ref().is_some_and(|it| it.may_bind);
                let work = if wqe.opcode == op::BIND && !may_bind {
                    Work::Malformed
                } else {
                    wqe::work(
                        &Wqe { immediate: wqe.immediate && !transports.uses_roce, ..wqe },
                        &request.raw.bytes,
                        memory,
                        hmc,
                        env,
                    )
                };
                if transports.uses_roce {
                    qp.post_roce(&wqe, &request, work, paths, &mut transports.roce, env);
                } else {
                    qp.post(&wqe, request.index, work, &mut transports.engine);
                }
            }
        }
    }
    Turn::Sliced
}
