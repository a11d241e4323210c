//! `--budget`: searches from the scenarios that come nearest to the changed code.

use super::compare::Comparison;
use super::sides::Sides;
use super::source::Changes;
use crate::cli::Verify;
use error::Result;
use qemu::coverage::Code;
use qemu::session::file_name;
use runner::report::text::one_line;
use runner::verdict::Verdict;
use scenario::Scenario;
use search::{Aim, EarlierCorpus, OfTheChange, SearchOptions};
use setup::Setup;
use std::cmp::Reverse;
use std::time::Duration;

/// The nearest first. One with no fault of its own is always among them, as all can go wrong in it.
fn starts<'a>(
    runs: &[(&'a Scenario, &Comparison)],
    lines: &Code,
    functions: &Code,
) -> Vec<&'a Scenario> {
    let mut sound = runs.to_vec();
    sound.retain(|(scenario, Comparison { report, .. })| {
        let has_hang = scenario.expectations.iter().any(|expect| expect.hang.is_some());
        report.verdict == Verdict::Pass
            && report.symptoms.is_empty()
            && !has_hang
            && scenario.topology.taps.is_empty()
    });
    sound.sort_by_cached_key(|(scenario, Comparison { coverage, report, .. })| {
        let reach = [lines, functions].map(|code| coverage.within(code).count());
        (
            Reverse(reach[0] > 0),
            Reverse(reach[1] > 0),
            scenario.topology.guests.len(),
            Reverse(reach),
            Duration::from_secs_f64(report.seconds),
        )
    });
    let is_plain = |scenario: &&Scenario| {
        scenario.topology.spec.faults.is_empty() && scenario.source.name.starts_with("rping")
    };
    let ranked = || sound.iter().map(|(scenario, _)| *scenario);
    let mut starts = Vec::from_iter(ranked().take(1).chain(ranked().find(is_plain)));
    starts.dedup_by_key(|scenario| scenario.source.name.clone());
    starts
}

/// It ends with the first scenario that has a finding.
pub fn search(
    runs: &[(&Scenario, &Comparison)],
    changes: &Changes,
    (budget, corpus): (Duration, &EarlierCorpus),
    options: &Verify,
    sides: &Sides,
    setup: &Setup,
) -> Result<OfTheChange> {
    let (mut lines, mut functions) = (Code::default(), Code::default());
    for function in &changes.functions {
        functions.add(&function.code);
        function.lines.values().for_each(|code| lines.add(code));
    }
    let aim = Aim { code: &functions, to_base: &|scenario| sides.without.apply(scenario), corpus };
    let starts = starts(runs, &lines, &functions);
    let mut all = OfTheChange { trials: 0, findings: Vec::new(), coverage: Default::default() };
    for start in &starts {
        tell!("Searching from {}", one_line(&start.source.name));
        let mut scenario = Scenario::clone(start);
        sides.with.apply(&mut scenario);
        let search = SearchOptions {
            budget: budget.div_f64(starts.len() as f64),
            out: Some(options.out.join("search").join(file_name(&start.source.name, ""))),
            shard: None,
            first: true,
            jobs: options.jobs,
            clock: None,
            known: Vec::new(),
            writes_programs: false,
            merged: Vec::new(),
        };
        let found = search::explore_change(scenario, &search, &aim, setup)?;
        all.trials += found.trials;
        all.coverage.add(&found.coverage);
        all.findings = found.findings;
        if !all.findings.is_empty() {
            break;
        }
    }
    Ok(all)
}
