//! One egress ring in guest memory, and how far the card has read it.

use crate::abi::cpl::{self, SgeEgrUpdate};
use crate::abi::sge::{self, Qstat, SLOT, WrHeader, queue_kind};
use crate::abi::{Eq, Iq, points};
use card::{Checked, Env, Layout, Point, QpId, Refusal, SrqId, within};

const ADDRESS: usize = 8;
const BUFFERS_PER_SLOT: u64 = (SLOT / ADDRESS) as u64;

/// What a ring is for. `updates` is the ingress queue that hears of its progress.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Ethernet {
        updates: Iq,
    },
    Control {
        updates: Iq,
        replies: Iq,
    },
    Offload {
        updates: Iq,
    },
    /// The buffers of this ingress queue.
    FreeList(Iq),
    /// A queue of a QP before its init. Its doorbells are only counted: the ring may be gone already.
    Unbound {
        sending: bool,
    },
    Send(QpId),
    Receive(QpId),
    /// `first` and `count` give its entries in the card's table of receives.
    Shared {
        id: SrqId,
        first: u32,
        count: u32,
    },
    /// The card is never told that a QP is destroyed, so its rings are left alone once it has stopped.
    Retired,
}

impl Kind {
    /// What a doorbell's field `queue` says.
    pub(super) fn code(self) -> u8 {
        match self {
            Kind::Ethernet { .. } => queue_kind::ETH,
            Kind::Control { .. } => queue_kind::CTRL,
            Kind::Offload { .. } => queue_kind::OFLD,
            Kind::FreeList(_) => queue_kind::FL,
            Kind::Send(_) | Kind::Unbound { sending: true } => queue_kind::SQ,
            Kind::Receive(_) | Kind::Unbound { sending: false } => queue_kind::RQ,
            Kind::Shared { .. } => queue_kind::SRQ,
            Kind::Retired => queue_kind::NONE,
        }
    }

    pub(super) fn has_requests(self) -> bool {
        !matches!(self, Kind::FreeList(_) | Kind::Unbound { .. } | Kind::Retired)
    }

    /// The fault point of a request on a ring of this kind.
    pub(super) fn point_of(self, request: &[u8]) -> &'static Point {
        let opcode = request[0];
        let found = match (self, cpl::Request::parse(request)) {
            (Kind::Send(_) | Kind::Receive(_) | Kind::Shared { .. }, _) => {
                Point::find(points::QP_WORK, opcode)
            }
            (_, Some(carried)) if opcode == sge::TP_WR => {
                Point::find(points::REQUESTS, carried.opcode)
            }
            _ => Point::find(points::WORK, opcode),
        };
        found.unwrap_or(&points::UNKNOWN)
    }
}

pub struct Ring {
    pub kind: Kind,
    address: u64,
    pub(super) slots: u32,
    /// Slots announced since the ring was made.
    rung: u64,
    /// Slots copied. A free list counts buffers here.
    fetched: u64,
    /// Slots done with.
    done: u64,
}

impl Ring {
    /// `size` counts the status entry at the end.
    pub fn new(kind: Kind, address: u64, size: u32) -> Checked<Ring> {
        let slots = within("eqsize", size, 2..=u32::MAX)? - 1;
        Ok(Ring { kind, address, slots, rung: 0, fetched: 0, done: 0 })
    }

    fn address_of(&self, slot: u64) -> u64 {
        self.address.wrapping_add(slot % u64::from(self.slots) * SLOT as u64)
    }

    /// A doorbell has announced `count` more slots.
    pub(super) fn announce(&mut self, id: Eq, count: u32) -> Checked {
        let free = u64::from(self.slots) - (self.rung - self.done);
        if u64::from(count) > free {
            return Err(Refusal::overrun(format_args!(
                "{count} more slots on egress queue {id}, which has {free} of {} free",
                self.slots
            )));
        }
        self.rung += u64::from(count);
        Ok(())
    }

    pub(super) fn has_unfetched(&self) -> bool {
        self.fetched < self.rung
    }

    pub(super) fn has_unfinished(&self) -> bool {
        self.done < self.rung
    }

    /// Copies the next request, and returns it with the slots that it took.
    pub(super) fn fetch(&mut self, env: &mut Env) -> Option<(Vec<u8>, u32)> {
        if !self.has_unfetched() {
            return None;
        }
        let mut bytes = vec![0; SLOT];
        let mut readable = env.read(self.address_of(self.fetched), &mut bytes, "an egress ring");
        let len = WrHeader::parse(&bytes)?.len16 * 16;
        // A request that claims more than was announced is cut, and fails as too short.
        let slots = (len.div_ceil(SLOT) as u64).clamp(1, self.rung - self.fetched);
        bytes.resize(slots as usize * SLOT, 0);
        for (slot, part) in (self.fetched..).zip(bytes.chunks_mut(SLOT)).skip(1) {
            readable = readable && env.read(self.address_of(slot), part, "an egress ring");
        }
        bytes.truncate(len.max(WrHeader::SIZE));
        if !readable {
            self.fetched = self.rung;
            self.done = self.rung;
            return None;
        }
        self.fetched += slots;
        Some((bytes, slots as u32))
    }

    /// Frees the slots of a request. Returns the message that tells the driver so, if one is due.
    pub(super) fn finish(
        &mut self,
        qid: Eq,
        request: &[u8],
        slots: u32,
        env: &mut Env,
    ) -> Option<(Iq, SgeEgrUpdate)> {
        self.done += u64::from(slots);
        let drained = !self.has_unfinished();
        let asked = WrHeader::parse(request).is_some_and(|header| header.equiq);
        let (queue, due) = match self.kind {
            Kind::Ethernet { updates } => (updates, asked || drained),
            Kind::Control { updates, .. } | Kind::Offload { updates } => (updates, asked),
            _ => return None,
        };
        let cidx = (self.done % u64::from(self.slots)) as u32;
        // `t4_tx_completion_handler` copies each update there, so a late one would take a written index back.
        let is_ethernet = matches!(self.kind, Kind::Ethernet { .. });
        if (due || drained) && !is_ethernet {
            let status_entry = self.address.wrapping_add(u64::from(self.slots) * SLOT as u64);
            env.write(status_entry, &Qstat { qid, cidx }.to_vec(), "an egress ring's status");
        }
        due.then_some((queue, SgeEgrUpdate { qid, cidx }))
    }

    /// The addresses of the next `count` buffers of a free list, if it has so many.
    pub(super) fn take_buffers(&mut self, count: usize, env: &mut Env) -> Option<Vec<u64>> {
        let wanted = self.fetched..self.fetched + count as u64;
        if wanted.end > self.rung * BUFFERS_PER_SLOT {
            return None;
        }
        self.fetched = wanted.end;
        self.done = wanted.end / BUFFERS_PER_SLOT;
        wanted.map(|buffer| self.read_buffer_address(buffer, env)).collect()
    }

    fn read_buffer_address(&self, buffer: u64, env: &mut Env) -> Option<u64> {
        let slot = self.address_of(buffer / BUFFERS_PER_SLOT);
        let place = slot.wrapping_add(buffer % BUFFERS_PER_SLOT * ADDRESS as u64);
        let mut bytes = [0; ADDRESS];
        if !env.read(place, &mut bytes, "a free list") {
            return None;
        }
        Some(u64::from_be_bytes(bytes) & !sge::BUFFER_FLAGS)
    }
}
