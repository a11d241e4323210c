//! Where a QP's packets and events go.

use super::event::{Arrival, RoceEvent};
use super::packet::Path;
use crate::Env;
use crate::net::Frame;
use crate::verbs::Completion;
use std::collections::VecDeque;

/// Packets that one QP sends in one step, in either role.
pub const SLICE: usize = 64;

/// The packets of all QPs that there have been.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub received: u64,
    pub sent: u64,
    pub bad_crcs: u64,
    pub dropped: u64,
    pub duplicates: u64,
    pub retries: u64,
    pub rnr_naks: u64,
}

#[derive(Default)]
pub struct Outlets {
    pub events: VecDeque<RoceEvent>,
    /// The frames that the node has sent to itself.
    pub looped: VecDeque<Frame>,
    pub counts: Counts,
}

impl Outlets {
    /// A multicast datagram is for the node's own QPs too.
    pub fn send(&mut self, path: &Path, frame: Frame, env: &mut Env) {
        self.counts.sent += 1;
        if path.hop.mac == path.mac {
            return self.looped.push_back(frame);
        }
        if path.hop.mac.is_group() {
            self.looped.push_back(frame.clone());
        }
        env.send(frame);
    }

    pub fn complete(&mut self, completion: Option<Completion>, arrival: Arrival) {
        self.events.extend(completion.map(|completion| RoceEvent::Completion(completion, arrival)));
    }
}
