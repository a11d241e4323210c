//! Finds out whether a run can be in lock-step. A process has one QEMU, and asks once.

use crate::machine::{Launch, Purpose, Stream};
use card::Model;
use error::{Error, Result};
use firmware::time::Time;
use live::lockstep::{Lockstep, Tally};
use live::{Live, Notice, TimeSource, is_interrupted};
use scenario::Topology;
use setup::{Emulator, GuestCard, Nic, Setup, digest};
use sim::{NodeId, NodeKind, NodeSpec, Spec};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

/// In MiB, of the machine of the check. It has no kernel: its BIOS starts the processors, looks at the card, and sleeps.
const PROBE_MEMORY: u64 = 64;
const PROBE_SPAN: Duration = Duration::from_millis(500);
const PROBE_REAL_LIMIT: Duration = Duration::from_secs(60);

/// Why the guests of `topology` cannot run in lock-step, if they cannot.
pub fn obstacle(topology: &Topology, setup: &Setup) -> Result<Option<String>> {
    if !topology.taps.is_empty() {
        return Ok(Some("a TAP port lives in real time".into()));
    }
    if topology.guests.is_empty() {
        return Ok(None);
    }
    flaw(setup)
}

/// Why this QEMU cannot run guests in lock-step, if it cannot.
pub fn flaw(setup: &Setup) -> Result<Option<String>> {
    let emulator = setup.emulator()?;
    static CHECK: OnceLock<Result<()>> = OnceLock::new();
    let failure = CHECK.get_or_init(|| check(emulator, setup)).as_ref().err();
    Ok(failure.map(|why| format!("QEMU {} {why}", emulator.version)))
}

/// Tries a QEMU with this plugin, unless the cache says that the two have passed.
fn check(emulator: &Emulator, setup: &Setup) -> Result<()> {
    let qemu = setup.digest_of_qemu()?;
    let pair = [emulator.version.as_bytes(), qemu.as_bytes(), plugin::IMAGE].concat();
    let entry = format!("lockstep-{:.16}", digest::of_bytes(pair));
    let try_twice = |_: &Path| {
        let first = probe(emulator, setup.models[0])?;
        if first.sleeps == 0 {
            Err(Error::Machine("does not tell the plugin when a guest is idle".into()))
        } else if probe(emulator, setup.models[0])? != first {
            Err(Error::Machine("does not repeat a run".into()))
        } else {
            Ok(())
        }
    };
    setup.cache.ensure(&entry, try_twice).map(|_| ())
}

fn probe(emulator: &Emulator, model: &'static Model) -> Result<Tally> {
    let spec = Spec::new(vec![NodeSpec::new("guest", NodeKind::Card(model))]);
    let card = GuestCard { node: NodeId(0), nic: Nic::Card(model), ports: Vec::new() };
    let lockstep = Lockstep::new(spec.seed, None)?.with_real_limit(PROBE_REAL_LIMIT);
    let mut live = Live::new(spec, None, TimeSource::Lockstep(lockstep.into()))?;
    let mut launch = Launch::new(emulator.bare("tcg"), PROBE_MEMORY, Purpose::Run)?;
    launch.command.args(["-smp", "2"]);
    launch.connect(&card, &mut live)?;
    let mut machine = launch.start(card.node, &mut live)?;
    let end = Time::ZERO + PROBE_SPAN;
    let mut last_words = String::new();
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
                Notice::Ready(watch) if machine.channel_of(watch) == Some(Stream::Qemu) => {
                    let Some((_, mut lines)) = machine.receive(Stream::Qemu) else {
                        return Err(Error::Machine(format!("ends with the plugin ({last_words})")));
                    };
                    last_words = lines.pop().unwrap_or(last_words);
                }
                _ => {}
            }
        }
    }
    Ok(live.lockstep().map(|lockstep| lockstep.tally()).unwrap_or_default())
}
