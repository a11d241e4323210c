//! What is done between the scripts' end and the verdict, so that nothing that went wrong is missed.

use super::audit::audit;
use super::channel::Request;
use super::rest::{Rest, come_to_rest, finished, keep_stuck, pause, settle, stuck_tasks};
use super::{Ending, Session};
use error::Result;
use std::time::Duration;

/// However short `settle` is.
const LEAST_WAIT_FOR_FRAMES: Duration = Duration::from_secs(1);

/// Looks at all that a run has left, which ended with `ending`. Returns how it has ended after that.
pub fn conclude(
    session: &mut Session,
    ending: Ending,
    grace: Duration,
    audits: bool,
) -> Result<Ending> {
    if matches!(ending, Ending::Finished | Ending::TimedOut) {
        finished!(session.end_scripts());
    }
    if ending == Ending::Finished {
        // The scans must see what it does to the guests.
        finished!(await_what_is_in_flight(session, grace));
    }
    match ending {
        Ending::Finished if audits => finished!(audit(session, grace)),
        Ending::Finished => finished!(settle(session, grace)),
        Ending::TimedOut => {
            finished!(describe(session));
            finished!(settle(session, grace));
        }
        Ending::Interrupted | Ending::Broken(_) => return Ok(ending),
    }
    if ending == Ending::Finished {
        finished!(await_what_is_in_flight(session, grace));
    }
    finished!(await_kernel_logs(session));
    Ok(ending)
}

/// Waits until all that the kernels have logged so far has arrived. A console can lag.
pub fn await_kernel_logs(session: &mut Session) -> Result<Ending> {
    session.ask_all(Request::Stamp)
}

/// A message that is held for a time is on its way too. Traffic that never ends gets `span`.
pub(super) fn await_what_is_in_flight(session: &mut Session, span: Duration) -> Result<Ending> {
    let end = session.live.now() + span.max(LEAST_WAIT_FOR_FRAMES);
    let is_busy = |world: &sim::World| !world.is_quiet() || world.holds_for_a_time();
    while is_busy(&session.live.world) && session.live.now() < end {
        // No further than the next step: a virtual clock would run on to the timers behind it.
        let step = session.live.world.deadline().map_or(end, |due| due.min(end));
        session.live.turn(Some(step))?;
        finished!(pause(session, Duration::ZERO));
    }
    Ok(Ending::Finished)
}

fn describe(session: &mut Session) -> Result<Ending> {
    finished!(session.ask_all(Request::Describe));
    for guest in &mut session.guests {
        session.nodes[guest.spec.node()].doing = std::mem::take(&mut guest.tasks);
    }
    Ok(Ending::Finished)
}

/// Waits until each stuck task has gone on, or has been where it is for `span`. Those that have gone on stay
/// among the stuck ones, and say so.
pub fn outwait(session: &mut Session, span: Duration) -> Result<Ending> {
    let mut end = None;
    for guest in &session.guests {
        let stuck = session.nodes[guest.spec.node()].stuck.iter();
        end = end.max(stuck.filter_map(|task| guest.sleepers.since(task)).max());
    }
    let Some(end) = end.map(|since| since + span) else { return Ok(Ending::Finished) };
    let earlier = stuck_tasks(session);
    // To wait so long beside one that spins would take hours in lock-step.
    if earlier.iter().flatten().any(|task| task.state == 'R') {
        return Ok(Ending::Finished);
    }
    let ending = come_to_rest(session, end.since(session.live.now()), Rest::NothingIsStuck);
    keep_stuck(session, earlier);
    finished!(ending);
    await_kernel_logs(session)
}
