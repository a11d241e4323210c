//! Where a run's guests start from: a snapshot that is found or made, or a boot. The manual's page on set-up has the rules.

use super::channel::Request;
use super::crash::Spare;
use super::guest::GuestId;
use super::{AGENT_PATIENCE, Ending, NodeOutcome, Prepared, Session, StartedFrom};
use crate::machine::{Plan, Purpose};
use crate::snapshot::{Snapshot, Stopped, Transcript};
use error::{Context, Error, Result};
use live::files::Destination;
use live::is_interrupted;
use scenario::Topology;
use setup::agent::Stage;
use setup::digest;
use setup::process::memory_file;
use sim::faults::{Action, FaultSpec, POWER_ON};
use sim::recording::Prologue;
use sim::{NodeId, NodeKind, NodeSpec, Spec};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

/// A guest has one snapshot from before its driver, and one with its card up.
const SNAPSHOTS_PER_GUEST: usize = 2;
/// Of stopping a guest between two interrupts.
const MAX_STOPS: usize = 100;
/// Of the boots behind snapshots, and of the Ethernet addresses in them.
const SEED: u64 = 1;

/// A snapshot that a guest is to start from.
struct Found {
    snapshot: Snapshot,
    /// In the store.
    name: String,
    origin: StartedFrom,
}

/// Why a guest has no snapshot.
enum Setback {
    /// One could not be restored, and has been dropped.
    Damaged(Error),
    /// Snapshots do not work here.
    Unable(Error),
    /// The guest did not get that far. A second boot might, and would hide this.
    Boot(Box<FailedBoot>),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Setback {
        Setback::Unable(error)
    }
}

struct FailedBoot {
    node: NodeId,
    ending: Ending,
    outcome: NodeOutcome,
    transcript: Transcript,
    prologue: Option<Prologue>,
}

type Attempt<T> = std::result::Result<T, Setback>;

/// Starts the guests. Their output and kernel logs go to `folder`, and the rest to `record`.
pub fn start(
    topology: &Topology,
    prepared: Prepared,
    folder: Option<&Path>,
    record: Option<&Destination>,
) -> Result<Session> {
    let (mut topology, plans) = (topology.clone(), prepared.0);
    // A guest keeps the Ethernet address of its snapshot. Only worlds that share a network need their own.
    if !plans.is_empty() && topology.taps.is_empty() {
        topology.spec.address_seed = Some(SEED);
    }
    // Now, as time runs once the session has begun, and one of them may have to be made.
    let mut snapshots = Vec::new();
    for plan in &plans {
        match for_reboots(&topology, plan) {
            Err(Setback::Boot(failed)) => {
                let mut session = Session::open(&topology, &plans, folder, record)?;
                take_over(&mut session, *failed);
                return Ok(session);
            }
            found => snapshots.push(found.ok().flatten()),
        }
    }
    let mut session = begin(&topology, &plans, folder, record)?;
    let spare = |(plan, snapshot)| Spare { plan, snapshot };
    session.crashes.spares = plans.into_iter().zip(snapshots).map(spare).collect();
    Ok(session)
}

fn begin(
    topology: &Topology,
    plans: &[Plan],
    folder: Option<&Path>,
    record: Option<&Destination>,
) -> Result<Session> {
    let open = || Session::open(topology, plans, folder, record);
    // An attempt drops at most one damaged snapshot.
    for _ in 0..=SNAPSHOTS_PER_GUEST * plans.len() {
        let setback = match choose(topology, plans) {
            Ok(None) => break,
            Ok(Some(found)) => {
                let mut session = open()?;
                match restore(&mut session, plans, &found, Purpose::Run) {
                    Ok(()) => return Ok(session),
                    Err(setback) => setback,
                }
            }
            Err(setback) => setback,
        };
        match setback {
            Setback::Damaged(error) => log::debug!("a snapshot is dropped: {error}"),
            Setback::Unable(error) => {
                log::debug!("the guests boot, for want of a snapshot: {error}");
                break;
            }
            Setback::Boot(failed) => {
                let mut session = open()?;
                take_over(&mut session, *failed);
                return Ok(session);
            }
        }
    }
    let mut session = open()?;
    plans.iter().try_for_each(|plan| session.launch(plan, None, Purpose::Run))?;
    Ok(session)
}

