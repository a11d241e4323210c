//! A defect that a search has seen, and whether a later symptom is the same one again.

use super::mishaps::Family;
use super::symptoms::is_stuck;
use crate::report::text::one_line;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What kinds of mishap a trial has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trigger {
    /// The families that a driver has code of its own for.
    #[serde(default)]
    pub causes: BTreeSet<Family>,
    /// Whether it has any other: what a peer, the network or a program does.
    #[serde(default)]
    pub is_ordinary: bool,
}

impl Trigger {
    pub fn of(families: impl Iterator<Item = Family>) -> Trigger {
        let (causes, others): (BTreeSet<_>, _) =
            families.partition(|family| family.is_a_cause_apart());
        Trigger { causes, is_ordinary: !others.is_empty() }
    }

    fn is_part_of(&self, other: &Trigger) -> bool {
        self.causes.is_subset(&other.causes) && (other.is_ordinary || !self.is_ordinary)
    }
}

/// What tells one defect from another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Defect {
    pub signature: String,
    /// The other signatures of the same run.
    #[serde(default)]
    pub also: Vec<String>,
    #[serde(flatten)]
    pub trigger: Trigger,
}

/// A line of `findings.jsonl`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    #[serde(flatten)]
    pub defect: Defect,
    pub faults: String,
    /// The line of `trials.jsonl` at which it first showed, from 1. It is 0 for the scenario as it is.
    #[serde(default)]
    pub trial: usize,
    pub reproduced: u32,
    pub of: u32,
    /// Its scenario.
    pub file: String,
    /// The bundled scenario that shows it, if it is a known defect of a stock driver.
    #[serde(default)]
    pub known: Option<String>,
}

impl Defect {
    /// Whether it accounts for `signature` in a run that had `all` of them, and this `trigger`.
    fn explains(&self, signature: &str, all: &[String], trigger: &Trigger) -> bool {
        if !self.trigger.is_part_of(trigger) || !all.contains(&self.signature) {
            return false;
        }
        // Tasks pile up behind one that is stuck.
        self.signature == signature
            || self.also.iter().any(|also| also == signature)
            || is_stuck(&self.signature) && is_stuck(signature)
    }

    /// The first of a run's `signatures` that none of `seen` accounts for.
    pub fn new_among<'a>(
        signatures: &[String],
        trigger: Trigger,
        seen: impl Iterator<Item = &'a Defect> + Clone,
    ) -> Option<Defect> {
        let is_new = |signature: &&String| {
            !seen.clone().any(|seen| seen.explains(signature, signatures, &trigger))
        };
        let signature = signatures.iter().find(is_new)?.clone();
        let also = signatures.iter().filter(|other| **other != signature).cloned().collect();
        Some(Defect { signature, also, trigger })
    }
}

impl Finding {
    /// For the terminal.
    pub fn describe(&self) -> String {
        let known =
            self.known.as_ref().map(|name| format!(" (known: `{name}`)")).unwrap_or_default();
        format!(
            "{}{known}\n  with {}\n  reproduced {} of {} times: {}",
            one_line(&self.defect.signature),
            one_line(&self.faults),
            self.reproduced,
            self.of,
            one_line(&self.file)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_among(signatures: &[&str], causes: &[Family], seen: &[Defect]) -> Option<Defect> {
        let signatures: Vec<_> =
            signatures.iter().map(|signature| format!("guest: {signature}")).collect();
        Defect::new_among(&signatures, Trigger::of(causes.iter().copied()), seen.iter())
    }

    #[test]
    fn a_defect_hides_only_itself_and_what_came_with_it() {
        let seen = [
            new_among(&["warning", "leak"], &[], &[]).unwrap(),
            new_among(&["stuck in a"], &[Family::Death], &[]).unwrap(),
        ];
        let new =
            |signatures, causes| new_among(signatures, causes, &seen).map(|new| new.signature);
        assert_eq!(new(&["warning", "leak"], &[Family::Reset]), None);
        assert_eq!(new(&["stuck in b", "stuck in a"], &[Family::Death]), None);
        assert_eq!(new(&["warning", "oops"], &[]).unwrap(), "guest: oops");
        assert_eq!(new(&["leak"], &[]).unwrap(), "guest: leak");
        assert_eq!(new(&["stuck in a"], &[]).unwrap(), "guest: stuck in a");
    }

    #[test]
    fn a_hang_that_a_peer_causes_hides_none_that_a_refusal_causes_alone() {
        let seen = [new_among(&["stuck in a"], &[Family::Ending], &[]).unwrap()];
        assert!(new_among(&["stuck in a"], &[Family::Refusal], &seen).is_some());
        assert!(new_among(&["stuck in a"], &[Family::Refusal, Family::Delay], &seen).is_none());
    }
}
