//! Makes a scenario of each trial, and runs it.

use super::census::{Census, Place};
use super::mishaps::TIMER;
use super::symptoms;
use super::trial::Trial;
use error::{Error, Result};
use firmware::time::Timer;
use qemu::coverage::Coverage;
use qemu::session::{Ending, Exit, Prepared, Session};
use scenario::{Clock, Scenario};
use setup::{GuestSpec, Kernel, Nic, Setup};
use sim::faults::{Action, ExpectedCount, FaultSpec};
use sim::{NodeKind, PeerKind};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A peer outwaits the driver, so that it is the driver's time-outs that run.
const PEER_TIMER: Duration = Duration::from_secs(3);
/// Enough for a connect, its retry and a close to time out one after another.
const SETTLE: Duration = Duration::from_secs(4 * TIMER.as_secs());
/// Longer than any wait of a driver's that no parameter shortens, such as 60 s for the firmware.
const PATIENT_SETTLE: Duration = Duration::from_secs(100);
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

/// How a trial is run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Quick,
    /// A task counts as stuck only once every wait of the driver's has had its time.
    Patient,
    /// For a guest that spins, which in lock-step takes minutes.
    ByRealClock,
}

/// What came of a trial.
pub struct Outcome {
    pub signatures: Vec<String>,
    /// The trial without its faults that never fired.
    pub happened: Trial,
    pub places: Vec<Place>,
    pub orders: BTreeSet<String>,
    pub coverage: Coverage,
    /// It was given up for the real time that it took.
    pub is_too_slow: bool,
    pub real_time: Duration,
    /// How long the scripts took, by the guests' clock.
    script_time: Duration,
    lacked_memory: bool,
    /// The first node that has exited otherwise than the scenario expects, in words.
    pub wrong_exit: Option<String>,
}

pub struct Bench<'a> {
    pub setup: &'a Setup,
    /// With short timers, an audit, and an end for all that does not end by itself.
    pub scenario: Scenario,
    /// The guests whose kernels can make an allocation fail.
    pub fallible: Vec<usize>,
    /// The real time of a trial that adds nothing.
    pub plain_time: Option<Duration>,
    /// The signatures of the memory that such a trial leaks. Every trial has them, and none is to blame.
    pub usual_leaks: Vec<String>,
}

