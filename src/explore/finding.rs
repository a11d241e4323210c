//! A defect that a search has seen, and whether a later symptom is the same one again.

use super::mishaps::Family;
use super::symptoms::is_stuck;
use crate::report::text::one_line;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What tells one defect from another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Defect {
    pub signature: String,
    /// The other signatures of the same run.
    #[serde(default)]
    pub also: Vec<String>,
    /// Of its trial's families, those that a driver has code of its own for.
    #[serde(default)]
    pub causes: BTreeSet<Family>,
}

/// A line of `findings.jsonl`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    #[serde(flatten)]
    pub defect: Defect,
    pub faults: String,
    pub reproduced: u32,
    pub of: u32,
    /// Its scenario.
    pub file: String,
    /// The bundled scenario that shows it, if it is a known defect of a stock driver.
    #[serde(default)]
    pub known: Option<String>,
}

impl Defect {
    /// Whether it accounts for `signature` in a run that had `all` of them, and these `causes`.
    fn explains(&self, signature: &str, all: &[String], causes: &BTreeSet<Family>) -> bool {
        if !self.causes.is_subset(causes) || !all.contains(&self.signature) {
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
        causes: BTreeSet<Family>,
        seen: impl Iterator<Item = &'a Defect> + Clone,
    ) -> Option<Defect> {
        let is_new = |signature: &&String| {
            !seen.clone().any(|seen| seen.explains(signature, signatures, &causes))
        };
        let signature = signatures.iter().find(is_new)?.clone();
        let also = signatures.iter().filter(|other| **other != signature).cloned().collect();
        Some(Defect { signature, also, causes })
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
        Defect::new_among(&signatures, causes.iter().copied().collect(), seen.iter())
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
}
