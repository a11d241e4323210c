//! Carries out what the gate has decided.

use super::World;
use crate::faults::{Action, NoEffect};
use crate::gate::{Job, Subject};
use crate::ids::NodeId;
use crate::io::{Output, Outside};
use crate::trace::EventKind;
use firmware::gate::HoldId;
use firmware::intervention::Intervention;

/// Sets `flag`, or says why that changes nothing.
pub(super) fn change(flag: &mut bool, to: bool, otherwise: NoEffect) -> Result<(), NoEffect> {
    if std::mem::replace(flag, to) == to { Err(otherwise) } else { Ok(()) }
}

impl World {
    /// This follows every frame, and there is mostly no job.
    #[inline(always)]
    pub(super) fn run_jobs(&mut self, outside: &mut dyn Outside) {
        if !self.gates.jobs.is_empty() {
            self.run_all_jobs(outside);
        }
    }

    fn run_all_jobs(&mut self, outside: &mut dyn Outside) {
        while let Some(job) = self.gates.jobs.pop_front() {
            if let Job::Act { rule, .. } = job {
                self.gates.acted(self.gates.rules[rule].spec.node);
            }
            self.run_late(job, outside);
        }
    }

    /// Runs a job that has not shut the gate.
    pub(super) fn run_late(&mut self, job: Job, outside: &mut dyn Outside) {
        match job {
            Job::Act { rule, subject } => {
                let effect = self.act(rule, &subject, outside);
                self.gates.rules[rule].has_fired(effect);
                self.retry(self.gates.rules[rule].spec.node);
            }
            Job::Release(hold) => self.release(hold, outside),
            Job::End(id) => self.end(id, outside),
            Job::Marked(name) => {
                outside.output(self.now(), Output::Mark(&name));
                self.start_clients(Some(&name));
            }
        }
    }

    fn release(&mut self, hold: HoldId, outside: &mut dyn Outside) {
        let frame = self.held_frames.remove(&hold);
        let Some(node) = self.gates.holds.get(&hold).map(|hold| hold.node) else { return };
        self.notice_time_out(node);
        let in_sniffer = self.stations[node].sniffer.as_ref().is_some_and(|own| own.holds(hold));
        self.gates.release(hold, frame.is_none() && !in_sniffer);
        match frame {
            None if in_sniffer => {
                self.sniff(node, outside, |sniffer, gate| sniffer.release(hold, gate));
            }
            None => self.retry(node),
            Some(_) if !self.stations[node].is_linked() => {}
            Some(held) => self.go_on(node, held, outside),
        }
    }

    pub(super) fn set_link(&mut self, node: NodeId, up: bool) -> Result<(), NoEffect> {
        let station = &mut self.stations[node];
        let otherwise = if up { NoEffect::LinkIsUp } else { NoEffect::LinkIsDown };
        change(&mut station.link_down, !up, otherwise)?;
        if let Some(slot) = station.slot() {
            slot.set_link(up);
        }
        Ok(())
    }

    fn act(
        &mut self,
        index: usize,
        subject: &Subject,
        outside: &mut dyn Outside,
    ) -> Result<(), NoEffect> {
        let spec = self.gates.rules[index].spec.clone();
        let node = spec.node;
        if spec.wait().is_some() {
            let kind = || EventKind::Action { fault: index + 1, action: spec.action.name() };
            self.gates.trace.add(self.gates.now, Some(node), None, kind);
        }
        if let (Some(mark), Some(_)) = (spec.last_mark(), spec.delay)
            && self.gates.is_over(index)
        {
            return Err(NoEffect::MarkIsSet(mark.into()));
        }
        let station = &mut self.stations[node];
        match &spec.action {
            // The gate has done these itself.
            Action::Pass
            | Action::Drop
            | Action::Duplicate
            | Action::Split
            | Action::HoldFor(_)
            | Action::HoldUntil(_)
            | Action::Edit(_)
            | Action::Refuse { .. } => Ok(()),
            Action::Truncate(_) => {
                // The message was cut, whatever state its connection is in.
                _ = self.act_on_connections(index, subject, &Intervention::Mute, outside);
                Ok(())
            }
            Action::Connection(what) => self.act_on_connections(index, subject, what, outside),
            Action::Raise { .. } => self.raise(index, subject),
            Action::Reboot if station.dead => Err(NoEffect::Dead),
            Action::Reboot => {
                change(&mut station.rebooting, true, NoEffect::Dead)?;
                self.spec.cards_beside(node).for_each(|card| self.stations[card].rebooting = true);
                outside.output(self.gates.now, Output::Reboot { node });
                Ok(())
            }
            Action::Die => {
                change(&mut station.dead, true, NoEffect::Dead)?;
                for card in self.spec.cards_beside(node) {
                    self.stations[card].dead = true;
                    self.dead.push(card);
                }
                Ok(())
            }
            Action::LinkDown | Action::Stall => self.stop(index),
            Action::LinkUp => self.link_up(node),
            Action::Resume => self.resume(node),
            Action::Fatal => self.step(node, outside, |station, _| {
                let effect = station.can_tell_driver();
                if let Some(slot) = station.slot() {
                    slot.crashed = true;
                    slot.card.crash();
                }
                effect
            }),
            Action::Vanish => change(&mut station.vanished, true, NoEffect::Vanished),
            Action::Guest(order) => {
                outside.output(self.gates.now, Output::Order { node, order: *order });
                Ok(())
            }
            Action::Unplug => {
                outside.output(self.gates.now, Output::Unplug { node });
                Ok(())
            }
        }
    }
}
