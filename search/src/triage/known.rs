//! The known defects: those of the bundled scenarios, and of the user's own.
//!
//! A symptom is one of them only if its own task's frames are, and what has brought it about is too.

use super::finding::Sighting;
use super::trigger::{Close, ConnectionEnd};
use crate::program::is_roce;
use error::{Error, Result};
use runner::judge::signature::Signature;
use scenario::bundle::Set;
use scenario::defect::{Condition, Defect, Family, Role, SignatureClass, Step};
use scenario::{Language, Scenario};
use sim::NodeId;
use sim::faults::Action;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Known {
    /// That of the scenario which shows it.
    pub name: String,
    defect: Defect,
    /// The nodes whose guests have its module.
    nodes: Vec<NodeId>,
}

/// Those that a search of one scenario may meet.
#[derive(Clone, Default)]
pub struct KnownDefects {
    all: Vec<Known>,
    is_roce: bool,
}

/// Whether it is true of a run, as the node of its `symptom` has seen that.
fn holds(condition: &Condition, run: &Sighting, symptom: &Signature, is_roce: bool) -> bool {
    let mut ends = run.trigger.ends.iter().filter(|end| Some(end.node) == symptom.node);
    let is_at =
        |end: &ConnectionEnd, role, from, to| end.role == role && (from..=to).contains(&end.step);
    match *condition {
        Condition::CardLost => [Family::Death, Family::Removal, Family::Reset]
            .iter()
            .any(|family| run.trigger.causes.contains(family)),
        Condition::CardKept => !holds(&Condition::CardLost, run, symptom, is_roce),
        Condition::Cause(family) => run.trigger.causes.contains(&family),
        Condition::Ordinary => run.trigger.is_ordinary,
        Condition::FaultAt(ref points) => {
            run.trial.faults().any(|fault| points.contains(&fault.on))
        }
        Condition::Program(ref text) => {
            // A wrong answer is of the program that gets it.
            let skipped = if symptom.class == SignatureClass::WrongAnswer {
                run.trial.before.len()
            } else {
                0
            };
            let programs =
                run.trial.rounds().skip(skipped).filter_map(|round| round.program.as_ref());
            programs
                .flat_map(|program| program.scripts(is_roce))
                .any(|script| script.contains(text))
        }
        Condition::Stopped(role, from, to) => ends.any(|end| is_at(end, role, from, to)),
        Condition::Reset(role, from, to) => {
            ends.any(|end| is_at(end, role, from, to) && end.end == Close::Reset)
        }
        Condition::Connecting => {
            ends.next().is_none()
                || holds(
                    &Condition::Stopped(Role::Active, Step::Syn, Step::Established),
                    run,
                    symptom,
                    is_roce,
                )
        }
        Condition::Aborting => {
            let has_vanished = run.trial.faults().any(|fault| fault.action == Action::Vanish);
            ends.any(|end| end.end == Close::Reset || has_vanished && end.step > Step::Established)
        }
    }
}

impl Known {
    /// Whether `signature` follows from this defect.
    pub fn brings_along(&self, signature: &Signature) -> bool {
        self.defect.along.iter().any(|sign| signature.is_a(sign))
    }
}

impl KnownDefects {
    /// `own` are the user's files and folders.
    pub fn load(searched: &Scenario, own: &[PathBuf]) -> Result<KnownDefects> {
        let language = Language::new(searched.source.language.models);
        let mut all = Scenario::load_all(&language, own)?;
        if !own.is_empty() && all.iter().all(|scenario| scenario.defect.is_none()) {
            return Err(Error::Input("no scenario of --known has a `defect`".into()));
        }
        all.push(searched.clone());
        for source in
            scenario::bundle::scenarios(&language)?.iter().filter(|source| Set::Defects.has(source))
        {
            all.push(source.parse()?);
        }
        let known = |scenario: Scenario| {
            let defect = scenario.defect?;
            let guests = searched.topology.guests.iter();
            let having = guests
                .filter(|guest| guest.named_modules().contains(&defect.module.replace('-', "_")));
            let nodes = having.flat_map(|guest| guest.nodes()).collect();
            Some(Known { name: defect.name.clone().unwrap_or(scenario.source.name), defect, nodes })
        };
        let all = all.into_iter().filter_map(known).collect();
        Ok(KnownDefects { all, is_roce: is_roce(&searched.topology.guests) })
    }

    /// The defect that `signature` is of, in the run that `sighting` tells of.
    pub fn find(&self, signature: &Signature, sighting: &Sighting) -> Option<&Known> {
        let node = signature.node?;
        let all_hold = |all: &Vec<Condition>| {
            all.iter().all(|one| holds(one, sighting, signature, self.is_roce))
        };
        self.all.iter().find(|Known { defect, nodes, .. }| {
            nodes.contains(&node)
                && defect.signs.iter().any(|sign| signature.is_a(sign))
                && (defect.when.is_empty() || defect.when.iter().any(all_hold))
        })
    }
}
