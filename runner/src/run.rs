//! One run of one scenario.

use crate::expect_trace::TraceMatcher;
use crate::gdb::{Breakpoint, Trap};
use crate::judge::{self, Symptom};
use crate::outcome::{Outcome, Round};
use crate::repeat;
use crate::report::page::Rows;
use crate::report::{self, Folder};
use crate::verdict::{RunReport, Verdict};
use error::{Error, Result};
use live::files::Destination;
use live::step::Reply;
use qemu::session::{self, Ending, Prepared, Rounds, Session};
use scenario::{Clock, Scenario};
use serde_json::json;
use setup::Setup;
use sim::NodeId;
use sim::trace::SharedObserver;
use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Where runs get their folders without `--out`.
pub const DEFAULT_FOLDER: &str = "rnicsim-out";

/// Where the scenario's run is recorded, unless it says not to.
pub fn destination(scenario: &Scenario, folder: &Path) -> Option<Destination> {
    scenario.record.map(|limit| Destination { folder: folder.into(), limit })
}

/// How a scenario is run, beyond what it says itself.
#[derive(Default)]
pub struct RunOptions<'a> {
    /// Where its files go. Without one it writes none, and is traced for its observers alone.
    pub folder: Option<&'a Path>,
    pub observers: Vec<SharedObserver>,
    /// It is called when the scripts have ended.
    pub after_scripts: Option<&'a dyn Fn()>,
    pub gdb: Option<Breakpoint>,
    /// Lowers lock-step's limit of real time for all that follows the boot.
    pub real_limit: Option<Duration>,
    /// In the end, stuck tasks are watched until they have gone on or have been stuck for so long.
    pub outwait: Option<Duration>,
    /// No further round is begun after this.
    pub last_start: Option<Instant>,
    /// A test drives it with `ctl`, and ends it.
    pub is_driven: bool,
    /// It gets those who wait for the verdict.
    pub enders: Rc<RefCell<Vec<Reply>>>,
}

/// Runs a scenario whose guests are `prepared`.
pub fn run(scenario: &Scenario, prepared: Prepared, settings: RunOptions) -> Result<Outcome> {
    let start = Instant::now();
    let destination = settings.folder.and_then(|folder| destination(scenario, folder));
    let mut session =
        session::start(&scenario.topology, prepared, settings.folder, destination.as_ref())?;
    if settings.folder.is_none() {
        session.live().world.start_tracing();
    }
    let matcher = Rc::new(RefCell::new(TraceMatcher::new(&scenario.expected_trace)));
    for observer in settings.observers.iter().cloned().chain([matcher.clone() as SharedObserver]) {
        session.live().observe(observer);
    }
    let expectations = scenario.expectations.clone();
    session.allow_panics(move |node, report| judge::must_come(&expectations[node], report));
    let trap = settings.gdb.map(|place| Trap::lay(place, scenario, &mut session));

    let mut ending = session.boot()?;
    let has_started = ending == Ending::Finished;
    let mut course = Course::default();
    if has_started {
        if let Some((trap, folder)) = trap.as_ref().zip(settings.folder) {
            trap.borrow().arm(&mut session, folder)?;
        }
        ending = course.run(&mut session, scenario, &settings)?;
    }
    let mut outcome = Outcome::of_session(&mut session, ending);
    outcome.notes.extend(trap.and_then(|trap| trap.borrow().miss()));
    let Course { mut rounds, overdue, unrest } = course;
    let mut coverage = session.take_coverage()?;
    if let Some(last) = rounds.last_mut() {
        last.coverage.add(&coverage);
    }
    rounds.iter().for_each(|round| _ = coverage.add(&round.coverage));
    let trace_matched = matcher.borrow().matched();
    Ok(Outcome {
        has_started,
        overdue,
        trace_matched,
        rounds,
        unrest,
        real_time: start.elapsed(),
        coverage,
        ..outcome
    })
}

/// How the scripts of a run have fared.
#[derive(Default)]
struct Course {
    rounds: Vec<Round>,
    /// The nodes that had not ended when the time-out ran out.
    overdue: Vec<NodeId>,
    unrest: Option<String>,
}

