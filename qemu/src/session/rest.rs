//! Waits for the guests to come to rest, and finds the tasks that do not.

use super::channel::Request;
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

/// Lets the world and the guests run on for `span`.
pub(super) fn pause(session: &mut Session, span: Duration) -> Result<Ending> {
    Ok(match session.wait(span, |_| false)? {
        Ending::TimedOut => Ending::Finished,
        other => other,
    })
}

/// Finds the tasks that do not leave the kernel within `span`. It ends early once the guests are at rest.
pub fn settle(session: &mut Session, span: Duration) -> Result<Ending> {
    come_to_rest(session, span, Rest::NothingRuns)
}

/// Each node's.
pub(super) fn stuck_tasks(session: &Session) -> Vec<Vec<Task>> {
    session.nodes.iter().map(|node| node.stuck.clone()).collect()
}

/// Adds those of each node's `earlier` stuck tasks that have gone on since.
pub(super) fn keep_stuck(session: &mut Session, earlier: Vec<Vec<Task>>) {
    for (node, stuck) in session.nodes.iter_mut().zip(earlier) {
        for task in stuck {
            if node.stuck.iter().all(|other| !other.waits_as(&task)) {
                node.stuck.push(Task { has_gone_on: true, ..task });
            }
        }
    }
}

pub(super) fn come_to_rest(session: &mut Session, span: Duration, rest: Rest) -> Result<Ending> {
    let end = session.live.now() + span;
    let mut asleep_before: Vec<Vec<u32>> = vec![Vec::new(); session.guests.len()];
    let mut spinning = Spinning::default();
    // A task can be caught in a short sleep, or between two, so the last word is that of two scans.
    let (mut calm_scans, mut late_scans) = (0, 0);
    let mut interval = FIRST_SCAN_INTERVAL;
    while !session.guests.is_empty() && calm_scans < 2 && late_scans < 2 {
        if session.live.now() >= end {
            late_scans += 1;
        }
        finished!(session.ask_all(Request::Scan));
        for (guest, before) in session.guests.iter().zip(&mut asleep_before) {
            let asleep = guest.tasks.iter().filter(|task| task.state == 'D');
            let again = asleep.clone().filter(|task| before.contains(&task.thread));
            session.nodes[guest.spec.node()].stuck = again.cloned().collect();
            *before = asleep.map(|task| task.thread).collect();
        }
        spinning.update(&session.guests);
        if late_scans == 2 && span >= LEAST_SPIN {
            for (node, task) in spinning.tasks() {
                session.nodes[*node].stuck.push(task.clone());
            }
        }
        let disturbs = |task: &Task| rest == Rest::NothingRuns || task.state == 'D';
        if session.guests.iter().flat_map(|guest| &guest.tasks).any(disturbs) {
            calm_scans = 0;
            match late_scans {
                0 => finished!(pause(session, interval.min(end.since(session.live.now())))),
                1 => finished!(pause(session, LAST_SCAN_INTERVAL)),
                _ => {}
            }
            interval = interval.saturating_mul(2);
        } else {
            calm_scans += 1;
        }
    }
    Ok(Ending::Finished)
}
