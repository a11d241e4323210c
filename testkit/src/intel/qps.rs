//! QPs: their rings, requests and completions.

use super::nic::write;
use super::ring::Ring;
use super::wqe::{encode, encode_receive};
use super::{Intel, Timer, roce};
use crate::verbs::{Completion, Error, Event, Result, Status};
use firmware::layout::Layout;
use firmware::net::Flow;
use firmware::time::Time;
use firmware::verbs::{RecvRequest, SendRequest};
use firmware::{Pd, QpId};
use irdma::abi::control::{self, QpContext, state};
use irdma::abi::work::{Cqe, UNIT, Wqe, op};
use irdma::abi::{CqId, Generation, IEQ, formats, second};
use std::collections::VecDeque;

/// A receive has `1 << RECEIVE_SIZE` units.
const RECEIVE_SIZE: u32 = 2;
/// The first that is not the driver's own.
const FIRST_QP: u32 = 3;

// What lies behind a QP's rings.
const CONTEXT: u64 = 0;
const SHADOW: u64 = 224;
pub const Q2: u64 = 256;
pub const MPA_REPLY: u64 = 512;
const BESIDE_RINGS: u64 = MPA_REPLY + 536;

/// The bytes of a connection that the driver has, from the sequence number `seq` on.
pub struct Joining {
    pub seq: u32,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Idle,
    /// The driver's own TCP has the connection.
    Connecting(Flow),
    /// The card has it.
    Connected(Flow),
    Flushed,
}

struct Posted {
    id: u64,
    /// Its first unit.
    index: u32,
    signalled: bool,
}

pub struct Qp {
    pub stage: Stage,
    pub cq: CqId,
    r#type: u8,
    /// As the card was last given it.
    pub context: QpContext,
    pub sq: Ring,
    rq: Ring,
    depth: usize,
    /// The requests that have not completed: receives, then sends.
    posted: [VecDeque<Posted>; 2],
    /// The request that an event has blamed: whether it is a send, and its index.
    pub culprit: Option<(bool, u32)>,
    pub joining: Option<Joining>,
    /// When a close has taken too long.
    pub timer: Option<Time>,
}

impl Qp {
    /// The address of one of the things behind its rings.
    pub fn beside(&self, offset: u64) -> u64 {
        self.sq.end().next_multiple_of(256) + offset
    }

