//! Makes a trial as plain as it can be while it still shows its symptom.

use crate::triage::finding::Sighting;
use crate::trial::Trial;
use error::Result;
use sim::faults::Action;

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
    for index in 0..trial.mutations.len() {
        add(&|trial| _ = trial.mutations.remove(index));
    }
    for index in 0..trial.program.as_ref().map_or(0, |program| program.steps.len()) {
        add(&|trial| _ = trial.program.as_mut().map(|program| program.steps.remove(index)));
    }
    add(&|trial| trial.seed = None);
    for (index, mutation) in trial.mutations.iter().enumerate() {
        if mutation.faults.len() > 1 {
            add(&|trial| {
                trial.mutations[index]
                    .faults
                    .retain(|fault| !matches!(fault.action, Action::HoldFor(_)))
            });
        }
        add(&|trial| trial.mutations[index].faults.iter_mut().for_each(|fault| fault.nth = 1));
    }
    all
}

/// Leaves the fewest and plainest faults with which `run` still gives a sighting.
pub fn minimize(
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Program, ProgramStep};
    use crate::trial::Mutation;
    use firmware::transport::Phase;
    use scenario::defect::Family;
    use sim::NodeId;
    use sim::faults::FaultSpec;

    #[test]
    fn shrinking_ends_at_the_one_fault_that_is_needed_at_the_first_message() {
        let at = |nth, action| FaultSpec { nth, ..FaultSpec::new(NodeId(0), "irq", action) };
        let mutation =
            |faults| Mutation { family: Family::Death, phase: Phase::Close, connects: 1, faults };
        let hold = Action::HoldFor(std::time::Duration::from_secs(1));
        let mutations = vec![
            mutation(vec![at(1, Action::Unplug)]),
            mutation(vec![at(3, Action::Fatal), at(3, hold)]),
        ];
        let of = |trial: &Trial| Sighting { trial: trial.clone(), ..Sighting::default() };
        let first = of(&Trial { mutations, seed: Some(7), program: None });
        let is_fatal = |trial: &Trial| trial.faults().any(|fault| fault.action == Action::Fatal);
        let shrunk =
            minimize(first.clone(), |trial| Ok(is_fatal(trial).then(|| of(trial)))).unwrap();
        assert_eq!(shrunk.trial, Trial::of(mutation(vec![at(1, Action::Fatal)])));
        assert_eq!(minimize(first.clone(), |_| Ok(None)).unwrap().trial, first.trial);
    }

    #[test]
    fn a_program_loses_the_steps_that_are_not_needed_and_becomes_its_guests_script() {
        let step = |may_fail, line: &str| {
            let mut words = line.split(' ').map(String::from);
            ProgramStep { may_fail, verb: words.next().unwrap(), arguments: words.collect() }
        };
        let steps = vec![
            step(false, "pd p"),
            step(true, "connect a 192.0.2.2:7174"),
            step(false, "cq c"),
            step(false, "send a data=it's"),
        ];
        let trial = Trial { program: Some(Program { node: NodeId(0), steps }), ..Trial::default() };
        let of = |trial: &Trial| Sighting { trial: trial.clone(), ..Sighting::default() };
        let shows =
            |trial: &Trial| ["connect", "send"].iter().all(|verb| trial.title(&[]).contains(verb));
        let least = minimize(of(&trial), |trial| Ok(shows(trial).then(|| of(trial)))).unwrap();

        let language = scenario::Language::new(cards::ALL);
        let mut scenario =
            scenario::Source::find_one(&language, "rping".as_ref()).unwrap().parse().unwrap();
        least.trial.apply(&mut scenario);
        let script = r"verbs 'try connect a 192.0.2.2:7174; send a data=it'\''s'";
        assert_eq!(scenario.topology.guests[0].run, script);
    }
}
