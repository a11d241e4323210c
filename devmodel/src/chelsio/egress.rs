//! Egress queues: doorbells in the order of their arrival, and the requests that they announce.

use super::T5;
use super::abi::limits::{EGRESS_QUEUES, RDMA_QUEUES};
use super::abi::sge::{self, Doorbell, Qstat, SLOT, WrHeader};
use super::abi::{Eq, Iq, cpl, points, ri};
use super::ingress::Notice;
use super::ledger::Origin;
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::gate::{Lane, Point, Raw, ViolationKind};
use firmware::layout::Layout;
use firmware::{Env, Map, QpId, SrqId, message_in_field};
use std::collections::{BTreeSet, VecDeque};

/// Requests fetched in one step.
const SLICE: usize = 64;
const MAX_DOORBELLS: usize = 1 << 16;
const ADDRESS: usize = 8;
const BUFFERS_PER_SLOT: u32 = (SLOT / ADDRESS) as u32;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Each names the ingress queue that hears of its progress.
    Ethernet(Iq),
    Control {
        updates: Iq,
        replies: Iq,
    },
    Offload(Iq),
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
    /// Its place in [`sge::QUEUE_KINDS`].
    fn code(kind: Option<Kind>) -> u8 {
        match kind {
            Some(Kind::Ethernet(_)) => 0,
            Some(Kind::Control { .. }) => 1,
            Some(Kind::Offload(_)) => 2,
            Some(Kind::FreeList(_)) => 3,
            Some(Kind::Send(_) | Kind::Unbound { sending: true }) => 4,
            Some(Kind::Receive(_) | Kind::Unbound { sending: false }) => 5,
            Some(Kind::Shared { .. }) => 6,
            Some(Kind::Retired) | None => 7,
        }
    }
}

struct Command {
    raw: Raw,
    slots: u32,
}
message_in_field!(Command, raw);

pub struct Ring {
    pub kind: Kind,
    address: u64,
    pub slots: u32,
    /// Slots announced, copied and done with, since the ring was made. A free list counts buffers in the last two.
    rung: u64,
    fetched: u64,
    done: u64,
    /// Requests done with.
    pub requests: u64,
    /// Bytes seen of the current write-combined doorbell.
    combined: usize,
    commands: Lane<Command>,
    /// A fault has held a request, so others may have passed it.
    was_held: bool,
}

impl Ring {
    /// `size` counts the status entry at the end.
    pub fn new(kind: Kind, address: u64, size: u32) -> Checked<Ring> {
        let slots = within("eqsize", size, 2..=u32::MAX)? - 1;
        Ok(Ring {
            kind,
            address,
            slots,
            rung: 0,
            fetched: 0,
            done: 0,
            requests: 0,
            combined: 0,
            commands: Lane::default(),
            was_held: false,
        })
    }

    fn address_of(&self, slot: u64) -> u64 {
        self.address.wrapping_add(slot % u64::from(self.slots) * SLOT as u64)
    }

    /// Copies the next request, if all of it was announced.
    fn fetch(&mut self, env: &mut Env) -> Option<(Vec<u8>, u32)> {
        let available = self.rung.checked_sub(self.fetched).filter(|&slots| slots > 0)?;
        let mut bytes = vec![0; SLOT];
        let mut readable = env.read(self.address_of(self.fetched), &mut bytes, "an egress ring");
        let len = WrHeader::parse(&bytes)?.len16 * 16;
        // A request that claims more than was announced is cut, and fails as too short.
        let slots = (len.div_ceil(SLOT) as u64).clamp(1, available);
        bytes.resize(slots as usize * SLOT, 0);
        for (slot, part) in (self.fetched..).zip(bytes.chunks_mut(SLOT)).skip(1) {
            readable = readable && env.read(self.address_of(slot), part, "an egress ring");
        }
        bytes.truncate(len.max(WrHeader::SIZE));
        if !readable {
            (self.fetched, self.done) = (self.rung, self.rung);
            return None;
        }
        self.fetched += slots;
        Some((bytes, slots as u32))
    }
}

#[derive(Default)]
pub struct Egress {
    rings: Map<Eq, Ring>,
    doorbells: Lane<Raw>,
    /// Rings to fetch from before the next doorbell is looked at.
    active: VecDeque<Eq>,
    held: BTreeSet<Eq>,
    sliced: bool,
}

impl Egress {
    pub fn allocate(&mut self, ring: Ring) -> Option<Eq> {
        let id = EGRESS_QUEUES.map(Eq).find(|id| !self.rings.contains_key(id))?;
        self.insert(id, ring);
        Some(id)
    }

    pub fn insert(&mut self, id: Eq, ring: Ring) {
        self.rings.insert(id, ring);
    }

