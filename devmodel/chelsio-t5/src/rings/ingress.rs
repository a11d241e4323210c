//! Ingress queues: how messages reach the driver. A full ring or an empty free list makes them wait.

use super::awaited::is_answer;
use super::egress::Egress;
use super::message::Cpl;
use super::producer::Producer;
use crate::abi::limits::{INGRESS_QUEUES, PAGE};
use crate::abi::mailbox::IqCmd;
use crate::abi::sge::{self, Gts, Response, SLOT};
use crate::abi::{Eq, Iq};
use card::{Checked, Env, Lane, Layout, Map, Refusal};
use std::collections::{BTreeSet, VecDeque};

/// Messages that may wait for one queue: several for each connection that the card can have.
const MAX_WAITING: usize = 1 << 17;

enum Entry {
    Message(Cpl),
    /// This CQ or ingress queue has something for its consumer.
    Notification(Iq),
}

/// How the driver hears that an armed queue has something.
#[derive(Clone, Copy)]
pub enum Alert {
    Vector(u16),
    /// By an entry in another queue, which is how one interrupt serves all.
    Forward(Iq),
}

struct Queue {
    ring: Producer,
    alert: Alert,
    armed: bool,
    free_list: Option<Eq>,
    /// The firmware's replies and the hardware's events come from different places, and can pass each other.
    events: Lane<Cpl>,
    replies: Lane<Cpl>,
    /// What has passed the gate, and waits for room.
    backlog: VecDeque<Entry>,
    /// The numbers of the unread entries that the driver waits for.
    answers: VecDeque<u64>,
}

#[derive(Default)]
pub struct Ingress {
    queues: Map<Iq, Queue>,
    /// Messages in the order in which they were made, before they go to their lanes.
    fresh: VecDeque<(Iq, Cpl)>,
    busy: BTreeSet<Iq>,
    firmware_events: Option<Iq>,
    interrupts: BTreeSet<u16>,
}

fn stale(id: Iq) -> Refusal {
    Refusal::stale(format_args!("ingress queue {id}"))
}

impl Ingress {
    pub fn unused_id(&self) -> Option<Iq> {
        INGRESS_QUEUES.map(Iq).find(|id| !self.queues.contains_key(id))
    }

    pub fn create(&mut self, id: Iq, command: &IqCmd, alert: Alert, free_list: Option<Eq>) {
        let queue = Queue {
            ring: Producer::new(command.iqaddr, command.iqsize, SLOT),
            alert,
            armed: false,
            free_list,
            events: Lane::default(),
            replies: Lane::default(),
            backlog: VecDeque::new(),
            answers: VecDeque::new(),
        };
        self.queues.insert(id, queue);
        if command.iqasynch {
            self.firmware_events = Some(id);
        }
    }

    /// Returns the queue's free list.
    pub fn free(&mut self, id: Iq) -> Checked<Option<Eq>> {
        if self.firmware_events == Some(id) {
            self.firmware_events = None;
        }
        let queue = self.queues.swap_remove(&id).ok_or_else(|| stale(id))?;
        Ok(queue.free_list)
    }

    /// Refuses a queue that does not exist.
    pub fn check(&self, id: Iq) -> Checked<Iq> {
        if self.queues.contains_key(&id) { Ok(id) } else { Err(stale(id)) }
    }

    /// The driver gives entries back, and may arm the queue. Returns how many of them it had waited for.
    pub fn update(&mut self, id: Iq, gts: Gts) -> usize {
        let Some(queue) = self.queues.get_mut(&id) else { return 0 };
        queue.ring.give_back(gts.cidxinc);
        queue.armed |= gts.timerreg != sge::NO_ARMING;
        let taken = queue.answers.partition_point(|entry| *entry < queue.ring.consumed);
        queue.answers.drain(..taken);
        self.wake(id);
        taken
    }

    pub(super) fn wake(&mut self, id: Iq) {
        self.busy.insert(id);
    }

    pub(super) fn retry_held(&mut self) {
        self.busy.extend(self.queues.keys());
    }

    /// How many messages wait for `id`, if it can take some with buffers.
    pub fn waiting_for_buffers(&self, id: Iq) -> Option<usize> {
        let queue = self.queues.get(&id).filter(|queue| queue.free_list.is_some())?;
        Some(self.fresh.len() + queue.events.len() + queue.backlog.len())
    }

