//! Ingress queues: how messages reach the driver. A full ring or an empty free list makes them wait.

use super::abi::limits::{INGRESS_QUEUES, PAGE};
use super::abi::mailbox::IqCmd;
use super::abi::sge::{self, Gts, Response, SLOT};
use super::abi::{Eq, Iq, points};
use super::egress::Egress;
use crate::refusal::{Checked, Refusal};
use firmware::gate::{Boundary, Lane, Raw, ViolationKind};
use firmware::layout::Layout;
use firmware::{Env, Map, message_in_field};
use std::collections::{BTreeSet, VecDeque};

/// Messages that may wait for one queue: several for each connection that the card can have.
const MAX_WAITING: usize = 1 << 17;

#[derive(Debug)]
pub enum Carrier {
    Inline,
    /// The message is in a free-list buffer.
    Buffer,
    /// The message is inline, and this is in a buffer.
    With(Vec<u8>),
}

#[derive(Debug)]
pub struct Notice {
    pub raw: Raw,
    pub carrier: Carrier,
}
message_in_field!(Notice, raw);

impl Notice {
    /// The CPL message `opcode`, which is one of the card's events.
    pub fn event(opcode: u8, body: impl Layout) -> Notice {
        let mut bytes = body.to_vec();
        bytes[0] = opcode;
        let point = crate::find(points::EVENTS, opcode).unwrap_or(&points::UNKNOWN);
        Notice { raw: Raw::new(point, bytes), carrier: Carrier::Inline }
    }

    pub fn followed_by(mut self, bytes: &[u8]) -> Notice {
        self.raw.bytes.extend_from_slice(bytes);
        Notice { carrier: Carrier::Buffer, ..self }
    }
}

enum Entry {
    Message(Notice),
    CqNotification(Iq),
}

/// The producer's side of a ring whose entries carry a generation bit.
#[derive(Debug)]
pub struct Producer {
    address: u64,
    entry_size: usize,
    pub entries: u32,
    /// How many entries were written, and how many of them the driver has given back.
    pub written: u64,
    pub consumed: u64,
}

impl Producer {
    /// `size` counts the status entry at the end.
    pub fn new(address: u64, size: u32, entry_size: usize) -> Producer {
        Producer { address, entry_size, entries: size - 1, written: 0, consumed: 0 }
    }

    /// One entry stays free: the consumer of a CQ watches it for overflow.
    pub fn has_room(&self) -> bool {
        self.written - self.consumed + 1 < self.entries.into()
    }

    pub fn give_back(&mut self, count: u32) {
        self.consumed = self.written.min(self.consumed + u64::from(count));
    }

    /// The generation is the top bit of the last eight bytes, which are written last.
    pub fn write(&mut self, mut entry: Vec<u8>, env: &mut Env) {
        let (lap, index) =
            (self.written / u64::from(self.entries), self.written % u64::from(self.entries));
        let (address, tail) =
            (self.address.wrapping_add(index * self.entry_size as u64), self.entry_size - 8);
        entry.resize(self.entry_size, 0);
        entry[tail] |= u8::from(lap % 2 == 0) << 7;
        self.written += 1;
        if env.write(address, &entry[..tail], "an ingress entry") {
            env.write(address.wrapping_add(tail as u64), &entry[tail..], "an ingress entry");
        }
    }
}

struct Queue {
    ring: Producer,
    vector: u16,
    armed: bool,
    free_list: Option<Eq>,
    /// The firmware's replies and the hardware's events come from different places, and can pass each other.
    events: Lane<Notice>,
    replies: Lane<Notice>,
    backlog: VecDeque<Entry>,
}

#[derive(Default)]
pub struct Ingress {
    queues: Map<Iq, Queue>,
    /// Messages in the order in which they were made, before they go to their lanes.
    fresh: VecDeque<(Iq, Notice)>,
    busy: BTreeSet<Iq>,
    pub firmware_events: Option<Iq>,
    pub interrupts: BTreeSet<u16>,
}

impl Ingress {
    pub fn unused_id(&self) -> Option<Iq> {
        INGRESS_QUEUES.map(Iq).find(|id| !self.queues.contains_key(id))
    }

    pub fn create(&mut self, id: Iq, command: &IqCmd, free_list: Option<Eq>) {
        let (events, replies, backlog) = Default::default();
        let ring = Producer::new(command.iqaddr, command.iqsize, SLOT);
        self.queues.insert(
            id,
            Queue {
                ring,
                vector: command.iqandstindex,
                armed: false,
                free_list,
                events,
                replies,
                backlog,
            },
        );
        if command.iqasynch {
            self.firmware_events = Some(id);
        }
    }

