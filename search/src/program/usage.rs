//! How the programs of a search have fared with each step. New ones get the steps that are rare, and keep clear of the
//! defects that have been found, as each such trial costs its batch the guests.

use super::Program;
use std::collections::BTreeMap;

/// How much less often a step is used that has always ended its batch.
const AVERSION: f64 = 40.0;
/// So many sound trials are assumed of every step.
const CREDIT: f64 = 2.0;

/// The programs that have had one word.
#[derive(Clone, Copy, Default)]
struct Counts {
    handed_out: u32,
    /// Those that have run with others still to come in their batch, and those of them that have ended it.
    within_batches: u32,
    batches_ended: u32,
}

/// By the [words](Program::words) of the steps.
#[derive(Default)]
pub struct Usage(BTreeMap<String, Counts>);

impl Usage {
    pub fn add(&mut self, program: &Program, is_roce: bool) {
        for word in program.words(is_roce) {
            self.0.entry(word).or_default().handed_out += 1;
        }
    }

    pub fn learn_risk(&mut self, program: &Program, is_roce: bool, has_ended_batch: bool) {
        for word in program.words(is_roce) {
            let counts = self.0.entry(word).or_default();
            counts.within_batches += 1;
            counts.batches_ended += u32::from(has_ended_batch);
        }
    }

    fn counts(&self, program: &Program, is_roce: bool) -> impl Iterator<Item = Counts> {
        program
            .words(is_roce)
            .into_iter()
            .map(|word| self.0.get(&word).copied().unwrap_or_default())
    }

    /// It is 1 for each word that no program has had, and falls quickly with use.
    pub fn rarity(&self, program: &Program, is_roce: bool) -> f64 {
        self.counts(program, is_roce)
            .map(|counts| (1.0 + f64::from(counts.handed_out)).powi(-2))
            .sum()
    }

    /// The chance with which a program that has been drawn should be tried within a batch.
    pub fn chance_of(&self, program: &Program, is_roce: bool) -> f64 {
        // A rare step may have stood beside the one that was to blame, but hardly twice.
        let risk = |counts: Counts| {
            f64::from(counts.batches_ended.saturating_sub(1))
                / (f64::from(counts.within_batches) + CREDIT)
        };
        let worst = self.counts(program, is_roce).map(risk).fold(0.0, f64::max);
        1.0 / (1.0 + AVERSION * worst).powi(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Kind, Operation};

    #[test]
    fn a_step_that_ends_batches_becomes_rare_and_those_beside_it_do_not() {
        let (plain, mut risky, mut usage) = (Program::plain(), Program::plain(), Usage::default());
        risky
            .operations
            .insert(1, Operation { kind: Kind::Inspect, connection: 0, side: 0, details: 0 });
        (0..200).for_each(|_| usage.learn_risk(&plain, false, false));
        usage.learn_risk(&risky, false, true);
        assert_eq!(usage.chance_of(&risky, false), 1.0);
        usage.learn_risk(&risky, false, true);
        let [of_plain, of_risky] = [plain, risky].map(|program| usage.chance_of(&program, false));
        assert!(of_plain > 0.5 && of_risky > 0.0 && of_risky < 0.01, "{of_plain} {of_risky}");
    }
}
