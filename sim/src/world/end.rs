//! Actions that last, and their ends.

use super::World;
use super::act::change;
use crate::faults::{Action, NoEffect};
use crate::gate::{Lasting, Until};
use crate::ids::NodeId;
use crate::io::Outside;
use crate::trace::EventKind;

impl World {
    /// Does a rule's `link-down` or `stall`. Where several overlap, that lasts until the last has ended.
    pub(super) fn stop(&mut self, index: usize) -> Result<(), NoEffect> {
        let spec = self.gates.rules[index].spec.clone();
        let effect = if spec.action == Action::LinkDown {
            self.set_link(spec.node, false)
        } else {
            let station = &mut self.stations[spec.node];
            change(&mut station.stalled, true, NoEffect::Stalled)
                .map(|()| station.stalled_since = self.gates.now)
        };
        if !self.gates.is_lasting(spec.node, &spec.action) {
            effect?;
        }
        if spec.end.is_none() {
            self.gates.cancel_ends(spec.node, &spec.action);
        }
        self.gates.begin(index, Vec::new());
        Ok(())
    }

    pub(super) fn link_up(&mut self, node: NodeId) -> Result<(), NoEffect> {
        self.gates.cancel_ends(node, &Action::LinkDown);
        self.gates.release_all(|hold| hold.node == node && hold.until == Until::LinkUp);
        self.set_link(node, true)
    }

    pub(super) fn resume(&mut self, node: NodeId) -> Result<(), NoEffect> {
        self.notice_time_out(node);
        self.gates.cancel_ends(node, &Action::Stall);
        self.gates.release_all(|hold| hold.node == node && hold.until == Until::Resume);
        change(&mut self.stations[node].stalled, false, NoEffect::NotStalled)
    }

    /// Undoes an entry of the gate's `lasting`, unless something else has.
    pub(super) fn end(&mut self, id: u64, outside: &mut dyn Outside) {
        let Some(Lasting { rule, muted }) = self.gates.lasting.remove(&id) else { return };
        let spec = self.gates.rules[rule].spec.clone();
        let node = spec.node;
        let kind = || EventKind::End { fault: rule + 1, action: spec.action.name() };
        self.gates.trace.add(self.gates.now, Some(node), None, kind);
        match spec.action {
            Action::Drop => self.gates.rules[rule].has_ended = true,
            Action::LinkDown | Action::Stall if self.gates.is_lasting(node, &spec.action) => {}
            Action::LinkDown => _ = self.link_up(node),
            Action::Stall => _ = self.resume(node),
            _ => {
                self.gates.release_all(|hold| hold.rule == rule && hold.until == Until::End);
                self.step(node, outside, |station, env| {
                    let Some(node) = station.node() else { return };
                    muted.into_iter().for_each(|conn| node.transport().unmute(conn, env));
                });
            }
        }
        self.retry(node);
    }
}
