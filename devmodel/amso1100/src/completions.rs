//! Completion queues, and the replies that must not overtake their entries.

use super::abi::events::{self, Plain};
use super::abi::verbs::{CQ_CREATE, CqCreate, CqCreateReply};
use super::abi::window::{self, ControlBlock, WINDOW};
use super::abi::work::Cqe;
use super::abi::{CqId, Mq, result};
use super::answer::{Answer, Failure, OrResult, Outcome};
use super::capacity::Capacity;
use super::events::Source;
use super::ledger::{Ledger, Resource, made_by};
use super::numbers::{Numbers, Owner};
use super::outbox::{Outbox, Ticket};
use super::ram::{PAGE, Ram, touches};
use super::ring::HostRing;
use card::{
    Arm, CqEvent, CqRing, CqTable, Env, Fields, Follower, Layout, Map, QpId, Raw, Refusal, Room,
    Time, within,
};
use std::ops::Range;

/// A verb's reply, if it has one, and the event that the driver must have consumed before it.
pub struct Reply {
    pub raw: Option<Raw>,
    pub after: Ticket,
}

impl Reply {
    fn send(self, outbox: &mut Outbox) {
        if let Some(raw) = self.raw {
            outbox.reply(raw, self.after);
        }
    }
}

pub struct Cq {
    id: CqId,
    host: HostRing,
    index: Mq,
    /// Its control block's page in the card's RAM.
    control: Range<u64>,
    source: Source,
    /// How many SQs and RQs complete here.
    pub users: usize,
    made: Time,
}

impl CqRing for Cq {
    type Id = CqId;
    type Message = Reply;

    fn size(&self) -> u32 {
        self.host.slots.into()
    }

    fn room(&self) -> Room {
        if self.host.has_room() { Room::Free } else { Room::Wait }
    }

    fn write(&mut self, entry: Vec<u8>, env: &mut Env) {
        self.host.write(entry, env);
    }

    fn qp_of(entry: &[u8]) -> Option<QpId> {
        Some(Cqe::parse(entry)?.handle)
    }
}

impl Cq {
    /// Sends the driver the event `id` about this CQ.
    pub fn tell(&mut self, id: u8, fields: &Fields, outbox: &mut Outbox) {
        let event = self.source.event(id, Plain::zero().to_vec(), fields);
        self.source.send(event, outbox);
    }

    fn free(self, ram: &mut Ram, numbers: &mut Numbers) {
        numbers.free_handle(self.id.0);
        numbers.free_queue(self.index);
        ram.release(self.control);
    }
}

pub struct Cqs {
    pub table: CqTable<Cq>,
    /// By the address of their control block.
    controls: Map<u64, CqId>,
    capacity: Capacity,
}

impl Cqs {
    pub fn new(capacity: Capacity) -> Cqs {
        Cqs { table: CqTable::default(), controls: Map::default(), capacity }
    }

    pub fn live(&mut self, id: CqId) -> Outcome<&mut Cq> {
        match self.table.live(id) {
            Some(cq) => Ok(&mut cq.ring),
            None => Err(Failure(result::INVALID_CQ, Refusal::stale(format_args!("CQ {id}")))),
        }
    }

    pub fn create(
        &mut self,
        request: &CqCreate,
        ram: &mut Ram,
        numbers: &mut Numbers,
        env: &mut Env,
    ) -> Outcome {
        let slots = within("depth", request.depth, 1..=self.capacity.cq_depth + 1)
            .or_result(result::INVALID_CQ_DEPTH)? as u16;
        let slot_size = within("msg_size", request.msg_size, Cqe::SIZE..=PAGE as usize)?;
        if self.table.count() >= self.capacity.cqs {
            return Ok(Answer::result(result::INSUFFICIENT_RESOURCES));
        }
        let Some(control) = ram.allocate(ControlBlock::SIZE) else {
            return Ok(Answer::result(result::INSUFFICIENT_RESOURCES));
        };
        let id = CqId(numbers.new_handle());
        let reply = CqCreateReply {
            result: result::OK,
            mq_index: numbers.new_queue(Owner::Cq),
            adapter_shared: control.start - WINDOW,
            cq_handle: id,
        };
        self.controls.insert(control.start, id);
        let cq = Cq {
            id,
            host: HostRing::new(request.msg_pool, request.shared_ht, slots, slot_size, env),
            index: reply.mq_index,
            control,
            source: Source::new(events::CQ, id.0, request.user_context),
            users: 0,
            made: env.now,
        };
        self.table.create(id, cq);
        Ok(Answer::with(reply))
    }

    /// The driver frees the ring whatever the result, so even a CQ that is in use goes.
    pub fn destroy(&mut self, id: CqId, env: &mut Env) -> Outcome {
        let cq = self.live(id)?;
        let after = cq.source.last_event;
        let mut answer = Answer { after, behind: vec![id], ..Answer::default() };
        if cq.users > 0 {
            Refusal::wrong_state(format_args!("a QP still uses CQ {id}"))
                .report("command.cq-destroy", env);
            answer.result = result::IN_USE;
        }
        self.table.destroy(id);
        Ok(answer)
    }

    /// Drops every CQ at once.
    pub fn clear(&mut self, ram: &mut Ram, numbers: &mut Numbers) {
        self.controls.clear();
        for cq in self.table.drain() {
            cq.free(ram, numbers);
        }
    }

    /// Arming takes effect at once: the driver reads the block back, and then polls.
    pub fn ram_written(&mut self, written: &Range<u64>, ram: &Ram, env: &mut Env) {
        let at = written.start - written.start % PAGE;
        let Some(&id) = self.controls.get(&at) else { return };
        let Some(cq) = self.table.get_mut(id) else { return };
        let block: ControlBlock = ram.get(at);
        if touches(written, at + window::ARMED, 1) {
            cq.arm = match block.notification_type {
                _ if block.armed == 0 => Arm::Off,
                window::NOTIFY_SOLICITED if cq.arm != Arm::Any => Arm::Solicited,
                window::NOTIFY_NEXT | window::NOTIFY_SOLICITED => Arm::Any,
                _ => Arm::Off,
            };
        }
        if touches(written, at + window::INDEX, 2) {
            if let Err(refusal) = cq.ring.host.consume_to(block.shared) {
                refusal.report(format_args!("CQ {id}"), env);
            }
            self.table.wake(id);
        }
    }

    /// Sends a reply once it has passed the CQs that it follows.
    pub fn follow(&mut self, follower: Follower<Cq>, outbox: &mut Outbox) {
        if let Some(reply) = self.table.follow(follower) {
            reply.send(outbox);
        }
    }

    pub fn write(
        &mut self,
        ram: &mut Ram,
        numbers: &mut Numbers,
        outbox: &mut Outbox,
        env: &mut Env,
    ) {
        self.table.write(env, |event| match event {
            CqEvent::Notify(_, cq) => {
                ram.write(cq.control.start + window::ARMED, &[0]);
                outbox.hint(cq.index);
            }
            CqEvent::Overflowed(_, cq) => cq.tell(events::CQ_OVERFLOW, &[], outbox),
            CqEvent::Removed(cq) => {
                self.controls.swap_remove(&cq.control.start);
                cq.free(ram, numbers);
            }
            CqEvent::Passed(reply) => reply.send(outbox),
            _ => {}
        });
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (id, cq) in self.table.all_live() {
            ledger.add(Resource::Cq(id.0), made_by(CQ_CREATE, cq.made));
        }
    }
}
