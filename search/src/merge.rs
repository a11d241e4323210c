//! Takes the folder of another search in: of another shard, kernel or machine.

use crate::journal::{Entry, Journal};
use crate::triage::finding::Way;
use error::{Context, Result};
use std::collections::BTreeSet;
use std::path::Path;

/// Copies the scenario of `way` under the name that `claim` gives, and its bug report if it has one.
fn copy(
    way: &mut Way,
    other: &Journal,
    own: &Journal,
    claim: impl Fn() -> Result<String>,
) -> Result<String> {
    // The folder may have been elsewhere when it was written.
    let Some(from) =
        way.file.as_ref().and_then(|file| Some(other.folder.join(Path::new(file).file_name()?)))
    else {
        return Ok(String::new());
    };
    let text = std::fs::read(&from).input(format_args!("read {}", from.display()))?;
    let name = claim()?;
    let to = own.folder.join(&name);
    runner::report::write(&to, text)?;
    if let Ok(report) = std::fs::read(from.with_extension("txt")) {
        runner::report::write(&to.with_extension("txt"), report)?;
    }
    way.file = Some(to.display().to_string());
    Ok(name)
}

/// Its findings are kept with their files, and are tried again with its corpus. If it is a part of the same search, its
/// other trials count as done. To do this twice changes nothing.
pub fn take_in(other: &Journal, own: &Journal) -> Result<()> {
    let listed = own.findings().into_iter().chain(own.earlier_findings());
    let mut known =
        BTreeSet::from_iter(listed.map(|finding| (finding.signature, finding.first.faults)));
    for mut finding in other.findings().into_iter().chain(other.earlier_findings()) {
        if known.insert((finding.signature.clone(), finding.first.faults.clone())) {
            let name = copy(&mut finding.first, other, own, || own.claim_finding())?;
            for way in &mut finding.other_triggers {
                copy(way, other, own, || own.claim_trigger(&name))?;
            }
            own.add_earlier_finding(&finding)?;
        }
    }
    own.add_seeds(other.worth_trying())?;
    if own.is_of_same_search(other) {
        let mut done = BTreeSet::from_iter(own.trials().into_iter().map(|entry| entry.faults));
        let is_spent =
            |entry: &Entry| !entry.feedback.is_worth_keeping() && entry.findings.is_empty();
        // Without this the trials would seem to be of a search whose triage is lost.
        own.set_triage(&own.triage()?, &own.findings())?;
        for entry in other.trials().into_iter().filter(is_spent) {
            if done.insert(entry.faults.clone()) {
                own.add_trial(&entry)?;
            }
        }
    }
    Ok(())
}
