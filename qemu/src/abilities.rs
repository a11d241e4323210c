//! Finds out what our plugins can do in a QEMU, by trying it. Each ability has a check of its own.

use crate::coverage;
use crate::machine::{Launch, Machine, Purpose, Stream};
use error::{Context, Error, Result};
use firmware::time::Time;
use live::lockstep::{Lockstep, Tally};
use live::{Live, Notice, TimeSource, is_interrupted};
use scenario::Topology;
use setup::process::memory_file;
use setup::{Emulator, GuestCard, Nic, Setup, digest};
use sim::{NodeId, NodeKind, NodeSpec, Spec};
use std::sync::OnceLock;
use std::time::Duration;

/// In MiB, of the machine of a check. It has no kernel: its BIOS starts the processors, looks at the card, and sleeps.
const PROBE_MEMORY: u64 = 64;
const PROBE_SPAN: Duration = Duration::from_millis(500);
const PROBE_REAL_LIMIT: Duration = Duration::from_secs(60);
/// How often a wait for a file looks at it.
const GLANCE: Duration = Duration::from_millis(20);
/// Of a processor's first instruction.
const RESET_VECTOR: u64 = 0xffff_fff0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    Lockstep,
    /// In lock-step, to send a guest that has hung an NMI.
    Nmi,
    /// In lock-step, to serve gdb.
    Gdb,
    Coverage,
}

/// Why the guests of `topology` cannot run in lock-step, if they cannot.
pub fn obstacle(topology: &Topology, setup: &Setup) -> Result<Option<String>> {
    if !topology.taps.is_empty() {
        return Ok(Some("a TAP port lives in real time".into()));
    }
    if topology.guests.is_empty() {
        return Ok(None);
    }
    flaw(setup, Ability::Lockstep)
}

/// Why the set-up's QEMU lacks `ability`, if it does. A process has one QEMU, and asks once.
pub fn flaw(setup: &Setup, ability: Ability) -> Result<Option<String>> {
    static CHECKS: [OnceLock<Result<()>>; 4] = [const { OnceLock::new() }; 4];
    let emulator = setup.emulator()?;
    let failure =
        CHECKS[ability as usize].get_or_init(|| check(emulator, setup, ability)).as_ref().err();
    Ok(failure.map(|why| format!("QEMU {} {why}", emulator.version)))
}

/// What set-up chooses a QEMU by.
pub fn check_lockstep(emulator: &Emulator, setup: &Setup) -> Result<()> {
    check(emulator, setup, Ability::Lockstep)
}

/// Tries a QEMU with these plugins, unless the cache says that they have passed.
fn check(emulator: &Emulator, setup: &Setup, ability: Ability) -> Result<()> {
    let qemu = emulator.digest(&setup.cache)?;
    let key = digest::short([
        emulator.version.as_bytes(),
        qemu.as_bytes(),
        plugin::IMAGE,
        plugin::COVERAGE,
    ]);
    let require =
        |holds: bool, why: &str| if holds { Ok(()) } else { Err(Error::Machine(why.into())) };
    let tally = |ability| Probe::start(emulator, setup, ability)?.tally(ability == Ability::Nmi);
    let passes = |_: &_| match ability {
        Ability::Lockstep => {
            let first = tally(ability)?;
            require(first.sleeps > 0, "does not tell the plugin when a guest is idle")?;
            require(tally(ability)? == first, "does not repeat a run")
        }
        Ability::Nmi => {
            require(tally(ability)? != tally(Ability::Lockstep)?, "does not deliver an NMI")
        }
        Ability::Gdb => require(tally(ability)?.can_debug, "does not stop at an instruction"),
        Ability::Coverage => check_coverage(emulator),
    };
    setup.cache.ensure(&format!("check-{ability:?}-{key}").to_lowercase(), passes).map(drop)
}

fn check_coverage(emulator: &Emulator) -> Result<()> {
    let log = memory_file("coverage").machine("make a file for the coverage")?;
    let mut live = Live::new(Spec::new(Vec::new()), None, TimeSource::real())?;
    let mut launch = Launch::new(emulator.bare("tcg"), PROBE_MEMORY, Purpose::Run)?;
    launch.add_coverage(&log, RESET_VECTOR)?;
    let mut probe =
        Probe { machine: launch.start(&[NodeId(0)], &mut live)?, live, last_words: None };
    while !coverage::addresses(&log, 0).machine("read the coverage")?.contains(&RESET_VECTOR) {
        if probe.live.now() > Time::ZERO + PROBE_REAL_LIMIT {
            return Err(Error::Machine("does not show the plugin its code".into()));
        }
        probe.run_until(probe.live.now() + GLANCE)?;
    }
    Ok(())
}

/// The machine of a check.
struct Probe {
    machine: Machine,
    live: Live,
    /// QEMU's last line.
    last_words: Option<String>,
}

impl Probe {
    /// In lock-step, with a card and two processors.
    fn start(emulator: &Emulator, setup: &Setup, ability: Ability) -> Result<Probe> {
        let spec = Spec::new(vec![NodeSpec::new("guest", NodeKind::Card(setup.models[0]))]);
        let card = GuestCard {
            node: NodeId(0),
            nic: Nic::Card(setup.models[0]),
            transport: setup.models[0].transports[0],
            ports: Vec::new(),
        };
        let mut lockstep = Lockstep::new(spec.seed, None)?.with_real_limit(PROBE_REAL_LIMIT);
        if ability == Ability::Gdb {
            lockstep.check_debugging();
        }
        let mut live = Live::new(spec, None, TimeSource::Lockstep(lockstep.into()))?;
        let mut launch = Launch::new(emulator.bare("tcg"), PROBE_MEMORY, Purpose::Run)?;
        launch.command.args(["-smp", "2"]);
        launch.connect(0, &card, &mut live)?;
        Ok(Probe { machine: launch.start(&[card.node], &mut live)?, live, last_words: None })
    }

    fn tally(mut self, with_nmi: bool) -> Result<Tally> {
        self.run_until(Time::ZERO + PROBE_SPAN * 9 / 10)?;
        // Both runs get a turn here, so that only the NMI itself can make them differ.
        if with_nmi {
            self.machine.inject_nmi()
        } else {
            self.machine.wake()
        }
        self.run_until(Time::ZERO + PROBE_SPAN)?;
        Ok(self.live.lockstep().map(|lockstep| lockstep.tally()).unwrap_or_default())
    }

    fn run_until(&mut self, end: Time) -> Result<()> {
        let Probe { machine, live, .. } = self;
        while live.now() < end {
            live.turn(Some(end))?;
            if is_interrupted() {
                return Err(Error::Machine("was being tried when the run was interrupted".into()));
            }
            while let Some(notice) = live.next_notice() {
                match notice {
                    Notice::OverTime(_) | Notice::OverMemory(_) => {
                        return Err(Error::Machine("hangs with the plugin".into()));
                    }
                    Notice::Ready(watch) => {
                        let Some(stream) = machine.channel_of(watch) else { continue };
                        match (stream, machine.receive(stream)) {
                            (Stream::Qemu, Some((_, mut lines))) => {
                                self.last_words = lines.pop().or(self.last_words.take())
                            }
                            (Stream::Qemu, None) => {
                                let said = self.last_words.take().unwrap_or_default();
                                return Err(Error::Machine(format!(
                                    "ends with the plugin ({said})"
                                )));
                            }
                            _ => {}
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
