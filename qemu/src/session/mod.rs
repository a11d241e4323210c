//! A scenario's world with its guests: boots them, runs their scripts, and looks at what is left.

mod outcome;
mod watch;

pub use outcome::{Ending, Exit, NodeOutcome, Task, file_name};

use crate::arguments;
use crate::machine::{Channel, Machine, Plan};
use error::{Error, Result};
use firmware::time::{Time, earliest};
use live::files::{Destination, Log};
use live::tap::Tap;
use live::vhost_user::VhostUser;
use live::{DeviceSocket, Live, is_interrupted};
use scenario::{Scenario, Topology};
use setup::Setup;
use setup::{GuestSpec, Nic};
use sim::faults::FaultSpec;
use sim::{Input, NodeKind, PeerKind};
use std::path::Path;
use std::time::Duration;

/// A guest that says nothing for this long has hung.
const BOOT_PATIENCE: Duration = Duration::from_secs(300);
const AGENT_PATIENCE: Duration = Duration::from_secs(30);
const SCAN_INTERVAL: Duration = Duration::from_millis(250);
/// The most that is kept of a guest's output, and of its kernel log.
pub const MAX_TEXT: u64 = 32 << 20;

/// Guests whose set-up is done.
pub struct Prepared(Vec<Plan>);

struct Guest {
    spec: GuestSpec,
    machine: Machine,
    ready: bool,
    /// The listeners that its script waits for.
    awaited: Vec<(String, u16)>,
    /// An answer that the agent owes.
    killing: bool,
    scanning: Option<Vec<(Task, bool)>>,
    /// What the last scan found, each with whether it cannot be interrupted.
    tasks: Vec<(Task, bool)>,
    qemu_said: String,
    /// QEMU has ended, and not because the guest did.
    qemu_failed: bool,
}

pub struct Session {
    pub live: Live,
    guests: Vec<Guest>,
    pub nodes: Vec<NodeOutcome>,
    /// The files of each node's output and kernel log.
    logs: Vec<[Option<Log>; 2]>,
    /// Scripts and clients that have not ended.
    running: usize,
    broken: Option<String>,
    /// Descriptors of the owner's that are readable.
    ready: Vec<usize>,
}

impl Prepared {
    /// Does the set-up. Bad input shows here, before any guest boots.
    pub fn new(topology: &Topology, setup: &Setup) -> Result<Prepared> {
        // A missing kernel skips the scenario, and nothing should be fetched for that.
        for guest in topology.guests.iter().filter(|guest| guest.kernel != setup::STOCK) {
            setup.kernel(&guest.kernel, &guest.base)?;
        }
        let plan = |guest| Plan::new(setup, guest, topology.spec.mtu);
        topology.guests.iter().map(plan).collect::<Result<_>>().map(Prepared)
    }

    /// Sets up all that a scenario's guests need.
    pub fn of(scenario: &Scenario, setup: &Setup) -> Result<Prepared> {
        Prepared::new(&scenario.topology_on_disk(setup)?, setup)
    }
}

/// Plugs in the nodes that are ports on the host's TAP interfaces.
pub fn open_taps(topology: &Topology, live: &mut Live) -> Result<()> {
    topology.taps.iter().try_for_each(|(node, name)| live.plug(*node, Box::new(Tap::open(name)?)))
}

impl Session {
    /// Starts the guests. Their output and kernel logs go to `folder`, and the rest to `record`.
    pub fn start(
        topology: &Topology,
        prepared: Prepared,
        folder: Option<&Path>,
        record: Option<&Destination>,
    ) -> Result<Session> {
        let mut live = Live::new(topology.spec.clone(), record, topology.is_live())?;
        open_taps(topology, &mut live)?;
        let mut nodes: Vec<_> =
            topology.spec.nodes.iter().map(|_| NodeOutcome::default()).collect();
        let mut guests = Vec::new();
        for (spec, plan) in topology.guests.iter().zip(prepared.0) {
            (nodes[spec.node].kernel, nodes[spec.node].accelerator) =
                (Some(plan.kernel.release.clone()), Some(plan.accelerator));
            let machine = start_guest(&mut live, spec, plan)?;
            for channel in Channel::ALL {
                live.watch(
                    machine.socket(channel),
                    guests.len() * Channel::ALL.len() + channel as usize,
                )?;
            }
            let (awaited, tasks, qemu_said) = Default::default();
            guests.push(Guest {
                spec: spec.clone(),
                machine,
                ready: false,
                awaited,
                killing: false,
                scanning: None,
                tasks,
                qemu_said,
                qemu_failed: false,
            });
        }
        let mut logs = Vec::new();
        for (index, node) in topology.spec.nodes.iter().enumerate() {
            let is_guest = topology.guests.iter().any(|guest| guest.node == index);
            let create = |ending, wanted: bool| {
                folder
                    .filter(|_| wanted)
                    .map(|folder| {
                        Log::create(folder, &outcome::file_name(&node.name, ending), MAX_TEXT)
                    })
                    .transpose()
            };
            logs.push([create("out", is_guest)?, create("console", is_guest)?]);
        }
        Ok(Session { live, guests, nodes, logs, running: 0, broken: None, ready: Vec::new() })
    }

