//! Runs trials on several threads, and has their symptoms triaged.

mod trials;

use crate::SearchOptions;
use crate::aim::Aim;
use crate::confirm::{Triaged, triage};
use crate::corpus::Feedback;
use crate::executor::{Executor, TrialOutcome};
use crate::journal::{Journal, Reached};
use crate::mutate::Mutator;
use crate::schedule::{Place, Scheduler};
use crate::summary::Summary;
use crate::triage::Triage;
use crate::triage::finding::{Finding, Listing, Sighting};
use crate::trial::{RunMode, Trial};
use error::{Error, Result};
use live::is_interrupted;
use runner::report::text::one_line;
use runner::report::write;
use scenario::defect::SignatureClass;
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// While the budget lasts, triaging gets one part in so many of the time. The rest of it comes after.
const TRIAGE_SHARE: u32 = 4;
/// About so many runs shrink a program, which must not take a short search's whole budget.
const RUNS_TO_SHRINK: u32 = 20;
const QUIET_PROGRESS: Duration = Duration::from_secs(60);

/// So many trials wait for an audit before they get one, while the budget lasts.
const AUDIT_BATCH: usize = 24;

enum Job {
    Try(Vec<Trial>),
    /// Trials whose batch came to no whole audit, each with its number.
    Audit(Vec<(Trial, usize)>),
    /// A trial that was given up, by the real clock.
    Retry(Sighting),
    Triage(Finding),
}

/// What the threads share.
pub struct State {
    pub scheduler: Scheduler,
    pub reached: Reached,
    pub triage: Triage,
    /// Only those that reached something new get a second run for that.
    unaudited: Vec<(Trial, usize)>,
    /// The findings that are being triaged or have been, by their ids.
    taken: BTreeSet<usize>,
    /// Whether this command has triaged one that is new.
    has_new: bool,
    /// Of this command, and of all in this folder.
    tried: usize,
    pub done: usize,
    /// The threads' time, and the part of it that went to triaging.
    busy: Duration,
    triaging: Duration,
    /// Until the last trial ended.
    trial_time: Duration,
    last_progress: Instant,
    error: Option<Error>,
}

pub struct Search<'a> {
    executor: &'a Executor<'a>,
    journal: &'a Journal,
    options: &'a SearchOptions,
    aim: Option<&'a Aim<'a>>,
    start: Instant,
    state: Mutex<State>,
}

impl State {
    /// How many findings there are, and how many suspects.
    fn counts(&self) -> String {
        let findings = || self.triage.findings.iter().filter(|finding| finding.repeats.is_some());
        let mut text = format!("{} findings", findings().count());
        if let known @ 1.. = findings().filter(|finding| finding.known.is_some()).count() {
            text += &format!(", {known} of them known");
        }
        match self.triage.findings.len() - findings().count() {
            0 => text,
            suspects if findings().count() == 0 => format!("{suspects} suspects to triage"),
            suspects => format!("{text}, and {suspects} suspects to triage"),
        }
    }

    /// What the search has done so far, in a line.
    pub fn account(&self, is_over: bool) -> String {
        let text = match self.tried {
            0 if !is_over => "No trial has been made yet".into(),
            0 if is_interrupted() => "No trial was made before the interruption".into(),
            0 if self.scheduler.waiting() == 0 => {
                "No trial was made: no message is left to try a fault at".into()
            }
            0 => "No trial was made within the budget".into(),
            tried => {
                let rate = tried as f64 * 3600.0 / self.trial_time.as_secs_f64();
                format!("{tried} trials ({rate:.0} an hour)")
            }
        };
        let text = format!("{text}; {} in all, {}", self.done, self.counts());
        match self.triage.given_up.len() {
            0 => text,
            count => {
                format!("{text}; {count} trials kept their guests busy, and await the real clock")
            }
        }
    }

    /// `fresh` has the ids of the findings that `outcome` is the first to show.
    fn feedback(&mut self, outcome: &TrialOutcome, fresh: &[usize], aim: Option<&Aim>) -> Feedback {
        let is_on_target = aim.map(|aim| aim.is_served_by(&outcome.coverage, &self.reached.code));
        let has_new_code = self.reached.code.add(&outcome.coverage) > 0;
        let orders = self.reached.orders.len();
        self.reached.orders.extend(outcome.orders.iter().cloned());
        let Sighting { signatures, is_too_slow, .. } = &outcome.sighting;
        if signatures.iter().any(|signature| signature.class != SignatureClass::Leak) {
            if fresh.is_empty() { Feedback::OldDefect } else { Feedback::Defect }
        } else if !fresh.is_empty() {
            Feedback::Leak
        } else if *is_too_slow {
            Feedback::Nothing
        } else if is_on_target.unwrap_or(has_new_code) {
            Feedback::Code
        } else if has_new_code || self.reached.orders.len() > orders {
            Feedback::Order
        } else {
            Feedback::Nothing
        }
    }

