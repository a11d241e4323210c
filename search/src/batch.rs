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

/// The fewest of two or more `trials` that have `signature`, as a run of them, with the index of their last. That is mostly one trial
/// by itself. `None` if it has not come again.
pub fn isolate(
    executor: &Executor,
    trials: &[Trial],
    seed: Option<u64>,
    signature: &Signature,
) -> Result<Option<(usize, Sighting)>> {
    let (mut best, deadline) = (None, Instant::now() + LONGEST);
    let mut shows = |some: &[usize], may_wait: bool| -> Result<bool> {
        let has_time = !is_interrupted() && Instant::now() < deadline;
        let Some((&last, before)) = some.split_last().filter(|_| has_time) else {
            return Ok(false);
        };
        let before = before.iter().map(|&index| trials[index].clone()).collect();
        let is_followed = may_wait && trials[last].is_followed;
        let trial = Trial { before, seed, is_followed, ..trials[last].clone() };
        let sighting = executor.run(&trial, RunMode::Quick)?.sighting;
        let has_it = sighting.signatures.iter().any(|other| other.is(signature));
        if has_it {
            best = Some((*some.get(sighting.trial.before.len()).unwrap_or(&last), sighting));
        }
        Ok(has_it)
    };
    let last = trials.len() - 1;
    // One that has not come to rest is most likely to blame. It may need the wait for that, or a round before it: in
    // the first the peers know nobody yet.
    let is_the_last = shows(&[last], false)?
        || trials[last].is_followed && (shows(&[last], true)? || shows(&[last - 1, last], true)?);
    if !is_the_last {
        narrow(trials.len(), |some| shows(some, true))?;
    }
    Ok(best)
}

/// Asks whether it `shows` of ever fewer of `count` trials, by their indices.
fn narrow(count: usize, mut shows: impl FnMut(&[usize]) -> Result<bool>) -> Result<()> {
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
    fn trials_in_both_halves_are_found_and_what_does_not_come_again_costs_three_runs() {
        assert_eq!(narrowed(&[4]).0, [4]);
        assert_eq!(narrowed(&[3, 30]).0, [3, 30]);
        assert_eq!(narrowed(&[99]), (Vec::new(), 3));
    }
}
