//! Runs a scenario with the change and without it, and says what the change has done.

use super::sides::Sides;
use crate::cli::GuestOptions;
use error::{Context, Error, Result};
use live::is_interrupted;
use qemu::coverage::Coverage;
use qemu::session::{Prepared, file_name};
use runner::judge::signature::{Settle, Signature};
use runner::judge::{DefectState, SymptomKind};
use runner::repeat;
use runner::report::Folder;
use runner::run::{Extras, Judged, run_and_report};
use runner::verdict::{RunReport, Verdict};
use scenario::Scenario;
use serde::Serialize;
use setup::{Setup, digest};
use std::collections::BTreeSet;
use std::path::Path;

/// A difference is looked at with so many seeds: a race may go either way with any build.
const SEEDS: u64 = 3;
const KNOWN_DEFECT: &str = "its known defect";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    NewlyBroken,
    Mended,
    StillBroken,
    Unchanged,
}

/// All that is wrong with some runs, in words that another build of a driver would share.
type Flaws = BTreeSet<String>;

impl Effect {
    pub const ALL: [Effect; 4] =
        [Effect::NewlyBroken, Effect::Mended, Effect::StillBroken, Effect::Unchanged];

    pub fn name(self) -> &'static str {
        ["newly broken", "mended", "still broken", "unchanged"][self as usize]
    }

    fn of(with: &Flaws, without: &Flaws) -> Effect {
        match (with.is_empty(), without.is_empty()) {
            _ if !with.is_subset(without) => Effect::NewlyBroken,
            (true, true) => Effect::Unchanged,
            (true, false) => Effect::Mended,
            (false, _) => Effect::StillBroken,
        }
    }
}

pub struct Comparison {
    pub effect: Effect,
    /// Of the run with the change that tells the most.
    pub report: RunReport,
    /// Of all runs with the change.
    pub coverage: Coverage,
}

fn flaws(scenario: &Scenario, Judged { report, symptoms, .. }: &Judged) -> Flaws {
    if report.defect == Some(DefectState::Shows) {
        return [KNOWN_DEFECT.into()].into();
    }
    let nodes = &scenario.topology.spec.nodes;
    let mut flaws = Flaws::new();
    for symptom in symptoms {
        let signature = Signature::of_run(std::slice::from_ref(symptom), nodes, Settle::Long).pop();
        flaws.insert(match (signature, &symptom.kind) {
            (Some(signature), _) => signature.gist(),
            (None, SymptomKind::Missing { .. } | SymptomKind::Exit { .. }) => symptom.reason(nodes),
            (None, other) => other.name().into(),
        });
    }
    flaws
}

pub struct Comparer<'a> {
    pub sides: &'a Sides,
    pub setup: &'a Setup,
    pub folder: &'a Path,
    pub has_coverage: bool,
}

impl Comparer<'_> {
    fn on(side: &GuestOptions, scenario: &Scenario, turn: u64) -> Scenario {
        let mut scenario = scenario.clone();
        side.apply(&mut scenario);
        scenario.topology.spec.seed = scenario.topology.spec.seed.wrapping_add(turn);
        scenario
    }

    fn run(&self, scenario: &Scenario, side: &str, turn: u64) -> Result<Judged> {
        let name = &scenario.source.name;
        let title = if turn == 0 {
            name.clone()
        } else {
            format!("{name}-seed-{}", scenario.topology.spec.seed)
        };
        let folder = Folder::lock(&self.folder.join(side).join(file_name(&title, "")))?;
        let extras = Extras { is_part_of_a_sum: true, ..Extras::default() };
        let judged = run_and_report(scenario, self.setup, &folder, extras, Default::default())?;
        judged.saved.clone()?;
        match judged.report.verdict {
            _ if is_interrupted() => Err(Error::Machine("the runs were interrupted".into())),
            Verdict::Skip => Err(Error::NoKernel(judged.report.reasons.join("; "))),
            _ => Ok(judged),
        }
    }

    /// A run in lock-step comes out the same each time, so it is made once for all that it depends on.
    fn flaws_of_base(&self, scenario: &Scenario, turn: u64) -> Result<Flaws> {
        let scenario = Self::on(&self.sides.without, scenario, turn);
        let depends_on =
            repeat::depends_on(&scenario, &Prepared::of(&scenario, self.setup)?, self.setup)?;
        let name = digest::of_bytes(format!("{depends_on}{}", scenario::write::whole(&scenario)));
        let path = self.setup.cache.ensure("verify-bases", |_| Ok(()))?.join(name);
        if let Ok(flaws) = serde_json::from_slice(&std::fs::read(&path).unwrap_or_default()) {
            return Ok(flaws);
        }
        let judged = self.run(&scenario, "without", turn)?;
        if !judged.report.was_a_test {
            let (name, why) = (&scenario.source.name, judged.report.reasons.join("; "));
            return Err(Error::Machine(format!(
                "{name} does not get to its scripts even without the change: {why}"
            )));
        }
        let flaws = flaws(&scenario, &judged);
        if scenario.topology.repeats() {
            std::fs::write(&path, serde_json::json!(flaws).to_string())
                .machine("keep the base's result")?;
        }
        Ok(flaws)
    }

    pub fn compare(&self, scenario: &Scenario) -> Result<Comparison> {
        let (mut runs, mut without, mut coverage) = (Vec::new(), Flaws::new(), Coverage::default());
        for turn in 0..SEEDS {
            without.extend(self.flaws_of_base(scenario, turn)?);
            let mut changed = Self::on(&self.sides.with, scenario, turn);
            changed.topology.guests.iter_mut().for_each(|guest| guest.coverage = self.has_coverage);
            let judged = self.run(&changed, "with", turn)?;
            coverage.add(&judged.report.coverage);
            runs.push((flaws(&changed, &judged), judged.report));
            if turn == 0 && runs[0].0 == without {
                break;
            }
        }
        let with = runs.iter().flat_map(|(flaws, _)| flaws).cloned().collect();
        let telling =
            runs.into_iter().min_by_key(|(flaws, _)| (flaws.is_subset(&without), flaws.is_empty()));
        let (_, report) = telling.expect("there has been a run");
        Ok(Comparison { effect: Effect::of(&with, &without), report, coverage })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_the_base_never_does_is_newly_broken() {
        for (with, without, effect) in [
            ("", "", Effect::Unchanged),
            ("", "hang", Effect::Mended),
            ("hang", "hang", Effect::StillBroken),
            ("hang", "hang oops", Effect::StillBroken),
            ("hang", "", Effect::NewlyBroken),
            ("oops", "hang", Effect::NewlyBroken),
            ("hang oops", "hang", Effect::NewlyBroken),
        ] {
            let flaws = |words: &str| words.split_whitespace().map(String::from).collect();
            assert_eq!(Effect::of(&flaws(with), &flaws(without)), effect, "{with}, {without}");
        }
    }
}