    /// Runs the loop until `done`, or until `limit`.
    fn until(
        &mut self,
        limit: Option<Time>,
        mut done: impl FnMut(&mut Session) -> bool,
    ) -> Result<Ending> {
        loop {
            self.take_notices();
            if let Some(why) = &self.broken {
                return Ok(Ending::Broken(why.clone()));
            } else if done(self) {
                return Ok(Ending::Finished);
            } else if is_interrupted() {
                return Ok(Ending::Interrupted);
            } else if limit.is_some_and(|limit| limit <= self.live.now()) {
                return Ok(Ending::TimedOut);
            }
            self.live.turn(limit)?;
        }
    }

    /// Waits until every guest has answered, and takes silence for a hang.
    fn await_guests(
        &mut self,
        patience: Duration,
        doing: &str,
        owes: impl Fn(&Guest) -> bool,
    ) -> Result<Ending> {
        let ending = self
            .until(Some(self.live.now() + patience), |session| !session.guests.iter().any(&owes))?;
        Ok(
            match self
                .guests
                .iter()
                .find(|guest| owes(guest))
                .filter(|_| ending == Ending::TimedOut)
            {
                Some(guest) => Ending::Broken(format!(
                    "guest `{}` has hung: it did not {doing} within {} s",
                    guest.spec.name,
                    patience.as_secs()
                )),
                None => ending,
            },
        )
    }

    /// Waits until every guest has its link, its address and its RDMA device.
    pub fn boot(&mut self) -> Result<Ending> {
        let ending = self.await_guests(BOOT_PATIENCE, "come up", |guest| !guest.ready)?;
        for guest in &self.guests {
            let node = &self.nodes[guest.spec.node];
            if guest.qemu_failed && node.console.is_empty() && !guest.qemu_said.is_empty() {
                return Err(Error::Machine(format!(
                    "QEMU did not start:{}",
                    setup::process::last_lines(&guest.qemu_said)
                )));
            }
            if ending == Ending::Finished && guest.spec.wait_for_device && !node.problems.is_empty()
            {
                return Ok(Ending::Broken(format!(
                    "guest `{}` did not come up: {}",
                    guest.spec.name,
                    node.problems.join("; ")
                )));
            }
        }
        Ok(ending)
    }

    /// Whether the node has a script or is a client, and has not ended.
    pub fn is_running(&self, node: usize) -> bool {
        let is_client = matches!(&self.live.world.spec().nodes[node].kind, NodeKind::Peer(peer) if peer.kind == PeerKind::RpingClient);
        self.nodes[node].exit.is_none() && (is_client || self.nodes[node].kernel.is_some())
    }

    pub fn start_scripts(&mut self) {
        self.running = (0..self.nodes.len()).filter(|&node| self.is_running(node)).count();
        self.live.input(Input::Start);
        self.take_notices();
        self.guests.iter_mut().for_each(|guest| guest.machine.tell("start"));
    }

    /// Starts the scripts and the built-in clients, and waits for their end.
    pub fn run(&mut self, timeout: Duration) -> Result<Ending> {
        self.start_scripts();
        let start = self.live.now();
        let mut kills: Vec<_> = self
            .guests
            .iter()
            .enumerate()
            .filter_map(|(index, guest)| Some((start + guest.spec.kill_after?, index)))
            .collect();
        kills.sort_by(|a, b| b.cmp(a));
        loop {
            let ending = self.until(
                earliest(kills.last().map(|kill| kill.0), Some(start + timeout)),
                |session| session.running == 0,
            )?;
            match kills.pop() {
                Some((due, index)) if ending == Ending::TimedOut && due < start + timeout => {
                    self.kill(index)
                }
                _ => return Ok(ending),
            }
        }
    }