/// Starts each guest from its snapshot.
fn restore(
    session: &mut Session,
    plans: &[Plan],
    found: &[Found],
    purpose: Purpose,
) -> Attempt<()> {
    for (plan, found) in plans.iter().zip(found) {
        session.launch(plan, Some(&found.snapshot), purpose)?;
    }
    let prologues: Vec<_> = found.iter().map(|found| &found.snapshot.prologue).collect();
    session.live.begin_restore(&prologues)?;
    for (id, found) in session.ids().zip(found) {
        let guest = &mut session.guests[id];
        if let Err(error) = found.snapshot.restore(&mut guest.machine, &mut session.live) {
            if is_interrupted() {
                return Err(Setback::Unable(error));
            }
            plans[id].store.iter().for_each(|store| store.discard(&found.name));
            return Err(Setback::Damaged(error));
        }
        session.nodes[guest.spec.node()].origin = Some(found.origin);
        session.recall(id, found.snapshot.transcript());
    }
    session.live.end_restore();
    for guest in &session.guests {
        guest.machine.resume();
    }
    Ok(())
}

/// Makes the end of a boot for a snapshot the end of this run.
fn take_over(session: &mut Session, failed: FailedBoot) {
    if let Some(prologue) = &failed.prologue {
        // For the trace, as far as it goes.
        let _ = session.live.begin_restore(&[prologue]);
    }
    for line in &failed.transcript.console {
        session.nodes.write_kernel_line(failed.node, line);
    }
    session.nodes[failed.node] = failed.outcome;
    session.failed_boot = Some(failed.ending);
}

/// Stops the only guest, once nothing is on its way to it or from it.
fn stop_at_rest(session: &mut Session) -> Result<Stopped> {
    let (id, spec) = (GuestId(0), session.guests[0].spec.clone());
    for _ in 0..MAX_STOPS {
        if session.ask_all(Request::Stamp)? != Ending::Finished
            || session.wait(AGENT_PATIENCE, |session| {
                spec.nodes().all(|node| session.live.is_at_rest(node))
            })? != Ending::Finished
        {
            break;
        }
        if let Some(stopped) =
            Stopped::stop(&spec, &mut session.guests[0].machine, &mut session.live)?
        {
            session.drain(id);
            return Ok(stopped);
        }
    }
    Err(Error::Machine("the guest does not come to rest".into()))
}

/// The latest snapshots that the scenario's world can take up. `None` if its guests must boot in it.
fn choose(topology: &Topology, plans: &[Plan]) -> Attempt<Option<Vec<Found>>> {
    if plans.is_empty() || plans.iter().any(|plan| plan.machine_key.is_none()) {
        return Ok(None);
    }
    let is_guest = |node| plans.iter().any(|plan| plan.guest.has(node));
    let faults = &topology.spec.faults;
    let hits_probe = faults.iter().any(|fault| begins_at_power_on(fault) && is_guest(fault.node));
    for stage in [Stage::Loaded, Stage::Booted].into_iter().skip(hits_probe.into()) {
        let all: Vec<_> = std::thread::scope(|scope| {
            let each = |plan| scope.spawn(move || obtain(&alone(topology, plan), plan, stage));
            let threads: Vec<_> = plans.iter().map(each).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a boot does not panic"))
                .collect()
        });
        let found = all.into_iter().collect::<Attempt<Vec<_>>>()?;
        let prologues: Vec<_> = found.iter().map(|found| &found.snapshot.prologue).collect();
        if Prologue::fit(&prologues, &topology.spec) {
            return Ok(Some(found));
        }
        log::debug!("the guests would have noticed this world before they were {stage:?}");
    }
    Ok(None)
}

/// The snapshot from which a guest comes back, if the scenario can reboot it.
fn for_reboots(topology: &Topology, plan: &Plan) -> Attempt<Option<Snapshot>> {
    let reboots = |fault: &FaultSpec| plan.guest.has(fault.node) && fault.action == Action::Reboot;
    let can_reboot = plan.guest.may_reboot || topology.spec.faults.iter().any(reboots);
    if !can_reboot || plan.machine_key.is_none() {
        return Ok(None);
    }
    // The one that is there, and then a new one.
    for _ in 0..2 {
        let found = obtain(&alone(topology, plan), plan, Stage::Booted)?;
        if found.snapshot.is_whole(plan.ingredients.memory) {
            return Ok(Some(found.snapshot));
        }
        plan.store.iter().for_each(|store| store.discard(&found.name));
    }
    Ok(None)
}

fn begins_at_power_on(fault: &FaultSpec) -> bool {
    fault.on == POWER_ON || fault.after.as_deref() == Some(POWER_ON)
}

