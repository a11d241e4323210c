//! The numbers by which the driver names what it has made.

use super::abi::Mq;
use card::{Map, QpId};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// The indices of CQs, SQs and RQs. There are more than the card can have of those.
const QUEUE_INDICES: RangeInclusive<u32> = 3..=32767;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Send,
    Receive,
}

/// Whose a queue index is.
#[derive(Clone, Copy)]
pub enum Owner {
    Cq,
    Qp(QpId, Side),
}

#[derive(Default)]
pub struct Numbers {
    /// Those of QPs, CQs and listeners.
    handles: BTreeSet<u32>,
    last_handle: u32,
    queues: Map<Mq, Owner>,
    last_queue: Mq,
}

impl Numbers {
    /// Handles are not reused while the counter lasts, so that a stale one is noticed.
    pub fn new_handle(&mut self) -> u32 {
        loop {
            self.last_handle = self.last_handle.checked_add(1).unwrap_or(1);
            if self.handles.insert(self.last_handle) {
                return self.last_handle;
            }
        }
    }

    pub fn free_handle(&mut self, handle: u32) {
        self.handles.remove(&handle);
    }

    /// Indices go round, so that a late hint or doorbell does not reach a newer queue.
    pub fn new_queue(&mut self, owner: Owner) -> Mq {
        loop {
            self.last_queue.0 += 1;
            if !QUEUE_INDICES.contains(&self.last_queue.0) {
                self.last_queue = Mq(*QUEUE_INDICES.start());
            }
            if !self.queues.contains_key(&self.last_queue) {
                self.queues.insert(self.last_queue, owner);
                return self.last_queue;
            }
        }
    }

    pub fn free_queue(&mut self, index: Mq) {
        self.queues.swap_remove(&index);
    }

    /// The SQ or RQ that has this index.
    pub fn work_queue(&self, index: Mq) -> Option<(QpId, Side)> {
        match self.queues.get(&index)? {
            Owner::Qp(id, side) => Some((*id, *side)),
            Owner::Cq => None,
        }
    }
}