    /// Returns the queue's free list.
    pub fn free(&mut self, id: Iq) -> Checked<Option<Eq>> {
        self.firmware_events.take_if(|queue| *queue == id);
        Ok(self
            .queues
            .swap_remove(&id)
            .ok_or_else(|| Refusal::stale(format_args!("ingress queue {id}")))?
            .free_list)
    }

    pub fn check(&self, id: Iq) -> Checked<Iq> {
        self.queues
            .contains_key(&id)
            .then_some(id)
            .ok_or_else(|| Refusal::stale(format_args!("ingress queue {id}")))
    }

    pub fn update(&mut self, id: Iq, gts: Gts) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.ring.give_back(gts.cidxinc);
            queue.armed |= gts.timerreg != sge::NO_ARMING;
            self.wake(id);
        }
    }

    pub fn wake(&mut self, id: Iq) {
        self.busy.insert(id);
    }

    pub fn retry_held(&mut self) {
        self.busy.extend(self.queues.keys());
    }

    /// How many messages wait for `id`, if it can take some with buffers.
    pub fn waiting_for_buffers(&self, id: Iq) -> Option<usize> {
        let queue = self.queues.get(&id).filter(|queue| queue.free_list.is_some())?;
        Some(self.fresh.len() + queue.events.len() + queue.backlog.len())
    }

    pub fn post(&mut self, id: Iq, notice: Notice) {
        self.fresh.push_back((id, notice));
    }

    pub fn notify(&mut self, id: Iq, cq: Iq) {
        if let Some(queue) =
            self.queues.get_mut(&id).filter(|queue| queue.backlog.len() < MAX_WAITING)
        {
            queue.backlog.push_back(Entry::CqNotification(cq));
            self.wake(id);
        }
    }

    pub fn deliver(&mut self, egress: &mut Egress, env: &mut Env) {
        while let Some((id, notice)) = self.fresh.pop_front() {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            if queue.events.len() + queue.replies.len() + queue.backlog.len() >= MAX_WAITING {
                env.gate.violation(
                    ViolationKind::CqOverflow,
                    format_args!("ingress queue {id} is not read: {} is lost", notice.raw.point),
                );
                continue;
            }
            if notice.raw.point.boundary == Boundary::Reply {
                &mut queue.replies
            } else {
                &mut queue.events
            }
            .push(notice);
            queue.cross(env);
            self.busy.insert(id);
        }
        while let Some(id) = self.busy.pop_first() {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            queue.cross(env);
            while queue.write_next(id, egress, env).is_some() {}
            if queue.ring.written > queue.ring.consumed && std::mem::take(&mut queue.armed) {
                self.interrupts.insert(queue.vector);
            }
        }
    }
}

impl Queue {
    fn cross(&mut self, env: &mut Env) {
        while let Some(notice) = self.events.pop(env.gate).or_else(|| self.replies.pop(env.gate)) {
            self.backlog.push_back(Entry::Message(notice));
        }
    }

    fn write_next(&mut self, id: Iq, egress: &mut Egress, env: &mut Env) -> Option<()> {
        let mut entry = vec![0; SLOT];
        let response = match self.backlog.front().filter(|_| self.ring.has_room())? {
            Entry::CqNotification(cq) => {
                Response { r#type: sge::RSP_NOTIFY, len_or_cqid: cq.0, ..Response::zero() }
            }
            Entry::Message(Notice { raw, carrier }) => {
                entry[sge::INLINE]
                    .iter_mut()
                    .zip(&raw.bytes)
                    .for_each(|(place, byte)| *place = *byte);
                let inline = Response {
                    opcode: raw.bytes[0],
                    qid: id,
                    r#type: sge::RSP_INLINE,
                    ..Response::zero()
                };
                let content = match carrier {
                    Carrier::Inline => None,
                    Carrier::Buffer => Some(&raw.bytes),
                    Carrier::With(bytes) => Some(bytes),
                };
                match content.zip(self.free_list) {
                    None => inline,
                    Some((content, list)) => {
                        let buffers =
                            egress.take_buffers(list, content.len().div_ceil(PAGE), env)?;
                        for (address, part) in buffers.into_iter().zip(content.chunks(PAGE)) {
                            env.write(address, part, "a free-list buffer");
                        }
                        Response {
                            r#type: sge::RSP_BUFFER,
                            newbuf: true,
                            len_or_cqid: content.len() as u32,
                            ..inline
                        }
                    }
                }
            }
        };
        self.backlog.pop_front();
        response.store(&mut entry);
        self.ring.write(entry, env);
        Some(())
    }
}
