//! From one round of a run to the next. That follows only once all is as it was before the first.

use super::aftermath::await_what_is_in_flight;
use super::channel::Request;
use super::guest::Life;
use super::rest::{finished, pause};
use super::{Ending, Session};
use error::Result;
use setup::agent::GuestCommand;
use sim::{Input, NodeId};
use std::time::Duration;

/// Between two looks at what is not at rest. It doubles each time.
const FIRST_INTERVAL: Duration = Duration::from_millis(4);

/// The guests' cards, each with how many things it held before the first round.
pub struct Rounds(Vec<(NodeId, usize)>);

impl Rounds {
    /// For a session whose scripts are about to start.
    pub fn new(session: &mut Session) -> Rounds {
        let cards = session.guests.iter().flat_map(|guest| guest.spec.nodes());
        Rounds(cards.map(|node| (node, session.live.world.state(node).allocations.len())).collect())
    }

    /// What is not as it was, in words.
    fn unrest(&self, session: &mut Session) -> Option<String> {
        for guest in &session.guests {
            let spared = guest.spared_allocations(&session.nodes[guest.spec.node()].kernel_log);
            let why = match guest.life {
                Life::Running if spared.is_some() => Some("an allocation has yet to fail"),
                Life::Running => guest.unrest.as_deref(),
                _ => Some("it has stopped"),
            };
            if let Some(why) = why {
                return Some(format!("{}: {why}", guest.spec.name));
            }
        }
        let world = &mut session.live.world;
        self.0.iter().find_map(|&(node, before)| {
            let state = world.state(node);
            let count = state.allocations.len();
            let holds = (count != before)
                .then(|| format!("the card holds {count} things, and it had {before}"));
            let why = world.hindrance(node).or(state.owed.into_iter().next()).or(holds)?;
            Some(format!("{}: {why}", world.spec().nodes[node].name))
        })
    }

    /// Kills what the scripts have left, and waits for at most `span` until all is at rest. If it is not, `unrest` says why.
    pub fn end_one(
        &self,
        session: &mut Session,
        span: Duration,
        unrest: &mut Option<String>,
    ) -> Result<Ending> {
        finished!(await_what_is_in_flight(session, span));
        let (end, mut interval) = (session.live.now() + span, FIRST_INTERVAL);
        loop {
            finished!(session.ask_all(Request::Rest));
            *unrest = self.unrest(session);
            if unrest.is_none() || session.live.now() >= end {
                return Ok(Ending::Finished);
            }
            finished!(pause(session, interval.min(end.since(session.live.now()))));
            interval = interval.saturating_mul(2);
        }
    }

    /// Makes all ready for the scripts' next start.
    pub fn begin_next(&self, session: &mut Session) {
        session.round += 1;
        session.live.input(Input::NextRound);
        session.take_notices();
        session.marks.clear();
        session.nodes.begin_round();
        for guest in &mut session.guests {
            guest.was_killed = false;
            guest.awaited.clear();
            guest.tell(GuestCommand::Round(session.round));
        }
    }
}
