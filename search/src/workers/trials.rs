//! Runs a batch, puts each of its symptoms down to a trial, and learns from what each has reached.

use super::Search;
use crate::batch::isolate;
use crate::corpus::{CorpusEntry, Feedback};
use crate::executor::TrialOutcome;
use crate::journal::Entry;
use crate::triage::finding::Sighting;
use crate::trial::{RunMode, Trial};
use error::Result;
use live::is_interrupted;
use runner::judge::signature::Signature;
use scenario::defect::SignatureClass;
use std::time::Instant;

impl Search<'_> {
    /// What comes of those of the `batch` that are begun. A symptom that is news is with the trial that has it by itself.
    fn run_batch(&self, batch: &[Trial], last_start: Option<Instant>) -> Result<Vec<TrialOutcome>> {
        let Some((last, before)) = batch.split_last() else { return Ok(Vec::new()) };
        let whole = Trial { before: before.into(), ..last.clone() };
        let mut outcomes = self.executor.run_rounds(&whole, RunMode::Quick, last_start)?;
        let mut isolated = Vec::new();
        // The first has had nothing before it.
        for index in 1..outcomes.len() {
            let Some(signature) = self.news_in(&mut outcomes[..=index]) else { continue };
            // What an earlier round has done may be what tells it for a known defect.
            let mut whole = outcomes[index].sighting.clone();
            whole.trial.before = batch[..index].into();
            if self.state().triage.news_in(&whole, &self.executor.defects).is_none() {
                outcomes[index].sighting = whole;
                continue;
            }
            // The same may have come earlier in this batch.
            let is_repeated = isolated.iter().any(|(_, sighting): &(usize, Sighting)| {
                sighting.signatures.iter().any(|one| one.is(&signature))
            });
            let found = if is_repeated {
                None
            } else {
                let mut trials = batch[..=index].to_vec();
                trials[index].is_followed = outcomes[index].sighting.trial.is_followed;
                isolate(self.executor, &trials, last.seed, &signature)?
            };
            if is_repeated || found.is_some() {
                outcomes[index].sighting.signatures.clear();
            } else {
                outcomes[index].sighting.trial.before = batch[..index].into();
            }
            isolated.extend(found);
        }
        for (index, sighting) in isolated {
            outcomes[index].sighting = sighting;
        }
        Ok(outcomes)
    }

    /// The symptom of the last of `outcomes` that triage has not seen so. What only an audit shows may be any trial's, so
    /// that is moved to one with whose trigger it is no news.
    fn news_in(&self, outcomes: &mut [TrialOutcome]) -> Option<Signature> {
        let (TrialOutcome { sighting, .. }, earlier) = outcomes.split_last_mut()?;
        let (state, defects) = (self.state(), &self.executor.defects);
        sighting.signatures.first()?;
        for signature in sighting.signatures.clone() {
            if !matches!(signature.class, SignatureClass::Leak | SignatureClass::Timer) {
                continue;
            }
            let is_old_with = |other: &Sighting| {
                state
                    .triage
                    .news_in(
                        &Sighting { signatures: vec![signature.clone()], ..other.clone() },
                        defects,
                    )
                    .is_none()
            };
            if let Some(owner) =
                earlier.iter_mut().rfind(|one| !is_old_with(sighting) && is_old_with(&one.sighting))
            {
                sighting.signatures.retain(|one| *one != signature);
                owner.sighting.signatures.push(signature);
            }
        }
        state.triage.news_in(sighting, defects)
    }

    pub(super) fn try_out(&self, batch: &[Trial]) -> Result<()> {
        let outcomes = self.run_batch(batch, Some(self.start + self.options.budget))?;
        if is_interrupted() {
            return Ok(());
        }
        let count = outcomes.len();
        self.state().scheduler.take_back(&batch[count..]);
        for (index, (trial, outcome)) in batch.iter().zip(outcomes).enumerate() {
            let has_missed =
                outcome.sighting.trial.mutations.is_empty() && !trial.mutations.is_empty();
            if index > 0 && has_missed && trial.program.is_none() && !trial.goes_last() {
                self.state().scheduler.retry_in_new_guests(trial.clone());
            }
            if index + 1 < batch.len() {
                self.state().scheduler.learn_risk(trial, index + 1 == count);
            }
            self.learn(trial, outcome, index + 1 == count)?;
        }
        Ok(())
    }

    /// The one that `was_last` in its run has paid for the audit.
    fn learn(&self, trial: &Trial, mut outcome: TrialOutcome, was_last: bool) -> Result<()> {
        let (mut state, nodes) = (self.state(), self.executor.nodes());
        (state.tried, state.done) = (state.tried + 1, state.done + 1);
        state.trial_time = self.start.elapsed();
        outcome.sighting.number = state.done;
        let sighting = &outcome.sighting;
        let fresh = state.triage.add(sighting, &self.executor.defects);
        let functions = outcome.coverage.functions_beyond(&state.reached.code);
        let feedback = state.feedback(&outcome, &fresh, self.aim);
        let usual = self.executor.round_time.filter(|_| !was_last).or(self.executor.plain_time);
        let cost = usual.map_or(1.0, |usual| outcome.real_time.div_duration_f64(usual));
        let happened = Trial {
            seed: trial.seed,
            before: Vec::new(),
            is_followed: false,
            ..sighting.trial.clone()
        };
        state.scheduler.learn(trial, &happened, feedback, cost);
        // Before the trial is noted as done, so that no kill loses what it has shown.
        if !sighting.signatures.is_empty() || sighting.is_too_slow {
            self.save(&mut state, &fresh)?;
        }
        if !outcome.is_audited && !was_last && feedback == Feedback::Code {
            state.unaudited.push((happened.clone(), sighting.number));
        }
        self.journal.add_trial(&Entry {
            faults: trial.title(nodes),
            findings: sighting.signatures.iter().map(|signature| signature.text(nodes)).collect(),
            feedback,
            seconds: state.trial_time.as_secs_f64(),
            too_slow: sighting.is_too_slow,
            happened: happened.clone(),
        })?;
        if feedback.is_worth_keeping() {
            let kept = CorpusEntry { trial: happened, sites: outcome.sites, feedback, functions };
            self.journal.add_to_corpus(&kept)?;
            state.scheduler.keep(kept);
        }
        Ok(())
    }

    /// Runs trials again that have had no audit. Each has its number.
    pub(super) fn audit(&self, trials: Vec<(Trial, usize)>) -> Result<()> {
        let batch = Vec::from_iter(trials.iter().map(|(trial, _)| trial.clone()));
        let outcomes = self.run_batch(&batch, None)?;
        if is_interrupted() {
            return Ok(());
        }
        let mut state = self.state();
        state.unaudited.extend_from_slice(&trials[outcomes.len()..]);
        for (TrialOutcome { sighting, .. }, &(_, number)) in outcomes.into_iter().zip(&trials) {
            if !sighting.signatures.is_empty() {
                let fresh =
                    state.triage.add(&Sighting { number, ..sighting }, &self.executor.defects);
                self.save(&mut state, &fresh)?;
            }
        }
        Ok(())
    }
}
