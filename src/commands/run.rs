//! `rnicsim run`.

use crate::Status;
use crate::cli::{Run, Shard};
use crate::report::{self, ci, text};
use crate::verdict::{Report, Verdict};
use error::{Error, Result};
use live::is_interrupted;
use qemu::session::{Ending, Prepared, Session, file_name};
use scenario::Scenario;
use setup::Setup;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Instant;

pub const DEFAULT_FOLDER: &str = "rnicsim-out";

/// One run of one scenario.
struct Job<'a> {
    scenario: &'a Scenario,
    /// Its scenario's name, made unique, and with the repeat's number in the title.
    name: &'a str,
    title: String,
    folder: PathBuf,
}

/// Runs a scenario and writes its files. The scenario's kernel may be missing: then it is skipped.
pub fn run_one(scenario: &Scenario, setup: &Setup, folder: &Path) -> Result<Report> {
    let mut report = Report::new(scenario, folder);
    let prepared = match Prepared::of(scenario, setup) {
        Err(Error::NoKernel(why)) => Err(why),
        other => Ok(other?),
    };
    report::prepare_folder(folder)?;
    match prepared {
        Err(why) => (report.verdict, report.reasons) = (Verdict::Skip, vec![why]),
        Ok(prepared) => {
            report.versions.qemu = scenario
                .topology
                .guests
                .first()
                .map(|_| setup.emulator().map(|qemu| qemu.version.clone()))
                .transpose()?;
            let start = Instant::now();
            let mut session = Session::start(
                &scenario.topology,
                prepared,
                Some(folder),
                scenario.destination(folder).as_ref(),
            )?;
            let mut ending = session.boot()?;
            let started = ending == Ending::Finished;
            if started {
                ending = session.run(scenario.timeout)?;
            }
            if matches!(ending, Ending::Finished | Ending::TimedOut) {
                ending = Some(session.settle(scenario.settle)?)
                    .filter(|settled| *settled != Ending::Finished)
                    .unwrap_or(ending);
            }
            report.notes = session.finish();
            report.seconds = start.elapsed().as_secs_f64();
            report.judge(scenario, &mut session, &ending, started);
        }
    }
    // The verdict is worth having even if the disk is full.
    report::save(&report)
        .inspect_err(|_| say!("{}", text::account(&report, &report.scenario, false)))?;
    Ok(report)
}