    /// The next suspect that is known, or the next that is not.
    fn triage_job(&mut self, is_known: bool) -> Option<Job> {
        let waits =
            |one: &&Finding| !self.taken.contains(&one.id) && one.known.is_some() == is_known;
        // A wait takes longest to triage, and may come to nothing.
        let suspects = self.triage.findings.iter().filter(waits);
        let suspect = suspects.min_by_key(|one| one.signature.blocks())?.clone();
        self.taken.insert(suspect.id);
        Some(Job::Triage(suspect))
    }
}

impl<'a> Search<'a> {
    /// `plain` is what came of the scenario with no added fault.
    pub fn new(
        executor: &'a Executor,
        journal: &'a Journal,
        options: &'a SearchOptions,
        aim: Option<&'a Aim<'a>>,
        plain: TrialOutcome,
    ) -> Result<Search<'a>> {
        let topology = &executor.scenario.topology;
        let (entries, triage) = (journal.trials(), journal.triage()?);
        let mutator = Mutator::new(topology, executor.fallible.clone());
        let seed = topology.spec.seed.wrapping_add(entries.len() as u64);
        let mut scheduler =
            Scheduler::new(mutator, executor.nodes(), plain.sites.clone(), options.shard, seed);
        scheduler.generator = executor.generator;
        for kept in journal.corpus() {
            scheduler.keep(kept);
        }
        let done = entries.len();
        for entry in entries {
            scheduler.recall(entry.faults, &entry.happened, entry.feedback);
        }
        let aimed = aim.into_iter().flat_map(Aim::first_trials);
        aimed.chain(journal.seeds()).for_each(|trial| scheduler.sow(trial));
        tell!(
            "{} single mutations to try, and variations of those that reach something new; {done} trials are done already",
            scheduler.waiting(),
        );
        let triaged = triage.findings.iter().filter(|finding| finding.repeats.is_some());
        let state = State {
            scheduler,
            reached: journal.reached(),
            taken: triaged.map(|finding| finding.id).collect(),
            triage,
            unaudited: Vec::new(),
            has_new: false,
            tried: 0,
            done,
            busy: Duration::ZERO,
            triaging: Duration::ZERO,
            trial_time: Duration::ZERO,
            last_progress: Instant::now(),
            error: None,
        };
        let search = Search {
            executor,
            journal,
            options,
            aim,
            start: Instant::now(),
            state: Mutex::new(state),
        };
        let mut state = search.state();
        let fresh = state.triage.add(&plain.sighting, &executor.defects);
        state.feedback(&plain, &fresh, None);
        search.save(&mut state, &fresh)?;
        drop(state);
        Ok(search)
    }

    /// Until the budget is spent, and all that was seen has been triaged.
    pub fn run(self, threads: usize) -> Result<State> {
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| self.work());
            }
        });
        let mut state = self.state.into_inner().expect("no trial panics");
        self.journal.set_reached(&state.reached)?;
        state.error.take().map_or(Ok(state), Err)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no trial panics")
    }

    fn work(&self) {
        while let Some(job) = self.next_job() {
            let start = Instant::now();
            let is_triage = !matches!(job, Job::Try(_) | Job::Audit(_));
            let result = match job {
                Job::Try(batch) => self.try_out(&batch),
                Job::Audit(trials) => self.audit(trials),
                Job::Retry(sighting) => self.retry(&sighting),
                Job::Triage(suspect) => self.triage(&suspect),
            };
            let mut state = self.state();
            state.busy += start.elapsed();
            if is_triage {
                state.triaging += start.elapsed();
            }
            if let Err(error) = result.and_then(|()| self.show_progress(&mut state)) {
                state.error.get_or_insert(error);
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.state();
        if is_interrupted() || state.error.is_some() || self.options.first && state.has_new {
            return None;
        }
        let has_time = self.start.elapsed() < self.options.budget;
        let ahead = self.executor.generator.and(self.executor.plain_time).unwrap_or_default()
            * RUNS_TO_SHRINK;
        let is_due = (state.triaging + ahead) * TRIAGE_SHARE <= state.busy;
        let retry = |state: &mut State| state.triage.next_given_up().map(Job::Retry);
        let mut job = None;
        if is_due || self.options.first {
            job = state.triage_job(false);
        }
        if is_due {
            job = job.or_else(|| retry(&mut state));
        }
        let audit = |state: &mut State, least: usize| {
            (state.unaudited.len() >= least)
                .then(|| Job::Audit(std::mem::take(&mut state.unaudited)))
        };
        job = job.or_else(|| audit(&mut state, AUDIT_BATCH));
        if has_time && job.is_none() {
            let batch = match self.executor.round_time {
                Some(_) => state.scheduler.next_batch(),
                None => Vec::from_iter(state.scheduler.next(Place::Alone)),
            };
            job = (!batch.is_empty()).then_some(Job::Try(batch));
        }
        job = job.or_else(|| audit(&mut state, 1));
        // What is known can wait for the end.
        job.or_else(|| state.triage_job(false))
            .or_else(|| retry(&mut state))
            .or_else(|| state.triage_job(true))
    }

    fn retry(&self, given_up: &Sighting) -> Result<()> {
        let outcome = self.executor.run(&given_up.trial, RunMode::ByRealClock)?;
        if is_interrupted() {
            return Ok(());
        }
        let sighting = Sighting { number: given_up.number, ..outcome.sighting };
        let mut state = self.state();
        state.triage.note_retried(given_up);
        let fresh = state.triage.add(&sighting, &self.executor.defects);
        self.save(&mut state, &fresh)
    }

    fn triage(&self, suspect: &Finding) -> Result<()> {
        if let Some(aim) = self.aim
            && aim.base_has(suspect, self.executor)?
        {
            let mut state = self.state();
            let fresh = state.triage.pass_over(suspect.id, &self.executor.defects);
            return self.save(&mut state, &fresh);
        }
        let triaged = triage(suspect, self.executor, self.journal)?;
        let (mut state, nodes) = (self.state(), self.executor.nodes());
        let fresh = match triaged {
            Triaged::Interrupted => return Ok(()),
            Triaged::Otherwise(truth) => {
                let (what, number) = (one_line(&suspect.signature.text(nodes)), truth.number);
                say!(
                    "No longer a suspect: {what}, in trial {number}. It ends, or is another defect's"
                );
                state.triage.revise(suspect.id, &truth, &self.executor.defects)
            }
            Triaged::Confirmed(finding) => {
                state.has_new |= finding.known.is_none() || self.aim.is_some();
                say!("Found: {}", finding.listing(nodes, &self.journal.folder).describe());
                state.triage.confirm(finding, &self.executor.defects)
            }
        };
        self.save(&mut state, &fresh)
    }

    /// Names the `fresh` suspects, and stores all that has been found.
    fn save(&self, state: &mut State, fresh: &[usize]) -> Result<()> {
        for finding in &mut state.triage.findings {
            // The base may have it too.
            if fresh.contains(&finding.id) && self.aim.is_none() {
                let listing = finding.listing(self.executor.nodes(), &self.journal.folder);
                say!("Suspect: {}", listing.describe());
            }
            self.write_other_triggers(finding)?;
        }
        let listings = listings(state, self.executor, self.journal);
        self.journal.set_triage(&state.triage, &listings)?;
        self.write_summary(state, &listings)
    }

    fn write_other_triggers(&self, finding: &mut Finding) -> Result<()> {
        let Some(file) = &finding.first.file else { return Ok(()) };
        for other in finding.others.iter_mut().filter(|other| other.file.is_none()) {
            let text = self.executor.as_finding(other, &finding.signature);
            write(
                &self.journal.folder.join(other.file.insert(self.journal.claim_trigger(file)?)),
                text,
            )?;
        }
        Ok(())
    }

    /// The coverage takes long to tally, and comes only at the end.
    fn write_summary(&self, state: &State, findings: &[Listing]) -> Result<()> {
        let summary = Summary {
            name: &self.executor.scenario.source.name,
            account: &format!("The search has not come to its end. {}", state.account(false)),
            findings,
            earlier: &self.journal.earlier_findings(),
            progress: &state.scheduler.progress(),
            tallies: None,
        };
        self.journal.set_summary(&summary.render())
    }

    fn show_progress(&self, state: &mut State) -> Result<()> {
        let seconds = self.start.elapsed().as_secs();
        let progress = format!("{} trials in {seconds} s, {}", state.tried, state.counts());
        let is_terminal = std::io::stderr().is_terminal();
        if is_terminal {
            // The line before may have been longer.
            let _ = write!(std::io::stderr(), "{progress}\x1b[K\r");
        }
        if state.last_progress.elapsed() < QUIET_PROGRESS {
            return Ok(());
        }
        state.last_progress = Instant::now();
        if !is_terminal {
            tell!("{progress}");
        }
        self.write_summary(state, &listings(state, self.executor, self.journal))?;
        self.journal.set_reached(&state.reached)
    }
}

/// Each finding and each suspect, in words.
pub fn listings(state: &State, executor: &Executor, journal: &Journal) -> Vec<Listing> {
    let listing = |finding: &Finding| finding.listing(executor.nodes(), &journal.folder);
    state.triage.findings.iter().map(listing).collect()
}
