//! Keeps generated programs clear of the defects that have been found. Each such trial costs its batch the guests.

use super::Program;
use std::collections::BTreeMap;

/// How much less often a step is used that has always ended its batch.
const AVERSION: f64 = 40.0;
/// So many sound trials are assumed of every step.
const CREDIT: f64 = 2.0;

/// For each step, whatever its names, how many trials have had it and how many of those have ended their batch.
#[derive(Default)]
pub struct Risks(BTreeMap<String, (u32, u32)>);

impl Risks {
    pub fn learn(&mut self, program: &Program, is_roce: bool, has_ended_batch: bool) {
        for step in program.words(is_roce) {
            let (trials, ends) = self.0.entry(step).or_default();
            (*trials, *ends) = (*trials + 1, *ends + u32::from(has_ended_batch));
        }
    }

    /// The chance with which a program that has been drawn should be tried.
    pub fn chance_of(&self, program: &Program, is_roce: bool) -> f64 {
        let steps = program.words(is_roce);
        let counts = steps.iter().filter_map(|step| self.0.get(step));
        // A rare step may have stood beside the one that was to blame, but hardly twice.
        let worst = counts
            .map(|&(trials, ends)| f64::from(ends.saturating_sub(1)) / (f64::from(trials) + CREDIT))
            .fold(0.0, f64::max);
        1.0 / (1.0 + AVERSION * worst).powi(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Kind, Operation};

    #[test]
    fn a_step_that_ends_batches_becomes_rare_and_those_beside_it_do_not() {
        let (plain, mut risky, mut risks) = (Program::plain(), Program::plain(), Risks::default());
        risky
            .operations
            .insert(1, Operation { kind: Kind::Inspect, connection: 0, side: 0, details: 0 });
        (0..200).for_each(|_| risks.learn(&plain, false, false));
        risks.learn(&risky, false, true);
        assert_eq!(risks.chance_of(&risky, false), 1.0);
        risks.learn(&risky, false, true);
        let [of_plain, of_risky] = [plain, risky].map(|program| risks.chance_of(&program, false));
        assert!(of_plain > 0.5 && of_risky > 0.0 && of_risky < 0.01, "{of_plain} {of_risky}");
    }
}
