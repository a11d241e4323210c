//! From a suspect to a finding: follows its waits to their end, shrinks its trial, and sees whether it comes every time.

use super::bench::Bench;
use super::finding::{Finding, Repeats, Sighting};
use super::journal::Journal;
use super::signature::{Class, Signature};
use super::triage::lasts_by_itself;
use super::trial::{Manner, Trial};
use super::{known, letter};
use crate::repeat::shell_word;
use crate::report::{Folder, write};
use crate::runner::{Extras, run_and_report};
use error::Result;
use live::is_interrupted;
use sim::faults::Action;

/// How often a new defect is run again. One that is known is run once.
const REPEATS: u32 = 3;

/// What an examination has come to.
pub enum Examined {
    /// The suspect with its plainest trial, its files and its repeats.
    Confirmed(Finding),
    /// It is not what it seemed, as this run of it shows.
    Otherwise(Sighting),
    Interrupted,
}

/// Each trial that is one step plainer than `trial`.
fn plainer(trial: &Trial) -> Vec<Trial> {
    let mut all = Vec::new();
    let mut add = |change: &dyn Fn(&mut Trial)| {
        let mut changed = trial.clone();
        change(&mut changed);
        // The search has seen what the scenario does by itself.
        if changed != *trial && changed != Trial::default() {
            all.push(changed);
        }
    };
    for index in 0..trial.mishaps.len() {
        add(&|trial| _ = trial.mishaps.remove(index));
    }
    add(&|trial| trial.seed = None);
    for (index, mishap) in trial.mishaps.iter().enumerate() {
        if mishap.faults.len() > 1 {
            add(&|trial| {
                trial.mishaps[index]
                    .faults
                    .retain(|fault| !matches!(fault.action, Action::HoldFor(_)))
            });
        }
        add(&|trial| trial.mishaps[index].faults.iter_mut().for_each(|fault| fault.nth = 1));
    }
    all
}

/// Leaves the fewest and plainest faults with which `run` still gives a sighting.
fn shrink(
    mut best: Sighting,
    mut run: impl FnMut(&Trial) -> Result<Option<Sighting>>,
) -> Result<Sighting> {
    let mut tried = Vec::new();
    while let Some(next) = plainer(&best.trial).into_iter().find(|next| !tried.contains(next)) {
        best = run(&next)?.unwrap_or(best);
        tried.push(next);
    }
    Ok(best)
}

/// A repeat counts only if it has the same symptom.
fn shows(signatures: &[Signature], signature: &Signature) -> bool {
    signatures.iter().any(|other| other.is(signature))
}

struct Examination<'a> {
    suspect: &'a Finding,
    bench: &'a Bench<'a>,
}

