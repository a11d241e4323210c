//! Egress queues: doorbells in the order of their arrival, and the requests that they announce.

use super::awaited::Awaited;
use super::ring::{Kind, Ring};
use crate::abi::cpl::SgeEgrUpdate;
use crate::abi::limits::{EGRESS_QUEUES, RDMA_QUEUES};
use crate::abi::sge::{Doorbell, SLOT, queue_kind};
use crate::abi::{Eq, Iq, points};
use card::{Checked, ConnId, Env, Lane, Layout, Map, Raw, Refusal, message_in_field, parse};
use std::collections::{BTreeSet, VecDeque};

const MAX_DOORBELLS: usize = 1 << 16;

/// A work request that has passed the gate.
pub struct Request {
    pub raw: Raw,
    /// Its ring, what that is for, and how many slots it has.
    pub ring: Eq,
    pub kind: Kind,
    pub ring_slots: u32,
    /// How many requests the ring has had before.
    pub serial: u64,
}

/// What [`Egress::serve`] has done.
pub(super) enum Served {
    Idle,
    Busy,
    /// The free list of this ingress queue has grown.
    Buffers(Iq),
    /// A request has left its ring. The gate may have dropped it.
    Request {
        request: Option<Request>,
        progress: Option<(Iq, SgeEgrUpdate)>,
    },
}

/// A request between its ring and the gate.
struct Fetched {
    raw: Raw,
    slots: u32,
}
message_in_field!(Fetched, raw);

struct Queue {
    ring: Ring,
    fetched: Lane<Fetched>,
    /// Requests done with.
    served: u64,
    /// Bytes seen of the current write-combined doorbell.
    combined: usize,
}

#[derive(Default)]
pub struct Egress {
    queues: Map<Eq, Queue>,
    doorbells: Lane<Raw>,
    /// Rings to fetch from before the next doorbell is looked at.
    active: VecDeque<Eq>,
    /// Rings with a request at the gate.
    held: BTreeSet<Eq>,
    pub awaited: Awaited,
}

fn stale(id: Eq) -> Refusal {
    Refusal::stale(format_args!("egress queue {id}"))
}

impl Egress {
    /// Adds a ring whose id is the firmware's to choose.
    pub fn allocate(&mut self, ring: Ring) -> Option<Eq> {
        let id = EGRESS_QUEUES.map(Eq).find(|id| !self.queues.contains_key(id))?;
        self.insert(id, ring);
        Some(id)
    }

    /// Replaces any ring of that id.
    pub fn insert(&mut self, id: Eq, ring: Ring) {
        let queue = Queue { ring, fetched: Lane::default(), served: 0, combined: 0 };
        self.queues.insert(id, queue);
    }

    /// Returns what the ring was for.
    pub fn remove(&mut self, id: Eq) -> Checked<Kind> {
        let queue = self.queues.swap_remove(&id).ok_or_else(|| stale(id))?;
        Ok(queue.ring.kind)
    }

    pub fn kind(&self, id: Eq) -> Option<Kind> {
        self.queues.get(&id).map(|queue| queue.ring.kind)
    }

    /// Refuses all but a send or a receive queue that no QP has used yet.
    pub fn check_unbound(&self, id: Eq, for_sending: bool) -> Checked<Eq> {
        match self.kind(id) {
            Some(Kind::Unbound { sending }) if sending == for_sending => Ok(id),
            _ => Err(stale(id)),
        }
    }