fn shorten_driver_timers(guest: &mut GuestSpec) {
    let Nic::Card(model) = guest.nic else { return };
    let Some((module, parameter)) = model.linux.timeout_parameter else { return };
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

fn shorten_timers(scenario: &mut Scenario) {
    for node in &mut scenario.topology.spec.nodes {
        let (own, longest) = match node.model() {
            Some(model) => (model.timers, TIMER),
            None if matches!(node.kind, NodeKind::Peer(_)) => (&Timer::ALL[..], PEER_TIMER),
            None => continue,
        };
        for &timer in own {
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
    for (index, node) in topology.spec.nodes.iter().enumerate() {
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

fn wrong_exit(scenario: &Scenario, session: &Session) -> Option<String> {
    for (index, node) in scenario.topology.spec.nodes.iter().enumerate() {
        if let Some(Exit::Status(status)) = session.nodes[index].exit
            && scenario.expectations[index].exit.is_some_and(|wanted| wanted != status)
        {
            return Some(format!("node `{}` exits with {status}", node.name));
        }
    }
    None
}

impl<'a> Bench<'a> {
    /// Runs the scenario with no added fault, to learn how long it takes. Also gives what came of that.
    pub fn new(scenario: &Scenario, setup: &'a Setup) -> Result<(Bench<'a>, Outcome)> {
        let mut scenario = Scenario { settle: SETTLE, audit: true, ..scenario.clone() };
        shorten_timers(&mut scenario);
        for fault in &mut scenario.topology.spec.faults {
            fault.expect_seen = Some(ExpectedCount::Any);
        }
        let memories = Prepared::of(&scenario, setup)?.lean_memories();
        let mut fallible = Vec::new();
        for guest in &mut scenario.topology.guests {
            let kernel = setup.kernel(&guest.kernel, &guest.base)?;
            turn_on_checks(guest, &kernel);
            if kernel.can_fail_allocations() {
                fallible.push(guest.node);
            }
        }
        // Each trial poisons or scans all memory, so a guest gets more for its checks only if it needs that.
        let mut lean = scenario.clone();
        for (guest, memory) in lean.topology.guests.iter_mut().zip(memories) {
            guest.memory = Some(memory);
        }
        let mut bench =
            Bench { setup, scenario: lean, fallible, plain_time: None, usual_leaks: Vec::new() };
        // A program that is refused memory leaves nothing in the kernel's log.
        let has_enough = |plain: &Outcome| {
            !plain.lacked_memory
                && plain.wrong_exit.is_none()
                && plain.script_time < scenario.timeout
        };
        let plain = match bench.run(&Trial::default(), Manner::Quick) {
            Ok(plain) if has_enough(&plain) => plain,
            _ => {
                bench.scenario = scenario;
                bench.run(&Trial::default(), Manner::Quick)?
            }
        };
        if plain.script_time >= bench.scenario.timeout {
            return Err(Error::Input(format!(
                "this scenario does not end with timers of {} s, which exploring needs",
                TIMER.as_secs()
            )));
        }
        let span =
            Duration::from_secs((plain.script_time * 2 + GRACE).as_secs_f64().round() as u64);
        limit(&mut bench.scenario, span);
        bench.plain_time = Some(plain.real_time);
        bench.usual_leaks.clone_from(&plain.signatures);
        bench.usual_leaks.retain(|signature| symptoms::is_leaked_memory(signature));
        Ok((bench, plain))
    }

    pub fn is_in_lockstep(&self) -> bool {
        self.scenario.topology.clock == Clock::Lockstep && self.scenario.topology.is_live()
    }

    /// The real time after which a trial is given up, if it ever is.
    pub fn patience(&self, manner: Manner) -> Option<Duration> {
        let plain = self.plain_time.filter(|_| manner == Manner::Quick && self.is_in_lockstep())?;
        Some(Duration::from_secs((plain * PATIENCE).as_secs()).max(LEAST_PATIENCE))
    }

    /// The trial as a scenario of its own.
    pub fn as_scenario(&self, trial: &Trial, manner: Manner) -> Scenario {
        let mut scenario = self.scenario.clone();
        let spec = &mut scenario.topology.spec;
        spec.faults.extend(trial.faults().cloned());
        spec.seed = trial.seed.unwrap_or(spec.seed);
        match manner {
            Manner::Quick => {}
            Manner::Patient => scenario.settle = PATIENT_SETTLE,
            Manner::ByRealClock => scenario.topology.clock = Clock::Real,
        }
        scenario
    }

    /// A trial's scenario that fails for `signature`, and not for what every trial leaks.
    pub fn as_finding(&self, trial: &Trial, manner: Manner, signature: &str) -> Scenario {
        let mut scenario = self.as_scenario(trial, manner);
        let others = self.usual_leaks.iter().filter(|leak| *leak != signature);
        for (name, pattern) in others.filter_map(|leak| symptoms::leak_pattern(leak)) {
            let nodes = &scenario.topology.spec.nodes;
            if let Some(node) = nodes.iter().position(|node| node.name == name) {
                scenario.expectations[node].known_reports.push(pattern);
            }
        }
        scenario
    }

    pub fn run(&self, trial: &Trial, manner: Manner) -> Result<Outcome> {
        let scenario = self.as_scenario(trial, manner);
        let own_faults = self.scenario.topology.spec.faults.len();
        let census = Rc::new(RefCell::new(Census::new(&scenario.topology.spec.nodes, own_faults)));
        let mut session =
            Session::start(&scenario.topology, Prepared::of(&scenario, self.setup)?, None, None)?;
        session.live.world.start_tracing();
        session.live.observe(census.clone());
        let mut ending = session.boot()?;
        if let Ending::Broken(why) = ending {
            return Err(Error::Machine(why));
        }
        let (real_start, start) = (Instant::now(), session.live.now());
        let patience = self.patience(manner);
        if let Some((lockstep, patience)) = session.live.lockstep().zip(patience) {
            lockstep.shorten_real_limit(patience);
        }
        ending = session.run(scenario.timeout)?;
        let script_time = session.live.now().since(start);
        census.borrow_mut().begin_audit();
        ending = session.conclude(ending, scenario.settle, scenario.audit)?;
        session.finish();

        let real_time = real_start.elapsed();
        let is_too_slow = matches!(ending, Ending::Broken(_))
            && patience.is_some_and(|patience| real_time >= patience);
        if is_too_slow {
            // What it has shown so far still counts, but for tasks that have not had their time.
            ending = Ending::Interrupted;
            session.nodes.iter_mut().for_each(|node| node.stuck.clear());
        }
        let mut fired = session.live.world.rules()[own_faults..].iter().map(|rule| rule.fired > 0);
        let mut happened = trial.clone();
        for mishap in &mut happened.mishaps {
            mishap.faults.retain(|_| fired.next().unwrap_or_default());
        }
        happened.mishaps.retain(|mishap| !mishap.faults.is_empty());
        let census = census.take();
        let mut signatures = symptoms::find(&mut session, &ending, &scenario.expectations);
        if *trial != Trial::default() {
            signatures.retain(|signature| !self.usual_leaks.contains(signature));
        }
        Ok(Outcome {
            signatures,
            happened,
            places: census.places(),
            orders: census.orders(),
            coverage: session.coverage()?,
            is_too_slow,
            real_time,
            script_time,
            wrong_exit: wrong_exit(&scenario, &session),
            lacked_memory: session.nodes.iter().any(|node| node.kernel_log.tells_of_no_memory()),
        })
    }
}