impl Examination<'_> {
    fn run(&self, trial: &Trial, manner: Manner) -> Result<Sighting> {
        let number = self.suspect.first.number;
        Ok(Sighting { number, ..self.bench.run(trial, manner)?.sighting })
    }

    fn shows(&self, sighting: &Sighting) -> bool {
        shows(&sighting.signatures, &self.suspect.signature)
    }

    fn lasts(&self, patient: &Sighting) -> bool {
        lasts_by_itself(&self.suspect.signature, patient, self.bench.nodes())
    }

    fn known_as(&self, sighting: &Sighting) -> Option<&str> {
        let known = known::find(&self.suspect.signature, sighting, self.bench.nodes());
        known.map(|known| known.scenario)
    }

    fn shrink(&self) -> Result<Sighting> {
        let first = &self.suspect.first;
        // Each such run takes long, and a known defect has its bundled scenario.
        if first.manner != Manner::Quick && self.suspect.known.is_some() {
            return Ok(first.clone());
        }
        let mut least = first.trial.mishaps.len();
        shrink(first.clone(), |trial| {
            if is_interrupted() {
                return Ok(None);
            }
            let sighting = self.run(trial, first.manner)?;
            // At another message the same symptom may be another defect's.
            let is_same = trial.mishaps.len() < least
                || self.known_as(&sighting) == self.suspect.known.as_deref();
            if !is_same || !self.shows(&sighting) {
                return Ok(None);
            }
            least = trial.mishaps.len();
            Ok(Some(sighting))
        })
    }

    /// Whether it is a wait that may yet end. By the real clock, to see that would take minutes.
    fn must_be_outwaited(&self) -> bool {
        let Finding { signature, known, first, .. } = self.suspect;
        matches!(signature.class, Class::Stuck | Class::Unload)
            && known.is_none()
            && first.manner == Manner::Quick
            && self.bench.is_in_lockstep()
    }

    fn examine(&self, journal: &Journal) -> Result<Examined> {
        let mut patient = None;
        if self.must_be_outwaited() {
            let whole = self.run(&self.suspect.first.trial, Manner::Patient)?;
            if !self.lasts(&whole) && !whole.is_too_slow {
                return Ok(Examined::Otherwise(whole));
            }
            patient = Some(whole).filter(|whole| !whole.is_too_slow);
        }
        let mut best = self.shrink()?;
        if self.known_as(&best) != self.suspect.known.as_deref() {
            return Ok(Examined::Otherwise(best));
        }
        let of = if self.suspect.known.is_some() { 1 } else { REPEATS };
        let mut repeats = Repeats { reproduced: 0, of };
        let mut runs = 1;
        if let Some(whole) = patient {
            let is_shrunk = best.trial != whole.trial;
            let shrunk = is_shrunk.then(|| self.run(&best.trial, Manner::Patient)).transpose()?;
            // With fewer faults the wait may be one that ends.
            best = shrunk.filter(|shrunk| self.lasts(shrunk)).unwrap_or(whole);
            (repeats.reproduced, runs) = (1, 2);
        }
        for _ in runs..of {
            let again = self.run(&best.trial, self.suspect.first.manner)?;
            repeats.reproduced += u32::from(self.shows(&again));
        }
        if is_interrupted() {
            return Ok(Examined::Interrupted);
        }
        best.file = Some(journal.claim_finding()?);
        let mut finding = Finding { first: best, ..self.suspect.clone() };
        self.publish(&mut finding, repeats, journal)?;
        Ok(Examined::Confirmed(finding))
    }

    /// Writes the finding's files. Its last repeat is that of its scenario's file, as a user would run it.
    fn publish(
        &self,
        finding: &mut Finding,
        mut repeats: Repeats,
        journal: &Journal,
    ) -> Result<()> {
        let (bench, manner) = (self.bench, finding.first.manner);
        let file = journal.folder.join(finding.first.file.as_deref().unwrap_or_default());
        let text = bench.as_finding(&finding.first, &finding.signature);
        write(&file, &text)?;
        let mut written = scenario::Source::find_one(&file)?.parse()?;
        let searched = &bench.scenario.topology.guests;
        for (guest, searched) in written.topology.guests.iter_mut().zip(searched) {
            guest.module_files.clone_from(&searched.module_files);
        }
        let flags = letter::flags(&written, bench.setup);
        let command = format!("rnicsim run {}{flags}", shell_word(&file.to_string_lossy()));
        let extras = Extras { command: Some(command), ..Extras::default() };
        let folder = Folder::lock(&file.with_extension(""))?;
        let judged =
            run_and_report(&written, bench.setup, &folder, extras, bench.settings(manner))?;
        judged.saved?;
        let signatures = bench.signatures(&judged.symptoms, manner);
        repeats.reproduced += u32::from(shows(&signatures, &finding.signature));
        finding.repeats = Some(repeats);
        let listing = finding.listing(bench.nodes(), &journal.folder);
        let letter = letter::write(finding, &listing, &written, &text, &flags, &judged.report);
        write(&file.with_extension("txt"), letter)
    }
}

pub fn examine(suspect: &Finding, bench: &Bench, journal: &Journal) -> Result<Examined> {
    let examined = Examination { suspect, bench }.examine(journal)?;
    Ok(if is_interrupted() { Examined::Interrupted } else { examined })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::census::Phase;
    use crate::explore::mishaps::{Family, Mishap};
    use sim::faults::FaultSpec;

    #[test]
    fn shrinking_ends_at_the_one_fault_that_is_needed_at_the_first_message() {
        let at = |nth, action| FaultSpec { nth, ..FaultSpec::new(0, "irq", action) };
        let mishap =
            |faults| Mishap { family: Family::Death, phase: Phase::Close, connects: 1, faults };
        let hold = Action::HoldFor(std::time::Duration::from_secs(1));
        let mishaps = vec![
            mishap(vec![at(1, Action::Unplug)]),
            mishap(vec![at(3, Action::Fatal), at(3, hold)]),
        ];
        let of = |trial: &Trial| Sighting { trial: trial.clone(), ..Sighting::default() };
        let first = of(&Trial { mishaps, seed: Some(7) });
        let is_fatal = |trial: &Trial| trial.faults().any(|fault| fault.action == Action::Fatal);
        let shrunk = shrink(first.clone(), |trial| Ok(is_fatal(trial).then(|| of(trial)))).unwrap();
        assert_eq!(shrunk.trial, Trial::of(mishap(vec![at(1, Action::Fatal)])));
        assert_eq!(shrink(first.clone(), |_| Ok(None)).unwrap().trial, first.trial);
    }
}
