//! From a suspect to a finding: follows its waits to their end, shrinks its trial, and sees whether it comes every time.

use crate::bug_report;
use crate::executor::Executor;
use crate::journal::Journal;
use crate::minimize::minimize;
use crate::triage::finding::{Finding, Repeats, Sighting};
use crate::triage::lasts_by_itself;
use crate::trial::{RunMode, Trial};
use error::Result;
use live::is_interrupted;
use runner::judge::signature::Signature;
use runner::repeat::shell_word;
use runner::report::{Folder, write};
use runner::run::{Extras, run_and_report};
use scenario::defect::SignatureClass;
use std::time::{Duration, Instant};

/// How often a new defect is run again. One that is known is run once.
const REPEATS: u32 = 3;
/// A symptom that needs many rounds may come of how memory happens to lie, and to shrink that would take half an hour.
const LONGEST_SHRINK: Duration = Duration::from_secs(180);

/// What a triage has come to.
pub enum Triaged {
    /// The suspect with its plainest trial, its files and its repeats.
    Confirmed(Finding),
    /// It is not what it seemed, as this run of it shows.
    Otherwise(Sighting),
    Interrupted,
}

/// A repeat counts only if it has the same symptom.
fn shows(signatures: &[Signature], signature: &Signature) -> bool {
    signatures.iter().any(|other| other.is(signature))
}

struct Confirmation<'a> {
    suspect: &'a Finding,
    executor: &'a Executor<'a>,
}

impl Confirmation<'_> {
    fn run(&self, trial: &Trial, mode: RunMode) -> Result<Sighting> {
        let number = self.suspect.first.number;
        Ok(Sighting { number, ..self.executor.run(trial, mode)?.sighting })
    }

    fn shows(&self, sighting: &Sighting) -> bool {
        shows(&sighting.signatures, &self.suspect.signature)
    }

    fn lasts(&self, long_run: &Sighting) -> bool {
        lasts_by_itself(&self.suspect.signature, long_run, &self.executor.defects)
    }

    fn known_as(&self, sighting: &Sighting) -> Option<String> {
        let known = self.executor.defects.find(&self.suspect.signature, sighting);
        known.map(|known| known.name.clone())
    }

    fn shrink(&self) -> Result<Sighting> {
        let first = &self.suspect.first;
        // A known defect has its bundled scenario.
        let takes_long = first.mode != RunMode::Quick
            || first.trial.program.is_some()
            || first.trial.before.len() > 1;
        if takes_long && self.suspect.known.is_some() {
            return Ok(first.clone());
        }
        let (mut least, start) = (first.trial.mutations.len(), Instant::now());
        minimize(first.clone(), |trial| {
            if is_interrupted() || start.elapsed() > LONGEST_SHRINK {
                return Ok(None);
            }
            let sighting = self.run(trial, first.mode)?;
            // At another message the same symptom may be another defect's.
            let is_same =
                trial.mutations.len() < least || self.known_as(&sighting) == self.suspect.known;
            if !is_same || !self.shows(&sighting) {
                return Ok(None);
            }
            least = trial.mutations.len();
            Ok(Some(sighting))
        })
    }

    /// Whether it is a wait that may yet end. By the real clock, to see that would take minutes.
    fn must_be_outwaited(&self) -> bool {
        let Finding { signature, known, first, .. } = self.suspect;
        matches!(signature.class, SignatureClass::Stuck | SignatureClass::Unload)
            && known.is_none()
            && first.mode == RunMode::Quick
            && self.executor.is_in_lockstep()
    }

    fn triage(&self, journal: &Journal) -> Result<Triaged> {
        let mut long_run = None;
        if self.must_be_outwaited() {
            let whole = self.run(&self.suspect.first.trial, RunMode::LongSettle)?;
            if !self.lasts(&whole) && !whole.is_too_slow {
                return Ok(Triaged::Otherwise(whole));
            }
            long_run = Some(whole).filter(|whole| !whole.is_too_slow);
        }
        let mut best = self.shrink()?;
        if self.known_as(&best) != self.suspect.known {
            return Ok(Triaged::Otherwise(best));
        }
        let of = if self.suspect.known.is_some() { 1 } else { REPEATS };
        let mut repeats = Repeats { reproduced: 0, of };
        let mut runs = 1;
        if let Some(whole) = long_run {
            let is_shrunk = best.trial != whole.trial;
            let shrunk =
                is_shrunk.then(|| self.run(&best.trial, RunMode::LongSettle)).transpose()?;
            // With fewer faults the wait may be one that ends.
            best = shrunk.filter(|shrunk| self.lasts(shrunk)).unwrap_or(whole);
            (repeats.reproduced, runs) = (1, 2);
        }
        for _ in runs..of {
            let again = self.run(&best.trial, self.suspect.first.mode)?;
            repeats.reproduced += u32::from(self.shows(&again));
        }
        if is_interrupted() {
            return Ok(Triaged::Interrupted);
        }
        best.file = Some(journal.claim_finding()?);
        let mut finding = Finding { first: best, ..self.suspect.clone() };
        self.publish(&mut finding, repeats, journal)?;
        Ok(Triaged::Confirmed(finding))
    }

    /// Writes the finding's files. Its last repeat is that of its scenario's file, as a user would run it.
    fn publish(
        &self,
        finding: &mut Finding,
        mut repeats: Repeats,
        journal: &Journal,
    ) -> Result<()> {
        let (executor, mode) = (self.executor, finding.first.mode);
        let file = journal.folder.join(finding.first.file.as_deref().unwrap_or_default());
        let text = executor.as_finding(&finding.first, &finding.signature);
        write(&file, &text)?;
        let mut written =
            scenario::Source::find_one(&executor.scenario.source.language, &file)?.parse()?;
        let searched = &executor.scenario.topology.guests;
        for (guest, searched) in written.topology.guests.iter_mut().zip(searched) {
            guest.module_files.clone_from(&searched.module_files);
        }
        let flags = bug_report::flags(&written, executor.setup, |path| path);
        let command = format!(
            "{} run {}{flags}",
            runner::terminal::program(),
            shell_word(&file.to_string_lossy())
        );
        let extras = Extras { command: Some(command), ..Extras::default() };
        let folder = Folder::lock(&file.with_extension(""))?;
        let judged =
            run_and_report(&written, executor.setup, &folder, extras, executor.settings(mode))?;
        judged.saved?;
        let signatures = executor.signatures(&judged.symptoms, mode);
        repeats.reproduced += u32::from(shows(&signatures, &finding.signature));
        finding.repeats = Some(repeats);
        let listing = finding.listing(executor.nodes(), &journal.folder);
        let bug_report =
            bug_report::write(finding, &listing, &written, executor.setup, &judged.report);
        write(&file.with_extension("txt"), bug_report)
    }
}

pub fn triage(suspect: &Finding, executor: &Executor, journal: &Journal) -> Result<Triaged> {
    let triaged = Confirmation { suspect, executor }.triage(journal)?;
    Ok(if is_interrupted() { Triaged::Interrupted } else { triaged })
}