/// The world of a guest's snapshot: its cards in their places, and nothing else of the scenario.
fn alone(topology: &Topology, plan: &Plan) -> Topology {
    let mut nodes = Vec::new();
    for node in plan.guest.nodes() {
        nodes.resize(nodes.len().max(node.0 + 1), NodeSpec::new("", NodeKind::Port));
        let NodeSpec { kind, transport, firmware, limits, features, .. } =
            topology.spec.nodes[node].clone();
        nodes[node] = NodeSpec { transport, firmware, limits, features, ..NodeSpec::new("", kind) };
    }
    let spec = Spec {
        seed: SEED,
        address_seed: topology.spec.address_seed.or(Some(topology.spec.seed)),
        mtu: topology.spec.mtu,
        ..Spec::new(nodes)
    };
    Topology { spec, guests: vec![plan.guest.clone()], taps: Vec::new(), clock: topology.clock }
}

/// It changes with all that shapes the snapshot.
fn name_of(world: &Topology, plan: &Plan, stage: Stage) -> String {
    let drivers = (stage == Stage::Loaded).then_some(&plan.drivers_digest);
    let key = serde_json::json!([plan.machine_key, world.spec, drivers]);
    format!("{stage:?}-{:.32}", digest::of_bytes(key.to_string())).to_lowercase()
}

/// Finds the snapshot of a guest that is alone in `world`, or makes it.
fn obtain(world: &Topology, plan: &Plan, stage: Stage) -> Attempt<Found> {
    let name = name_of(world, plan, stage);
    // A card that has changed since would not repeat its recording.
    let open = |file| {
        let snapshot = Snapshot::open(file, &plan.guest, plan.models)?;
        Prologue::fit(&[&snapshot.prologue], &world.spec).then_some(snapshot)
    };
    let find = || {
        let snapshot = open(plan.store.as_ref()?.find(&name)?)?;
        let origin =
            if stage == Stage::Loaded { StartedFrom::CardUp } else { StartedFrom::BeforeDriver };
        Some(Found { snapshot, name: name.clone(), origin })
    };
    if let Some(found) = find() {
        return Ok(found);
    }
    // Names share locks, so that there are few. That of `Loaded` is always taken first.
    let lock = &name[..name.len() - 30];
    let _lock = plan.store.as_ref().and_then(|store| store.lock(lock, is_interrupted));
    if let Some(found) = find() {
        return Ok(found);
    }
    let earlier =
        (stage == Stage::Loaded).then(|| obtain(world, plan, Stage::Booted)).transpose()?;
    let origin = earlier.as_ref().map_or(StartedFrom::Boot, |earlier| earlier.origin);
    let (file, is_clean) = make(world, plan, earlier, stage)?;
    let unfit = || Error::Machine("the card does not repeat what it has just done".into());
    let snapshot = open(file).ok_or_else(unfit)?;
    // What has gone wrong in one boot must not fail every later run.
    if let Some(store) = plan.store.as_ref().filter(|_| is_clean)
        && let Err(error) = store.put(&name, &snapshot.file)
    {
        log::debug!("the snapshot {name} is not kept: {error}");
    }
    Ok(Found { snapshot, name, origin })
}

/// Brings a guest to `stage`, and saves it. Also says whether it came up with no report and no problem.
fn make(world: &Topology, plan: &Plan, from: Option<Found>, stage: Stage) -> Attempt<(File, bool)> {
    let (plans, node) = (std::slice::from_ref(plan), plan.guest.node());
    let mut session = Session::open(world, plans, None, None)?;
    let mut file = memory_file("recording").machine("make a recording")?;
    session.live.record(file.try_clone().machine("make a recording")?)?;
    match from {
        Some(from) => restore(&mut session, plans, &[from], Purpose::Snapshot)?,
        None => session.launch(plan, None, Purpose::Snapshot)?,
    }
    let ending = session.bring_to(stage)?;
    let has_arrived = ending == Ending::Finished && session.guests[0].stage == Some(stage);
    let stopped = has_arrived.then(|| stop_at_rest(&mut session));
    let outcome = session.finish().0.swap_remove(node.0);
    let mut recording = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut recording)).machine("read a recording")?;

    let guest = &mut session.guests[0];
    let transcript = guest.transcript.take().unwrap_or_default();
    let ending = session.broken.take().filter(|_| has_arrived).map_or(ending, Ending::Broken);
    if ending != Ending::Finished {
        let prologue = Prologue::read(&recording, plan.guest.nodes().collect(), plan.models);
        let failed = FailedBoot { node, ending, outcome, transcript, prologue };
        return Err(Setback::Boot(failed.into()));
    }
    let (Some(stopped), Some(buffer)) = (stopped.transpose()?, guest.buffer.take()) else {
        return Err(Error::Machine("the guest has not stopped where it should".into()).into());
    };
    let file = stopped.save(&guest.machine.ram, buffer, transcript, &recording);
    let is_clean = outcome.problems.is_empty() && outcome.kernel_log.reports.is_empty();
    Ok((file.machine("save a guest")?, is_clean))
}
