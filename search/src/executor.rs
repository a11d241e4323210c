//! Makes a scenario of each trial, and runs it.

use crate::by_round::ByRound;
use crate::mutate::TIMER;
use crate::program::{Generator, is_roce};
use crate::trace_index::{InjectionSite, TraceIndex};
use crate::triage::finding::Sighting;
use crate::triage::known::KnownDefects;
use crate::triage::trigger::{ConnectionEnd, Connections, Trigger};
use crate::trial::{RunMode, Trial};
use error::{Error, Result};
use firmware::transport::Phase;
use qemu::Ingredients;
use qemu::coverage::Coverage;
use qemu::session::{BreakdownCause, Ending, Exit, Prepared};
use runner::judge::signature::{Settle, Signature};
use runner::judge::{Symptom, SymptomKind, judge};
use runner::report::text::one_line;
use runner::run::{self, RunOptions};
use scenario::defect::{Family, SignatureClass};
use scenario::{Clock, Scenario};
use setup::{GuestSpec, Kernel, Setup};
use sim::faults::{Action, ExpectedCount, FaultSpec};
use sim::{NodeId, NodeKind, NodeSpec, PeerKind};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A peer outwaits the driver, so that it is the driver's time-outs that run.
const PEER_TIMER: Duration = Duration::from_secs(3);
/// Enough for a connect, its retry and a close to time out one after another.
const SETTLE: Duration = Duration::from_secs(4 * TIMER.as_secs());
/// Longer than any wait of a driver's that no parameter shortens, such as 60 s for the firmware.
const LONG_SETTLE: Duration = Duration::from_secs(100);
/// A task that has been stuck for so long is taken to be so for ever. A stock driver may give a connect up only after 340 s.
const LONGEST_WAIT: Duration = Duration::from_secs(400);
/// What the scripts get beyond twice their usual time: two timers may fire.
const GRACE: Duration = Duration::from_secs(5);
/// A trial in lock-step is given up once it has taken so many times the real time of a plain one.
const PATIENCE: u32 = 10;
const LEAST_PATIENCE: Duration = Duration::from_secs(20);
/// What a generated program gets. Its steps give up one by one.
const PROGRAM_SPAN: Duration = Duration::from_secs(20);
/// The checks that a kernel may have and not use, each with the arguments that turn it on.
const CHECKS: [(&str, &str); 3] = [
    ("SLUB_DEBUG", "slub_debug=FZP"),
    ("PAGE_POISONING", "page_poison=1"),
    ("KFENCE", "kfence.sample_interval=100"),
];

/// The caches of paths and of a process's address space, which no driver holds. To check them would take a tenth of a
/// trial's time. Linux understands this from 5.9 on.
const UNCHECKED_CACHES: &str = ";-,names_cache,maple_node,anon_vma*,vma_lock";

/// What came of a trial.
pub struct TrialOutcome {
    pub sighting: Sighting,
    pub sites: Vec<InjectionSite>,
    pub orders: BTreeSet<String>,
    pub coverage: Coverage,
    pub real_time: Duration,
    /// How long the scripts took, by the guests' clock.
    script_time: Duration,
    lacked_memory: bool,
    /// Whether its run, which may have had later trials, came to a whole audit that found nothing.
    pub is_audited: bool,
    /// The first node that has exited otherwise than the scenario expects, in words.
    pub wrong_exit: Option<String>,
}

#[derive(Clone)]
pub struct Executor<'a> {
    pub setup: &'a Setup,
    pub defects: KnownDefects,
    /// With short timers, an audit, and an end for all that does not end by itself.
    pub scenario: Scenario,
    /// The guests whose kernels can make an allocation fail.
    pub fallible: Vec<NodeId>,
    /// The real time of a trial that adds nothing.
    pub plain_time: Option<Duration>,
    /// The same for such a trial in a batch, if this scenario can have batches.
    pub round_time: Option<Duration>,
    /// If the trials have programs of their own.
    pub generator: Option<Generator>,
    /// The memory that such a trial leaks. Every trial has that, and none is to blame.
    usual_leaks: Vec<Signature>,
    /// What becomes of the connections of such a trial.
    usual_ends: BTreeSet<ConnectionEnd>,
    /// What the guests were made of at the start.
    ingredients: Vec<Ingredients>,
}

