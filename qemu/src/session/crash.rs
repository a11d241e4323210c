//! Guests that die or reboot in mid-run.

use super::guest::{Fate, Guest, Life, Request};
use super::{Exit, Phase, Session};
use crate::machine::{Channel, Plan, Purpose, Ram};
use crate::snapshot::Snapshot;
use error::Result;
use setup::agent::Stage;

/// What a guest starts from again.
pub struct Spare {
    pub plan: Plan,
    /// From before its driver's load. Without one it boots.
    pub snapshot: Option<Snapshot>,
}

impl Session {
    /// Notes it for [`Session::carry_out_fates`]. From now on the guest's script has no say.
    pub(super) fn doom(&mut self, node: usize, fate: Fate) {
        for guest in &mut self.guests {
            if guest.spec.node == node && guest.life == Life::Running {
                guest.life = Life::Doomed(fate);
            }
        }
    }

    /// For the action `reboot`, which a port on a TAP interface could not undo.
    pub(super) fn doom_to_reboot(&mut self, node: usize) {
        if self.nodes[node].kernel.is_none() {
            let name = &self.live.world.spec().nodes[node].name;
            self.broken.get_or_insert(format!("node `{name}` has no guest for `reboot`"));
        }
        self.doom(node, Fate::Reboot);
    }

    /// Call it between two turns of the loop.
    pub(super) fn carry_out_fates(&mut self) -> Result<()> {
        for index in 0..self.guests.len() {
            let Life::Doomed(fate) = self.guests[index].life else { continue };
            self.guests[index].life = Life::Dying;
            // Before the files are collected, as the kernel goes on writing meanwhile.
            let disk = self.guests[index].machine.ram.part(self.spares[index].plan.disk())?;
            self.collect_from(index, "freeze");
            self.stop(index);
            let node = self.guests[index].spec.node;
            if fate == Fate::Reboot && self.phase != Phase::Aftermath {
                self.restart(index, &disk)?;
            } else {
                self.ended(node, Exit::Killed);
            }
        }
        Ok(())
    }

    /// Ends a guest's QEMU. Its card is then as new, and has said no farewell.
    fn stop(&mut self, index: usize) {
        let _ = self.guests[index].machine.stop();
        self.drain(index);
        let guest = &mut self.guests[index];
        guest.machine.unwatch_all(&mut self.live);
        guest.note_stopped();
        self.live.remove_guest(guest.spec.node);
    }

    /// Starts a guest that has been stopped. It comes up while the run goes on.
    fn restart(&mut self, index: usize, disk: &Ram) -> Result<()> {
        let Spare { plan, snapshot } = &self.spares[index];
        let machine = plan.start(snapshot.is_none(), Purpose::Run, &mut self.live)?;
        let mut guest = Guest::new(plan, machine);
        if let Some(snapshot) = snapshot {
            // No stand-in answers QEMU: what it writes is all that the card had had by then.
            snapshot.restore(&mut guest.machine, &mut self.live)?;
            guest.window = Some(snapshot.window().clone());
        }
        disk.copy_to(&guest.machine.ram, plan.disk())?;
        guest.allowance = self.guests[index].allowance;
        let transcript = snapshot.as_ref().map(|snapshot| snapshot.transcript().clone());
        self.guests[index] = guest;

        let outcome = &mut self.nodes[self.guests[index].spec.node];
        outcome.reboots += 1;
        if outcome.exit.take().is_some() {
            self.running += 1;
        }
        if let Some(transcript) = transcript {
            self.recall(index, &transcript);
            self.guests[index].machine.send(Channel::Monitor, b"{\"execute\":\"cont\"}\n");
            self.set_date(index);
        }
        self.guests[index].goal = Some(Stage::Ready);
        self.go_on(index);
        Ok(())
    }

    /// A guest that came up late learns what it has missed, and starts its script.
    pub(super) fn catch_up(&mut self, index: usize) {
        let guest = &mut self.guests[index];
        for mark in &self.marks {
            guest.machine.tell(&format!("mark {mark}"));
        }
        let outcome = &self.nodes[guest.spec.node];
        if self.phase != Phase::Scripts || outcome.exit.is_some() {
            return;
        }
        if guest.spec.wait_for_device && !outcome.problems.is_empty() {
            let why = self.explain_problems(index);
            self.broken.get_or_insert(why);
        } else {
            self.start_script(index);
        }
    }

    /// Unless the guest is still on its way up.
    pub(super) fn start_script(&mut self, index: usize) {
        let guest = &mut self.guests[index];
        if guest.life == Life::Running && !guest.owes(Request::Boot) {
            guest.machine.tell(&format!("start {}", self.nodes[guest.spec.node].reboots + 1));
        }
    }
}
