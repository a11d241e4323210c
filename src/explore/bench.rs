//! Runs trials, on the same booted guests for as long as those are healthy.

use super::candidates::HOLD;
use super::symptoms::{self, Symptom};
use crate::verdict::holdings;
use error::{Error, Result};
use firmware::time::Timer;
use live::is_interrupted;
use qemu::session::{Ending, Prepared, Session};
use scenario::Scenario;
use setup::Nic;
use setup::Setup;
use sim::NodeKind;
use sim::faults::FaultSpec;
use std::time::Duration;

/// No timer is left longer than this, so that trials need not wait for a driver's 60 s.
const TIMER: Duration = Duration::from_secs(2);
/// Enough for a connect, its retry and a close to time out one after another.
const SETTLE: Duration = Duration::from_secs(4 * TIMER.as_secs());

type Holdings = Vec<[(&'static str, usize); 5]>;

pub struct Bench<'a> {
    scenario: Scenario,
    setup: &'a Setup,
    /// Booted guests, with what their cards held before any script ran.
    session: Option<(Session, Holdings)>,
    /// Whether the scripts do the same when they run again in the same guests, and leave the cards empty.
    repeatable: bool,
    tidy: bool,
    pub boots: u32,
}

fn of_cards(session: &mut Session) -> Holdings {
    let cards: Vec<_> = (0..session.nodes.len())
        .filter(|&node| session.live.world.spec().nodes[node].model().is_some())
        .collect();
    cards.into_iter().map(|node| holdings(&session.live.world.snapshot(node))).collect()
}

fn shorten_timers(scenario: &mut Scenario) {
    for node in &mut scenario.topology.spec.nodes {
        let own = if matches!(node.kind, NodeKind::Peer(_)) {
            &Timer::ALL
        } else {
            node.model().map_or(&[][..], |model| model.timers)
        };
        own.iter().for_each(|&timer| {
            node.timeouts[timer] = node.timeouts[timer].map(|span| span.min(TIMER))
        });
    }
    for guest in &mut scenario.topology.guests {
        let Nic::Card(model) = guest.nic else { continue };
        let Some((module, parameter)) = model.linux.timeout_parameter else { continue };
        if guest.module_args.iter().all(|entry| entry.0.replace('-', "_") != module) {
            guest.module_args.push((module.into(), String::new()));
        }
        for (_, arguments) in
            guest.module_args.iter_mut().filter(|entry| entry.0.replace('-', "_") == module)
        {
            let others = arguments
                .split_whitespace()
                .filter(|word| !word.starts_with(parameter))
                .map(String::from);
            *arguments = others
                .chain([format!("{parameter}={}", TIMER.as_secs())])
                .collect::<Vec<_>>()
                .join(" ");
        }
    }
}

impl<'a> Bench<'a> {
    /// Runs the scripts twice with no added fault, to learn how long they take and what they leave.
    pub fn new(scenario: &Scenario, setup: &'a Setup) -> Result<Bench<'a>> {
        let mut bench = Bench {
            scenario: Scenario { settle: SETTLE, ..scenario.clone() },
            setup,
            session: None,
            repeatable: true,
            tidy: false,
            boots: 0,
        };
        shorten_timers(&mut bench.scenario);
        let mut runs = Vec::new();
        for _ in 0..2 {
            let (symptoms, took) = bench.timed_trial(&[])?;
            let Some((session, before)) = &mut bench.session else { break };
            runs.push((session.nodes.iter().map(|node| node.exit).collect::<Vec<_>>(), took));
            let before = before.clone();
            bench.tidy = symptoms.is_empty()
                && session.wait(SETTLE, |session| of_cards(session) == before)? == Ending::Finished;
        }
        let Some((first, took)) = runs.first() else {
            return Err(Error::Input(
                "this scenario does not end cleanly with timers of 2 s, which exploring needs"
                    .into(),
            ));
        };
        bench.repeatable = bench.tidy && runs.get(1).is_some_and(|second| second.0 == *first);
        bench.scenario.timeout =
            Duration::from_millis((*took * 2 + HOLD * 2).as_millis() as u64 + 200);
        if !bench.repeatable {
            tell!(
                "The scripts do not leave the guests as they found them, so each trial boots anew"
            );
            bench.session = None;
        }
        Ok(bench)
    }

    fn faults(&self, added: &[FaultSpec]) -> Vec<FaultSpec> {
        [&self.scenario.topology.spec.faults, added].concat()
    }

    /// The trial as a scenario of its own.
    pub fn as_scenario(&self, added: &[FaultSpec]) -> Scenario {
        let mut scenario = self.scenario.clone();
        scenario.topology.spec.faults = self.faults(added);
        scenario
            .topology
            .guests
            .iter_mut()
            .for_each(|guest| guest.kill_after = guest.kill_after.or(Some(self.scenario.timeout)));
        Scenario { timeout: self.scenario.timeout + SETTLE, ..scenario }
    }

    pub fn shows(&mut self, faults: &[FaultSpec], signature: &str) -> Result<bool> {
        Ok(!is_interrupted()
            && self.trial(faults)?.iter().any(|symptom| symptom.signature == signature))
    }

    pub fn trial(&mut self, faults: &[FaultSpec]) -> Result<Vec<Symptom>> {
        self.timed_trial(faults).map(|(symptoms, _)| symptoms)
    }

    fn boot(&mut self) -> Result<(Session, Holdings)> {
        let mut session = Session::start(
            &self.scenario.topology,
            Prepared::of(&self.scenario, self.setup)?,
            None,
            None,
        )?;
        self.boots += 1;
        if let Ending::Broken(why) = session.boot()? {
            return Err(Error::Machine(why));
        }
        let held = of_cards(&mut session);
        Ok((session, held))
    }

    fn timed_trial(&mut self, faults: &[FaultSpec]) -> Result<(Vec<Symptom>, Duration)> {
        let (mut session, before) = self.session.take().map_or_else(|| self.boot(), Ok)?;
        session.rearm(self.faults(faults));
        let start = session.live.now();
        let mut ending = session.run(self.scenario.timeout)?;
        let took = session.live.now().since(start);
        if matches!(ending, Ending::Finished | Ending::TimedOut) {
            ending = session.kill_all()?;
        }
        if ending == Ending::Finished {
            ending = session.settle(SETTLE)?;
        }
        let mut symptoms = symptoms::find(&session, &ending);
        if symptoms.is_empty() && self.tidy && ending == Ending::Finished {
            ending = session.wait(SETTLE, |session| of_cards(session) == before)?;
            symptoms = symptoms::find(&session, &ending);
        }
        if symptoms.is_empty() && ending == Ending::TimedOut {
            let now = of_cards(&mut session);
            let kept: Vec<_> = now
                .iter()
                .flatten()
                .zip(before.iter().flatten())
                .filter(|(now, before)| now.1 > before.1)
                .map(|(now, _)| now.0)
                .collect();
            let evidence =
                crate::report::tables::render(&live::control::state(&mut session.live.world));
            symptoms.push(Symptom {
                signature: format!("leak: the card keeps {}", kept.join(", ")),
                evidence,
            });
        }
        if symptoms.is_empty() && ending == Ending::Finished && self.repeatable {
            self.session = Some((session, before));
        }
        Ok((if is_interrupted() { Vec::new() } else { symptoms }, took))
    }
}