fn shorten_driver_timers(guest: &mut GuestSpec) {
    let parameters = guest.models().filter_map(|model| model.linux.timeout_parameter);
    for (module, parameter) in Vec::from_iter(parameters) {
        let is_it = |entry: &(String, String)| entry.0.replace('-', "_") == module;
        let index = guest.module_args.iter().position(is_it).unwrap_or_else(|| {
            guest.module_args.push((module.into(), String::new()));
            guest.module_args.len() - 1
        });
        let (arguments, short) =
            (&mut guest.module_args[index].1, format!("{parameter}={}", TIMER.as_secs()));
        let others = arguments.split_whitespace().filter(|word| !word.starts_with(parameter));
        *arguments = others.chain([short.as_str()]).collect::<Vec<_>>().join(" ");
    }
}

fn shorten_timers(scenario: &mut Scenario) {
    for node in &mut scenario.topology.spec.nodes {
        let longest = if node.model().is_some() { TIMER } else { PEER_TIMER };
        for &timer in node.timers() {
            node.timeouts[timer] = node.timeouts[timer].map(|span| span.min(longest));
        }
    }
    scenario.topology.guests.iter_mut().for_each(shorten_driver_timers);
}

/// KASAN finds all that these do. What the scenario says of one of them stands.
fn turn_on_checks(guest: &mut GuestSpec, kernel: &Kernel) {
    for (option, argument) in CHECKS {
        let name = argument.split('=').next().unwrap_or(argument);
        if kernel.has(option) && !kernel.has("KASAN") && !guest.append.contains(name) {
            let spares = option == "SLUB_DEBUG" && kernel.is_at_least([5, 9]);
            let spared = if spares { UNCHECKED_CACHES } else { "" };
            guest.append = format!("{} {argument}{spared}", guest.append).trim_start().into();
        }
    }
}

/// Has the scripts killed after `span`, and the built-in clients soon after, so that the audit takes place.
fn limit(scenario: &mut Scenario, span: Duration) {
    let topology = &mut scenario.topology;
    for guest in &mut topology.guests {
        guest.kill_after = Some(guest.kill_after.map_or(span, |own| own.min(span)));
    }
    for (index, node) in NodeId::each(&topology.spec.nodes) {
        if matches!(&node.kind, NodeKind::Peer(peer) if peer.kind == PeerKind::RpingClient) {
            topology.spec.faults.push(FaultSpec {
                delay: Some(span + Duration::from_secs(1)),
                expect_seen: Some(ExpectedCount::Any),
                ..FaultSpec::new(index, "start", Action::Die)
            });
        }
    }
    // A guest that does not even answer the kill has hung.
    scenario.timeout = span + SETTLE;
}

fn wrong_exit(symptom: &Symptom, scenario: &Scenario) -> Option<String> {
    let SymptomKind::Exit { exit: Some(Exit::Status(status)), .. } = symptom.kind else {
        return None;
    };
    Some(format!("node `{}` exits with {status}", scenario.topology.spec.nodes[symptom.node?].name))
}

fn is_given_up(symptom: &Symptom) -> bool {
    matches!(&symptom.kind, SymptomKind::Breakdown(breakdown) if breakdown.cause == BreakdownCause::RealTime)
}

