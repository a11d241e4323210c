//! `rnicsim explore`: makes things go wrong at each message of a passing scenario, and keeps what breaks the driver.
//!
//! The `census` of a run has the places, and `mishaps` what can happen at each. The `strategy` makes
//! trials of those, and the `bench` runs them. The `triage` accounts for each symptom by its `signature` and its
//! `trigger`. One that is new is a suspect, until it has been examined and is a `finding`.

mod bench;
mod census;
mod examine;
mod finding;
mod journal;
mod known;
mod letter;
mod mishaps;
mod ranking;
mod search;
mod signature;
mod strategy;
mod summary;
mod triage;
mod trial;
mod trigger;

use crate::cli::Explore;
use crate::report::text::{self, one_line};
use crate::report::{Folder, coverage};
use crate::runner::{DEFAULT_FOLDER, run_and_report};
use crate::verdict::Verdict;
use crate::{Status, preflight, repeat};
use bench::Bench;
use error::{Error, Result};
use journal::{BASELINE, Journal};
use live::is_interrupted;
use qemu::session::{Prepared, file_name};
use scenario::{Clock, DEFAULT_RECORD_LIMIT, Scenario, Source};
use search::{Search, State};
use serde_json::Value;
use setup::Setup;
use std::path::Path;
use summary::Summary;

/// Runs the scenario as it is.
fn check_that_it_passes(scenario: &Scenario, setup: &Setup, folder: &Path) -> Result<()> {
    let recorded = Scenario { record: Some(DEFAULT_RECORD_LIMIT), ..scenario.clone() };
    let folder = Folder::lock(folder)?;
    let judged = run_and_report(&recorded, setup, &folder, Default::default(), Default::default())?;
    let report = judged.saved.map(|()| judged.report)?;
    match report.verdict {
        Verdict::Pass => Ok(()),
        Verdict::Skip => Err(Error::NoKernel(report.reasons.join("; "))),
        Verdict::Fail => Err(Error::Input(format!(
            "only a scenario that passes can be explored:\n{}",
            text::account(&report, &report.scenario, false)
        ))),
    }
}

/// Lock-step and coverage, as far as they are wanted and can be had.
fn choose_means(scenario: &mut Scenario, clock: Option<Clock>, setup: &Setup) -> Result<()> {
    if scenario.topology.guests.is_empty() {
        return Ok(());
    }
    scenario.topology.clock = clock.unwrap_or(Clock::Lockstep);
    // Whoever has asked for lock-step has it by now.
    if let Some(note) = preflight::fall_back(scenario, setup)? {
        tell!("note: {}", one_line(&note));
    }
    match qemu::lockstep::flaw(setup)? {
        Some(why) => tell!(
            "note: only the order of messages guides this search, and not coverage: {}",
            one_line(&why)
        ),
        None => scenario.topology.guests.iter_mut().for_each(|guest| guest.coverage = true),
    }
    Ok(())
}

/// All that the trials depend on: what any run does, and the modules that a script may ask for.
fn depends_on(scenario: &Scenario, setup: &Setup) -> Result<Value> {
    let prepared = Prepared::of(scenario, setup)?;
    let mut all = repeat::depends_on(scenario, &prepared, setup)?;
    all["clock"] = scenario.topology.clock_name().into();
    all["modules"] = prepared.states_of_modules().into();
    Ok(all)
}

fn conclude(bench: &Bench, state: &State, journal: &Journal) -> Result<Status> {
    let (account, tallies) = (state.account(true), state.reached.code.tally());
    let findings = search::listings(state, bench, journal);
    say!("{account}");
    for line in coverage::lines(&tallies) {
        say!("{line}");
    }
    for finding in &findings {
        say!("{}", finding.describe());
    }
    coverage::save(&tallies, &journal.folder)?;
    let summary = Summary {
        name: &bench.scenario.source.name,
        account: &account,
        findings: &findings,
        earlier: &journal.earlier_findings(),
        progress: &state.strategy.progress(),
        tallies: Some(&tallies),
    };
    journal.set_summary(&summary.render())?;
    say!(
        "The same command goes on from here. Summary: {}",
        one_line(&journal.folder.join(summary::PAGE).display().to_string())
    );
    Ok(if !findings.is_empty() || is_interrupted() {
        Status::Failed
    } else if state.done == 0 {
        Status::Lacking
    } else {
        Status::Passed
    })
}

pub fn explore(options: &Explore, setup: &Setup) -> Result<Status> {
    let mut scenario = Source::find_one(&options.scenario)?.parse()?;
    options.guest.apply(&mut scenario);
    preflight::check_options(&options.guest, &[&scenario], setup)?;
    let mut asked_for = scenario.clone();
    asked_for.topology.clock = options.clock.unwrap_or(scenario.topology.clock);
    preflight::check_clock(&asked_for, setup)?;
    // `--clock real` is the cure for a scenario that cannot have its lock-step.
    preflight::fall_back(&mut scenario, setup)?;

    let folder = options.out.clone().unwrap_or_else(|| {
        Path::new(DEFAULT_FOLDER).join(file_name(&format!("{}-explore", scenario.source.name), ""))
    });
    let _lock = Folder::lock(&folder)?;
    let mut journal = Journal::open(&folder, !scenario.topology.guests.is_empty())?;
    check_that_it_passes(&scenario, setup, &folder.join(BASELINE))?;
    choose_means(&mut scenario, options.clock, setup)?;
    let depends_on = depends_on(&scenario, setup)?;
    let (bench, plain) = Bench::new(&scenario, setup)?;
    if let Some(exit) = &plain.wrong_exit {
        tell!(
            "note: with the search's short timers and checks, {} even with no added fault, so trials may reach little",
            one_line(exit)
        );
    }
    if let Some(why) = journal.begin(depends_on)? {
        tell!("The search in this folder starts anew, as {why}. Its findings are kept");
    }
    let threads = options.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let state = Search::new(&bench, &journal, options, plain)?.run(threads)?;
    conclude(&bench, &state, &journal)
}