/// Each scenario's name, with a number behind it if an earlier one has the same.
fn unique_names(scenarios: &[Scenario]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for scenario in scenarios {
        let name = &scenario.source.name;
        let mut candidates =
            [name.clone()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
        names.extend(candidates.find(|candidate| !names.contains(candidate)));
    }
    names
}

pub fn run(options: &Run, setup: &Setup) -> Result<Status> {
    let mut scenarios = Scenario::load_all(&options.scenarios)?;
    for scenario in &mut scenarios {
        options.guest.apply(scenario);
        scenario.topology.spec.seed = options.seed.unwrap_or(scenario.topology.spec.seed);
    }
    let (names, repeats) = (unique_names(&scenarios), options.repeat.get());
    let mut jobs = Vec::new();
    for (_, (scenario, name)) in scenarios
        .iter()
        .zip(&names)
        .enumerate()
        .filter(|(index, _)| Shard::has(options.shard, *index))
    {
        let folder = match &options.out {
            Some(folder) if scenarios.len() == 1 => folder.clone(),
            folder => {
                folder.as_deref().unwrap_or(DEFAULT_FOLDER.as_ref()).join(file_name(name, ""))
            }
        };
        jobs.extend((1..=repeats).map(|repeat| match repeats {
            1 => Job { scenario, name, title: name.clone(), folder: folder.clone() },
            _ => Job {
                scenario,
                name,
                title: format!("{name} (run {repeat})"),
                folder: folder.join(repeat.to_string()),
            },
        }));
    }
    // Whatever is wrong with a later scenario's kernel, modules or programs shows before the first guest boots.
    for job in jobs.iter().step_by(repeats).filter(|_| jobs.len() > 1) {
        match Prepared::of(job.scenario, setup) {
            Ok(_) | Err(Error::NoKernel(_)) => {}
            Err(error) => return Err(error),
        }
    }
    if options.ktap {
        say!("{}", ci::ktap_plan(jobs.len()));
    }
    let (runs, error) = execute(&jobs, options, setup);
    if let Some(path) = &options.junit {
        path.parent().map(std::fs::create_dir_all);
        report::write(path, ci::junit(&runs))?;
    }
    error.map_or(Ok(()), Err)?;
    Ok(summarise(&jobs, &runs, options))
}

/// Runs the jobs, and prints their results in order. The first error stops those that have not started.
fn execute(jobs: &[Job], options: &Run, setup: &Setup) -> (Vec<(String, Report)>, Option<Error>) {
    let (next, (sender, receiver)) = (AtomicUsize::new(0), mpsc::channel());
    std::thread::scope(|scope| {
        for sender in vec![sender; options.jobs.get().min(jobs.len())] {
            let next = &next;
            scope.spawn(move || {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for index in indices.take_while(|&index| index < jobs.len() && !is_interrupted()) {
                    let result = run_one(jobs[index].scenario, setup, &jobs[index].folder);
                    next.fetch_max(if result.is_err() { jobs.len() } else { 0 }, Ordering::Relaxed);
                    let _ = sender.send((index, result));
                }
            });
        }
        let (mut runs, mut early, mut shown, mut error) = (Vec::new(), BTreeMap::new(), 0, None);
        for (index, result) in receiver {
            early.insert(index, result);
            while let Some(result) = early.remove(&shown) {
                let title = &jobs[shown].title;
                shown += 1;
                match &result {
                    Ok(report) if options.ktap => say!("{}", ci::ktap(shown, title, report)),
                    Ok(report) => say!("{}", text::account(report, title, jobs.len() > 1)),
                    Err(first) => _ = error.get_or_insert(first.clone()),
                }
                runs.extend(result.map(|report| (title.clone(), report)));
            }
        }
        (runs, error)
    })
}

fn summarise(jobs: &[Job], runs: &[(String, Report)], options: &Run) -> Status {
    let count = |runs: &[(String, Report)], verdict| {
        runs.iter().filter(|run| run.1.verdict == verdict).count()
    };
    let [passed, failed, skipped] =
        [Verdict::Pass, Verdict::Fail, Verdict::Skip].map(|verdict| count(runs, verdict));
    let (prefix, repeats) = (if options.ktap { "# " } else { "" }, options.repeat.get());
    let mut flaky = 0;
    for (job, runs) in jobs.iter().step_by(repeats).zip(runs.chunks(repeats)) {
        if count(runs, Verdict::Fail) > 0 && count(runs, Verdict::Pass) > 0 {
            flaky += 1;
            say!(
                "{prefix}flaky: {} failed {} of {} runs",
                text::one_line(job.name),
                count(runs, Verdict::Fail),
                runs.len()
            );
        }
    }
    if jobs.len() != 1 {
        let flaky = if repeats > 1 { format!(", {flaky} flaky") } else { String::new() };
        let folder =
            options.out.as_deref().unwrap_or(DEFAULT_FOLDER.as_ref()).display().to_string();
        say!(
            "{prefix}{passed} passed, {failed} failed, {skipped} skipped{flaky}; files in {}",
            text::one_line(&folder)
        );
    }
    match (passed, failed) {
        _ if runs.len() < jobs.len() => Status::Failed,
        (_, 1..) => Status::Failed,
        // More shards than scenarios is no fault of this machine's.
        (0, 0) if !jobs.is_empty() => Status::Lacking,
        _ => Status::Passed,
    }
}
