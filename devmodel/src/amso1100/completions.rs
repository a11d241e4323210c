//! Completion queues, and the replies that must not overtake their entries.

use super::abi::verbs::{CqCreate, CqCreateReply, CqDestroy};
use super::abi::window::{self, ControlBlock, WINDOW};
use super::abi::work::{self, Cqe};
use super::abi::{CqId, Mq, events, limits, points, result};
use super::commands::{Answer, Failure, OrResult, Outcome};
use super::outbox::Ticket;
use super::ram::PAGE;
use super::ring::HostRing;
use super::{Amso, Owner, touches};
use crate::refusal::{Refusal, within};
use firmware::cq::{Arm, CompletionQueue};
use firmware::gate::Raw;
use firmware::layout::Layout;
use firmware::qp::{Completion, Op, Status};
use firmware::terminate::Cause;
use firmware::{Env, QpId, snapshot};
use std::ops::Range;

/// A reply that waits behind each of some CQs in turn, and then for an event.
#[derive(Debug)]
pub struct Follower {
    pub behind: Vec<CqId>,
    pub ends: Option<QpId>,
    pub reply: Option<Raw>,
    pub after: Ticket,
}

pub struct Cq {
    queue: CompletionQueue<Follower>,
    ring: HostRing,
    index: Mq,
    control: Range<u64>,
    pub context: u64,
    pub last_event: Ticket,
    /// How many SQs and RQs complete here.
    pub users: usize,
    overflowed: bool,
    /// The driver has destroyed it, and waits for the reply behind its held entries.
    doomed: bool,
}

impl Cq {
    pub fn describe(&self, id: CqId) -> snapshot::Cq {
        snapshot::Cq {
            id: id.0,
            size: self.ring.slots.into(),
            armed: self.queue.arm != Arm::Off,
            waiting: self.queue.waiting(),
        }
    }

    pub fn owed(&self, id: CqId) -> Option<String> {
        let why = if self.queue.is_held() { "a fault holds one" } else { "it is full" };
        (self.queue.waiting() > 0).then(|| format!("completions for CQ {id} wait: {why}"))
    }

    pub fn is_live(&self) -> bool {
        !self.doomed
    }
}

/// The driver knows three errors by name. Any other is a general error.
fn result_of(status: Status) -> u8 {
    match status {
        Status::Done => result::OK,
        Status::Flushed => result::FLUSHED,
        Status::Failed(Cause::TooLong) => result::TOTAL_LENGTH_TOO_BIG,
        Status::Failed(Cause::NoRights) => result::ACCESS_VIOLATION,
        Status::Failed(
            Cause::InvalidStag | Cause::WrongDomain | Cause::OutOfBounds | Cause::Wrap,
        ) => result::BASE_AND_BOUNDS_VIOLATION,
        Status::Failed(_) => result::INVALID_WQE,
    }
}

impl Amso {
    pub(super) fn live_cq(&mut self, id: CqId) -> Outcome<&mut Cq> {
        let cq = self.cqs.get_mut(&id).filter(|cq| cq.is_live());
        cq.ok_or_else(|| Failure(result::INVALID_CQ, Refusal::stale(format_args!("CQ {id}"))))
    }

