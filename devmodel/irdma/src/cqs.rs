//! Completion queues, and the event queues (CEQs) that tell of their entries.

use super::abi::control::{self, EventQueue};
use super::abi::events::{Aeqe, Notification, code, source};
use super::abi::work::{CqShadow, Cqe};
use super::abi::{CEQS, CONTROL_CQ, CqId, Generation, points};
use super::aeq::{Aeq, event_ring};
use super::hmc::Hmc;
use super::ring::Ring;
use card::{
    Arm, Checked, CqEvent, CqRing, CqTable, Env, Lane, Layout, Map, NodeState, QpId, Raw, Refusal,
    Room, within,
};
use std::collections::BTreeSet;

/// Whether a CQ's next notification must wait for the driver to acknowledge its last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mask {
    Never,
    Open,
    Shut,
    /// And one waits.
    Owing,
}

struct Queue {
    ring: Ring,
    shadow: u64,
    cookie: u64,
    ceq: Option<u32>,
    mask: Mask,
    has_long_entries: bool,
    /// The consumer's index, when the card last looked.
    consumer: u32,
    /// How many entries were written behind the last solicited or failed one.
    since_urgent: u32,
    /// The ring is new and on its first lap, so the shadow area may have an index of the old one.
    is_resized: bool,
    checks_overflow: bool,
    /// Without a threshold it reads the consumer's index only when it is armed.
    has_read_threshold: bool,
    /// The count of armings that it has read last, and what that was at the last notification.
    arm_count: u8,
    notified_at: u8,
    /// Once one of its QPs is flushed, `irdma` makes up completions and arms anew for each. Real cards bear that.
    forgives_arming: bool,
}

fn ring_of(
    generation: Generation,
    command: &control::Cq,
    hmc: &Hmc,
    env: &mut Env,
) -> Checked<Ring> {
    // The driver doubles a CQ of generation 2, whose entries may be long.
    let entries = within("size", command.size, 2..=1 << (20 + generation as u32))?;
    let start = if command.paged { command.first_pble.into() } else { command.address };
    hmc.ring((command.paged, start), entries, Cqe::SIZE, "a CQ", env)
}

impl Queue {
    fn read_shadow(&mut self, env: &mut Env) -> Option<CqShadow> {
        let mut bytes = [0; CqShadow::SIZE];
        env.read(self.shadow, &mut bytes, "a CQ's shadow area").then_some(())?;
        let shadow = CqShadow::parse(&bytes)?;
        let is_old = self.is_resized && shadow.consumer > self.ring.index;
        self.consumer = if is_old { 0 } else { shadow.consumer % self.ring.entries };
        Some(shadow)
    }

    fn unread(&self) -> u32 {
        (self.ring.index + self.ring.entries - self.consumer) % self.ring.entries
    }

    /// One entry stays free, to tell a full ring from an empty one. The next may be a long one.
    fn is_full(&self) -> bool {
        self.unread() + 1 + u32::from(self.has_long_entries) >= self.ring.entries
    }

    fn notify(&mut self, cq: CqId, notifications: &mut Lane<Raw>) {
        self.notified_at = self.arm_count;
        self.mask = match self.mask {
            Mask::Shut | Mask::Owing => return self.mask = Mask::Owing,
            Mask::Open => Mask::Shut,
            Mask::Never => Mask::Never,
        };
        notifications.push(Raw::new(&points::CEQ, Notification { cq }.to_vec()));
    }
}

impl CqRing for Queue {
    type Id = CqId;
    /// The answer to a control command.
    type Message = Raw;

    fn size(&self) -> u32 {
        self.ring.entries
    }

    fn refresh(&mut self, env: &mut Env) {
        if self.has_read_threshold && self.is_full() {
            self.read_shadow(env);
        }
    }

    fn room(&self) -> Room {
        match (self.is_full(), self.checks_overflow) {
            (false, _) => Room::Free,
            (true, true) => Room::Lose,
            (true, false) => Room::Overwrite,
        }
    }

