//! What a guest does to its card over PCI.

use super::World;
use crate::gate::{Excused, Flows, Job};
use crate::ids::NodeId;
use crate::io::{Output, Outside};
use crate::station::Station;
use crate::trace::EventKind;
use pci::{Interrupt, Space};

impl World {
    pub(super) fn read(
        &mut self,
        node: NodeId,
        space: Space,
        offset: u64,
        len: usize,
        outside: &mut dyn Outside,
    ) {
        let bytes = self.step(node, outside, |station, _| {
            let vanished = station.vanished;
            let slot = station.slot().filter(|slot| {
                len <= 1 << 16 && slot.model.function.contains(space, offset, len)
            })?;
            let mut bytes = vec![0xff; len];
            match space {
                _ if vanished => {}
                Space::Config => slot.config.read(offset, &mut bytes),
                Space::Bar(bar) => slot.card.read(bar, offset, &mut bytes),
            }
            Some(bytes)
        });
        outside.output(self.gates.now, Output::Read(&bytes.unwrap_or_default()));
    }

    pub(super) fn write(
        &mut self,
        node: NodeId,
        space: Space,
        offset: u64,
        bytes: &[u8],
        outside: &mut dyn Outside,
    ) {
        let resets = self.step(node, outside, |station, env| {
            let present = !station.vanished;
            let slot = station.slot().filter(|slot| {
                present && slot.model.function.contains(space, offset, bytes.len())
            })?;
            let Space::Bar(bar) = space else { return Some(slot.write_config(offset, bytes)) };
            slot.used = true;
            slot.card.write(bar, offset, bytes, env);
            None
        });
        if resets == Some(true) {
            self.reset(node, outside);
        } else if space == Space::Config {
            self.review_excuse(node);
        } else {
            self.follow_own_reset(node, outside);
        }
        self.wake(node);
    }

    /// If a card has reset itself, faults let go of what they hold inside its host.
    fn follow_own_reset(&mut self, node: NodeId, outside: &mut dyn Outside) {
        let Some(slot) = self.stations[node].slot() else { return };
        let Some(reset) = slot.card.take_reset() else { return };
        slot.crashed &= !reset.revives;
        let holds = self.gates.holds.iter();
        let inside =
            holds.filter(|(id, hold)| hold.node == node && !self.held_frames.contains_key(id));
        self.gates.jobs.extend(inside.map(|(id, _)| Job::Release(*id)));
        self.run_jobs(outside);
    }

    pub(super) fn set_memory_shared(&mut self, node: NodeId, shared: bool) {
        self.stations[node].memory_shared = shared;
        self.review_excuse(node);
    }

    /// Tells the gate whether the node's driver is to blame for what its card finds from now on.
    fn review_excuse(&mut self, node: NodeId) {
        let Some(excuse) = self.stations[node].excuse() else {
            self.gates.excused.remove(&node);
            return;
        };
        if self.gates.excused.get(&node).is_none_or(|old| old.excuse != excuse) {
            self.gates.excused.insert(node, Excused { excuse, count: 0 });
        }
    }

    /// The card is as new. Its cable stays as it was.
    pub(super) fn reset(&mut self, node: NodeId, outside: &mut dyn Outside) {
        let Some(slot) = self.stations[node].slot() else { return };
        slot.reset_config();
        let used = slot.used;
        self.review_excuse(node);
        if used {
            let station = &mut self.stations[node];
            station.body = Station::new(&self.spec, node, None).body;
            self.gates.flows[node] = Flows::default();
            station.stalled = false;
            station.vanished = false;
            let up = !station.link_down;
            if let Some(slot) = station.slot() {
                slot.set_link(up)
            }
            self.gates.holds.retain(|_, hold| hold.node != node);
            self.gates.dropped.remove(&node);
            self.gates.timed_out.remove(&node);
            self.gates
                .trace
                .add(self.gates.now, Some(node), None, || EventKind::State("reset".into()));
            outside.output(
                self.gates.now,
                Output::Interrupt { node, interrupt: Interrupt::Intx(false) },
            );
            self.wake(node);
        }
    }
}
