//! One trial of a search: what it adds to the scenario, and how it is run.

use crate::program::Program;
use firmware::transport::Phase;
use scenario::defect::Family;
use scenario::{Scenario, Topology, write};
use serde::{Deserialize, Serialize};
use sim::NodeSpec;
use sim::faults::FaultSpec;

/// One thing that goes wrong, as the faults that do it. All of them trigger at one message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mutation {
    pub family: Family,
    pub phase: Phase,
    /// As in its injection site.
    pub connects: usize,
    pub faults: Vec<FaultSpec>,
}

impl Mutation {
    /// Whether the program and the card go on behind it, to the next connection.
    pub fn is_of_one_connection(&self) -> bool {
        let ends_more = matches!(
            self.family,
            Family::Application | Family::Death | Family::Removal | Family::Reset
        );
        !ends_more && !matches!(self.phase, Phase::SetUp | Phase::Unload)
    }
}

/// How many mutations a trial may have.
pub const MOST_MUTATIONS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub mutations: Vec<Mutation>,
    /// In place of the scenario's, for another interleaving.
    pub seed: Option<u64>,
    /// In place of a guest's script.
    pub program: Option<Program>,
}

/// How a trial is run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunMode {
    #[default]
    Quick,
    /// Each wait is followed to its end, if it has one.
    LongSettle,
    /// For a guest that spins, which in lock-step takes minutes.
    ByRealClock,
}

impl RunMode {
    /// Whether it tells a wait that ends from one that never does.
    pub fn outwaits(self) -> bool {
        self == RunMode::LongSettle
    }
}

impl Trial {
    pub fn of(mutation: Mutation) -> Trial {
        Trial { mutations: vec![mutation], ..Trial::default() }
    }

    pub fn faults(&self) -> impl Iterator<Item = &FaultSpec> {
        self.mutations.iter().flat_map(|mutation| &mutation.faults)
    }

    /// Makes `scenario` this trial.
    pub fn apply(&self, scenario: &mut Scenario) {
        let Topology { spec, guests, .. } = &mut scenario.topology;
        spec.faults.extend(self.faults().cloned());
        spec.seed = self.seed.unwrap_or(spec.seed);
        if let Some(program) = &self.program
            && let Some(guest) = guests.iter_mut().find(|guest| guest.has(program.node))
        {
            guest.run = program.script();
        }
    }

    /// All that it adds, in one line.
    pub fn title(&self, nodes: &[NodeSpec]) -> String {
        let faults =
            self.faults().map(|fault| write::fault(fault, nodes).trim_end().replace('\n', ", "));
        let seed = self.seed.map(|seed| format!("seed = {seed}"));
        let program = self.program.as_ref().map(|program| program.script());
        let parts: Vec<_> = program.into_iter().chain(faults).chain(seed).collect();
        if parts.is_empty() { "no added fault".into() } else { parts.join("; ") }
    }
}