    pub fn remove(&mut self, id: Eq) -> Option<Ring> {
        self.rings.swap_remove(&id)
    }

    pub fn get(&self, id: Eq) -> Option<&Ring> {
        self.rings.get(&id)
    }

    /// Gives a QP's ring its purpose, or takes it away.
    pub fn rebind(&mut self, id: Eq, kind: Kind) {
        if let Some(ring) = self.rings.get_mut(&id) {
            (ring.kind, ring.commands) = (kind, Lane::default());
            self.active.push_front(id);
        }
    }

    pub fn has_offload_rings(&self) -> bool {
        self.rings.values().any(|ring| matches!(ring.kind, Kind::Offload(_)))
    }

    pub fn drop_rdma_rings(&mut self) {
        self.rings.retain(|id, _| !RDMA_QUEUES.contains(&id.0));
    }

    pub fn set_reply_queue(&mut self, id: Eq, queue: Iq) -> Checked {
        match self.rings.get_mut(&id) {
            Some(Ring { kind: Kind::Control { replies, .. }, .. }) => *replies = queue,
            _ => return Err(Refusal::stale(format_args!("control queue {id}"))),
        }
        Ok(())
    }

    pub fn ring(&mut self, qid: Eq, pidx: u32, env: &mut Env) {
        if self.doorbells.len() >= MAX_DOORBELLS {
            return env.gate.violation(
                ViolationKind::DoorbellOverrun,
                format_args!("doorbell: {MAX_DOORBELLS} are waiting already"),
            );
        }
        let queue = Kind::code(self.get(qid).map(|ring| ring.kind));
        self.doorbells.push(Raw::new(&points::DOORBELL, Doorbell { queue, qid, pidx }.to_vec()));
    }

    /// A copy of a request of one slot, in pieces. The request is in the ring too, so the first piece rings.
    pub fn write_combined(&mut self, id: Eq, len: usize, env: &mut Env) {
        let before = self.get(id).map_or(0, |ring| ring.combined);
        if let Some(ring) = self.rings.get_mut(&id) {
            ring.combined = (before + len) % SLOT;
        }
        if before == 0 {
            self.ring(id, 1, env);
        }
    }

    /// The addresses of the next `count` buffers of a free list, if it has so many.
    pub fn take_buffers(&mut self, id: Eq, count: usize, env: &mut Env) -> Option<Vec<u64>> {
        let per_slot = u64::from(BUFFERS_PER_SLOT);
        let list = self
            .rings
            .get_mut(&id)
            .filter(|list| list.fetched + count as u64 <= list.rung * per_slot)?;
        let first = list.fetched;
        list.fetched += count as u64;
        list.done = list.fetched / per_slot;
        let read = |buffer: u64| {
            let mut bytes = [0; ADDRESS];
            let address =
                list.address_of(buffer / per_slot).wrapping_add(buffer % per_slot * ADDRESS as u64);
            env.read(address, &mut bytes, "a free list")
                .then(|| u64::from_be_bytes(bytes) & !sge::BUFFER_FLAGS)
        };
        (first..list.fetched).map(read).collect()
    }

    pub fn has_work(&self) -> bool {
        self.sliced
    }

    pub fn retry_held(&mut self) {
        self.active.extend(std::mem::take(&mut self.held));
    }
}

fn point_of(kind: Kind, bytes: &[u8]) -> &'static Point {
    let found = match (kind, cpl::Request::parse(bytes)) {
        (Kind::Send(_) | Kind::Receive(_) | Kind::Shared { .. }, _) => {
            crate::find(points::QP_WORK, bytes[0])
        }
        (_, Some(request)) if bytes[0] == sge::TP_WR => {
            crate::find(points::REQUESTS, request.opcode)
        }
        _ => crate::find(points::WORK, bytes[0]),
    };
    found.unwrap_or(&points::UNKNOWN)
}

impl T5 {
    pub(super) fn serve_rings(&mut self, env: &mut Env) {
        self.egress.sliced = false;
        for _ in 0..SLICE {
            if let Some(&id) = self.egress.active.front() {
                if !self.serve_one(id, env) {
                    // Serving can put other rings in front.
                    let place = self.egress.active.iter().position(|active| *active == id);
                    place.map(|place| self.egress.active.remove(place));
                }
            } else if let Some(doorbell) = self.egress.doorbells.pop(env.gate) {
                if let Err(refusal) = self.answer(&doorbell.bytes) {
                    refusal.report(doorbell.point, env.gate);
                }
            } else {
                return;
            }
        }
        self.egress.sliced = true;
    }

