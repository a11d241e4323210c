//! Makes a scenario of each trial, and runs it.

use crate::mutate::TIMER;
use crate::trace_index::{InjectionSite, TraceIndex};
use crate::triage::finding::Sighting;
use crate::triage::known::KnownDefects;
use crate::triage::trigger::{ConnectionEnd, Connections, Trigger};
use crate::trial::{RunMode, Trial};
use error::{Error, Result};
use qemu::Ingredients;
use qemu::coverage::Coverage;
use qemu::session::{BreakdownCause, Ending, Exit, Prepared};
use runner::judge::signature::{Settle, Signature};
use runner::judge::{Symptom, SymptomKind, judge};
use runner::run::{self, RunOptions};
use scenario::defect::SignatureClass;
use scenario::{Clock, Scenario};
use setup::{GuestSpec, Kernel, Setup};
use sim::faults::{Action, ExpectedCount, FaultSpec};
use sim::{NodeId, NodeKind, NodeSpec, PeerKind};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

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
/// The checks that a kernel may have and not use, each with the arguments that turn it on.
const CHECKS: [(&str, &str); 3] = [
    ("SLUB_DEBUG", "slub_debug=FZP"),
    ("PAGE_POISONING", "page_poison=1"),
    ("KFENCE", "kfence.sample_interval=100"),
];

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
            guest.append = format!("{} {argument}", guest.append).trim_start().into();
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
        limit(&mut executor.scenario, span);
        executor.plain_time = Some(plain.real_time);
        executor.usual_leaks.clone_from(&plain.sighting.signatures);
        executor.usual_leaks.retain(|signature| signature.class == SignatureClass::Leak);
        executor.usual_ends = std::mem::take(&mut plain.sighting.trigger.ends);
        executor.ingredients = prepared.ingredients().cloned().collect();
        Ok((executor, plain))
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
        if trial.program.is_none() && prepared.ingredients().zip(&self.ingredients).any(differs) {
            return Err(Error::Input(
                "a kernel, module, program or file of the guests' has changed during the search: the same command starts a new one".into(),
            ));
        }
        Ok(prepared)
    }

    pub fn run(&self, trial: &Trial, mode: RunMode) -> Result<TrialOutcome> {
        let scenario = self.as_scenario(trial, mode);
        let (topology, own_faults) = (&scenario.topology, self.scenario.topology.spec.faults.len());
        let trace_index = Rc::new(RefCell::new(TraceIndex::new(self.nodes(), own_faults)));
        let guests = topology.guests.iter().flat_map(GuestSpec::nodes).collect();
        let connections = Rc::new(RefCell::new(Connections::new(guests, &topology.spec.faults)));
        let settings = RunOptions {
            observers: vec![trace_index.clone(), connections.clone()],
            after_scripts: Some(&|| trace_index.borrow_mut().begin_audit()),
            ..self.settings(mode)
        };
        let outcome = run::run(&scenario, self.prepare(&scenario, trial)?, settings)?;
        if let Ending::Broken(breakdown) = &outcome.ending
            && (!outcome.has_started || breakdown.cause == BreakdownCause::Memory)
        {
            return Err(Error::Machine(breakdown.text.clone()));
        }
        let symptoms = judge(&scenario, &outcome).symptoms;

        let mut fired = outcome.faults[own_faults..].iter().map(|fault| fault["fired"] != 0);
        let mut happened = trial.clone();
        for mutation in &mut happened.mutations {
            mutation.faults.retain(|_| fired.next().unwrap_or_default());
        }
        happened.mutations.retain(|mutation| !mutation.faults.is_empty());
        let families = happened.mutations.iter().map(|mutation| mutation.family);
        let trigger = Trigger::new(families, &connections.take().ends() - &self.usual_ends);
        let mut signatures = self.signatures(&symptoms, mode);
        if *trial != Trial::default() {
            signatures.retain(|signature| !self.usual_leaks.contains(signature));
        }
        let is_too_slow = symptoms.iter().any(is_given_up);
        let trace_index = trace_index.take();
        Ok(TrialOutcome {
            sighting: Sighting {
                trial: happened,
                trigger,
                signatures,
                mode,
                is_too_slow,
                number: 0,
                file: None,
            },
            sites: trace_index.sites(),
            orders: trace_index.orders(),
            real_time: outcome.real_time_of_scripts,
            script_time: outcome.script_time,
            wrong_exit: symptoms.iter().find_map(|symptom| wrong_exit(symptom, &scenario)),
            lacked_memory: outcome.nodes.iter().any(|node| node.kernel_log.tells_of_no_memory()),
            coverage: outcome.coverage,
        })
    }
}