    pub fn post(&mut self, id: Iq, message: Cpl) {
        self.fresh.push_back((id, message));
    }

    /// Posts to the firmware's event queue, if the driver has made one.
    pub fn post_firmware_event(&mut self, message: Cpl) {
        if let Some(id) = self.firmware_events {
            self.post(id, message);
        }
    }

    /// Tells the driver, by queue `id`, that a CQ or another queue has something for its consumer.
    pub fn notify(&mut self, id: Iq, about: Iq) {
        if let Some(queue) = self.queues.get_mut(&id)
            && queue.backlog.len() < MAX_WAITING
        {
            queue.backlog.push_back(Entry::Notification(about));
            self.wake(id);
        }
    }

    pub fn interrupt(&mut self, vector: u16) {
        self.interrupts.insert(vector);
    }

    pub fn next_interrupt(&mut self) -> Option<u16> {
        self.interrupts.pop_first()
    }

    pub(super) fn deliver(&mut self, egress: &mut Egress, env: &mut Env) {
        while let Some((id, message)) = self.fresh.pop_front() {
            if let Some(queue) = self.queues.get_mut(&id) {
                queue.admit(id, message, env);
                self.busy.insert(id);
            }
        }
        while let Some(id) = self.busy.pop_first() {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            queue.cross(env);
            queue.write_backlog(id, egress, env);
            if queue.armed && queue.ring.has_news() {
                queue.armed = false;
                match queue.alert {
                    Alert::Vector(vector) => self.interrupt(vector),
                    Alert::Forward(to) => self.notify(to, id),
                }
            }
        }
    }
}

impl Queue {
    fn admit(&mut self, id: Iq, message: Cpl, env: &mut Env) {
        let point = message.raw.point;
        if self.events.len() + self.replies.len() + self.backlog.len() >= MAX_WAITING {
            let text = format_args!("ingress queue {id} is not read");
            return Refusal::overflow(format_args!("{point} is lost")).report(text, env);
        }
        if point.is_reply() { &mut self.replies } else { &mut self.events }.push(message);
        self.cross(env);
    }

    fn cross(&mut self, env: &mut Env) {
        while let Some(message) = self.events.pop(env).or_else(|| self.replies.pop(env)) {
            self.backlog.push_back(Entry::Message(message));
        }
    }

    fn write_backlog(&mut self, id: Iq, egress: &mut Egress, env: &mut Env) {
        while self.ring.has_room()
            && let Some(next) = self.backlog.front()
        {
            let entry = match next {
                Entry::Notification(about) => notification(*about),
                Entry::Message(message) => match self.place(id, message, egress, env) {
                    Some(entry) => entry,
                    None => return,
                },
            };
            if matches!(next, Entry::Message(message) if is_answer(message.raw.point)) {
                self.answers.push_back(self.ring.written);
            }
            self.backlog.pop_front();
            self.ring.write(entry, env);
        }
    }

    /// Fills the buffers of a message, and returns its entry. `None` if the free list has too few.
    fn place(&self, id: Iq, message: &Cpl, egress: &mut Egress, env: &mut Env) -> Option<Vec<u8>> {
        let bytes = &message.raw.bytes;
        let mut response =
            Response { opcode: bytes[0], qid: id, r#type: sge::RSP_INLINE, ..Response::zero() };
        if let (Some(content), Some(list)) = (message.buffered(), self.free_list) {
            let buffers = egress.take_buffers(list, content.len().div_ceil(PAGE), env)?;
            for (address, part) in buffers.into_iter().zip(content.chunks(PAGE)) {
                env.write(address, part, "a free-list buffer");
            }
            response.r#type = sge::RSP_BUFFER;
            response.newbuf = true;
            response.len_or_cqid = content.len() as u32;
        }
        let mut entry = response.to_vec();
        let inline = bytes.len().min(sge::INLINE.len());
        entry[sge::INLINE][..inline].copy_from_slice(&bytes[..inline]);
        Some(entry)
    }
}

/// The entry that points the driver at another queue.
fn notification(queue: Iq) -> Vec<u8> {
    Response { r#type: sge::RSP_NOTIFY, len_or_cqid: queue.0, ..Response::zero() }.to_vec()
}