    fn answer(&mut self, bytes: &[u8]) -> Checked {
        let Doorbell { qid, pidx, .. } = parse(bytes)?;
        let ring = self
            .egress
            .rings
            .get_mut(&qid)
            .ok_or_else(|| Refusal::stale(format_args!("egress queue {qid}")))?;
        let free = u64::from(ring.slots) - (ring.rung - ring.done);
        match ring.kind {
            Kind::Retired => return Ok(()),
            _ if u64::from(pidx) > free => {
                let why = format!(
                    "{pidx} more slots on egress queue {qid}, which has {free} of {} free",
                    ring.slots
                );
                return Err(Refusal::overrun(why));
            }
            Kind::FreeList(queue) => self.ingress.wake(queue),
            _ => self.egress.active.push_back(qid),
        }
        ring.rung += u64::from(pidx);
        Ok(())
    }

    /// Copies one request of a ring and carries one out. False if there is no more to do.
    fn serve_one(&mut self, id: Eq, env: &mut Env) -> bool {
        let Some(ring) = self.egress.rings.get_mut(&id) else { return false };
        let kind = ring.kind;
        if matches!(kind, Kind::FreeList(_) | Kind::Unbound { .. } | Kind::Retired) {
            return false;
        }
        if let Some((bytes, slots)) = ring.fetch(env) {
            let conn = match kind {
                Kind::Send(qp) | Kind::Receive(qp) => self.qps.get(&qp).map(|qp| qp.conn),
                _ => self.connections.addressed_by(&bytes),
            };
            ring.commands
                .push(Command { raw: Raw::new(point_of(kind, &bytes), bytes).on(conn), slots });
        }
        let Some((Command { raw, slots }, verdict)) = ring.commands.cross(env.gate) else {
            if !ring.commands.is_empty() {
                ring.was_held = true;
                self.egress.held.insert(id);
            }
            return ring.fetched < ring.rung;
        };
        ring.done += u64::from(slots);
        ring.requests += 1;
        let more = ring.done < ring.rung;
        let late = std::mem::take(&mut ring.was_held);
        ring.was_held = late && more;
        self.report_progress(id, more, &raw.bytes, env);
        if verdict == firmware::gate::Decision::Pass
            && let Err(refusal) = self.carry_out(id, kind, &raw.bytes, env)
            && (!late || refusal.kind == ViolationKind::BadRequest)
        {
            refusal.report(raw.point, env.gate);
        }
        more
    }

    fn report_progress(&mut self, qid: Eq, more: bool, request: &[u8], env: &mut Env) {
        let ring = &self.egress.rings[&qid];
        let wanted = WrHeader::parse(request).is_some_and(|header| header.equiq);
        let (queue, update) = match ring.kind {
            Kind::Ethernet(queue) => (queue, wanted || !more),
            Kind::Control { updates: queue, .. } | Kind::Offload(queue) => (queue, wanted),
            _ => return,
        };
        let cidx = (ring.done % u64::from(ring.slots)) as u32;
        if update || !more {
            let status_entry = ring.address.wrapping_add(u64::from(ring.slots) * SLOT as u64);
            env.write(status_entry, &Qstat { qid, cidx }.to_vec(), "an egress ring's status");
        }
        if update {
            self.ingress
                .post(queue, Notice::event(cpl::SGE_EGR_UPDATE, cpl::SgeEgrUpdate { qid, cidx }));
        }
    }

    fn carry_out(&mut self, id: Eq, kind: Kind, bytes: &[u8], env: &mut Env) -> Checked {
        let replies = match kind {
            Kind::Ethernet(_) => return self.transmit_ethernet(bytes, env),
            Kind::Send(qp) => return self.post_send(qp, bytes, env),
            Kind::Receive(_) | Kind::Shared { .. } => return self.post_receive(id, kind, bytes),
            Kind::Control { replies, .. } | Kind::Offload(replies) => replies,
            Kind::FreeList(_) | Kind::Unbound { .. } | Kind::Retired => return Ok(()),
        };
        // What was posted or has completed earlier must not be overtaken by a teardown.
        self.run_engine(env);
        let header: WrHeader = parse(bytes)?;
        let origin = Origin { point: point_of(kind, bytes), time: env.now };
        match header.opcode {
            sge::TP_WR => self.request(bytes, origin, env),
            sge::FLOWC_WR => self.flow_ready(header.flowid),
            sge::OFLD_TX_DATA_WR => self.send_stream(bytes),
            sge::ULPTX_WR => {
                let result = self.write_memory(bytes, origin, env);
                self.reply(replies, header, &result, &[]);
                result
            }
            ri::RES_WR => self.change_resources(replies, header, bytes, origin),
            ri::INIT_WR => self.change_qp(replies, header, bytes, origin, env),
            opcode => Err(Refusal::bad(format_args!("the card has no work request {opcode:#x}"))),
        }
    }
}
