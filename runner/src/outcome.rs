//! All that a run has left to be judged by, as plain data.

use firmware::state::NodeState;
use live::files::CutFile;
use qemu::coverage::Coverage;
use qemu::session::{DebugInfo, Ending, NodeOutcome, Session};
use serde_json::Value;
use sim::faults::Review;
use sim::{NodeId, Violation, World};
use std::time::Duration;

/// A node as the world has it at the end.
#[derive(Default)]
pub struct NodeAtEnd {
    pub state: NodeState,
    /// Why it could not be told to free anything, if a fault has seen to that.
    pub hindrance: Option<String>,
}

/// One time that the scripts have run. The last has all that follows them too.
#[derive(Default)]
pub struct Round {
    /// What had not run in these guests before.
    pub coverage: Coverage,
    /// How long the scripts took, by the guests' clock.
    pub script_time: Duration,
    pub real_time: Duration,
    /// Whether another was to follow, and the wait for rest has run out.
    pub has_waited_in_vain: bool,
}

pub struct Outcome {
    pub ending: Ending,
    /// Whether the run got as far as its scripts.
    pub has_started: bool,
    /// These two have an entry for each node.
    pub nodes: Vec<NodeOutcome>,
    pub cards: Vec<NodeAtEnd>,
    /// The nodes that had not ended when the time-out ran out.
    pub overdue: Vec<NodeId>,
    /// Those that had not when the run did.
    pub running: Vec<NodeId>,
    pub violations: Vec<Violation>,
    pub marks: Vec<String>,
    /// Each fault with its counts, as `result.json` has it.
    pub faults: Vec<Value>,
    pub review: Review,
    /// How many patterns of `expect.trace` have had their line.
    pub trace_matched: usize,
    /// Those that were begun.
    pub rounds: Vec<Round>,
    /// Why no further round was begun, though the scenario has more.
    pub unrest: Option<String>,
    pub coverage: Coverage,
    pub sources: DebugInfo,
    pub cut_files: Vec<CutFile>,
    /// What is worth knowing about the run itself.
    pub notes: Vec<String>,
    /// From the guests' start.
    pub real_time: Duration,
}

impl Outcome {
    /// Of a world whose `nodes` have come to this `ending`.
    pub fn of_world(world: &mut World, mut nodes: Vec<NodeOutcome>, ending: Ending) -> Outcome {
        let mut cards = Vec::new();
        for (index, node) in NodeId::each(&mut nodes) {
            node.is_output_cut |= world.is_output_cut(index);
            cards.push(NodeAtEnd { state: world.state(index), hindrance: world.hindrance(index) });
        }
        Outcome {
            ending,
            has_started: true,
            nodes,
            cards,
            overdue: Vec::new(),
            running: Vec::new(),
            violations: world.violations().into(),
            marks: world.marks().map(String::from).collect(),
            faults: live::control::faults(world),
            review: world.review_faults(),
            trace_matched: 0,
            coverage: Coverage::default(),
            sources: DebugInfo::default(),
            cut_files: Vec::new(),
            notes: Vec::new(),
            rounds: Vec::new(),
            unrest: None,
            real_time: Duration::ZERO,
        }
    }

    /// Ends the guests of a session that has come to this `ending`.
    pub fn of_session(session: &mut Session, ending: Ending) -> Outcome {
        let (nodes, cut_files) = session.finish();
        let (running, sources) = (session.running_nodes(), session.sources());
        let of_world = Outcome::of_world(&mut session.live().world, nodes, ending);
        Outcome { cut_files, running, sources, ..of_world }
    }
}
