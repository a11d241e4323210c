//! What turns a search to a change of a driver, and away from all that was wrong before it.

use crate::executor::Executor;
use crate::triage::finding::Finding;
use error::Result;
use qemu::coverage::{Code, Coverage};
use scenario::Scenario;

pub struct Aim<'a> {
    /// That of the changed functions.
    pub code: &'a Code,
    /// Takes the change out of a scenario.
    pub to_base: &'a (dyn Fn(&mut Scenario) + Sync),
}

impl Aim<'_> {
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
