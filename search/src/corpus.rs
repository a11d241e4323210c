//! The trials that have reached something new, and are worth varying.

use crate::trace_index::InjectionSite;
use crate::trial::Trial;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What a trial has reached that none had before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Feedback {
    #[default]
    Nothing,
    /// Only a defect that was found before.
    OldDefect,
    Order,
    Code,
    /// A defect that only leaks memory. A leak that was found before counts for nothing.
    Leak,
    Defect,
}

impl Feedback {
    /// How much it speaks for trying more of the kind.
    pub fn gain(self) -> f64 {
        match self {
            Feedback::OldDefect => -0.5,
            Feedback::Nothing => 0.0,
            Feedback::Order => 0.2,
            Feedback::Code | Feedback::Leak | Feedback::Defect => 1.0,
        }
    }

    /// Whether a trial with it is worth varying. Each variation of a defect would end in it, unless it only leaks.
    pub fn is_worth_keeping(self) -> bool {
        matches!(self, Feedback::Order | Feedback::Code | Feedback::Leak)
    }
}

/// A trial that is worth varying, with the messages that it had.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CorpusEntry {
    pub trial: Trial,
    pub sites: Vec<InjectionSite>,
    /// What was new in it.
    pub feedback: Feedback,
    /// Those in which it was the first to run some code.
    #[serde(default)]
    pub functions: BTreeSet<String>,
}

/// Its first entry is the scenario as it is.
pub struct Corpus(pub Vec<CorpusEntry>);

impl Corpus {
    /// `sites` are those of the scenario as it is.
    pub fn new(sites: Vec<InjectionSite>) -> Corpus {
        Corpus(vec![CorpusEntry { sites, ..CorpusEntry::default() }])
    }

    /// Whether the scenario has such a message by itself.
    pub fn is_usual(&self, site: &InjectionSite) -> bool {
        self.0[0]
            .sites
            .iter()
            .any(|usual| (usual.at.node, &usual.at.on) == (site.at.node, &site.at.on))
    }
}
