//! `rnicsim run`. Whatever happens, each run that was asked for gets its row.

mod command;
mod plan;
mod rules;

pub use plan::unique;

use crate::cli::Run;
use crate::{Status, preflight};
use error::{Error, Result};
use live::is_interrupted;
use plan::{Batch, BatchJob};
use qemu::abilities::{Ability, flaw};
use qemu::coverage::Coverage;
use qemu::session::Prepared;
use runner::gdb::Breakpoint;
use runner::judge::DefectState;
use runner::report::junit::JunitFile;
use runner::report::row::Row;
use runner::report::{Folder, RESULT, coverage, ktap, text};
use runner::run::{DEFAULT_FOLDER, Extras, Judged, RunOptions, run_and_report};
use runner::verdict::Verdict;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use scenario::{Clock, Language};
use setup::Setup;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;

/// For all but the folders' locks.
const SPARE_DESCRIPTORS: u64 = 900;

/// The rows so far, in the jobs' order. Each is printed as it is added.
struct Results<'a> {
    plan: &'a Batch,
    as_ktap: bool,
    rows: Vec<Row>,
    /// The first error, which stops the jobs that have not started.
    error: Option<Error>,
}

impl Results<'_> {
    fn add(&mut self, result: Result<Judged>) {
        let (report, error) = match result {
            Ok(Judged { report, saved, .. }) => (Some(report), saved.err()),
            Err(error) => (None, Some(error)),
        };
        let title = self.plan.jobs[self.rows.len()].title.clone();
        self.push(Row { title, report, error: error.as_ref().map(Error::to_string) });
        self.error = self.error.take().or(error);
    }

    fn add_those_not_run(&mut self) {
        for job in &self.plan.jobs[self.rows.len()..] {
            let why = match (&self.plan.entries[job.entry].scenario, &self.error) {
                (Err(refusal), _) => refusal.to_string(),
                (_, Some(error)) => format!("not run: {error}"),
                (_, None) => "not run: the runs were interrupted".into(),
            };
            self.push(Row::not_run(&job.title, &why));
        }
    }

    fn push(&mut self, row: Row) {
        if self.as_ktap {
            say!("{}", ktap::result(self.rows.len() + 1, &row));
        } else if let Some(report) = &row.report {
            say!("{}", text::account(report, &row.title, self.plan.jobs.len() > 1));
        }
        self.rows.push(row);
    }
}

pub fn run(options: &Run, language: &Language, setup: Result<Setup>) -> Result<Status> {
    match run_all(options, language, setup) {
        Err(error) if options.bisect => {
            tell!("error: {}", text::printable(&error.to_string()));
            Ok(Status::Untested)
        }
        result => result,
    }
}

fn run_all(options: &Run, language: &Language, setup: Result<Setup>) -> Result<Status> {
    let plan = Batch::new(options, language);
    if options.ktap {
        say!("{}", ktap::plan(plan.jobs.len()));
    }
    let mut results = Results { plan: &plan, as_ktap: options.ktap, rows: Vec::new(), error: None };
    let mut junit = None;
    let started = begin_junit(options, &plan, &mut junit).and_then(|()| {
        let folders = take_folders(&plan, options.out.as_deref())?;
        check_gdb(&plan, options)?;
        if options.driven && plan.jobs.len() != 1 {
            return Err(Error::Input(format!(
                "--driven takes one run, and not {}",
                plan.jobs.len()
            )));
        }
        let setup = setup?;
        check_guests(&plan, options, &setup)?;
        execute(&mut results, &folders, options, &setup);
        Ok(())
    });
    results.error = results.error.or(started.err());
    results.add_those_not_run();
    let written = junit.map_or(Ok(()), |mut junit| junit.finish(&results.rows));
    match (results.error, written) {
        (Some(error), Ok(())) | (None, Err(error)) => Err(error),
        (Some(error), Err(unwritten)) => {
            tell!("error: {}", text::printable(&unwritten.to_string()));
            Err(error)
        }
        (None, Ok(())) => Ok(summarise(&plan, &results.rows, options)),
    }
}

/// From here on the file says that nothing has passed, even if we are killed.
fn begin_junit(options: &Run, plan: &Batch, junit: &mut Option<JunitFile>) -> Result<()> {
    let Some(path) = &options.junit else { return Ok(()) };
    let unfinished = |job: &BatchJob| Row::not_run(&job.title, "rnicsim did not come to its end");
    junit
        .insert(JunitFile::open(path)?)
        .begin(&plan.jobs.iter().map(unfinished).collect::<Vec<_>>())
}

