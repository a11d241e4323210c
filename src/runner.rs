//! One run of one scenario.

use crate::expect_trace::TraceMatcher;
use crate::gdb::{Place, Trap};
use crate::repeat;
use crate::report::page::Rows;
use crate::report::{self, Folder};
use crate::verdict::{Report, Verdict};
use error::{Error, Result};
use live::files::Destination;
use qemu::session::{Ending, Prepared, Session};
use scenario::{Clock, Scenario};
use setup::Setup;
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

/// A run that has come to a verdict. That is worth having even if the disk is full.
pub struct Judged {
    pub report: Report,
    /// Whether its files could be written.
    pub saved: Result<()>,
}

/// What a command adds to a scenario.
#[derive(Default)]
pub struct Extras {
    /// Which run of a series this is, from 1.
    pub repeat: Option<usize>,
    /// A command that would repeat the run, if that turns out to be possible.
    pub command: Option<String>,
    pub gdb: Option<Place>,
    /// Lowers lock-step's limit of real time for all that follows the boot.
    pub real_limit: Option<Duration>,
}

/// Runs a scenario and writes its files. The scenario's kernel may be missing: then it is skipped.
pub fn run_one(
    scenario: &Scenario,
    setup: &Setup,
    folder: &Folder,
    extras: Extras,
) -> Result<Judged> {
    let Extras { repeat, command, gdb, real_limit } = extras;
    let mut scenario = scenario.clone();
    let notes = repeat::fall_back(&mut scenario, setup)?.into_iter().collect();
    let scenario = &scenario;
    let mut report = Report { repeat, notes, ..Report::new(scenario, &folder.path) };
    if report.clock != Clock::Real.name() {
        report.command = command;
    }
    let rows = match Prepared::of(scenario, setup) {
        Ok(prepared) => {
            folder.begin(&scenario.topology)?;
            play(scenario, setup, prepared, gdb, real_limit, &mut report)?
        }
        Err(Error::NoKernel(why)) => {
            folder.begin(&scenario.topology)?;
            report.verdict = Verdict::Skip;
            report.reasons.push(why);
            Rows::default()
        }
        Err(error) => return Err(error),
    };
    let saved = report::save(&report, rows);
    Ok(Judged { report, saved })
}

/// Fills in the report, and gives the rows of its page.
fn play(
    scenario: &Scenario,
    setup: &Setup,
    prepared: Prepared,
    gdb: Option<Place>,
    real_limit: Option<Duration>,
    report: &mut Report,
) -> Result<Rows> {
    if !scenario.topology.guests.is_empty() {
        report.versions.qemu = Some(setup.emulator()?.version.clone());
    }
    let in_lockstep = report.clock == Clock::Lockstep.name();
    if in_lockstep {
        report.depends_on = repeat::depends_on(scenario, &prepared, setup)?;
    }
    let start = Instant::now();
    let destination = destination(scenario, &report.folder);
    let mut session =
        Session::start(&scenario.topology, prepared, Some(&report.folder), destination.as_ref())?;
    let rows = report::gather_rows(&mut session.live);
    let matcher = Rc::new(RefCell::new(TraceMatcher::new(&scenario.expected_trace)));
    session.live.observe(matcher.clone());
    let trap = gdb.map(|place| Trap::lay(place, scenario, &mut session));
    let mut ending = session.boot()?;
    let started = ending == Ending::Finished;
    if started {
        if let Some(trap) = &trap {
            trap.borrow().arm(&mut session, &report.folder)?;
        }
        if let Some((lockstep, limit)) = session.live.lockstep().zip(real_limit) {
            lockstep.shorten_real_limit(limit);
        }
        ending = session.run(scenario.timeout)?;
        ending = session.conclude(ending, scenario.settle, scenario.audit)?;
        session.collect();
    }
    report.note_cut_files(session.finish());
    report.notes.extend(trap.and_then(|trap| trap.borrow().miss()));
    report.seconds = start.elapsed().as_secs_f64();
    if in_lockstep {
        match repeat::digest(&scenario.topology, &report.folder) {
            Ok(digest) => report.digest = Some(digest),
            Err(error) => report.notes.push(error.to_string()),
        }
    }
    report.judge(scenario, &mut session, &ending, started, &matcher.borrow());
    report.coverage = session.coverage()?;
    report.tallies = report.coverage.tally();
    Ok(rows.take())
}
