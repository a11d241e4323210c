//! Many trials in one guest. A batch is an ordinary scenario with a round for each trial, and one audit.

use crate::executor::Executor;
use crate::minimize::fewest;
use crate::triage::finding::Sighting;
use crate::trial::{RunMode, Trial};
use error::Result;
use live::is_interrupted;
use runner::judge::signature::Signature;
use std::time::{Duration, Instant};

/// No trial is made meanwhile, and each run of a guest that spins takes long. Triage takes out the rounds that are left.
const LONGEST: Duration = Duration::from_secs(45);

/// The fewest of `trials` that have `signature`, as a run of them, with the index of their last. That is mostly one trial
/// by itself. `None` if it has not come again.
pub fn isolate(
    executor: &Executor,
    trials: &[Trial],
    seed: Option<u64>,
    signature: &Signature,
) -> Result<Option<(usize, Sighting)>> {
    let (mut best, deadline) = (None, Instant::now() + LONGEST);
    let mut shows = |some: &[usize]| {
        let has_time = !is_interrupted() && Instant::now() < deadline;
        let Some((&last, before)) = some.split_last().filter(|_| has_time) else {
            return Ok(false);
        };
        let before = before.iter().map(|&index| trials[index].clone()).collect();
        let trial = Trial { before, seed, ..trials[last].clone() };
        let sighting = executor.run(&trial, RunMode::Quick)?.sighting;
        let has_it = sighting.signatures.iter().any(|other| other.is(signature));
        if has_it {
            best = Some((*some.get(sighting.trial.before.len()).unwrap_or(&last), sighting));
        }
        Ok(has_it)
    };
    narrow(trials.len(), &mut shows)?;
    Ok(best)
}

/// Asks whether it `shows` of ever fewer of `count` trials, by their indices.
fn narrow(count: usize, mut shows: impl FnMut(&[usize]) -> Result<bool>) -> Result<()> {
    // A first round differs from the later ones, as its peers know nobody yet.
    for last in 1..=2 {
        if shows(&Vec::from_iter(count - last..count))? || count == last {
            return Ok(());
        }
    }
    // All together are run again only if neither half has it. If they do not have it either, no part is worth a run.
    for some in [0..count / 2, count / 2..count, 0..count] {
        let mut some = Vec::from_iter(some);
        if shows(&some)? {
            // The later ones are taken out first, so that it is put down to the first trial that has it.
            some.reverse();
            fewest(some, |some| shows(&Vec::from_iter(some.iter().rev().copied())))?;
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last trials that have shown what comes of those that are `needed`, and how many runs that has taken.
    fn narrowed(needed: &[usize]) -> (Vec<usize>, usize) {
        let (mut best, mut runs) = (Vec::new(), 0);
        let shows = |some: &[usize]| {
            runs += 1;
            let has_it = needed.iter().all(|one| some.contains(one));
            if has_it {
                best = some.into();
            }
            Ok(has_it)
        };
        narrow(40, shows).unwrap();
        (best, runs)
    }

    #[test]
    fn trials_in_both_halves_are_found_and_what_does_not_come_again_costs_five_runs() {
        assert_eq!(narrowed(&[39]), (vec![39], 1));
        assert_eq!(narrowed(&[38, 39]), (vec![38, 39], 2));
        assert_eq!(narrowed(&[3, 30]).0, [3, 30]);
        assert_eq!(narrowed(&[99]), (Vec::new(), 5));
    }
}