impl<'a> Executor<'a> {
    /// Runs the scenario with no added fault, to learn how long it takes. Also gives what came of that.
    pub fn new(
        scenario: &Scenario,
        defects: KnownDefects,
        writes_programs: bool,
        setup: &'a Setup,
    ) -> Result<(Executor<'a>, TrialOutcome)> {
        let mut scenario =
            Scenario { settle: SETTLE, audit: true, defect: None, ..scenario.clone() };
        shorten_timers(&mut scenario);
        for fault in &mut scenario.topology.spec.faults {
            fault.expect_seen = Some(ExpectedCount::Any);
        }
        let prepared = Prepared::of(&scenario, setup)?;
        let memories = prepared.lean_memories();
        let mut fallible = Vec::new();
        for guest in &mut scenario.topology.guests {
            let kernel = setup.kernel(&guest.kernel, &guest.base)?;
            turn_on_checks(guest, &kernel);
            if kernel.can_fail_allocations() {
                fallible.extend(guest.nodes());
            }
        }
        // Each trial poisons or scans all memory, so a guest gets more for its checks only if it needs that.
        let mut lean = scenario.clone();
        for (guest, memory) in lean.topology.guests.iter_mut().zip(memories) {
            guest.memory = Some(memory);
        }
        let mut executor = Executor {
            setup,
            defects,
            scenario: lean,
            fallible,
            plain_time: None,
            round_time: None,
            generator: None,
            usual_leaks: Vec::new(),
            usual_ends: BTreeSet::new(),
            ingredients: Vec::new(),
        };
        // A program that is refused memory leaves nothing in the kernel's log.
        let has_enough = |plain: &TrialOutcome| {
            !plain.lacked_memory
                && plain.wrong_exit.is_none()
                && plain.script_time < scenario.timeout
        };
        let mut plain = match executor.run(&Trial::default(), RunMode::Quick) {
            Ok(plain) if has_enough(&plain) => plain,
            _ => {
                executor.scenario = scenario;
                executor.run(&Trial::default(), RunMode::Quick)?
            }
        };
        if plain.script_time >= executor.scenario.timeout {
            return Err(Error::Input(format!(
                "this scenario does not end with timers of {} s, which exploring needs",
                TIMER.as_secs()
            )));
        }
        let span =
            Duration::from_secs((plain.script_time * 2 + GRACE).as_secs_f64().round() as u64);
        limit(&mut executor.scenario, if writes_programs { PROGRAM_SPAN } else { span });
        executor.plain_time = Some(plain.real_time);
        executor.usual_leaks.clone_from(&plain.sighting.signatures);
        executor.usual_leaks.retain(|signature| signature.class == SignatureClass::Leak);
        executor.usual_ends = std::mem::take(&mut plain.sighting.trigger.ends);
        executor.ingredients = prepared.ingredients().cloned().collect();
        if writes_programs {
            executor.generator = Some(Generator {
                has_kernel_side: executor.has_kernel_side(),
                has_srqs: executor.has_srqs()?,
                is_roce: is_roce(&executor.scenario.topology.guests),
            });
        }
        executor.round_time = executor.try_a_batch(&plain)?;
        Ok((executor, plain))
    }

    fn has_kernel_side(&self) -> bool {
        let mut scenario = self.scenario.clone();
        scenario.topology.guests[0].run = "kernel-verbs".into();
        let error = Prepared::of(&scenario, self.setup).err();
        error.iter().for_each(|why| {
            tell!("note: no program uses the kernel's verbs: {}", one_line(&why.to_string()))
        });
        error.is_none()
    }

    fn has_srqs(&self) -> Result<bool> {
        let probe = self.changed(|scenario| {
            scenario.audit = false;
            for guest in &mut scenario.topology.guests {
                guest.run = "verbs 'srq pool'".into();
            }
        });
        Ok(probe.run(&Trial::default(), RunMode::Quick)?.wrong_exit.is_none())
    }

    /// The time of a plain trial in a batch, if the scripts do the same there as they did in `plain`.
    fn try_a_batch(&self, plain: &TrialOutcome) -> Result<Option<Duration>> {
        if !self.is_in_lockstep() || self.scenario.topology.guests.is_empty() {
            return Ok(None);
        }
        let three = Trial { before: vec![Trial::default(); 2], ..Trial::default() };
        let points = |outcome: &TrialOutcome| {
            let of_connections = outcome
                .sites
                .iter()
                .filter(|site| site.phase == Phase::Handshake && site.has_connection);
            BTreeSet::from_iter(of_connections.map(|site| site.at.node))
        };
        Ok(match &self.run_rounds(&three, RunMode::Quick, None)?[..] {
            [_, second, last]
                if last.sighting.signatures.is_empty()
                    && last.wrong_exit == plain.wrong_exit
                    && points(second) == points(plain) =>
            {
                Some(second.real_time)
            }
            _ => {
                tell!(
                    "note: this scenario does not run twice in one guest, so each trial has a new one, which is slower"
                );
                None
            }
        })
    }