impl Course {
    /// Runs the scripts, round by round, and all that follows them.
    fn run(
        &mut self,
        session: &mut Session,
        scenario: &Scenario,
        settings: &RunOptions,
    ) -> Result<Ending> {
        if let Some((lockstep, limit)) = session.live().lockstep().zip(settings.real_limit) {
            lockstep.shorten_real_limit(limit);
        }
        session.watch_for_stuck_tasks(scenario.settle);
        if settings.is_driven {
            crate::say!("Ready for rnicsim ctl --pid {}", session.live().instance());
        }
        let rounds = Rounds::new(session);
        loop {
            let (real_start, start) = (Instant::now(), session.live().now());
            let is_last = self.rounds.len() + 1 == scenario.rounds as usize;
            let mut ending = session.run(scenario.timeout, settings.is_driven && is_last)?;
            let script_time = session.live().now().since(start);
            let mut goes_on = ending == Ending::Finished && !is_last;
            let mut has_waited_in_vain = false;
            if goes_on {
                ending = rounds.end_one(session, scenario.settle, &mut self.unrest)?;
                has_waited_in_vain = self.unrest.is_some();
                if judge::has_failed(scenario, session) {
                    self.unrest = Some("something has gone wrong".into());
                } else if settings.last_start.is_some_and(|last| Instant::now() > last) {
                    self.unrest = Some("the time is up".into());
                }
                goes_on = ending == Ending::Finished && self.unrest.is_none();
            }
            if !goes_on {
                ending = self.conclude(session, ending, scenario, settings)?;
            }
            let coverage = session.take_coverage()?;
            self.rounds.push(Round {
                coverage,
                script_time,
                real_time: real_start.elapsed(),
                has_waited_in_vain,
            });
            if !goes_on {
                return Ok(ending);
            }
            rounds.begin_next(session);
        }
    }

    fn conclude(
        &mut self,
        session: &mut Session,
        mut ending: Ending,
        scenario: &Scenario,
        settings: &RunOptions,
    ) -> Result<Ending> {
        settings.enders.replace(session.take_enders());
        if ending == Ending::TimedOut {
            self.overdue = session.running_nodes();
        }
        settings.after_scripts.iter().for_each(|call| call());
        ending = session::conclude(session, ending, scenario.settle, scenario.audit)?;
        if let Some(span) = settings.outwait.filter(|_| ending == Ending::Finished) {
            ending = session::outwait(session, span)?;
        }
        session::collect(session);
        Ok(ending)
    }
}

/// A run that has come to a verdict. That is worth having even if the disk is full.
pub struct Judged {
    pub report: RunReport,
    pub symptoms: Vec<Symptom>,
    /// Whether its files could be written.
    pub saved: Result<()>,
}

/// What a command has to say of a run.
#[derive(Default)]
pub struct Extras {
    /// Which run of a series this is, from 1.
    pub repeat: Option<usize>,
    /// A command that would repeat the run, if that turns out to be possible.
    pub command: Option<String>,
    pub note: Option<String>,
    /// Whether a known defect fails it.
    pub is_strict: bool,
    /// Its coverage is only for a sum over many runs, and so is not worked out as lines.
    pub is_part_of_a_sum: bool,
}

/// Runs a scenario, judges it, and writes its files to `folder`. If its card's kernel is missing, it is skipped.
pub fn run_and_report(
    scenario: &Scenario,
    setup: &Setup,
    folder: &Folder,
    extras: Extras,
    mut settings: RunOptions,
) -> Result<Judged> {
    let topology = &scenario.topology;
    let mut report = RunReport {
        repeat: extras.repeat,
        command: extras.command.filter(|_| topology.repeats()),
        notes: extras.note.into_iter().collect(),
        ..RunReport::new(scenario, &folder.path)
    };
    let prepared = match Prepared::of(scenario, setup) {
        Err(Error::NoKernel(why)) => {
            folder.begin(topology)?;
            (report.verdict, report.reasons) = (Verdict::Skip, vec![why]);
            let saved = report::save(&report, Rows::default());
            return Ok(Judged { report, symptoms: Vec::new(), saved });
        }
        prepared => prepared?,
    };
    folder.begin(topology)?;
    if !topology.guests.is_empty() {
        report.versions.qemu = Some(setup.emulator()?.version.clone());
    }
    let in_lockstep = topology.is_live() && topology.clock == Clock::Lockstep;
    if in_lockstep {
        report.depends_on = repeat::depends_on(scenario, &prepared, setup)?;
    }
    let rows = Rc::new(RefCell::new(Rows::new(&topology.spec)));
    settings.observers.push(rows.clone());
    let enders = settings.enders.clone();
    let outcome = run(scenario, prepared, RunOptions { folder: Some(&folder.path), ..settings })?;
    if in_lockstep {
        match repeat::digest(topology, &folder.path) {
            Ok(digest) => report.digest = Some(digest),
            Err(error) => report.notes.push(error.to_string()),
        }
    }
    let judgement = judge::judge(scenario, &outcome);
    report.fill_in(scenario, outcome, &judgement);
    if !extras.is_strict {
        report.excuse_defect();
    }
    if !extras.is_part_of_a_sum {
        report.tallies = report.coverage.tally();
    }
    let saved = report::save(&report, rows.take());
    for reply in enders.take() {
        let text = report::text::account(&report, &report.scenario, false);
        reply.send(
            saved
                .clone()
                .map(|()| json!({ "text": text, "result": report }))
                .map_err(|error| error.to_string()),
        );
    }
    Ok(Judged { report, symptoms: judgement.symptoms, saved })
}