    /// Gives a QP's ring its purpose, or takes it away.
    pub fn rebind(&mut self, id: Eq, kind: Kind) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.ring.kind = kind;
            queue.fetched = Lane::default();
            self.active.push_front(id);
        }
    }

    /// They exist for as long as the RDMA driver is loaded.
    pub fn has_offload_rings(&self) -> bool {
        self.queues.values().any(|queue| matches!(queue.ring.kind, Kind::Offload { .. }))
    }

    pub fn drop_rdma_rings(&mut self) {
        self.queues.retain(|id, _| !RDMA_QUEUES.contains(&id.0));
    }

    pub fn set_reply_queue(&mut self, id: Eq, to: Iq) -> Checked {
        match self.queues.get_mut(&id).map(|queue| &mut queue.ring.kind) {
            Some(Kind::Control { replies, .. }) => *replies = to,
            _ => return Err(Refusal::stale(format_args!("control queue {id}"))),
        }
        Ok(())
    }

    /// A doorbell announces `pidx` more slots.
    pub fn ring(&mut self, qid: Eq, pidx: u32, env: &mut Env) {
        if self.doorbells.len() >= MAX_DOORBELLS {
            let text = format_args!("{MAX_DOORBELLS} are waiting already");
            return Refusal::overrun(text).report("doorbell", env);
        }
        let kind = self.kind(qid);
        if let Some(kind) = kind {
            self.awaited.doorbell_rung(kind, env.now);
        }
        let queue = kind.map_or(queue_kind::NONE, Kind::code);
        self.doorbells.push(Raw::new(&points::DOORBELL, Doorbell { queue, qid, pidx }.to_vec()));
    }

    /// A copy of a request of one slot, in pieces. The request is in the ring too, so the first piece rings.
    pub fn write_combined(&mut self, id: Eq, len: usize, env: &mut Env) {
        let mut is_first = true;
        if let Some(queue) = self.queues.get_mut(&id) {
            is_first = queue.combined == 0;
            queue.combined = (queue.combined + len) % SLOT;
        }
        if is_first {
            self.ring(id, 1, env);
        }
    }

    /// The addresses of the next `count` buffers of a free list, if it has so many.
    pub(super) fn take_buffers(&mut self, id: Eq, count: usize, env: &mut Env) -> Option<Vec<u64>> {
        self.queues.get_mut(&id)?.ring.take_buffers(count, env)
    }

    pub(super) fn retry_held(&mut self) {
        self.active.extend(std::mem::take(&mut self.held));
    }

    pub(super) fn serve(
        &mut self,
        conn_of: impl Fn(Kind, &[u8]) -> Option<ConnId>,
        env: &mut Env,
    ) -> Served {
        if let Some(id) = self.active.pop_front() {
            return self.serve_ring(id, conn_of, env);
        }
        let Some(doorbell) = self.doorbells.pop(env) else { return Served::Idle };
        self.answer(&doorbell.bytes).unwrap_or_else(|refusal| {
            refusal.report(doorbell.point, env);
            Served::Busy
        })
    }

    fn answer(&mut self, doorbell: &[u8]) -> Checked<Served> {
        let Doorbell { qid, pidx, .. } = parse(doorbell)?;
        let ring = &mut self.queues.get_mut(&qid).ok_or_else(|| stale(qid))?.ring;
        self.awaited.doorbell_passed(ring.kind);
        if matches!(ring.kind, Kind::Retired) {
            return Ok(Served::Busy);
        }
        ring.announce(qid, pidx)?;
        if let Kind::FreeList(queue) = ring.kind {
            return Ok(Served::Buffers(queue));
        }
        self.active.push_back(qid);
        Ok(Served::Busy)
    }

    /// Copies one request of a ring, and takes one from the gate. The ring stays first while it has more.
    fn serve_ring(
        &mut self,
        id: Eq,
        conn_of: impl Fn(Kind, &[u8]) -> Option<ConnId>,
        env: &mut Env,
    ) -> Served {
        let Some(queue) = self.queues.get_mut(&id) else { return Served::Busy };
        let kind = queue.ring.kind;
        if !kind.has_requests() {
            return Served::Busy;
        }
        if let Some((bytes, slots)) = queue.ring.fetch(env) {
            let conn = conn_of(kind, &bytes);
            let raw = Raw::new(kind.point_of(&bytes), bytes).on(conn);
            self.awaited.fetched(kind, &raw, env);
            queue.fetched.push(Fetched { raw, slots });
        }
        let Some((Fetched { raw, slots }, passes)) = queue.fetched.take(env) else {
            if !queue.fetched.is_empty() {
                self.held.insert(id);
            }
            if queue.ring.has_unfetched() {
                self.active.push_front(id);
            }
            return Served::Busy;
        };
        let progress = queue.ring.finish(id, &raw.bytes, slots, env);
        if queue.ring.has_unfinished() {
            self.active.push_front(id);
        }
        let request =
            Request { raw, ring: id, kind, ring_slots: queue.ring.slots, serial: queue.served };
        queue.served += 1;
        Served::Request { request: passes.then_some(request), progress }
    }
}
