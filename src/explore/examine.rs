//! From a symptom to a finding: shrinks its trial, and sees whether it comes every time.

use super::bench::{Bench, Manner};
use super::finding::{Defect, Finding};
use super::symptoms::is_stuck;
use super::trial::Trial;
use super::{known, letter};
use crate::repeat::shell_word;
use crate::report::{Folder, write};
use crate::runner::{Extras, run_one};
use crate::verdict::Verdict;
use error::Result;
use live::is_interrupted;
use sim::faults::Action;
use std::path::{Path, PathBuf};

/// How often a new defect is run again. One that is known is run once.
const REPEATS: u32 = 3;

/// A defect, with a trial that has shown it.
#[derive(Clone)]
pub struct Suspect {
    pub defect: Defect,
    pub trial: Trial,
    pub manner: Manner,
    /// Whether the trial was given up behind the defect, as its guest kept busy.
    pub is_too_slow: bool,
    /// How many trials had ended when it showed.
    pub number: usize,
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

impl Suspect {
    /// Becomes `trial`, if that shows the defect too.
    fn try_as(&mut self, trial: &Trial, bench: &Bench) -> Result<bool> {
        if is_interrupted() {
            return Ok(false);
        }
        let outcome = bench.run(trial, self.manner)?;
        let shows = outcome.signatures.contains(&self.defect.signature);
        if shows {
            self.defect.also = outcome.signatures;
            self.defect.also.retain(|other| *other != self.defect.signature);
            self.defect.trigger = outcome.happened.trigger();
            self.trial = outcome.happened;
            self.is_too_slow = outcome.is_too_slow;
        }
        Ok(shows)
    }

    /// Leaves the fewest and plainest faults that still show the defect.
    pub fn shrink(&mut self, bench: &Bench) -> Result<()> {
        let mut failed = Vec::new();
        while let Some(next) = plainer(&self.trial).into_iter().find(|next| !failed.contains(next))
        {
            if !self.try_as(&next, bench)? {
                failed.push(next);
            }
        }
        Ok(())
    }

    /// Runs it again, and writes `file` and its neighbours. `None` if its tasks were slow, and not stuck.
    pub fn confirm(
        mut self,
        bench: &Bench,
        file: impl FnOnce() -> PathBuf,
    ) -> Result<Option<Finding>> {
        let name_of = |defect: &Defect| known::name_of(defect, &bench.scenario.topology.spec.nodes);
        let is_known = name_of(&self.defect).is_some();
        let of = if is_known { 1 } else { REPEATS };
        let (mut reproduced, mut runs) = (0, 0);
        // By the real clock, such patience would take minutes.
        if !is_known
            && is_stuck(&self.defect.signature)
            && self.manner == Manner::Quick
            && bench.is_in_lockstep()
        {
            self.manner = Manner::Patient;
            let signatures = bench.run(&self.trial, self.manner)?.signatures;
            let Some(first) = signatures.first() else { return Ok(None) };
            // A task may have got further, and be stuck there.
            if !signatures.contains(&self.defect.signature) {
                self.defect.signature.clone_from(first);
            }
            (reproduced, runs) = (1, 1);
        }
        for _ in runs + 1..of {
            reproduced += u32::from(self.try_as(&self.trial.clone(), bench)?);
        }
        if is_interrupted() {
            return Ok(None);
        }
        let file = file();
        let mut finding = Finding {
            faults: self.trial.title(&bench.scenario.topology.spec.nodes),
            defect: self.defect.clone(),
            trial: self.number,
            reproduced,
            of,
            file: file.display().to_string(),
            known: name_of(&self.defect).map(String::from),
        };
        self.publish(&mut finding, bench, &file)?;
        Ok((!is_interrupted()).then_some(finding))
    }

    /// The last repeat is that of the scenario's file, as a user would run it.
    fn publish(&self, finding: &mut Finding, bench: &Bench, file: &Path) -> Result<()> {
        let mut scenario = bench.as_finding(&self.trial, self.manner, &self.defect.signature);
        scenario.description = format!("{}\nFound by `rnicsim explore`.", self.defect.signature);
        let text = scenario::write::finding(&scenario);
        write(file, &text)?;
        let mut written = scenario::Source::find_one(file)?.parse()?;
        for (guest, searched) in written.topology.guests.iter_mut().zip(&scenario.topology.guests) {
            guest.module_files.clone_from(&searched.module_files);
        }
        let flags = letter::flags(&written, bench.setup);
        let command = format!("rnicsim run {}{flags}", shell_word(&finding.file));
        let real_limit = bench.patience(self.manner).filter(|_| self.is_too_slow);
        let extras = Extras { command: Some(command), real_limit, ..Extras::default() };
        let judged =
            run_one(&written, bench.setup, &Folder::lock(&file.with_extension(""))?, extras)?;
        judged.saved?;
        finding.reproduced += u32::from(judged.report.verdict == Verdict::Fail);
        write(
            &file.with_extension("txt"),
            letter::write(finding, &self.trial, &written, &text, &flags, &judged.report),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::census::Phase;
    use crate::explore::mishaps::{Family, Mishap};
    use sim::faults::FaultSpec;

    #[test]
    fn shrinking_ends_at_one_fault_at_the_first_message() {
        let at = |nth, action| FaultSpec { nth, ..FaultSpec::new(0, "irq", action) };
        let mishap =
            |faults| Mishap { family: Family::Death, phase: Phase::Close, connects: 1, faults };
        let hold = Action::HoldFor(std::time::Duration::from_secs(1));
        let mishaps = vec![
            mishap(vec![at(1, Action::Unplug)]),
            mishap(vec![at(3, Action::Fatal), at(3, hold)]),
        ];
        let mut trial = Trial { mishaps, seed: Some(7) };
        let shows = |trial: &Trial| trial.faults().any(|fault| fault.action == Action::Fatal);
        while let Some(next) = plainer(&trial).into_iter().find(shows) {
            trial = next;
        }
        assert_eq!(trial, Trial::of(mishap(vec![at(1, Action::Fatal)])));
    }
}
