//! One trial of a search: what it adds to the scenario, and how it is run.

use super::mishaps::Mishap;
use scenario::write;
use serde::{Deserialize, Serialize};
use sim::NodeSpec;
use sim::faults::FaultSpec;

/// How many mishaps a trial may have.
pub const MOST_MISHAPS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub mishaps: Vec<Mishap>,
    /// In place of the scenario's, for another interleaving.
    pub seed: Option<u64>,
}

/// How a trial is run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Manner {
    #[default]
    Quick,
    /// Each wait is followed to its end, if it has one.
    Patient,
    /// For a guest that spins, which in lock-step takes minutes.
    ByRealClock,
}

impl Manner {
    /// Whether it tells a wait that ends from one that never does.
    pub fn outwaits(self) -> bool {
        self == Manner::Patient
    }
}

impl Trial {
    pub fn of(mishap: Mishap) -> Trial {
        Trial { mishaps: vec![mishap], seed: None }
    }

    pub fn faults(&self) -> impl Iterator<Item = &FaultSpec> {
        self.mishaps.iter().flat_map(|mishap| &mishap.faults)
    }

    /// All that it adds, in one line.
    pub fn title(&self, nodes: &[NodeSpec]) -> String {
        let faults =
            self.faults().map(|fault| write::fault(fault, nodes).trim_end().replace('\n', ", "));
        let parts: Vec<_> = faults.chain(self.seed.map(|seed| format!("seed = {seed}"))).collect();
        if parts.is_empty() { "no added fault".into() } else { parts.join("; ") }
    }
}
