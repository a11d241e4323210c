//! Makes a trial as plain as it can be while it still shows its symptom.

use crate::program::{Operation, Program};
use crate::triage::finding::Sighting;
use crate::trial::Trial;
use error::Result;
use sim::faults::Action;

/// Of the rounds before a trial. More are left only where no part of a batch has its symptom.
const MOST_ROUNDS_SHRUNK: usize = 3;

/// Leaves of `all` only what `holds` needs: it takes out halves, then quarters, and so on. `holds` is true of `all`.
pub fn fewest<T: Clone>(
    mut all: Vec<T>,
    mut holds: impl FnMut(&[T]) -> Result<bool>,
) -> Result<Vec<T>> {
    let mut size = all.len();
    while size > 1 {
        size = size.min(all.len()).div_ceil(2);
        let mut start = 0;
        while start < all.len() {
            let rest = [&all[..start], &all[(start + size).min(all.len())..]].concat();
            if !rest.is_empty() && holds(&rest)? { all = rest } else { start += size }
        }
    }
    Ok(all)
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
    for index in 0..trial.mutations.len() {
        add(&|trial| _ = trial.mutations.remove(index));
    }
    for index in 0..trial.before.len().min(MOST_ROUNDS_SHRUNK) {
        add(&|trial| _ = trial.before.remove(index));
        add(&|trial| trial.before[index] = Trial::default());
        add(&|trial| trial.before[index].mutations.clear());
    }
    let change_program = |trial: &mut Trial, change: &dyn Fn(&mut Program)| {
        trial.program.iter_mut().for_each(change)
    };
    for guest in 0..2 {
        add(&|trial| change_program(trial, &|program| program.in_kernel[guest] = false));
    }
    for index in 0..trial.program.as_ref().map_or(0, |program| program.operations.len()) {
        add(&|trial| change_program(trial, &|program| program.operations[index].details = 0));
    }
    add(&|trial| trial.seed = None);
    add(&|trial| trial.is_followed = false);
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

/// Those of the round that is so many `back` from the trial's own.
fn operations_of(trial: &mut Trial, back: usize) -> Option<&mut Vec<Operation>> {
    let round = match back {
        0 => trial,
        _ => trial.before.iter_mut().nth_back(back - 1)?,
    };
    Some(&mut round.program.as_mut()?.operations)
}

/// Leaves the fewest and plainest operations and faults with which `run` still gives a sighting.
pub fn minimize(
    mut best: Sighting,
    mut run: impl FnMut(&Trial) -> Result<Option<Sighting>>,
) -> Result<Sighting> {
    let mut tried = Vec::new();
    if best.trial.before.len() > MOST_ROUNDS_SHRUNK {
        let whole = best.trial.clone();
        fewest(whole.before.clone(), |some| {
            let shown = run(&Trial { before: some.into(), ..whole.clone() })?;
            Ok(shown.map(|sighting| best = sighting).is_some())
        })?;
    }
    for back in 0..=best.trial.before.len().min(MOST_ROUNDS_SHRUNK) {
        let mut trial = best.trial.clone();
        let Some(operations) = operations_of(&mut trial, back).cloned() else { continue };
        fewest(operations, |some| {
            operations_of(&mut trial, back).into_iter().for_each(|all| *all = some.into());
            Ok(run(&trial)?.map(|sighting| best = sighting).is_some())
        })?;
    }
    while let Some(next) = plainer(&best.trial).into_iter().find(|next| !tried.contains(next)) {
        best = run(&next)?.unwrap_or(best);
        tried.push(next);
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::Kind;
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
        let first = of(&Trial { mutations, seed: Some(7), ..Trial::default() });
        let is_fatal = |trial: &Trial| trial.faults().any(|fault| fault.action == Action::Fatal);
        let shrunk =
            minimize(first.clone(), |trial| Ok(is_fatal(trial).then(|| of(trial)))).unwrap();
        assert_eq!(shrunk.trial, Trial::of(mutation(vec![at(1, Action::Fatal)])));
        assert_eq!(minimize(first.clone(), |_| Ok(None)).unwrap().trial, first.trial);
    }

    #[test]
    fn a_program_loses_the_operations_and_the_details_that_are_not_needed() {
        let operation = |kind, details| Operation { kind, connection: 0, side: 0, details };
        let kinds =
            [Kind::Query, Kind::Connect, Kind::Read, Kind::Write, Kind::Send, Kind::Destroy];
        let program = Program {
            operations: kinds.map(|kind| operation(kind, 7)).into(),
            in_kernel: [true; 2],
        };
        let of = |trial: &Trial| Sighting { trial: trial.clone(), ..Sighting::default() };
        let shows = |Program { operations, in_kernel }: &Program| {
            in_kernel[1]
                && operations.iter().any(|one| one.kind == Kind::Connect)
                && operations.contains(&operation(Kind::Send, 7))
        };
        let first = of(&Trial { program: Some(program), ..Trial::default() });
        let least = minimize(first, |trial| {
            Ok(trial.program.as_ref().is_some_and(shows).then(|| of(trial)))
        })
        .unwrap();
        let operations = vec![operation(Kind::Connect, 0), operation(Kind::Send, 7)];
        assert_eq!(least.trial.program, Some(Program { operations, in_kernel: [false, true] }));
    }

    #[test]
    fn an_earlier_round_is_shrunk_too_and_a_wait_behind_the_last_is_kept_only_if_it_is_needed() {
        let with = |kinds: &[Kind]| {
            let operation = |&kind| Operation { kind, connection: 0, side: 0, details: 0 };
            let operations = kinds.iter().map(operation).collect();
            Trial {
                program: Some(Program { operations, in_kernel: [false; 2] }),
                ..Trial::default()
            }
        };
        let has = |trial: &Trial, kind| {
            trial.program.iter().flat_map(|program| &program.operations).any(|one| one.kind == kind)
        };
        let of = |trial: &Trial| Sighting { trial: trial.clone(), ..Sighting::default() };
        let before = vec![Trial::default(), with(&[Kind::Connect, Kind::Read, Kind::Send])];
        let first = of(&Trial { before, is_followed: true, ..with(&[Kind::Reload]) });
        for is_followed in [false, true] {
            let least = minimize(first.clone(), |trial| {
                let has_read = trial.before.iter().any(|round| has(round, Kind::Read));
                Ok((has_read && trial.is_followed >= is_followed).then(|| of(trial)))
            });
            let before = vec![with(&[Kind::Read])];
            assert_eq!(
                least.unwrap().trial,
                Trial { before, is_followed, ..with(&[Kind::Reload]) }
            );
        }
    }

    #[test]
    fn of_many_rounds_before_a_trial_only_those_that_are_needed_are_left() {
        let round = |seed| Trial { seed: Some(seed), ..Trial::default() };
        let of = |trial: &Trial| Sighting { trial: trial.clone(), ..Sighting::default() };
        let first = of(&Trial { before: (0..20).map(round).collect(), ..Trial::default() });
        let least =
            minimize(first, |trial| Ok(trial.before.contains(&round(13)).then(|| of(trial))));
        assert_eq!(least.unwrap().trial.before, [round(13)]);
    }

    #[test]
    fn any_one_or_two_of_a_batch_are_found_in_few_runs() {
        for (first, second) in
            (0..33).flat_map(|first| (first..33).map(move |second| (first, second)))
        {
            let mut runs = 0;
            let found = fewest(Vec::from_iter(0..33), |some| {
                runs += 1;
                Ok(some.contains(&first) && some.contains(&second))
            });
            assert_eq!(
                found.unwrap(),
                if first == second { vec![first] } else { vec![first, second] }
            );
            assert!(runs <= if first == second { 12 } else { 24 }, "{first}, {second}: {runs}");
        }
    }
}
