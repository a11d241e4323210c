//! What is done between the scripts' end and the verdict, so that nothing that went wrong is missed.

use super::guest::Request;
use super::spinning::Spinning;
use super::{Ending, Session, Task};
use error::Result;
use std::time::Duration;

/// Between two scans of a guest that is not at rest. It doubles each time.
const FIRST_SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// A task that sleeps in the last two scans, this far apart, is stuck.
const LAST_SCAN_INTERVAL: Duration = Duration::from_millis(250);
/// A thread that runs for less may only be busy.
const LEAST_SPIN: Duration = Duration::from_secs(1);
/// However short `settle` is.
const LEAST_WAIT_FOR_FRAMES: Duration = Duration::from_secs(1);

/// When a guest counts as being at rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    NothingRuns,
    /// Programs may still run, as they are about to be killed.
    NothingIsStuck,
}

/// Leaves the function with the ending of a wait, unless that is [`Ending::Finished`].
macro_rules! finished {
    ($wait:expr) => {
        match $wait? {
            Ending::Finished => {}
            other => return Ok(other),
        }
    };
}
pub(super) use finished;

impl Session {
    /// Looks at all that a run has left, which ended with `ending`. Returns how it has ended after that.
    pub fn conclude(&mut self, ending: Ending, settle: Duration, audit: bool) -> Result<Ending> {
        if matches!(ending, Ending::Finished | Ending::TimedOut) {
            finished!(self.end_scripts());
        }
        if ending == Ending::Finished {
            // The scans must see what it does to the guests.
            finished!(self.await_what_is_in_flight(settle));
        }
        match ending {
            Ending::Finished if audit => finished!(self.audit(settle)),
            Ending::Finished => finished!(self.settle(settle)),
            Ending::TimedOut => {
                finished!(self.describe());
                finished!(self.settle(settle));
            }
            Ending::Interrupted | Ending::Broken(_) => return Ok(ending),
        }
        if ending == Ending::Finished {
            finished!(self.await_what_is_in_flight(settle));
        }
        finished!(self.await_kernel_logs());
        Ok(ending)
    }

    /// Waits until all that the kernels have logged so far has arrived. A console can lag.
    pub fn await_kernel_logs(&mut self) -> Result<Ending> {
        self.ask_all(Request::Stamp)
    }

    /// A message that is held for a time is on its way too. Traffic that never ends gets `span`.
    fn await_what_is_in_flight(&mut self, span: Duration) -> Result<Ending> {
        let end = self.live.now() + span.max(LEAST_WAIT_FOR_FRAMES);
        let is_busy = |world: &sim::World| !world.is_quiet() || world.holds_for_a_time();
        while is_busy(&self.live.world) && self.live.now() < end {
            // No further than the next step: a virtual clock would run on to the timers behind it.
            let step = self.live.world.deadline().map_or(end, |due| due.min(end));
            self.live.turn(Some(step))?;
            finished!(self.pause(Duration::ZERO));
        }
        Ok(Ending::Finished)
    }

    /// Lets the world and the guests run on for `span`.
    pub(super) fn pause(&mut self, span: Duration) -> Result<Ending> {
        Ok(match self.wait(span, |_| false)? {
            Ending::TimedOut => Ending::Finished,
            other => other,
        })
    }

    fn describe(&mut self) -> Result<Ending> {
        finished!(self.ask_all(Request::Describe));
        for guest in &mut self.guests {
            self.nodes[guest.spec.node].doing = std::mem::take(&mut guest.tasks);
        }
        Ok(Ending::Finished)
    }

    /// Finds the tasks that do not leave the kernel within `span`. It ends early once the guests are at rest.
    pub fn settle(&mut self, span: Duration) -> Result<Ending> {
        self.come_to_rest(span, Rest::NothingRuns)
    }

    /// Waits until each stuck task has gone on, or has been where it is for `span`. Those that have gone on stay
    /// among the stuck ones, and say so.
    pub fn outwait(&mut self, span: Duration) -> Result<Ending> {
        let mut end = None;
        for guest in &self.guests {
            let stuck = self.nodes[guest.spec.node].stuck.iter();
            end = end.max(stuck.filter_map(|task| guest.sleepers.since(task)).max());
        }
        let Some(end) = end.map(|since| since + span) else { return Ok(Ending::Finished) };
        let earlier = self.stuck_tasks();
        // To wait so long beside one that spins would take hours in lock-step.
        if earlier.iter().flatten().any(|task| task.state == 'R') {
            return Ok(Ending::Finished);
        }
        let ending = self.come_to_rest(end.since(self.live.now()), Rest::NothingIsStuck);
        self.keep_stuck(earlier);
        finished!(ending);
        self.await_kernel_logs()
    }

    /// Each node's.
    pub(super) fn stuck_tasks(&self) -> Vec<Vec<Task>> {
        self.nodes.iter().map(|node| node.stuck.clone()).collect()
    }

    /// Adds those of each node's `earlier` stuck tasks that have gone on since.
    pub(super) fn keep_stuck(&mut self, earlier: Vec<Vec<Task>>) {
        for (node, stuck) in self.nodes.iter_mut().zip(earlier) {
            for task in stuck {
                if node.stuck.iter().all(|other| !other.waits_as(&task)) {
                    node.stuck.push(Task { has_gone_on: true, ..task });
                }
            }
        }
    }

    pub(super) fn come_to_rest(&mut self, span: Duration, rest: Rest) -> Result<Ending> {
        let end = self.live.now() + span;
        let mut asleep_before: Vec<Vec<u32>> = vec![Vec::new(); self.guests.len()];
        let mut spinning = Spinning::default();
        // A task can be caught in a short sleep, or between two, so the last word is that of two scans.
        let (mut calm_scans, mut late_scans) = (0, 0);
        let mut interval = FIRST_SCAN_INTERVAL;
        while !self.guests.is_empty() && calm_scans < 2 && late_scans < 2 {
            if self.live.now() >= end {
                late_scans += 1;
            }
            finished!(self.ask_all(Request::Scan));
            for (guest, before) in self.guests.iter().zip(&mut asleep_before) {
                let asleep = guest.tasks.iter().filter(|task| task.state == 'D');
                let again = asleep.clone().filter(|task| before.contains(&task.thread));
                self.nodes[guest.spec.node].stuck = again.cloned().collect();
                *before = asleep.map(|task| task.thread).collect();
            }
            spinning.update(&self.guests);
            if late_scans == 2 && span >= LEAST_SPIN {
                for (node, task) in spinning.tasks() {
                    self.nodes[*node].stuck.push(task.clone());
                }
            }
            let disturbs = |task: &Task| rest == Rest::NothingRuns || task.state == 'D';
            if self.guests.iter().flat_map(|guest| &guest.tasks).any(disturbs) {
                calm_scans = 0;
                match late_scans {
                    0 => finished!(self.pause(interval.min(end.since(self.live.now())))),
                    1 => finished!(self.pause(LAST_SCAN_INTERVAL)),
                    _ => {}
                }
                interval = interval.saturating_mul(2);
            } else {
                calm_scans += 1;
            }
        }
        Ok(Ending::Finished)
    }
}