    fn kill(&mut self, guest: usize) {
        self.guests[guest].killing = true;
        self.guests[guest].machine.tell("kill");
    }

    /// Kills every process of every script.
    pub fn kill_all(&mut self) -> Result<Ending> {
        (0..self.guests.len()).for_each(|guest| self.kill(guest));
        self.await_guests(AGENT_PATIENCE, "kill its script", |guest| guest.killing)
    }

    /// Lets the cards run on for `span`, or until `done`.
    pub fn wait(
        &mut self,
        span: Duration,
        done: impl FnMut(&mut Session) -> bool,
    ) -> Result<Ending> {
        self.until(Some(self.live.now() + span), done)
    }

    /// Finds the tasks that do not leave the kernel within `span`. It ends early once the guests are at rest.
    pub fn settle(&mut self, span: Duration) -> Result<Ending> {
        let (end, mut calm_scans) = (self.live.now() + span, 0);
        let mut before: Vec<Vec<u32>> = self.guests.iter().map(|_| Vec::new()).collect();
        // A task can be caught in a short sleep, so the last word is that of two scans past the end.
        let mut late_scans = 0;
        while !self.guests.is_empty() && calm_scans < 2 && late_scans < 2 {
            late_scans += usize::from(self.live.now() >= end);
            for guest in &mut self.guests {
                guest.scanning = Some(Vec::new());
                guest.machine.tell("scan");
            }
            let ending = self
                .await_guests(AGENT_PATIENCE, "list its tasks", |guest| guest.scanning.is_some())?;
            if ending != Ending::Finished {
                return Ok(ending);
            }
            for (guest, before) in self.guests.iter().zip(&mut before) {
                let asleep = guest.tasks.iter().filter(|(_, asleep)| *asleep).map(|(task, _)| task);
                self.nodes[guest.spec.node].stuck =
                    asleep.clone().filter(|task| before.contains(&task.thread)).cloned().collect();
                *before = asleep.map(|task| task.thread).collect();
            }
            calm_scans = if self.guests.iter().all(|guest| guest.tasks.is_empty()) {
                calm_scans + 1
            } else {
                0
            };
            if calm_scans == 0 && late_scans < 2 {
                self.wait(SCAN_INTERVAL, |_| false)?;
            }
        }
        Ok(Ending::Finished)
    }

    /// Makes the booted guests ready for another run, with new peers and these faults.
    pub fn rearm(&mut self, faults: Vec<FaultSpec>) {
        self.live.input(Input::Rearm(faults));
        self.nodes.iter_mut().for_each(NodeOutcome::forget_run);
        for guest in &mut self.guests {
            guest.awaited.clear();
            guest.machine.tell("forget");
        }
    }

    /// Ends the guests and finishes the files. Returns what is wrong with those.
    pub fn finish(&mut self) -> Vec<String> {
        for index in 0..self.guests.len() {
            self.guests[index].machine.stop();
            self.drain(index);
        }
        let mut notes = self.live.close_files();
        notes.extend(self.logs.iter_mut().flatten().flatten().filter_map(Log::flush));
        notes
    }
}

fn start_guest(live: &mut Live, spec: &GuestSpec, plan: Plan) -> Result<Machine> {
    if !spec.own_link.is_empty() {
        return plan.start(&spec.own_link);
    }
    let (door, socket) = DeviceSocket::private()?;
    let machine = plan.start(&match spec.nic {
        Nic::Card(model) => arguments::card(model.function, &socket),
        Nic::VirtioNet { .. } => {
            arguments::virtio_net(&socket, live.world.spec().mac(spec.node), live.world.spec().mtu)
        }
    })?;
    match spec.nic {
        Nic::Card(_) => live.open(spec.node, door)?,
        Nic::VirtioNet { .. } => live.plug(spec.node, Box::new(VhostUser::serve(door)?))?,
    }
    Ok(machine)
}
