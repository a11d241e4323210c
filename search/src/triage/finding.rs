//! A defect that a search has seen, with all its symptoms and all the ways in which it came about.

use super::trigger::Trigger;
use crate::trial::{RunMode, Trial};
use runner::judge::signature::Signature;
use runner::report::text::one_line;
use serde::{Deserialize, Serialize};
use sim::NodeSpec;

/// Of a finding's other triggers, on the terminal.
const MOST_TRIGGERS_SHOWN: usize = 3;

/// A run in which symptoms have shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sighting {
    /// Without its faults that never fired.
    pub trial: Trial,
    pub trigger: Trigger,
    pub signatures: Vec<Signature>,
    /// The line of `trials.jsonl` that it stems from, from 1. It is 0 for the scenario as it is.
    pub number: usize,
    pub mode: RunMode,
    /// Whether the run was given up, as its guest kept busy.
    pub is_too_slow: bool,
    /// The name of its scenario in the search's folder, once that is written.
    pub file: Option<String>,
}

/// How often a finding's symptom has come again, in how many runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Repeats {
    pub reproduced: u32,
    pub of: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub id: usize,
    /// The symptom by which it goes.
    pub signature: Signature,
    /// Its other symptoms.
    pub also: Vec<Signature>,
    /// The bundled scenario that shows it, if it is a known defect of a stock driver.
    pub known: Option<String>,
    pub first: Sighting,
    /// Those with other triggers. Each may be another defect with the same symptom.
    pub others: Vec<Sighting>,
    /// Until it has these, it has not been triaged and is a suspect.
    pub repeats: Option<Repeats>,
}

/// A finding in words. It is a line of `findings.jsonl`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub signature: String,
    pub also: Vec<String>,
    #[serde(flatten)]
    pub first: Way,
    pub reproduced: u32,
    /// It is 0 for a suspect.
    pub of: u32,
    pub known: Option<String>,
    pub other_triggers: Vec<Way>,
}

/// A sighting in words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Way {
    pub faults: String,
    pub trial: usize,
    /// Its scenario.
    pub file: Option<String>,
}

impl Sighting {
    /// Whether both have generated programs and the same causes. The ends of such a program's connections are chance.
    pub fn is_akin_to(&self, other: &Sighting) -> bool {
        self.trial.program.is_some()
            && other.trial.program.is_some()
            && self.trigger.causes.is_subset(&other.trigger.causes)
    }
}

impl Finding {
    /// Takes one more of its symptoms.
    pub fn add_symptom(&mut self, signature: &Signature) {
        if !self.signature.is(signature) && !self.also.iter().any(|also| also.is(signature)) {
            self.also.push(signature.clone());
        }
    }

    /// Takes one more run that has shown it, unless that had one of its triggers.
    pub fn add_sighting(&mut self, sighting: &Sighting) {
        let had =
            |own: &Sighting| own.trigger.is_part_of(&sighting.trigger) || own.is_akin_to(sighting);
        if self.known.is_none() && !had(&self.first) && !self.others.iter().any(had) {
            self.others.push(sighting.clone());
        }
    }

    /// `folder` is the search's.
    pub fn listing(&self, nodes: &[NodeSpec], folder: &std::path::Path) -> Listing {
        let way = |sighting: &Sighting| Way {
            faults: sighting.trial.title(nodes),
            trial: sighting.number,
            file: sighting.file.as_ref().map(|name| folder.join(name).display().to_string()),
        };
        Listing {
            signature: self.signature.text(nodes),
            also: self.also.iter().map(|also| also.text(nodes)).collect(),
            first: way(&self.first),
            reproduced: self.repeats.map_or(0, |repeats| repeats.reproduced),
            of: self.repeats.map_or(0, |repeats| repeats.of),
            known: self.known.clone(),
            other_triggers: self.others.iter().map(way).collect(),
        }
    }
}

impl Listing {
    pub fn is_suspect(&self) -> bool {
        self.of == 0
    }

    /// For the terminal.
    pub fn describe(&self) -> String {
        let known = self.known.as_ref().map(|name| format!(" (known: `{name}`)"));
        let mut lines = vec![format!("{}{}", self.signature, known.unwrap_or_default())];
        lines.extend(self.also.iter().map(|also| format!("  and {also}")));
        lines.push(format!("  with {}", self.first.faults));
        lines.push(match &self.first.file {
            Some(file) => format!("  reproduced {} of {} times: {file}", self.reproduced, self.of),
            None => format!("  seen in trial {}, and not triaged yet", self.first.trial),
        });
        for way in self.other_triggers.iter().take(MOST_TRIGGERS_SHOWN) {
            let file = way.file.as_ref().map(|file| format!(": {file}"));
            lines.push(format!("  also with {}{}", way.faults, file.unwrap_or_default()));
        }
        if let Some(more @ 1..) = self.other_triggers.len().checked_sub(MOST_TRIGGERS_SHOWN) {
            lines.push(format!("  also with {more} more triggers, which the summary has"));
        }
        Vec::from_iter(lines.iter().map(|line| one_line(line))).join("\n")
    }
}
