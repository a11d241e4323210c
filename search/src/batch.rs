//! Many trials in one guest. A batch is an ordinary scenario with a round for each trial, and one audit.

use crate::executor::Executor;
use crate::minimize::fewest;
use crate::triage::finding::Sighting;
use crate::trial::{RunMode, Trial};
use error::Result;
use live::is_interrupted;
use runner::judge::signature::Signature;

/// The fewest of `trials` that have `signature`, as a run of them, with the index of their last. That is mostly one trial
/// by itself. `None` if no fewer have it.
pub fn isolate(
    executor: &Executor,
    trials: &[Trial],
    seed: Option<u64>,
    signature: &Signature,
) -> Result<Option<(usize, Sighting)>> {
    let mut best = None;
    let mut shows = |some: &[usize]| {
        let Some((&last, before)) = some.split_last().filter(|_| !is_interrupted()) else {
            return Ok(false);
        };
        let before = before.iter().map(|&index| trials[index].clone()).collect();
        let trial = Trial { before, seed, ..trials[last].clone() };
        let sighting = executor.run(&trial, RunMode::Quick)?.sighting;
        let has_it = sighting.signatures.iter().any(|other| other.is(signature));
        if has_it {
            best = Some((some[sighting.trial.before.len()], sighting));
        }
        Ok(has_it)
    };
    if !shows(&[trials.len() - 1])? {
        // The later ones are taken out first, so that it is put down to the first trial that has it.
        fewest(Vec::from_iter((0..trials.len()).rev()), |some| {
            shows(&Vec::from_iter(some.iter().rev().copied()))
        })?;
    }
    Ok(best)
}
