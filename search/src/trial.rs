//! One trial of a search: what it adds to the scenario, and how it is run.

use crate::program::{Program, is_roce};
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

/// Whether a mutation of this kind leaves no guest that another trial could follow in.
pub fn goes_last(phase: Phase, family: Family) -> bool {
    phase == Phase::Unload || matches!(family, Family::Death | Family::Removal | Family::Reset)
}

/// How many mutations a trial may have.
pub const MOST_MUTATIONS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub mutations: Vec<Mutation>,
    /// In place of the scenario's, for another interleaving.
    pub seed: Option<u64>,
    /// In place of the guests' scripts.
    pub program: Option<Program>,
    /// The trials that run before it in the same guests, each in a round of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<Trial>,
    /// Whether a plain round is to follow it. The run then waits for rest before the audit, and timers fire meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_followed: bool,
}

static PLAIN: Trial = Trial {
    mutations: Vec::new(),
    seed: None,
    program: None,
    before: Vec::new(),
    is_followed: false,
};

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

    /// Whether it must be the last of its batch. A kill behind an ending is there to have the unload come at once.
    pub fn goes_last(&self) -> bool {
        let has = |family| self.mutations.iter().any(|mutation| mutation.family == family);
        self.mutations.iter().any(|mutation| goes_last(mutation.phase, mutation.family))
            || has(Family::Ending) && has(Family::Application)
            || self.seed.is_some()
            || self.program.as_ref().is_some_and(Program::goes_last)
    }

    /// Those before it, itself, and the one that follows it.
    pub fn rounds(&self) -> impl Iterator<Item = &Trial> {
        self.before.iter().chain([self]).chain(self.is_followed.then_some(&PLAIN))
    }

    /// Makes `scenario` this trial.
    pub fn apply(&self, scenario: &mut Scenario) {
        scenario.rounds = self.rounds().count() as u32;
        let Topology { spec, guests, .. } = &mut scenario.topology;
        spec.seed = self.seed.unwrap_or(spec.seed);
        let mut cases = [String::new(), String::new()];
        for (trial, number) in self.rounds().zip(1..) {
            let round = (self.rounds().count() > 1).then_some(number);
            spec.faults.extend(trial.faults().map(|fault| FaultSpec { round, ..fault.clone() }));
            for (cases, script) in cases
                .iter_mut()
                .zip(trial.program.iter().flat_map(|program| program.scripts(is_roce(guests))))
            {
                *cases += &match round {
                    Some(round) => format!("if [ $ROUND = {round} ]; then\n{script}exit\nfi\n"),
                    None => script,
                };
            }
        }
        if self.rounds().any(|trial| trial.program.is_some()) {
            let needs_own = self.rounds().any(|trial| trial.program.is_none());
            for (guest, cases) in guests.iter_mut().zip(cases) {
                guest.run = cases + if needs_own { &guest.run } else { "" };
            }
        }
    }

    /// All that it adds, in one line.
    pub fn title(&self, nodes: &[NodeSpec]) -> String {
        let faults =
            self.faults().map(|fault| write::fault(fault, nodes).trim_end().replace('\n', ", "));
        let seed = self.seed.map(|seed| format!("seed = {seed}"));
        let wait = self.is_followed.then(|| "a wait for the next round".into());
        let parts: Vec<_> =
            self.program.iter().map(Program::title).chain(faults).chain(seed).chain(wait).collect();
        let own = if parts.is_empty() { "no added fault".into() } else { parts.join("; ") };
        match &self.before[..] {
            [] => own,
            [one] => format!("{own}; in a round after one with {}", one.title(nodes)),
            more => format!("{own}; after {} other rounds", more.len()),
        }
    }
}
