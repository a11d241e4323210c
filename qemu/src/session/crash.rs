//! Guests that die or reboot in mid-run.

use super::guest::{Fate, Guest, Life, Request};
use super::{AGENT_PATIENCE, Cause, Crash, Ending, Exit, Phase, Session};
use crate::kernel_log::Report;
use crate::machine::{Channel, Plan, Purpose, Ram};
use crate::snapshot::Snapshot;
use error::Result;
use setup::agent::Stage;
use sim::faults::Action;
use std::time::Duration;

/// However short `settle` is, a task must have been still for so long to be stuck at a crash.
const LEAST_STILLNESS: Duration = Duration::from_secs(1);
/// How often a guest that may crash is scanned within that time.
const SCANS_WHILE_STILL: u32 = 2;

/// What a guest starts from again.
pub struct Spare {
    pub plan: Plan,
    /// From before its driver's load. Without one it boots.
    pub snapshot: Option<Snapshot>,
}

impl Session {
    /// From now on, a task that has not run for `settle` when its guest crashes is stuck.
    pub fn watch_for_stuck_tasks(&mut self, settle: Duration) {
        self.stuck_after = settle.max(LEAST_STILLNESS);
        self.next_scan = (!self.guests.is_empty()).then(|| self.live.now());
    }

    /// A guest whose kernel panics with a report that `is_expected` dies, and the run goes on without it.
    pub fn allow_panics(&mut self, is_expected: impl Fn(usize, &Report) -> bool + 'static) {
        self.expects_panic = Box::new(is_expected);
    }

    /// For a guest whose QEMU has ended. Says whether that was by a panic that is allowed.
    pub(super) fn take_expected_panic(&mut self, index: usize) -> bool {
        let node = self.guests[index].spec.node;
        let fatal = self.nodes[node].kernel_log.fatal_report();
        let is_expected = fatal.is_some_and(|report| (self.expects_panic)(node, report));
        if !is_expected || self.phase == Phase::BringUp {
            return false;
        }
        if self.guests[index].life != Life::Dying {
            self.note_crash(index);
        }
        self.stop(index);
        self.ended(node, Exit::Killed);
        true
    }

    /// A crash leaves no time to see whether a task goes on, so that must be known before.
    pub(super) fn scan_those_that_may_crash(&mut self) {
        let now = self.live.now();
        if self.next_scan.is_none_or(|due| now < due) {
            return;
        }
        self.next_scan =
            (self.phase != Phase::Aftermath).then(|| now + self.stuck_after / SCANS_WHILE_STILL);
        for guest in &mut self.guests {
            let mut faults = self.live.world.rules().iter().map(|rule| &rule.spec);
            let may_crash = guest.spec.may_reboot
                || faults.any(|fault| {
                    fault.node == guest.spec.node
                        && matches!(fault.action, Action::Die | Action::Reboot)
                });
            let is_up = guest.life == Life::Running && guest.stage == Some(Stage::Ready);
            if may_crash && is_up && self.phase == Phase::Scripts && !guest.owes(Request::Scan) {
                guest.ask(Request::Scan);
            }
        }
    }

    /// For a script that has asked for a reboot, or else for a power-off.
    pub(super) fn heed_shutdown(&mut self, index: usize, is_reboot: bool) {
        let spec = &self.guests[index].spec;
        let what = match is_reboot {
            true if spec.may_reboot => return self.doom(spec.node, Fate::Reboot),
            true => "a reboot, which needs `may-reboot = true`",
            false => "a power-off: let it exit, or use the action `die`",
        };
        let why = format!("guest `{}` has stopped: its script asked for {what}", spec.name);
        self.break_down(Cause::Guest(spec.node), why);
    }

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
            self.break_down(Cause::Guest(node), format!("node `{name}` has no guest for `reboot`"));
        }
        self.doom(node, Fate::Reboot);
    }

    /// Call it between two turns of the loop.
    pub(super) fn carry_out_fates(&mut self) -> Result<()> {
        for index in 0..self.guests.len() {
            let Life::Doomed(fate) = self.guests[index].life else { continue };
            self.drain(index);
            self.guests[index].life = Life::Dying;
            // Before the files are collected, as the kernel goes on writing meanwhile.
            let disk = self.guests[index].machine.ram.part(self.spares[index].plan.disk())?;
            self.look_before_stop(index)?;
            if self.guests[index].life == Life::Dying {
                self.collect_from(index);
            }
            self.stop(index);
            let node = self.guests[index].spec.node;
            let has_panicked = self.nodes[node].kernel_log.fatal_report().is_some();
            let may_go_on =
                self.phase != Phase::Aftermath && self.broken.is_none() && !has_panicked;
            if fate == Fate::Reboot && may_go_on {
                self.restart(index, &disk)?;
            } else {
                self.ended(node, Exit::Killed);
            }
        }
        Ok(())
    }

    /// Stops a crashed guest's programs, and takes down what its boot is to be judged by.
    fn look_before_stop(&mut self, index: usize) -> Result<()> {
        let guest = &mut self.guests[index];
        if guest.stage == Some(Stage::Ready) {
            guest.machine.tell("freeze");
            for request in [Request::Scan, Request::Stamp] {
                self.guests[index].ask(request);
                let has_answered = |session: &mut Session| !session.guests[index].owes(request);
                if self.wait(AGENT_PATIENCE, has_answered)? == Ending::TimedOut {
                    self.explain_silence(index, request, AGENT_PATIENCE)?;
                }
            }
        }
        self.note_crash(index);
        Ok(())
    }

    fn note_crash(&mut self, index: usize) {
        let guest = &self.guests[index];
        let outcome = &mut self.nodes[guest.spec.node];
        outcome.stuck.clear();
        outcome.crashes.push(Crash {
            status: if let Some(Exit::Status(status)) = outcome.exit { Some(status) } else { None },
            stuck: guest.sleepers.still_for(self.stuck_after),
            tainted: outcome.tainted.take(),
        });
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
        guest.date = self.guests[index].date;
        let transcript = snapshot.as_ref().map(|snapshot| snapshot.transcript().clone());
        self.guests[index] = guest;

        let outcome = &mut self.nodes[self.guests[index].spec.node];
        outcome.reboots += 1;
        outcome.kernel_log.note_reboot();
        if outcome.exit.take().is_some() {
            self.running += 1;
        }
        if let Some(transcript) = transcript {
            self.recall(index, &transcript);
            self.guests[index].machine.send(Channel::Monitor, b"{\"execute\":\"cont\"}\n");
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
