//! What a world's owner can ask of it.

use super::World;
use crate::faults::{Review, Rule};
use crate::gate::{Hold, Violation};
use crate::ids::NodeId;
use crate::spec::{Action, Spec};
use crate::station::Body;
use firmware::gate::ViolationKind;
use firmware::state::NodeState;
use firmware::time::Time;

/// A state names so many of a node's held messages.
const MAX_HOLDS_SHOWN: usize = 16;

impl World {
    /// Gives out the trace from now on, though not the frames. A world that is recorded does so from its start.
    pub fn start_tracing(&mut self) {
        self.gates.trace.on = true;
    }

    /// What it was made of. Faults that were added since are only in [`World::rules`].
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Its faults, in the order of their numbers.
    pub fn rules(&self) -> &[Rule] {
        &self.gates.rules
    }

    /// What is to be said of its faults if the run ends now.
    pub fn review_faults(&self) -> Review {
        let lasting = self.gates.lasting.values().map(|lasting| lasting.rule).collect();
        let marks = &self.gates.marks | &self.gates.marks_of_earlier_rounds;
        Review::of(&self.gates.rules, &marks, &self.timed_holds().collect(), &lasting)
    }

    /// Whether nothing is in flight: no frame on its way, and no node or fault with work to do now.
    /// Timers, and the delays and holds of faults, may still run. Until it is quiet, advance to [`World::deadline`].
    pub fn is_quiet(&self) -> bool {
        self.next_frame_due().is_none() && self.deadline().is_none_or(|due| due > self.now())
    }

    /// Whether a fault holds a message that it will let go when its time is up.
    pub fn holds_for_a_time(&self) -> bool {
        self.timed_holds().next().is_some()
    }

    /// The fault of each such message, by its index.
    fn timed_holds(&self) -> impl Iterator<Item = usize> {
        let faults = self.gates.holds.values().map(|hold| hold.rule);
        faults.filter(|&fault| {
            let rule = self.gates.rules.get(fault);
            rule.is_some_and(|rule| matches!(rule.spec.action, Action::HoldFor(_)))
        })
    }

    /// The first few violations of each kind.
    pub fn violations(&self) -> &[Violation] {
        &self.gates.violations
    }

    /// The nodes that a fault has killed.
    pub fn dead(&self) -> &[NodeId] {
        &self.dead
    }

    /// Whether a built-in server has had more to say than it has printed.
    pub fn is_output_cut(&self, node: NodeId) -> bool {
        matches!(&self.stations[node].body, Body::Peer(peer) if peer.is_output_cut())
    }

    /// The marks that are set.
    pub fn marks(&self) -> impl Iterator<Item = &str> {
        self.gates.marks.iter().map(String::as_str)
    }

    /// Whether a node would take a connection to `port`.
    pub fn is_listening(&mut self, node: NodeId, port: u16) -> bool {
        self.stations[node].node().is_some_and(|node| node.transport().is_listening(port))
    }

    /// What a fault has done that keeps a node from freeing all that its driver tells it to, in words.
    pub fn hindrance(&self, node: NodeId) -> Option<String> {
        if let Some(condition) = self.stations[node].hindrance() {
            return Some(condition.into());
        }
        let timed_out = self.gates.timed_out.get(&node).cloned();
        timed_out
            .or_else(|| self.cause_of_time_out(node))
            .or_else(|| Some(describe(self.holds_inside(node).next()?, self.now())))
    }

    /// The messages that faults hold at a node, but for frames.
    pub(super) fn holds_inside(&self, node: NodeId) -> impl Iterator<Item = &Hold> {
        let holds = self.gates.holds.iter();
        holds
            .filter(move |(id, hold)| hold.node == node && !self.held_frames.contains_key(id))
            .map(|(_, hold)| hold)
    }

    /// All that a node has, and what it owes.
    pub fn state(&mut self, node: NodeId) -> NodeState {
        let now = self.now();
        let mut state = self.stations[node].node().map(|node| node.state(now)).unwrap_or_default();
        state.owed.extend(self.stations[node].conditions().map(String::from));
        if let Some(excused) = self.gates.excused.get(&node)
            && excused.count > 0
        {
            state.owed.push(excused.excuse.words().into());
        }
        let holds = self.gates.holds.values().filter(|hold| hold.node == node);
        state.owed.extend(holds.take(MAX_HOLDS_SHOWN).map(|hold| describe(hold, now)));
        if let Some(lost) = self.cables.lost(node) {
            state.count("lost-on-link", lost);
        }
        for kind in ViolationKind::ALL {
            let count = self.gates.violation_counts.get(&(node, kind));
            state.count(kind.name(), count.copied().unwrap_or(0));
        }
        state
    }
}

fn describe(hold: &Hold, now: Time) -> String {
    let seconds = now.since(hold.since).as_secs();
    format!("fault {} has held `{}` for {seconds} s", hold.rule + 1, hold.what)
}
