//! Runs trials on several threads, and has their symptoms examined.

use super::bench::{Bench, Manner, Outcome};
use super::examine::Suspect;
use super::finding::{Defect, Finding};
use super::journal::{Entry, Journal, Reached};
use super::known;
use super::mishaps::Repertoire;
use super::strategy::{Kept, News, Strategy};
use super::symptoms::is_leaked_memory;
use super::trial::Trial;
use crate::cli::Explore;
use error::{Error, Result};
use live::is_interrupted;
use sim::NodeSpec;
use std::collections::VecDeque;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// While the budget lasts, examining gets one part in so many of the time. The rest of it comes after.
const EXAMINING_SHARE: u32 = 4;
/// Of the trials that were too slow, so many are run by the real clock. Each may take minutes.
const MOST_SLOW_RETRIES: usize = 3;
const QUIET_PROGRESS: Duration = Duration::from_secs(60);

enum Job {
    Try(Trial, Manner),
    Examine(Suspect),
}

/// What the threads share.
pub struct State {
    pub strategy: Strategy,
    nodes: Vec<NodeSpec>,
    pub reached: Reached,
    pub findings: Vec<Finding>,
    /// How many of those earlier commands have made.
    earlier_findings: usize,
    /// The defects that wait for their examination or have had it, whatever came of that.
    seen: Vec<Defect>,
    waiting: VecDeque<Job>,
    /// Of this command, and of all in this folder.
    pub tried: usize,
    pub done: usize,
    pub too_slow: usize,
    slow_retries: usize,
    /// The threads' time, and the part of it that went to examining.
    busy: Duration,
    examining: Duration,
    /// Until the last trial ended.
    pub trial_time: Duration,
    last_progress: Instant,
    error: Option<Error>,
}

pub struct Search<'a> {
    bench: &'a Bench<'a>,
    journal: &'a Journal,
    options: &'a Explore,
    start: Instant,
    state: Mutex<State>,
}

impl State {
    /// Queues what is new among the symptoms of a run, and says whether there was any.
    fn suspect(
        &mut self,
        signatures: &[String],
        trial: &Trial,
        manner: Manner,
        is_too_slow: bool,
    ) -> bool {
        let signatures = known::with_leaks_last(signatures, &trial.trigger(), &self.nodes);
        let Some(defect) = Defect::new_among(&signatures, trial.trigger(), self.seen.iter()) else {
            return false;
        };
        self.seen.push(defect.clone());
        let is_known = known::name_of(&defect, &self.nodes).is_some();
        let job = Job::Examine(Suspect {
            defect,
            trial: trial.clone(),
            manner,
            is_too_slow,
            number: self.done,
        });
        if is_known {
            self.waiting.push_back(job)
        } else {
            self.waiting.push_front(job)
        }
        true
    }

    fn news(&mut self, outcome: &Outcome, manner: Manner) -> News {
        let has_new_code = self.reached.code.add(&outcome.coverage) > 0;
        let orders = self.reached.orders.len();
        self.reached.orders.extend(outcome.orders.iter().cloned());
        let is_new =
            self.suspect(&outcome.signatures, &outcome.happened, manner, outcome.is_too_slow);
        let is_disturbed = !outcome.signatures.iter().all(|signature| is_leaked_memory(signature));
        if is_disturbed {
            if is_new { News::Defect } else { News::OldDefect }
        } else if is_new {
            News::Leak
        } else if outcome.is_too_slow {
            News::Nothing
        } else if has_new_code {
            News::Code
        } else if self.reached.orders.len() > orders {
            News::Order
        } else {
            News::Nothing
        }
    }
}

