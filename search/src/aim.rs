//! What turns a search to a change of a driver, and away from all that was wrong before it.

use crate::corpus::CorpusEntry;
use crate::executor::Executor;
use crate::journal::Journal;
use crate::triage::finding::Finding;
use crate::trial::Trial;
use error::Result;
use qemu::coverage::{Code, Coverage};
use scenario::Scenario;
use std::path::PathBuf;

pub struct Aim<'a> {
    /// That of the changed functions.
    pub code: &'a Code,
    /// Takes the change out of a scenario.
    pub to_base: &'a (dyn Fn(&mut Scenario) + Sync),
    pub corpus: &'a EarlierCorpus,
}

/// What other searches have learnt of which trial gets where.
#[derive(Default)]
pub struct EarlierCorpus(Vec<CorpusEntry>);

impl EarlierCorpus {
    pub fn read(folders: &[PathBuf]) -> Result<EarlierCorpus> {
        let journals = folders.iter().map(|folder| Journal::of_another(folder));
        let journals = journals.collect::<Result<Vec<_>>>()?;
        Ok(EarlierCorpus(journals.iter().flat_map(Journal::corpus).collect()))
    }
}

impl Aim<'_> {
    /// Each has opened a path through a changed function.
    pub(crate) fn first_trials(&self) -> impl Iterator<Item = Trial> {
        let corpus = self.corpus.0.iter();
        corpus
            .filter(|kept| !kept.functions.is_disjoint(&self.code.functions))
            .map(|kept| kept.trial.clone())
    }

    /// Whether a `trial` has run code of the changed functions that is not among the `reached`.
    pub(crate) fn is_served_by(&self, trial: &Coverage, reached: &Coverage) -> bool {
        reached.within(self.code).add(&trial.within(self.code)) > 0
    }

    /// Whether the suspect's trial has the same symptom without the change.
    pub(crate) fn base_has(&self, suspect: &Finding, executor: &Executor) -> Result<bool> {
        let again = executor.changed(self.to_base).run(&suspect.first.trial, suspect.first.mode)?;
        Ok(again
            .sighting
            .signatures
            .iter()
            .any(|signature| signature.gist() == suspect.signature.gist()))
    }
}
