//! The audit: most of a driver's mistakes show only once its users have gone, or it has.

use super::aftermath::{Rest, finished};
use super::guest::{Life, Request};
use super::{Ending, NodeOutcome, Session, Unload};
use error::Result;
use setup::Nic;
use std::time::Duration;

/// For an unload, beside the timers that it may wait for.
const UNLOAD_PATIENCE: Duration = Duration::from_secs(15);
/// For two scans of all of a kernel's memory.
const LEAK_PATIENCE: Duration = Duration::from_secs(180);
/// siw's waits for an MPA request or reply, which no parameter sets.
const SIW_TIMERS: Duration = Duration::from_secs(10);
/// For a driver's timers that no parameter tells of, such as `irdma`'s of 1 s.
const LEAST_TIMERS: Duration = Duration::from_secs(2);
/// A timer that is set to longer than this is as good as none, and is not waited for.
const LONGEST_TIMER: Duration = Duration::from_secs(600);

impl Session {
    /// Kills the scripts' processes, unloads the drivers, and waits until every timer has had its turn.
    pub(super) fn audit(&mut self, settle: Duration) -> Result<Ending> {
        if self.guests.is_empty() {
            return Ok(Ending::Finished);
        }
        finished!(self.come_to_rest(settle, Rest::NothingIsStuck));
        // These fail a run that has no audit, and must not get away while one waits.
        let stuck_at_end = self.stuck_tasks();
        let ending = self.unload_and_wait(settle)?;
        self.keep_stuck(stuck_at_end);
        Ok(ending)
    }

    fn unload_and_wait(&mut self, settle: Duration) -> Result<Ending> {
        let was_stuck = self.has_stuck_tasks();
        finished!(self.kill_all());
        finished!(self.settle(settle));
        finished!(self.ask_all(Request::Timers));
        for guest in self.guests.iter().filter(|guest| guest.driver_timers > LONGEST_TIMER) {
            let seconds = guest.driver_timers.as_secs();
            let gap = format!("the driver's timers take {seconds} s, and are not waited for");
            self.nodes[guest.spec.node].audit_gaps.push(gap);
        }
        if self.has_stuck_tasks() && !was_stuck {
            // A process that is killed in mid-connect sleeps until a timer ends that.
            let timers = self.card_timers() + self.driver_timers();
            finished!(self.settle(timers));
        }
        // The tasks that keep a driver from being unloaded may go on while the timers are waited out.
        loop {
            finished!(self.unload());
            let timers = self.timers_after_unload();
            finished!(self.pause(timers));
            finished!(self.settle(settle));
            let is_free = |node: &NodeOutcome| {
                node.unload == Some(Unload::TasksStuck) && node.stuck.is_empty()
            };
            if !self.nodes.iter().any(is_free) {
                break;
            }
            self.nodes.iter_mut().filter(|node| is_free(node)).for_each(|node| node.unload = None);
        }
        self.scan_for_leaks()
    }

    /// Has each kernel that can do so log the memory that nothing points to.
    fn scan_for_leaks(&mut self) -> Result<Ending> {
        for guest in &mut self.guests {
            if self.nodes[guest.spec.node].stuck.is_empty() {
                guest.ask(Request::Leaks);
            }
        }
        self.await_answers(Request::Leaks, LEAK_PATIENCE)
    }

    fn has_stuck_tasks(&self) -> bool {
        self.nodes.iter().any(|node| !node.stuck.is_empty())
    }

    fn unload(&mut self) -> Result<Ending> {
        let patience = UNLOAD_PATIENCE + self.card_timers() + self.driver_timers();
        for guest in &mut self.guests {
            let node = &mut self.nodes[guest.spec.node];
            if node.unload.is_some() || guest.life == Life::Stopped {
                continue;
            }
            if node.stuck.is_empty() {
                guest.ask(Request::Unload);
            } else {
                node.unload = Some(Unload::TasksStuck);
            }
        }
        let ending = self.wait(patience, |session| {
            session.guests.iter().all(|guest| !guest.owes(Request::Unload))
        })?;
        if ending != Ending::TimedOut {
            return Ok(ending);
        }
        for guest in self.guests.iter().filter(|guest| guest.owes(Request::Unload)) {
            self.nodes[guest.spec.node].unload.get_or_insert(Unload::Stuck(patience));
        }
        Ok(Ending::Finished)
    }

    fn timers_after_unload(&mut self) -> Duration {
        let unloads = || self.nodes.iter().filter_map(|node| node.unload.as_ref());
        if unloads().all(|unload| matches!(unload, Unload::Stuck(_))) {
            // The wait for the unload has outlasted them.
            Duration::ZERO
        } else if unloads().all(|unload| *unload == Unload::Done) {
            self.card_timers().max(self.driver_timers())
        } else {
            // A driver that is still there can start its timer when the card's has fired.
            self.card_timers() + self.driver_timers()
        }
    }

    /// Until the last running timer of any card has fired.
    fn card_timers(&mut self) -> Duration {
        let mut longest = Duration::ZERO;
        for guest in &self.guests {
            for timer in self.live.world.snapshot(guest.spec.node).timers {
                let left = timer.left.and_then(|left| Duration::try_from_secs_f64(left).ok());
                if let Some(left) = left
                    && left <= LONGEST_TIMER
                {
                    longest = longest.max(left);
                }
            }
        }
        longest
    }

    /// Until a timer that any driver starts now has fired.
    fn driver_timers(&self) -> Duration {
        let spans = self.guests.iter().map(|guest| match guest.spec.nic {
            Nic::VirtioNet { siw: true } => SIW_TIMERS,
            _ => guest.driver_timers,
        });
        let longest = spans.filter(|span| *span <= LONGEST_TIMER).fold(LEAST_TIMERS, Duration::max);
        // Linux's timer wheel fires up to an eighth late.
        longest + longest / 8
    }
}