    fn write(&mut self, entry: Vec<u8>, env: &mut Env) {
        let is_urgent = Cqe::parse(&entry).is_some_and(|entry| entry.solicited || entry.error);
        let (first, second) = entry.split_at(Cqe::SIZE.min(entry.len()));
        let before = self.ring.index;
        self.since_urgent = if is_urgent { 0 } else { self.since_urgent.saturating_add(1) };
        if second.is_empty() {
            self.ring.put(first, env);
        } else {
            self.since_urgent = self.since_urgent.saturating_add(1);
            self.ring.put_pair(first, second, env);
        }
        self.is_resized &= self.ring.index > before;
    }

    fn qp_of(entry: &[u8]) -> Option<QpId> {
        Some(Cqe::parse(entry)?.qp)
    }
}

#[derive(Default)]
pub struct Cqs {
    table: CqTable<Queue>,
    ceqs: Map<u32, Ring>,
    notifications: Lane<Raw>,
    /// The CEQs that have a new entry, and whose interrupt is still to come.
    pub signals: BTreeSet<u32>,
}

impl Cqs {
    pub fn create_ceq(&mut self, command: &EventQueue, hmc: &Hmc, env: &mut Env) -> Checked {
        let id = within("ceq", command.ceq, 0..=CEQS - 1)?;
        if self.ceqs.contains_key(&id) {
            return Err(Refusal::wrong_state(format_args!("CEQ {id} exists already")));
        }
        self.ceqs.insert(id, event_ring(command, size_of::<u64>(), hmc, env)?);
        Ok(())
    }

    pub fn destroy_ceq(&mut self, id: u32) -> Checked {
        self.ceqs.swap_remove(&id).map(drop).ok_or_else(|| Refusal::stale(format_args!("CEQ {id}")))
    }

    /// Its CEQ need not exist yet: that of CQ 0 is made after it.
    pub fn create(
        &mut self,
        generation: Generation,
        command: &control::Cq,
        hmc: &Hmc,
        env: &mut Env,
    ) -> Checked {
        if self.table.contains(command.cq) {
            return Err(Refusal::wrong_state(format_args!("CQ {} exists already", command.cq)));
        }
        let ring = Queue {
            ring: ring_of(generation, command, hmc, env)?,
            has_long_entries: generation == Generation::Second,
            shadow: command.shadow,
            cookie: command.cookie,
            ceq: command.has_ceq.then_some(within("ceq", command.ceq, 0..=CEQS - 1)?),
            mask: if command.masks { Mask::Open } else { Mask::Never },
            consumer: 0,
            since_urgent: u32::MAX,
            is_resized: false,
            checks_overflow: command.checks_overflow,
            has_read_threshold: command.read_threshold > 0,
            arm_count: 0,
            notified_at: 0,
            forgives_arming: false,
        };
        self.table.create(command.cq, ring);
        Ok(())
    }

    /// Further entries go into a new ring. Its consumer reads what is left in the old one.
    pub fn resize(
        &mut self,
        generation: Generation,
        command: &control::Cq,
        hmc: &Hmc,
        env: &mut Env,
    ) -> Checked {
        let queue = self.find(command.cq)?;
        queue.ring = ring_of(generation, command, hmc, env)?;
        (queue.consumer, queue.is_resized) = (0, true);
        (queue.checks_overflow, queue.has_read_threshold) =
            (command.checks_overflow, command.read_threshold > 0);
        Ok(())
    }

    /// Refuses a CQ that does not exist.
    pub fn check(&mut self, id: CqId) -> Checked<CqId> {
        self.find(id).map(|_| id)
    }

    fn find(&mut self, id: CqId) -> Checked<&mut Queue> {
        self.table
            .live(id)
            .map(|cq| &mut cq.ring)
            .ok_or_else(|| Refusal::stale(format_args!("CQ {id}")))
    }

    pub fn destroy(&mut self, id: CqId) -> Checked {
        let id = self.check(id)?;
        self.table.destroy(id);
        Ok(())
    }

    /// An `urgent` entry wakes a consumer that is armed for solicited ones.
    pub fn push(&mut self, id: CqId, entry: Raw, urgent: bool) {
        self.table.push(id, entry, urgent);
    }

    /// Puts `reply` behind all that `cqs` have at the gate. It comes straight back if that is nothing.
    #[must_use]
    pub fn follow(&mut self, cqs: &[CqId], reply: Raw) -> Option<Raw> {
        self.table.follow_held(cqs, reply)
    }

