//! `rnicsim explore`: makes things go wrong at each message of a passing scenario, and keeps what breaks the driver.
//!
//! The `census` of a run has the places, and `mishaps` what can happen at each. The `strategy` makes
//! trials of those, the `bench` runs them, and what has `symptoms` is examined and becomes a `finding`.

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
mod strategy;
mod summary;
mod symptoms;
mod trial;

use crate::Status;
use crate::cli::Explore;
use crate::report::text::{self, one_line};
use crate::report::{self, Folder, coverage};
use crate::runner::{DEFAULT_FOLDER, run_one};
use crate::verdict::Verdict;
use bench::Bench;
use error::{Error, Result};
use journal::Journal;
use live::is_interrupted;
use qemu::session::file_name;
use scenario::{Clock, DEFAULT_RECORD_LIMIT, Scenario, Source, write};
use search::{Search, State};
use setup::Setup;
use std::path::Path;

/// Runs the scenario as it is.
fn check_that_it_passes(scenario: &Scenario, setup: &Setup, folder: &Path) -> Result<()> {
    let recorded = Scenario { record: Some(DEFAULT_RECORD_LIMIT), ..scenario.clone() };
    let judged = run_one(&recorded, setup, &Folder::lock(folder)?, Default::default())?;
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
    if clock == Some(Clock::Lockstep) {
        crate::repeat::require_lockstep(scenario, setup)?;
    }
    scenario.topology.clock = clock.unwrap_or(Clock::Lockstep);
    if let Some(note) = crate::repeat::fall_back(scenario, setup)? {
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

fn account(state: &State) -> String {
    let mut text = match state.tried {
        0 if is_interrupted() => "No trial was made before the interruption".into(),
        0 if state.strategy.waiting() == 0 => {
            "No trial was made: no message is left to try a fault at".into()
        }
        0 => "No trial was made within the budget".into(),
        tried => {
            let rate = tried as f64 * 3600.0 / state.trial_time.as_secs_f64();
            format!("{tried} trials ({rate:.0} an hour)")
        }
    };
    let known = state.findings.iter().filter(|finding| finding.known.is_some()).count();
    text += &format!("; {} in all, {} findings", state.done, state.findings.len());
    if known > 0 {
        text += &format!(", {known} of them known");
    }
    if state.too_slow > 0 {
        text += &format!("; {} trials were given up, as their guests kept busy", state.too_slow);
    }
    text
}

fn conclude(scenario: &Scenario, state: &State, folder: &Path) -> Result<Status> {
    let (account, tallies) = (account(state), state.reached.code.tally());
    say!("{account}");
    for line in coverage::lines(&tallies) {
        say!("{line}");
    }
    for finding in &state.findings {
        say!("{}", finding.describe());
    }
    coverage::save(&tallies, folder)?;
    let page = summary::render(
        &scenario.source.name,
        &account,
        &state.findings,
        &state.strategy.progress(),
        &tallies,
    );
    report::write(&folder.join(summary::PAGE), page)?;
    say!(
        "The same command goes on from here. Summary: {}",
        one_line(&folder.join(summary::PAGE).display().to_string())
    );
    Ok(if !state.findings.is_empty() || is_interrupted() {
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
    if let Some(note) = crate::repeat::fall_back(&mut scenario, setup)? {
        tell!("note: {}", one_line(&note));
    }
    let folder = options.out.clone().unwrap_or_else(|| {
        Path::new(DEFAULT_FOLDER).join(file_name(&format!("{}-explore", scenario.source.name), ""))
    });
    let _lock = Folder::lock(&folder)?;
    let subject = Scenario { topology: scenario.topology_on_disk(setup)?, ..scenario.clone() };
    let journal = Journal::open(&folder, &write::document(&subject))?;
    check_that_it_passes(&scenario, setup, &folder.join("baseline"))?;
    choose_means(&mut scenario, options.clock, setup)?;
    let (bench, plain) = Bench::new(&scenario, setup)?;
    if let Some(exit) = &plain.wrong_exit {
        tell!(
            "note: with the search's short timers and checks, {} even with no added fault, so trials may reach little",
            one_line(exit)
        );
    }
    let threads = options.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let state = Search::new(&bench, &journal, options, plain).run(threads)?;
    conclude(&scenario, &state, &folder)
}
