//! The audit: most of a driver's mistakes show only once its users have gone, or it has.

use super::channel::Request;
use super::guest::Life;
use super::rest::{Rest, come_to_rest, finished, keep_stuck, pause, settle, stuck_tasks};
use super::{Ending, NodeOutcome, Session, Unload};
use error::Result;
use std::time::Duration;

/// For an unload, beside the timers that it may wait for.
const UNLOAD_PATIENCE: Duration = Duration::from_secs(15);
/// For two scans of all of a kernel's memory.
const LEAK_PATIENCE: Duration = Duration::from_secs(180);
/// siw's waits for an MPA request or reply, which no parameter sets.
const SIW_TIMERS: Duration = Duration::from_secs(10);
/// For a driver's timers that no parameter tells of. Some take 1 s.
const LEAST_TIMERS: Duration = Duration::from_secs(2);
/// A timer that is set to longer than this is as good as none, and is not waited for.
const LONGEST_TIMER: Duration = Duration::from_secs(600);

/// Kills the scripts' processes, unloads the drivers, and waits until every timer has had its turn.
pub(super) fn audit(session: &mut Session, grace: Duration) -> Result<Ending> {
    if session.guests.is_empty() {
        return Ok(Ending::Finished);
    }
    finished!(come_to_rest(session, grace, Rest::NothingIsStuck));
    // These fail a run that has no audit, and must not get away while one waits.
    let stuck_at_end = stuck_tasks(session);
    let ending = unload_and_wait(session, grace)?;
    keep_stuck(session, stuck_at_end);
    Ok(ending)
}

fn unload_and_wait(session: &mut Session, grace: Duration) -> Result<Ending> {
    let was_stuck = has_stuck_tasks(session);
    finished!(session.ask_all(Request::Kill));
    finished!(settle(session, grace));
    finished!(session.ask_all(Request::Timers));
    for guest in session.guests.iter().filter(|guest| guest.driver_timers > LONGEST_TIMER) {
        let seconds = guest.driver_timers.as_secs();
        let gap = format!("the driver's timers take {seconds} s, and are not waited for");
        session.nodes[guest.spec.node()].audit_gaps.push(gap);
    }
    if has_stuck_tasks(session) && !was_stuck {
        // A process that is killed in mid-connect sleeps until a timer ends that.
        let timers = card_timers(session) + driver_timers(session);
        finished!(settle(session, timers));
    }
    // The tasks that keep a driver from being unloaded may go on while the timers are waited out.
    loop {
        finished!(unload(session));
        let timers = timers_after_unload(session);
        finished!(pause(session, timers));
        finished!(settle(session, grace));
        let is_free =
            |node: &NodeOutcome| node.unload == Some(Unload::TasksStuck) && node.stuck.is_empty();
        if !session.nodes.iter().any(is_free) {
            break;
        }
        session.nodes.iter_mut().filter(|node| is_free(node)).for_each(|node| node.unload = None);
    }
    scan_for_leaks(session)
}

/// Has each kernel that can do so log the memory that nothing points to.
fn scan_for_leaks(session: &mut Session) -> Result<Ending> {
    for guest in &mut session.guests {
        if session.nodes[guest.spec.node()].stuck.is_empty() {
            guest.ask(Request::Leaks);
        }
    }
    session.await_answers(Request::Leaks, LEAK_PATIENCE)
}

fn has_stuck_tasks(session: &Session) -> bool {
    session.nodes.iter().any(|node| !node.stuck.is_empty())
}

fn unload(session: &mut Session) -> Result<Ending> {
    let patience = UNLOAD_PATIENCE + card_timers(session) + driver_timers(session);
    for guest in &mut session.guests {
        let node = &mut session.nodes[guest.spec.node()];
        if node.unload.is_some() || guest.life == Life::Stopped {
            continue;
        }
        if node.stuck.is_empty() {
            guest.ask(Request::Unload);
        } else {
            node.unload = Some(Unload::TasksStuck);
        }
    }
    let ending = session.wait(patience, |session| {
        session.guests.iter().all(|guest| !guest.channel.owes(Request::Unload))
    })?;
    if ending != Ending::TimedOut {
        return Ok(ending);
    }
    for guest in session.guests.iter().filter(|guest| guest.channel.owes(Request::Unload)) {
        session.nodes[guest.spec.node()].unload.get_or_insert(Unload::Stuck(patience));
    }
    Ok(Ending::Finished)
}

fn timers_after_unload(session: &mut Session) -> Duration {
    let unloads = || session.nodes.iter().filter_map(|node| node.unload.as_ref());
    if unloads().all(|unload| matches!(unload, Unload::Stuck(_))) {
        // The wait for the unload has outlasted them.
        Duration::ZERO
    } else if unloads().all(|unload| *unload == Unload::Done) {
        card_timers(session).max(driver_timers(session))
    } else {
        // A driver that is still there can start its timer when the card's has fired.
        card_timers(session) + driver_timers(session)
    }
}

/// Until the last running timer of any card has fired.
fn card_timers(session: &mut Session) -> Duration {
    let mut longest = Duration::ZERO;
    for node in session.guests.iter().flat_map(|guest| guest.spec.nodes()) {
        for timer in session.live.world.state(node).timers {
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
fn driver_timers(session: &Session) -> Duration {
    let spans = session.guests.iter().flat_map(|guest| {
        guest.spec.has_siw().then_some(SIW_TIMERS).into_iter().chain([guest.driver_timers])
    });
    let longest = spans.filter(|span| *span <= LONGEST_TIMER).fold(LEAST_TIMERS, Duration::max);
    // Linux's timer wheel fires up to an eighth late.
    longest + longest / 8
}