impl<'a> Search<'a> {
    /// `plain` is what came of the scenario with no added fault.
    pub fn new(
        bench: &'a Bench,
        journal: &'a Journal,
        options: &'a Explore,
        mut plain: Outcome,
    ) -> Search<'a> {
        let topology = &bench.scenario.topology;
        let (entries, findings) = (journal.trials(), journal.findings());
        let repertoire = Repertoire::new(topology, bench.fallible.clone());
        let seed = topology.spec.seed.wrapping_add(entries.len() as u64);
        let mut state = State {
            strategy: Strategy::new(
                repertoire,
                &topology.spec.nodes,
                plain.places.clone(),
                options.shard,
                seed,
            ),
            nodes: topology.spec.nodes.clone(),
            reached: journal.reached(),
            seen: findings.iter().map(|finding| finding.defect.clone()).collect(),
            earlier_findings: findings.len(),
            findings,
            waiting: VecDeque::new(),
            tried: 0,
            done: 0,
            too_slow: 0,
            slow_retries: 0,
            busy: Duration::ZERO,
            examining: Duration::ZERO,
            trial_time: Duration::ZERO,
            last_progress: Instant::now(),
            error: None,
        };
        // One of these, which may be known, must not hide another.
        for leak in &bench.usual_leaks {
            state.suspect(std::slice::from_ref(leak), &plain.happened, Manner::Quick, false);
        }
        plain.signatures.retain(|signature| !bench.usual_leaks.contains(signature));
        state.news(&plain, Manner::Quick);
        for kept in journal.kept() {
            let is_its_entry = |entry: &&Entry| entry.happened == kept.trial;
            let news = entries.iter().find(is_its_entry).map_or(News::Order, |entry| entry.news);
            state.strategy.keep(kept, news);
        }
        for entry in entries {
            state.done += 1;
            // An interruption may have come before its examination.
            if matches!(entry.news, News::Defect | News::Leak) {
                state.suspect(&entry.findings, &entry.happened, Manner::Quick, entry.too_slow);
            }
            state.strategy.recall(entry.faults, &entry.happened, entry.news);
        }
        tell!(
            "{} single mishaps to try, and variations of those that reach something new; {} trials are done already",
            state.strategy.waiting(),
            state.done
        );
        Search { bench, journal, options, start: Instant::now(), state: Mutex::new(state) }
    }

    /// Until the budget is spent, and all that was seen has been examined.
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
            let is_examination = !matches!(job, Job::Try(_, Manner::Quick));
            let result = match job {
                Job::Try(trial, manner) => self.try_out(&trial, manner),
                Job::Examine(suspect) => self.examine(suspect),
            };
            let mut state = self.state();
            state.busy += start.elapsed();
            if is_examination {
                state.examining += start.elapsed();
            }
            if let Err(error) = result.and_then(|()| self.show_progress(&mut state)) {
                state.error.get_or_insert(error);
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.state();
        let has_new =
            state.findings[state.earlier_findings..].iter().any(|finding| finding.known.is_none());
        if is_interrupted() || state.error.is_some() || self.options.first && has_new {
            return None;
        }
        let has_time = self.start.elapsed() < self.options.budget;
        let nodes = &self.bench.scenario.topology.spec.nodes;
        let is_known = |suspect: &Suspect| known::name_of(&suspect.defect, nodes).is_some();
        let is_urgent = |job: &Job| {
            self.options.first && matches!(job, Job::Examine(suspect) if !is_known(suspect))
        };
        let is_due = !has_time || state.examining * EXAMINING_SHARE <= state.busy;
        // What is known can wait for the end.
        let can_wait =
            |job: &Job| has_time && matches!(job, Job::Examine(suspect) if is_known(suspect));
        if let Some(job) =
            state.waiting.pop_front_if(|job| is_urgent(job) || is_due && !can_wait(job))
        {
            return Some(job);
        }
        let trial = if has_time { state.strategy.next() } else { None };
        trial.map(|trial| Job::Try(trial, Manner::Quick)).or_else(|| state.waiting.pop_front())
    }

    fn try_out(&self, trial: &Trial, manner: Manner) -> Result<()> {
        let outcome = self.bench.run(trial, manner)?;
        if is_interrupted() {
            return Ok(());
        }
        let mut state = self.state();
        state.done += usize::from(manner == Manner::Quick);
        let news = state.news(&outcome, manner);
        if manner != Manner::Quick {
            return Ok(());
        }
        let cost =
            self.bench.plain_time.map_or(1.0, |plain| outcome.real_time.div_duration_f64(plain));
        state.strategy.learn(trial, &outcome.happened, news, cost);
        state.tried += 1;
        state.trial_time = self.start.elapsed();
        state.too_slow += usize::from(outcome.is_too_slow);
        // A driver polls a card that has gone. With a sound one it has no reason to.
        if outcome.is_too_slow
            && outcome.happened.trigger().causes.is_empty()
            && state.slow_retries < MOST_SLOW_RETRIES
        {
            state.slow_retries += 1;
            state.waiting.push_front(Job::Try(outcome.happened.clone(), Manner::ByRealClock));
        }
        self.journal.add_trial(&Entry {
            faults: trial.title(&self.bench.scenario.topology.spec.nodes),
            findings: outcome.signatures,
            news,
            seconds: state.trial_time.as_secs_f64(),
            too_slow: outcome.is_too_slow,
            happened: outcome.happened.clone(),
        })?;
        if news.is_worth_keeping() {
            let kept = Kept { trial: outcome.happened, places: outcome.places };
            self.journal.add_kept(&kept)?;
            state.strategy.keep(kept, news);
        }
        Ok(())
    }

    fn examine(&self, mut suspect: Suspect) -> Result<()> {
        suspect.shrink(self.bench)?;
        {
            let mut state = self.state();
            state.seen.push(suspect.defect.clone());
            // Without what it did not need, it may be one that is found already.
            let found = state.findings.iter().map(|finding| &finding.defect);
            let Defect { signature, trigger, .. } = suspect.defect.clone();
            if Defect::new_among(&[signature], trigger, found).is_none() {
                return Ok(());
            }
        }
        let Some(finding) = suspect.confirm(self.bench, || self.journal.next_file())? else {
            return Ok(());
        };
        let mut state = self.state();
        self.journal.add_finding(&finding)?;
        say!("Found: {}", finding.describe());
        state.findings.push(finding);
        Ok(())
    }

    fn show_progress(&self, state: &mut State) -> Result<()> {
        let seconds = self.start.elapsed().as_secs();
        let progress =
            format!("{} trials in {seconds} s, {} findings", state.tried, state.findings.len());
        let is_terminal = std::io::stderr().is_terminal();
        if is_terminal {
            let _ = write!(std::io::stderr(), "{progress}\r");
        }
        if state.last_progress.elapsed() < QUIET_PROGRESS {
            return Ok(());
        }
        state.last_progress = Instant::now();
        if !is_terminal {
            tell!("{progress}");
        }
        self.journal.set_reached(&state.reached)
    }
}