/// Locks each entry's folder. If a file is refused, no folder is made, and none keeps a pass.
fn take_folders(plan: &Batch, out: Option<&Path>) -> Result<Vec<Folder>> {
    // Each lock is a descriptor, and the usual limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    let needed = plan.entries.len() as u64 + SPARE_DESCRIPTORS;
    if limit.current.is_some_and(|current| current < needed) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit });
    }
    let mut folders = Vec::new();
    for entry in &plan.entries {
        if plan.refusal.is_none() || entry.folder.is_dir() {
            folders.push(Folder::lock(&entry.folder)?);
        }
    }
    folders.iter().try_for_each(Folder::remove_green_runs)?;
    // A single scenario may have had the folder that now holds several. It is locked if it is a run's still.
    if let Some(parent) = out
        && parent.join(RESULT).exists()
        && let Ok(parent) = Folder::lock(parent)
    {
        parent.remove_green_runs()?;
    }
    plan.refusal.clone().map_or(Ok(folders), Err)
}

/// Whatever is wrong with a later scenario's kernel, modules or programs shows before the first guest boots.
fn check_guests(plan: &Batch, options: &Run, setup: &Setup) -> Result<()> {
    let own = || plan.entries.iter().flat_map(|entry| &entry.scenario);
    preflight::check_options(&options.guest, &Vec::from_iter(own().chain(&plan.elsewhere)), setup)?;
    for scenario in own() {
        if !options.may_fall_back() {
            runner::clock::check_clock(scenario, setup)?;
        }
        let asked = [
            ("--coverage", options.coverage, Ability::Coverage),
            ("--gdb", options.gdb.is_some(), Ability::Gdb),
        ];
        for (flag, is_given, ability) in asked {
            if is_given
                && !scenario.topology.guests.is_empty()
                && let Some(why) = flaw(setup, ability)?
            {
                return Err(Error::Machine(format!(
                    "{flag} needs another QEMU, such as --qemu debian: {why}"
                )));
            }
        }
        if plan.entries.len() > 1 {
            match Prepared::of(scenario, setup) {
                Ok(_) | Err(Error::NoKernel(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

fn run_job(
    plan: &Batch,
    job: &BatchJob,
    folder: &Folder,
    options: &Run,
    setup: &Setup,
) -> Result<Judged> {
    let mut scenario = plan.entries[job.entry].scenario.clone()?;
    let note = if options.may_fall_back() {
        runner::clock::fall_back(&mut scenario, setup)?
    } else {
        None
    };
    let repeats = scenario.topology.repeats();
    let seed = &mut scenario.topology.spec.seed;
    match (job.seed, job.repeat) {
        (Some(own), _) => *seed = own,
        // With one seed they would all be the same run.
        (None, Some(repeat)) if repeats => *seed = seed.wrapping_add(repeat as u64 - 1),
        (None, _) => {}
    }
    let command = (!options.driven).then(|| command::command(&scenario, options, setup));
    let extras = Extras {
        repeat: job.repeat,
        command,
        note,
        is_strict: options.strict,
        ..Extras::default()
    };
    let settings =
        RunOptions { gdb: gdb_place(options), is_driven: options.driven, ..RunOptions::default() };
    match job.repeat {
        None => run_and_report(&scenario, setup, folder, extras, settings),
        Some(repeat) => {
            let number = job.seed.unwrap_or(repeat as u64);
            let own = Folder::lock(&folder.path.join(number.to_string()))?;
            run_and_report(&scenario, setup, &own, extras, settings)
        }
    }
}

fn gdb_place(options: &Run) -> Option<Breakpoint> {
    options.gdb.map(|event| event.map_or(Breakpoint::Start, Breakpoint::Event))
}

fn check_gdb(plan: &Batch, options: &Run) -> Result<()> {
    let Some(place) = gdb_place(options) else { return Ok(()) };
    match &plan.entries[..] {
        _ if options.clock == Some(Clock::Real) => {
            Err(Error::Input("--gdb runs in lock-step; `shell --gdb` has the real clock".into()))
        }
        [entry] => entry.scenario.iter().try_for_each(|scenario| place.check(scenario)),
        entries => {
            Err(Error::Input(format!("--gdb takes one scenario, and not {}", entries.len())))
        }
    }
}

/// Runs the jobs on `--jobs` threads. They start in order, so those that have run are the first ones.
fn execute(results: &mut Results, folders: &[Folder], options: &Run, setup: &Setup) {
    let plan = results.plan;
    if plan.jobs.iter().any(|job| job.repeat.is_some())
        && let Err(error) = folders.iter().try_for_each(Folder::clear)
    {
        return results.error = Some(error);
    }
    let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let work = |sender: mpsc::Sender<_>| {
        while !is_interrupted() && !has_failed.load(Ordering::Relaxed) {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = plan.jobs.get(index) else { break };
            let result = run_job(plan, job, &folders[job.entry], options, setup);
            if !matches!(result, Ok(Judged { saved: Ok(()), .. })) {
                has_failed.store(true, Ordering::Relaxed);
            }
            let _ = sender.send((index, result));
        }
    };
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        for sender in vec![sender; options.jobs.get().min(plan.jobs.len())] {
            scope.spawn(|| work(sender));
        }
        let mut early = BTreeMap::new();
        for (index, result) in receiver {
            early.insert(index, result);
            while let Some(result) = early.remove(&results.rows.len()) {
                results.add(result);
            }
        }
    });
}

fn count(rows: &[Row], verdict: Verdict) -> usize {
    rows.iter().filter(|row| row.verdict() == Some(verdict)).count()
}

fn failing_seeds(rows: &[Row]) -> String {
    let failures = rows.iter().filter(|row| row.verdict() == Some(Verdict::Fail));
    let seeds = failures.flat_map(|row| &row.report).map(|report| report.seed.to_string());
    seeds.collect::<Vec<_>>().join(", ")
}

/// A commit is bad only if a scenario has got as far as its scripts, and good only if all have passed.
fn bisect_status(rows: &[Row]) -> Status {
    let mut reports = rows.iter().flat_map(|row| &row.report);
    if !is_interrupted()
        && reports.any(|report| report.verdict == Verdict::Fail && report.was_a_test)
    {
        Status::Failed
    } else if !rows.is_empty() && count(rows, Verdict::Pass) == rows.len() {
        Status::Passed
    } else {
        Status::Untested
    }
}

fn summarise(plan: &Batch, rows: &[Row], options: &Run) -> Status {
    let prefix = if options.ktap { "# " } else { "" };
    let mut flaky = 0;
    let runs_each = options.seeds.clone().map_or(options.repeat.get(), Iterator::count);
    for (entry, rows) in plan.entries.iter().zip(rows.chunks(runs_each)) {
        let (failed, passed) = (count(rows, Verdict::Fail), count(rows, Verdict::Pass));
        let name = text::one_line(&entry.name);
        if failed > 0 && options.seeds.is_some() {
            say!(
                "{prefix}{name} failed with {failed} of {} seeds: {}",
                failed + passed,
                failing_seeds(rows)
            );
        } else if failed > 0 && passed > 0 {
            flaky += 1;
            say!("{prefix}flaky: {name} failed {failed} of {} runs", failed + passed);
        }
    }
    let [passed, failed, skipped] =
        [Verdict::Pass, Verdict::Fail, Verdict::Skip].map(|verdict| count(rows, verdict));
    let not_run = rows.len() - passed - failed - skipped;
    if rows.len() != 1 {
        rules::table(plan, rows).iter().for_each(|line| say!("{prefix}{line}"));
        let mut all = Coverage::default();
        for report in rows.iter().flat_map(|row| &row.report) {
            all.add(&report.coverage);
        }
        for line in coverage::lines(&all.tally()) {
            say!("{prefix}{}", text::one_line(&line));
        }
        let mut line = format!("{passed} passed, {failed} failed, {skipped} skipped");
        let defects = |state| {
            rows.iter()
                .flat_map(|row| &row.report)
                .filter(|report| report.defect == Some(state))
                .count()
        };
        let (show, gone) = (defects(DefectState::Shows), defects(DefectState::Gone));
        if show + gone > 0 {
            line += &format!(", {show} with their known defect, {gone} whose defect is gone");
        }
        if options.repeat.get() > 1 {
            line += &format!(", {flaky} flaky");
        }
        if plan.left_out > 0 {
            line += &format!(", {} left out that need their own card", plan.left_out);
        }
        if not_run > 0 {
            line += &format!(", {not_run} not run");
        }
        let folder = options.out.as_deref().unwrap_or(DEFAULT_FOLDER.as_ref());
        say!("{prefix}{line}; files in {}", text::one_line(&folder.display().to_string()));
    }
    if options.bisect {
        bisect_status(rows)
    } else if failed > 0 || not_run > 0 {
        Status::Failed
    } else if skipped > 0 && (passed == 0 || !options.allow_skip) {
        // No rows at all is no fault of this machine's: there are more shards than scenarios.
        if passed > 0 {
            tell!("Not all was tested, so the status is 3. With --allow-skip it would be 0");
        }
        Status::Lacking
    } else {
        Status::Passed
    }
}
