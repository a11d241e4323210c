//! A driver that a fault has kept waiting until it timed out. It cannot free what it has made.

use super::World;
use crate::ids::NodeId;
use crate::station::Body;

impl World {
    /// What has kept the node's driver from an answer for longer than it waits, if that is still in force.
    pub(super) fn cause_of_time_out(&self, node: NodeId) -> Option<String> {
        let station = &self.stations[node];
        let Body::Slot(slot) = &station.body else { return None };
        let time_out = slot.card.driver_time_out().filter(|at| *at <= self.now())?;
        let mut holds = self.holds_inside(node);
        let cause = if let Some(hold) = holds.find(|hold| hold.since < time_out) {
            format!("fault {} held `{}`", hold.rule + 1, hold.what)
        } else if station.stalled && station.stalled_since < time_out {
            "its firmware was stalled".into()
        } else {
            let dropped = self.gates.dropped.get(&node).filter(|first| first.at < time_out)?;
            format!("fault {} dropped `{}`", dropped.rule + 1, dropped.point)
        };
        Some(format!("{cause}, and the driver timed out"))
    }

    /// Remembers a time-out. This comes before anything that could end its cause or the driver's wait.
    #[inline(always)]
    pub(super) fn notice_time_out(&mut self, node: NodeId) {
        if !self.gates.rules.is_empty()
            && !self.gates.timed_out.contains_key(&node)
            && let Some(cause) = self.cause_of_time_out(node)
        {
            self.gates.timed_out.insert(node, cause);
        }
    }
}