    /// The same, for the scenario as `change` makes it.
    pub fn changed(&self, change: impl Fn(&mut Scenario)) -> Executor<'a> {
        let mut other =
            Executor { ingredients: Vec::new(), usual_leaks: Vec::new(), ..self.clone() };
        change(&mut other.scenario);
        other
    }

    pub fn is_in_lockstep(&self) -> bool {
        self.scenario.topology.clock == Clock::Lockstep && self.scenario.topology.is_live()
    }

    pub fn nodes(&self) -> &[NodeSpec] {
        &self.scenario.topology.spec.nodes
    }

    /// The real time after which a trial is given up, if it ever is.
    fn patience(&self, mode: RunMode) -> Option<Duration> {
        let plain = self.plain_time.filter(|_| self.is_in_lockstep())?;
        let quick = Duration::from_secs((plain * PATIENCE).as_secs()).max(LEAST_PATIENCE);
        match mode {
            RunMode::Quick => Some(quick),
            RunMode::LongSettle => Some(quick * PATIENCE),
            RunMode::ByRealClock => None,
        }
    }

    /// What a run needs beside its scenario.
    pub fn settings<'b>(&self, mode: RunMode) -> RunOptions<'b> {
        let outwait = mode.outwaits().then_some(LONGEST_WAIT);
        RunOptions { real_limit: self.patience(mode), outwait, ..RunOptions::default() }
    }

    /// The signatures of the `symptoms` of a run in this `mode`.
    pub fn signatures(&self, symptoms: &[Symptom], mode: RunMode) -> Vec<Signature> {
        let waits = match mode {
            RunMode::Quick if symptoms.iter().any(is_given_up) => Settle::Unseen,
            RunMode::Quick | RunMode::ByRealClock => Settle::Short,
            RunMode::LongSettle => Settle::Long,
        };
        Signature::of_run(symptoms, self.nodes(), waits)
    }

    /// The trial as a scenario of its own.
    fn as_scenario(&self, trial: &Trial, mode: RunMode) -> Scenario {
        let mut scenario = self.scenario.clone();
        trial.apply(&mut scenario);
        match mode {
            RunMode::Quick => {}
            RunMode::LongSettle => scenario.settle = LONG_SETTLE,
            RunMode::ByRealClock => scenario.topology.clock = Clock::Real,
        }
        scenario
    }

    /// The text of a scenario that fails for `signature` as `sighting` has, and not for what every trial leaks.
    pub fn as_finding(&self, sighting: &Sighting, signature: &Signature) -> String {
        let mut scenario = self.as_scenario(&sighting.trial, sighting.mode);
        for leak in self.usual_leaks.iter().filter(|leak| !leak.is(signature)) {
            if let Some((node, pattern)) = leak.node.zip(leak.leak_pattern()) {
                scenario.expectations[node].known_reports.push(pattern);
            }
        }
        scenario.description =
            format!("{}\nFound by `rnicsim explore`.", signature.text(self.nodes()));
        scenario::write::finding(&scenario)
    }

    /// The trials of one search must all be of the same kernel, modules and programs, but for a generated one.
    fn prepare(&self, scenario: &Scenario, trial: &Trial) -> Result<Prepared> {
        let prepared = Prepared::of(scenario, self.setup)?;
        let differs = |(now, then): (&Ingredients, _)| !now.has_files_of(then);
        if trial.rounds().all(|round| round.program.is_none())
            && prepared.ingredients().zip(&self.ingredients).any(differs)
        {
            return Err(Error::Input(
                "a kernel, module, program or file of the guests' has changed during the search: the same command starts a new one".into(),
            ));
        }
        Ok(prepared)
    }

    /// What comes of its last round that is begun, with the signatures of all.
    pub fn run(&self, trial: &Trial, mode: RunMode) -> Result<TrialOutcome> {
        let mut earlier = self.run_rounds(trial, mode, None)?;
        let mut last = earlier.pop().expect("a run has a round");
        for TrialOutcome { sighting, .. } in earlier {
            last.sighting.signatures.extend(sighting.signatures);
            last.sighting.trial.before.push(Trial { seed: None, ..sighting.trial });
        }
        Ok(last)
    }

    /// What comes of each round that is begun, by `last_start`. All but the wrong answers are put down to the last.
    pub fn run_rounds(
        &self,
        trial: &Trial,
        mode: RunMode,
        last_start: Option<Instant>,
    ) -> Result<Vec<TrialOutcome>> {
        let scenario = self.as_scenario(trial, mode);
        let (topology, own_faults) = (&scenario.topology, self.scenario.topology.spec.faults.len());
        let indices =
            Rc::new(RefCell::new(ByRound::new(TraceIndex::new(self.nodes(), own_faults))));
        let guests = topology.guests.iter().flat_map(GuestSpec::nodes).collect();
        let connections =
            Rc::new(RefCell::new(ByRound::new(Connections::new(guests, &topology.spec.faults))));
        let settings = RunOptions {
            observers: vec![indices.clone(), connections.clone()],
            after_scripts: Some(&|| {
                indices.borrow_mut().rounds.last_mut().into_iter().for_each(TraceIndex::begin_audit)
            }),
            last_start,
            ..self.settings(mode)
        };
        let mut outcome = run::run(&scenario, self.prepare(&scenario, trial)?, settings)?;
        if let Ending::Broken(breakdown) = &outcome.ending
            && (!outcome.has_started || breakdown.cause == BreakdownCause::Memory)
        {
            return Err(Error::Machine(breakdown.text.clone()));
        }
        let judgement = judge(&scenario, &outcome);
        log::info!(
            "{} of {} rounds in {:.1?}{}",
            outcome.rounds.len(),
            scenario.rounds,
            outcome.real_time,
            String::from_iter(
                judgement
                    .symptoms
                    .iter()
                    .map(|symptom| format!("; {}", one_line(&symptom.reason(self.nodes()))))
            )
        );
        // An interruption can come before the first.
        let count = outcome.rounds.len().max(1);
        outcome.rounds.resize_with(count, Default::default);
        let round_of = |symptom: &Symptom| match &symptom.kind {
            SymptomKind::WrongAnswer(answer) => answer.round as usize,
            _ => count,
        };

        let mut fired = outcome.faults[own_faults..].iter().map(|fault| fault["fired"] != 0);
        let (indices, connections, mut all) = (indices.borrow(), connections.borrow(), Vec::new());
        let observers = indices.rounds.iter().zip(&connections.rounds);
        for ((planned, round), (index, connections)) in
            trial.rounds().zip(outcome.rounds).zip(observers)
        {
            let symptoms = Vec::from_iter(
                judgement.symptoms.iter().filter(|one| round_of(one) == all.len() + 1).cloned(),
            );
            let mut signatures = self.signatures(&symptoms, mode);
            if *trial != Trial::default() {
                signatures.retain(|signature| !self.usual_leaks.contains(signature));
            }
            let happened = Trial {
                seed: trial.seed,
                is_followed: round.has_waited_in_vain,
                ..what_happened(planned, &mut fired)
            };
            let families = happened.mutations.iter().map(|mutation| mutation.family);
            let families = families.chain(happened.program.iter().map(|_| Family::Application));
            let trigger = Trigger::new(families, &connections.ends() - &self.usual_ends);
            let is_too_slow = symptoms.iter().any(is_given_up);
            all.push(TrialOutcome {
                sighting: Sighting {
                    trial: happened,
                    trigger,
                    signatures,
                    mode,
                    is_too_slow,
                    number: 0,
                    file: None,
                },
                sites: index.sites(),
                orders: index.orders(),
                real_time: round.real_time,
                script_time: round.script_time,
                wrong_exit: symptoms.iter().find_map(|symptom| wrong_exit(symptom, &scenario)),
                lacked_memory: outcome
                    .nodes
                    .iter()
                    .any(|node| node.kernel_log.tells_of_no_memory()),
                is_audited: false,
                coverage: round.coverage,
            });
        }
        // A leak that is known, or a wrong answer, hides nothing else.
        let hides = |one: &Signature| {
            !matches!(one.class, SignatureClass::Leak | SignatureClass::WrongAnswer)
        };
        let is_audited =
            judgement.is_audited && !all.iter().flat_map(|one| &one.sighting.signatures).any(hides);
        all.iter_mut().for_each(|one| one.is_audited = is_audited);
        Ok(all)
    }
}

/// One round, with only those of its faults that have `fired`.
fn what_happened(planned: &Trial, fired: &mut impl Iterator<Item = bool>) -> Trial {
    let mut mutations = planned.mutations.clone();
    for mutation in &mut mutations {
        mutation.faults.retain(|_| fired.next().unwrap_or_default());
    }
    mutations.retain(|mutation| !mutation.faults.is_empty());
    Trial { mutations, program: planned.program.clone(), ..Trial::default() }
}