    pub(super) fn create_cq(&mut self, request: &CqCreate, env: &mut Env) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        let slots = within("depth", request.depth, 1..=limits::CQ_DEPTH + 1)
            .or_result(result::INVALID_CQ_DEPTH)? as u16;
        let slot_size = within("msg_size", request.msg_size, Cqe::SIZE..=PAGE as usize)?;
        let has_room = self.cqs.len() < limits::CQS;
        let Some(control) = has_room.then(|| self.ram.allocate(ControlBlock::SIZE)).flatten()
        else {
            return Ok(Answer::result(result::INSUFFICIENT_RESOURCES));
        };
        let id = CqId(self.new_handle());
        let index = self.new_queue(Owner::Cq);
        let adapter_shared = control.start - WINDOW;
        self.cq_controls.insert(control.start, id);
        self.cqs.insert(
            id,
            Cq {
                queue: CompletionQueue::default(),
                ring: HostRing::new(request.msg_pool, request.shared_ht, slots, slot_size, env),
                index,
                control,
                context: request.user_context,
                last_event: Ticket::default(),
                users: 0,
                overflowed: false,
                doomed: false,
            },
        );
        let result = result::OK;
        Ok(Answer::with(CqCreateReply { result, mq_index: index, adapter_shared, cq_handle: id }))
    }

    /// The driver frees the ring whatever the result, so even a CQ that is in use goes.
    pub(super) fn destroy_cq(&mut self, request: &CqDestroy, env: &mut Env) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        let id = request.cq_handle;
        let cq = self.live_cq(id)?;
        cq.doomed = true;
        let mut answer = Answer { after: cq.last_event, behind: vec![id], ..Answer::default() };
        if cq.users > 0 {
            Refusal::wrong_state(format_args!("a QP still uses CQ {id}"))
                .report("command.cq-destroy", env.gate);
            answer.result = result::IN_USE;
        }
        Ok(answer)
    }

    pub(super) fn drop_cq(&mut self, id: CqId) {
        if let Some(cq) = self.cqs.swap_remove(&id) {
            self.queues.swap_remove(&cq.index);
            self.cq_controls.swap_remove(&cq.control.start);
            self.ram.release(cq.control);
        }
    }

    /// Arming takes effect at once: the driver reads the block back, and then polls.
    pub(super) fn cq_control_written(&mut self, written: &Range<u64>, env: &mut Env) {
        let at = written.start - written.start % PAGE;
        let Some(&id) = self.cq_controls.get(&at) else { return };
        let (cq, block) = (&mut self.cqs[&id], self.ram.get::<ControlBlock>(at));
        if touches(written, at + window::ARMED, 1) {
            cq.queue.arm = match block.notification_type {
                _ if block.armed == 0 => Arm::Off,
                window::NOTIFY_SOLICITED if cq.queue.arm != Arm::Any => Arm::Solicited,
                window::NOTIFY_NEXT | window::NOTIFY_SOLICITED => Arm::Any,
                _ => Arm::Off,
            };
        }
        if touches(written, at + window::INDEX, 2) {
            if let Err(refusal) = cq.ring.consume_to(block.shared) {
                refusal.report(format_args!("CQ {id}"), env.gate);
            }
            self.busy_cqs.insert(id);
        }
    }

    pub(super) fn complete(&mut self, completion: Completion) {
        let Some(qp) = self.qps.get_mut(&completion.qp) else { return };
        let result = result_of(completion.status);
        let (id, solicited) = match completion.op {
            Op::Receive { solicited, .. } => (work::RECV, solicited),
            Op::Write => (work::RDMA_WRITE, false),
            Op::Read { .. } => (work::RDMA_READ, false),
            // The driver has no opcode for the other kinds of Send.
            Op::Send { .. } | Op::Register | Op::Invalidate => (work::SEND, false),
        };
        let queue = if id == work::RECV { &mut qp.rq } else { &mut qp.sq };
        if !completion.signalled && result == result::OK {
            queue.unsignalled += 1;
            return;
        }
        let (cq_id, wqe_count) = (queue.cq, std::mem::take(&mut queue.unsignalled));
        let entry = Cqe {
            wqe_count,
            id,
            result,
            context: completion.id,
            qp_user_context: qp.context,
            qp_state: qp.connection.state(),
            handle: completion.qp,
            bytes_rcvd: completion.len,
        };
        if let Some(cq) = self.cqs.get_mut(&cq_id).filter(|cq| cq.is_live()) {
            let entry = Raw::new(&points::CQE, entry.to_vec()).on(qp.connection.conn);
            cq.queue.push(entry, solicited || result != result::OK);
            self.busy_cqs.insert(cq_id);
        }
    }

    pub(super) fn follow(&mut self, mut follower: Follower) {
        while let Some(id) = follower.behind.pop() {
            if let Some(cq) = self.cqs.get_mut(&id) {
                cq.queue.push_behind(follower);
                self.busy_cqs.insert(id);
                return;
            }
        }
        if let Some(reply) = follower.reply {
            self.outbox.reply(reply, follower.after);
        }
    }

    pub(super) fn write_completions(&mut self, env: &mut Env) {
        while let Some(id) = self.busy_cqs.pop_first() {
            let Some(cq) = self.cqs.get_mut(&id) else { continue };
            let followers = cq.queue.cross(env.gate);
            while let Some((entry, notify)) =
                cq.queue.next_entry(id.0, cq.ring.has_room(), env.gate)
            {
                cq.ring.write(entry, env);
                if notify {
                    self.ram.write(cq.control.start + window::ARMED, &[0]);
                    self.outbox.hint(cq.index);
                }
            }
            let overflows = cq.queue.has_overflowed() && cq.is_live();
            let is_news = overflows && !std::mem::replace(&mut cq.overflowed, true);
            for qp in followers.iter().filter_map(|follower| follower.ends) {
                cq.queue
                    .purge(|entry| Cqe::parse(&entry.bytes).is_some_and(|cqe| cqe.handle == qp));
            }
            if cq.queue.is_held() {
                self.held_cqs.insert(id);
            } else if cq.doomed {
                self.drop_cq(id);
            }
            if is_news {
                self.cq_event(id, events::CQ_OVERFLOW, &[]);
            }
            followers.into_iter().for_each(|follower| self.follow(follower));
        }
    }
}