    /// Puts an answer that has passed the gate into the control CQ, if there is one.
    pub fn write_reply(&mut self, reply: &[u8], env: &mut Env) {
        let Some(cq) = self.table.live(CONTROL_CQ) else { return };
        cq.ring.ring.put(reply, env);
        if std::mem::take(&mut cq.arm) != Arm::Off {
            cq.ring.notify(CONTROL_CQ, &mut self.notifications);
        }
    }

    /// One of the CQ's QPs has been flushed.
    pub fn note_flush(&mut self, id: CqId) {
        if let Some(cq) = self.table.live(id) {
            cq.ring.forgives_arming = true;
        }
    }

    /// Unread entries notify at once: one that came between a last poll and this would be missed.
    pub fn arm(&mut self, id: CqId, env: &mut Env) {
        let Some(cq) = self.table.live(id) else { return };
        let Some(shadow) = cq.ring.read_shadow(env) else { return };
        cq.ring.arm_count = shadow.arm_count;
        // The count has two bits, so a real card takes the third arming without an event for an old one.
        let is_new = matches!(shadow.arm_count.wrapping_sub(cq.ring.notified_at) % 4, 1 | 2);
        if !is_new && !cq.ring.forgives_arming {
            if std::mem::take(&mut cq.arm) != Arm::Off {
                env.note(format_args!(
                    "CQ {id} is armed a third time with no event between, and so loses its next"
                ));
            }
            return;
        }
        let is_due = if shadow.arm_any || cq.arm == Arm::Any {
            cq.arm = Arm::Any;
            cq.ring.unread() > 0
        } else if shadow.arm_solicited {
            cq.arm = Arm::Solicited;
            cq.ring.unread() > cq.ring.since_urgent
        } else {
            false
        };
        if is_due {
            cq.arm = Arm::Off;
            cq.ring.notify(id, &mut self.notifications);
        }
    }

    /// The driver has seen a CQ's notification.
    pub fn acknowledge(&mut self, id: CqId) {
        let Some(cq) = self.table.live(id).filter(|cq| cq.ring.mask != Mask::Never) else { return };
        if std::mem::replace(&mut cq.ring.mask, Mask::Open) == Mask::Owing {
            cq.ring.notify(id, &mut self.notifications);
        }
    }

    /// Sends a notification that nothing caused.
    pub fn raise(&mut self, notification: Raw) {
        // It lets the driver arm the CQ anew, like any other.
        if let Some(cq) =
            Notification::parse(&notification.bytes).and_then(|it| self.table.live(it.cq))
        {
            cq.ring.notified_at = cq.ring.arm_count;
        }
        self.notifications.push(notification);
    }

    /// Writes the completions that the gate passes, and returns the answer that waited behind them.
    pub fn write(&mut self, aeq: &mut Aeq, env: &mut Env) -> Option<Raw> {
        let mut reply = None;
        self.table.write(env, |event| match event {
            CqEvent::Notify(id, ring) => ring.notify(id, &mut self.notifications),
            CqEvent::Overflowed(CqId(id), &mut Queue { cookie, .. }) => {
                let event = Aeqe { code: code::CQ_ERROR, id, cookie, ..Aeqe::zero() };
                aeq.post(Aeqe { source: source::CQ, ..event }, None);
            }
            CqEvent::Passed(passed) => reply = Some(passed),
            _ => {}
        });
        reply
    }

    /// Writes the notifications that the gate passes. One whose CQ has gone meanwhile is dropped.
    pub fn write_notifications(&mut self, env: &mut Env) {
        while let Some(notification) = self.notifications.pop(env) {
            if let Some(Notification { cq }) = Notification::parse(&notification.bytes)
                && let Some(cq) = self.table.live(cq)
                && let Some(id) = cq.ring.ceq
                && let Some(ceq) = self.ceqs.get_mut(&id)
                && ceq.put(&cq.ring.cookie.to_le_bytes(), env)
            {
                self.signals.insert(id);
            }
        }
    }

    pub fn has_work(&self) -> bool {
        self.table.has_work()
    }

    pub fn retry_held(&mut self) {
        self.table.retry_held();
    }

    pub fn describe(&self, state: &mut NodeState) {
        self.table.describe(state);
        state.owed.extend(self.table.owed());
    }
}
