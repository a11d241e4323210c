//! `rnicsim explore`: makes things go wrong at each message of a passing scenario, and keeps what breaks the driver.
//!
//! The `trace_index` of a run has the injection sites, and `mutate` what can happen at each. `schedule` makes
//! trials of those, and varies the ones of the `corpus`; a trial may have a generated `program` too. The `executor` runs
//! them, many to a `batch`. `triage` accounts for each symptom
//! by its signature and its trigger. A new one is a suspect, until `confirm` has had it minimized and repeated.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

#[macro_use]
extern crate runner;

mod aim;
mod batch;
mod bug_report;
mod by_round;
#[cfg(test)]
#[path = "../../runner/tests/judge/case.rs"]
#[allow(dead_code, reason = "the judge's tests use the rest")]
mod case;
mod confirm;
mod corpus;
mod executor;
mod journal;
mod merge;
mod minimize;
mod mutate;
mod program;
mod schedule;
pub mod shard;
mod summary;
mod trace_index;
mod triage;
mod trial;
mod workers;

pub use aim::{Aim, EarlierCorpus};
pub use program::scenario as scenario_for_programs;

use error::{Error, Result};
use executor::Executor;
use journal::{BASELINE, Journal};
use live::is_interrupted;
use qemu::abilities::Ability;
use qemu::coverage::Coverage;
use qemu::session::{Prepared, file_name};
use runner::repeat;
use runner::report::text::{self, one_line};
use runner::report::{Folder, coverage};
use runner::run::{DEFAULT_FOLDER, run_and_report};
use runner::verdict::Verdict;
use scenario::{Clock, DEFAULT_RECORD_LIMIT, Scenario};
use serde_json::Value;
use setup::Setup;
use shard::Shard;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;
use summary::Summary;
use triage::known::KnownDefects;
use workers::{Search, State};

/// What the command line says of a search.
pub struct SearchOptions {
    pub budget: Duration,
    pub out: Option<PathBuf>,
    pub shard: Option<Shard>,
    /// Whether it stops at the first new finding.
    pub first: bool,
    pub jobs: Option<NonZeroUsize>,
    pub clock: Option<Clock>,
    /// The user's own scenarios with known defects.
    pub known: Vec<PathBuf>,
    /// Whether its scenario is that of [`scenario_for_programs`], whose scripts it is to replace.
    pub writes_programs: bool,
    /// The folders of other searches, whose trials, corpus and findings it takes in.
    pub merged: Vec<PathBuf>,
}

/// What a search has come to.
pub enum Conclusion {
    /// A finding or a suspect, or else an interruption.
    Found,
    NothingFound,
    NothingTried,
}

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
    if let Some(note) = runner::clock::fall_back(scenario, setup)? {
        tell!("note: {}", one_line(&note));
    }
    match qemu::abilities::flaw(setup, Ability::Coverage)? {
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

fn conclude(executor: &Executor, state: &State, journal: &Journal) -> Result<Conclusion> {
    let (account, tallies) = (state.account(true), state.reached.code.tally());
    let findings = workers::listings(state, executor, journal);
    say!("{account}");
    for line in coverage::lines(&tallies) {
        say!("{line}");
    }
    for finding in &findings {
        say!("{}", finding.describe());
    }
    coverage::save(&tallies, &journal.folder)?;
    let summary = Summary {
        name: &executor.scenario.source.name,
        account: &account,
        findings: &findings,
        earlier: &journal.earlier_findings(),
        progress: &state.scheduler.progress(),
        tallies: Some(&tallies),
    };
    journal.set_summary(&summary.render())?;
    say!(
        "The same command goes on from here. Summary: {}",
        one_line(&journal.folder.join(summary::PAGE).display().to_string())
    );
    Ok(if !findings.is_empty() || is_interrupted() {
        Conclusion::Found
    } else if state.done == 0 {
        Conclusion::NothingTried
    } else {
        Conclusion::NothingFound
    })
}

/// Searches from `scenario`, and prints what it finds.
pub fn explore(scenario: Scenario, options: &SearchOptions, setup: &Setup) -> Result<Conclusion> {
    let (executor, state, journal) = search(scenario, options, None, setup)?;
    conclude(&executor, &state, &journal)
}

/// What a search has found that only comes with a change.
pub struct OfTheChange {
    pub trials: usize,
    /// Each finding's symptom, and the path of its scenario.
    pub findings: Vec<(String, String)>,
    pub coverage: Coverage,
}

/// Searches from `scenario` with an aim.
pub fn explore_change(
    scenario: Scenario,
    options: &SearchOptions,
    aim: &Aim,
    setup: &Setup,
) -> Result<OfTheChange> {
    let (executor, state, journal) = search(scenario, options, Some(aim), setup)?;
    let listings = workers::listings(&state, &executor, &journal).into_iter();
    let findings =
        listings.filter_map(|finding| Some((finding.signature, finding.first.file?))).collect();
    Ok(OfTheChange { trials: state.done, findings, coverage: state.reached.code })
}

fn search<'a>(
    mut scenario: Scenario,
    options: &SearchOptions,
    aim: Option<&Aim>,
    setup: &'a Setup,
) -> Result<(Executor<'a>, State, Journal)> {
    if scenario.rounds > 1 {
        return Err(Error::Input(
            "a search gives each trial a round, so its scenario cannot have `rounds`".into(),
        ));
    }
    let others = options
        .merged
        .iter()
        .map(|folder| Journal::of_another(folder))
        .collect::<Result<Vec<_>>>()?;
    let defects = KnownDefects::load(&scenario, &options.known)?;
    let mut asked_for = scenario.clone();
    asked_for.topology.clock = options.clock.unwrap_or(scenario.topology.clock);
    runner::clock::check_clock(&asked_for, setup)?;
    // `--clock real` is the cure for a scenario that cannot have its lock-step.
    runner::clock::fall_back(&mut scenario, setup)?;

    let folder = options.out.clone().unwrap_or_else(|| {
        Path::new(DEFAULT_FOLDER).join(file_name(&format!("{}-explore", scenario.source.name), ""))
    });
    let _lock = Folder::lock(&folder)?;
    let mut journal =
        Journal::open(&folder, !scenario.topology.guests.is_empty(), &scenario.source.language)?;
    check_that_it_passes(&scenario, setup, &folder.join(BASELINE))?;
    choose_means(&mut scenario, options.clock, setup)?;
    let depends_on = depends_on(&scenario, setup)?;
    let (executor, plain) = Executor::new(&scenario, defects, options.writes_programs, setup)?;
    if let Some(exit) = &plain.wrong_exit {
        tell!(
            "note: with the search's short timers and checks, {} even with no added fault, so trials may reach little",
            one_line(exit)
        );
    }
    if let Some(why) = journal.begin(depends_on)? {
        tell!("The search in this folder starts anew, as {why}. Its findings are kept");
    }
    others.iter().try_for_each(|other| merge::take_in(other, &journal))?;
    let threads = options.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let state = Search::new(&executor, &journal, options, aim, plain)?.run(threads)?;
    Ok((executor, state, journal))
}
