//! Frames on the cables that have a latency or a rate.

use crate::ids::NodeId;
use crate::spec::LinkSpec;
use firmware::Map;
use firmware::net::Frame;
use firmware::time::Time;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

/// Frames on all cables together. Further ones are lost.
const MAX_FRAMES: usize = 1 << 16;
/// What may wait for its turn on one cable, each way. Further frames are lost.
const QUEUE_BYTES: usize = 1 << 20;
/// A shorter frame is padded to this.
const LEAST_FRAME: usize = 60;
/// A frame's preamble, its FCS and the gap behind it.
const OVERHEAD: usize = 8 + 4 + 12;

/// A frame on the cable of `node`.
pub struct OnCable {
    pub node: NodeId,
    /// It goes to the switch.
    pub sending: bool,
    pub frame: Frame,
}

#[derive(Default)]
pub struct Cables {
    /// By the time at which each reaches the other end, and then in order.
    frames: BTreeMap<(Time, u64), OnCable>,
    serial: u64,
    /// Until when each direction of a cable with a rate is taken.
    busy_until: Map<(NodeId, bool), Time>,
    /// For each node, the frames for which there was no room.
    lost: Map<NodeId, u64>,
}

fn time_for(bytes: usize, rate: NonZeroU64) -> Duration {
    Duration::from_nanos((bytes as u64 * 8 * 1_000_000_000).div_ceil(rate.get()))
}

impl Cables {
    pub fn put(&mut self, link: LinkSpec, entry: OnCable, now: Time) {
        let busy_until = self.busy_until.entry((entry.node, entry.sending)).or_default();
        let is_queue_full =
            link.rate.is_some_and(|rate| busy_until.since(now) > time_for(QUEUE_BYTES, rate));
        if is_queue_full || self.frames.len() >= MAX_FRAMES {
            *self.lost.entry(entry.node).or_default() += 1;
            return;
        }
        let bytes = entry.frame.size().max(LEAST_FRAME) + OVERHEAD;
        let span = link.rate.map_or(Duration::ZERO, |rate| time_for(bytes, rate));
        *busy_until = now.max(*busy_until) + span;
        self.serial += 1;
        self.frames.insert((*busy_until + link.latency, self.serial), entry);
    }

    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.frames.first_key_value().map(|(key, _)| key.0)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<OnCable> {
        Some(self.frames.first_entry().filter(|entry| entry.key().0 <= now)?.remove())
    }

    /// How many frames the cable of `node` had no room for.
    pub fn lost(&self, node: NodeId) -> Option<u64> {
        self.lost.get(&node).copied()
    }
}