    /// A command about it.
    pub fn command(&self, qp: QpId, state: u8) -> control::Qp {
        let (context, shadow) = (self.beside(CONTEXT), self.beside(SHADOW));
        control::Qp { qp, state, r#type: self.r#type, context, shadow, ..Layout::zero() }
    }

    fn check_room(&self, sq: bool) -> Result {
        match self.stage {
            Stage::Flushed => Err(Error::Gone),
            _ if self.posted[usize::from(sq)].len() == self.depth => Err(Error::QueueFull),
            _ => Ok(()),
        }
    }

    /// Whether a request that asked for a completion has had none.
    pub fn is_owed_something(&self) -> bool {
        self.posted.iter().flatten().any(|request| request.signalled)
    }
}

impl Intel {
    pub(super) fn make_qp(&mut self, pd: Pd, cq: CqId, depth: u32) -> Result<QpId> {
        let count = self.control.limits.qps - FIRST_QP;
        let mut ids = (0..count).map(|step| QpId(FIRST_QP + (self.qps_made + step) % count));
        let id = ids.find(|id| !self.qps.contains_key(id)).ok_or(Error::QueueFull)?;
        self.qps_made += 1;
        let (own, longest) = if self.chip.generation == Generation::First {
            (1, 2)
        } else {
            (second::OWN_UNITS as u32, 3)
        };
        let (own, r#type) =
            if self.chip.uses_roce { (0, control::TYPE_RC) } else { (own, control::TYPE_IWARP) };
        // Beside the longest requests, there is room for the driver's own, for padding and for a gap.
        let (send_units, receives) = (
            (longest * depth + own + longest).next_power_of_two(),
            (depth + 1).next_power_of_two(),
        );
        let receive_units = receives << RECEIVE_SIZE;
        let rings = ((send_units + receive_units) as usize * UNIT).next_multiple_of(256);
        let memory = self.bus.allocate(rings + BESIDE_RINGS as usize);
        let rq = Ring::new(memory, receives, UNIT << RECEIVE_SIZE);
        let mut sq = Ring::new(rq.end(), send_units, UNIT);
        // The first units are filled when the connection is handed over.
        (0..own).for_each(|_| sq.advance());
        let context = QpContext {
            receive_size: RECEIVE_SIZE,
            sq: sq.address,
            rq: rq.address,
            sq_size: send_units.ilog2() - 2,
            rq_size: receive_units.ilog2() - 2,
            pd,
            send_cq: cq,
            receive_cq: cq,
            privileged: true,
            may_register: true,
            may_bind: true,
            ieq: IEQ,
            cookie: self.qps_made.into(),
            ..QpContext::zero()
        };
        let (posted, culprit, joining, timer) = Default::default();
        let depth = depth as usize;
        let qp = Qp {
            stage: Stage::Idle,
            cq,
            r#type,
            context,
            sq,
            rq,
            depth,
            posted,
            culprit,
            joining,
            timer,
        };
        let bytes = if self.chip.uses_roce {
            roce::context(context, Layout::zero())
        } else {
            context.to_vec()
        };
        self.bus.poke(qp.beside(CONTEXT), &bytes);
        let created = self.call_with_flags(
            control::op::CREATE_QP,
            qp.command(id, state::IDLE),
            &[formats::CQS_VALID],
        );
        created.inspect_err(|_| self.bus.free(memory))?;
        self.qps.insert(id, qp);
        Ok(id)
    }

    pub(super) fn drop_qp(&mut self, id: QpId) -> Result {
        self.call(control::op::DESTROY_QP, self.qps[&id].command(id, 0))?;
        self.drain_cq(self.qps[&id].cq);
        let mut qp = self.qps.swap_remove(&id).expect("a QP");
        self.timers.set(Timer::Close(id), &mut qp.timer, None);
        self.bus.free(qp.rq.address);
        Ok(())
    }

    pub(super) fn queue_send(&mut self, id: QpId, request: SendRequest) -> Result {
        let (qp, bus) = (&mut self.qps[&id], &mut *self.bus);
        qp.check_room(true)?;
        let bytes = encode(self.chip.generation, &request)?;
        while qp.sq.index + bytes.len().div_ceil(UNIT) as u32 > qp.sq.entries {
            qp.sq.push(bus, Wqe { opcode: op::NOP, ..Wqe::zero() }.to_vec());
        }
        let SendRequest { signalled, .. } = request;
        qp.posted[1].push_back(Posted { id: request.id, index: qp.sq.index, signalled });
        qp.sq.push(bus, bytes);
        qp.sq.clear_next(bus);
        write(bus, self.chip.user_wqealloc, id.0);
        Ok(())
    }

    /// A receive has no doorbell.
    pub(super) fn queue_receive(&mut self, id: QpId, request: RecvRequest) -> Result {
        let qp = &mut self.qps[&id];
        qp.check_room(false)?;
        let bytes = encode_receive(self.chip.generation, &request.sges)?;
        let index = qp.rq.index << RECEIVE_SIZE;
        qp.posted[0].push_back(Posted { id: request.id, index, signalled: true });
        qp.rq.push(&mut *self.bus, bytes);
        Ok(())
    }

    pub(super) fn drain_cq(&mut self, cq: CqId) {
        for entry in self.cqs[&cq].drain::<Cqe>(&mut *self.bus) {
            self.complete(entry);
        }
    }

    /// The card fails only a queue's first request, and the driver fails those behind it.
    fn complete(&mut self, entry: Cqe) {
        let qp = self.qps.get_mut(&entry.qp).filter(|qp| qp.context.cookie == entry.cookie);
        let qp = qp.unwrap_or_else(|| panic!("{entry:?} is for no QP"));
        let posted = &mut qp.posted[usize::from(entry.sq)];
        let place = posted.iter().position(|request| request.index == entry.index);
        let place = place.unwrap_or_else(|| panic!("{entry:?} is for no request"));
        assert!(posted.drain(..place).all(|request| !request.signalled), "{entry:?} is early");
        for Posted { id, index, .. } in posted.drain(..if entry.error { posted.len() } else { 1 }) {
            let status = match entry.error {
                false => Status::Done,
                true if qp.culprit == Some((entry.sq, index)) => Status::Failed,
                true => Status::Flushed,
            };
            let received = (!entry.sq && !entry.error).then_some(entry.length);
            let completion = Completion { qp: entry.qp, id, status, received };
            self.events.push_back(Event::Completion(completion));
        }
    }
}
