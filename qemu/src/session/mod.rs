//! A scenario's world with its guests: boots them, runs their scripts, and looks at what is left.

mod aftermath;
mod audit;
mod bring_up;
mod collect;
mod crash;
mod failure;
mod fresh_start;
mod guest;
mod one_core;
mod outcome;
mod sleepers;
mod spinning;
mod start;
mod symbols;
mod watch;

pub use collect::COLLECTED;
pub use outcome::{
    Breakdown, Cause, Crash, Ending, Exit, NodeOutcome, Origin, Task, Unload, file_name,
};
pub use symbols::Sources;

use crate::kernel_log::{MAX_TEXT, Report};
use crate::machine::{Ingredients, Plan, Purpose};
use crate::snapshot::{Snapshot, Transcript};
use crash::Spare;
use error::Result;
use firmware::time::{Time, earliest};
use guest::{Guest, Request};
use live::files::{CutFile, Destination, Log};
use live::lockstep::Lockstep;
use live::tap::Tap;
use live::{Live, TimeSource, Watch, is_interrupted};
use one_core::OneCore;
use scenario::{Clock, Scenario, Topology};
use setup::Setup;
use sim::{Input, NodeKind, PeerKind};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A guest that does not answer for this long has hung.
const AGENT_PATIENCE: Duration = Duration::from_secs(30);

type PanicTest = Box<dyn Fn(usize, &Report) -> bool>;

/// Guests whose set-up is done.
pub struct Prepared(Vec<Plan>);

/// The files of a guest's output and kernel log.
struct Logs {
    output: Log,
    console: Log,
}

/// How far a run has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    BringUp,
    Scripts,
    Aftermath,
}

/// A world whose guests run.
pub struct Session {
    pub live: Live,
    guests: Vec<Guest>,
    /// For each guest.
    spares: Vec<Spare>,
    phase: Phase,
    /// Those that are set.
    marks: BTreeSet<String>,
    folder: Option<PathBuf>,
    pub nodes: Vec<NodeOutcome>,
    /// For each node that is a guest, if the run has a folder.
    logs: Vec<Option<Logs>>,
    /// Scripts and clients that have not ended.
    running: usize,
    overdue: Vec<usize>,
    broken: Option<Breakdown>,
    /// A task that has not run for so long when its guest crashes is stuck.
    stuck_after: Duration,
    /// Whether a node's kernel is expected to die of a report.
    expects_panic: PanicTest,
    /// When the guests that may crash are scanned next.
    next_scan: Option<Time>,
    /// How a boot for a snapshot has ended, if it came to none. Then no guest runs.
    failed_boot: Option<Ending>,
    oom_kills_before: Option<u64>,
    /// Descriptors of the owner's that are readable.
    ready: Vec<Watch>,
    /// Keeps open the files that [`Session::symbols`] has named.
    modules_for_gdb: Vec<std::fs::File>,
    _core: Option<OneCore>,
}

impl Prepared {
    /// What each guest would get as its `memory`, in MiB, but for its kernel's checks.
    pub fn lean_memories(&self) -> Vec<u64> {
        self.0.iter().map(Plan::lean_memory).collect()
    }

    /// Does the set-up. Bad input shows here, before any guest boots.
    pub fn new(topology: &Topology, setup: &Setup) -> Result<Prepared> {
        setup.fetch(&topology.guests)?;
        let plan = |guest| Plan::new(setup, guest, topology);
        topology.guests.iter().map(plan).collect::<Result<_>>().map(Prepared)
    }

    /// What each guest is made of.
    pub fn ingredients(&self) -> impl Iterator<Item = &Ingredients> {
        self.0.iter().map(|plan| &plan.ingredients)
    }

    /// For each guest, a name that changes with any module that its script could ask for.
    pub fn states_of_modules(&self) -> Vec<String> {
        self.0.iter().map(|plan| plan.kernel.state_of_modules()).collect()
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
    /// The world and its files, with no guest yet.
    fn open(
        topology: &Topology,
        plans: &[Plan],
        folder: Option<&Path>,
        record: Option<&Destination>,
    ) -> Result<Session> {
        let time = match topology.clock {
            _ if !topology.is_live() => TimeSource::Virtual,
            Clock::Real => TimeSource::real(),
            Clock::Lockstep => {
                TimeSource::Lockstep(Lockstep::new(topology.spec.seed, record)?.into())
            }
        };
        let takes_turns = matches!(time, TimeSource::Lockstep(_));
        let mut live = Live::new(topology.spec.clone(), record, time)?;
        open_taps(topology, &mut live)?;
        let mut nodes: Vec<_> =
            topology.spec.nodes.iter().map(|_| NodeOutcome::default()).collect();
        for plan in plans {
            let node = &mut nodes[plan.guest.node];
            node.kernel = Some(plan.kernel.release.clone());
            node.accelerator = Some(plan.accelerator);
        }
        let mut logs: Vec<_> = nodes.iter().map(|_| None).collect();
        if let Some(folder) = folder {
            for guest in &topology.guests {
                let create =
                    |ending| Log::create(folder, &file_name(&guest.name, ending), MAX_TEXT);
                logs[guest.node] =
                    Some(Logs { output: create("out")?, console: create("console")? });
            }
        }
        Ok(Session {
            live,
            guests: Vec::new(),
            spares: Vec::new(),
            phase: Phase::BringUp,
            marks: BTreeSet::new(),
            folder: folder.map(PathBuf::from),
            nodes,
            logs,
            running: 0,
            overdue: Vec::new(),
            broken: None,
            stuck_after: Duration::MAX,
            expects_panic: Box::new(|_, _| false),
            next_scan: None,
            failed_boot: None,
            oom_kills_before: failure::host_oom_kills(),
            ready: Vec::new(),
            modules_for_gdb: Vec::new(),
            _core: takes_turns.then(OneCore::claim).flatten(),
        })
    }

    /// Starts a guest's QEMU, which boots unless it is to get `snapshot`.
    fn launch(&mut self, plan: &Plan, snapshot: Option<&Snapshot>, purpose: Purpose) -> Result<()> {
        let mut guest = Guest::new(plan, plan.start(snapshot.is_none(), purpose, &mut self.live)?);
        guest.window = snapshot.map(|snapshot| snapshot.window().clone());
        guest.transcript = (purpose == Purpose::Snapshot).then(Transcript::default);
        self.nodes[plan.guest.node].origin = Some(Origin::Boot);
        self.guests.push(guest);
        Ok(())
    }

    /// Runs the loop until `done`, or until `limit`.
    fn until(
        &mut self,
        limit: Option<Time>,
        mut done: impl FnMut(&mut Session) -> bool,
    ) -> Result<Ending> {
        loop {
            self.take_notices();
            self.carry_out_fates()?;
            if let Some(why) = &self.broken {
                return Ok(Ending::Broken(why.clone()));
            } else if done(self) {
                return Ok(Ending::Finished);
            } else if is_interrupted() {
                return Ok(Ending::Interrupted);
            } else if limit.is_some_and(|limit| limit <= self.live.now()) {
                return Ok(Ending::TimedOut);
            }
            self.scan_those_that_may_crash();
            self.live.turn(earliest(limit, self.next_scan))?;
        }
    }

    /// Waits until every guest has answered, and takes silence for a hang.
    fn await_answers(&mut self, request: Request, patience: Duration) -> Result<Ending> {
        let silent =
            |session: &Session| session.guests.iter().position(|guest| guest.owes(request));
        let ending = self.wait(patience, |session| silent(session).is_none())?;
        match silent(self) {
            Some(guest) if ending == Ending::TimedOut => {
                self.explain_silence(guest, request, patience).map(Ending::Broken)
            }
            _ => Ok(ending),
        }
    }

    fn ask_all(&mut self, request: Request) -> Result<Ending> {
        for guest in &mut self.guests {
            guest.ask(request);
        }
        self.await_answers(request, AGENT_PATIENCE)
    }

    /// Ends the run, unless something else has.
    fn break_down(&mut self, cause: Cause, text: String) {
        self.broken.get_or_insert(Breakdown { cause, text });
    }

    /// Whether the node has a script or is a client, and has not ended.
    fn is_running(&self, node: usize) -> bool {
        let is_client = matches!(&self.live.world.spec().nodes[node].kind, NodeKind::Peer(peer) if peer.kind == PeerKind::RpingClient);
        self.nodes[node].exit.is_none() && (is_client || self.nodes[node].kernel.is_some())
    }

    /// The nodes whose script or client has not ended.
    pub fn running_nodes(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.is_running(node)).collect()
    }

    /// Those that had not when the time-out ran out. None if it did not.
    pub fn overdue(&self) -> &[usize] {
        &self.overdue
    }

    /// Starts the scripts and the built-in clients.
    pub fn start_scripts(&mut self) {
        self.running = self.running_nodes().len();
        self.live.input(Input::Start);
        self.take_notices();
        self.phase = Phase::Scripts;
        (0..self.guests.len()).for_each(|index| self.start_script(index));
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
                    self.guests[index].ask(Request::Kill)
                }
                _ => {
                    if ending == Ending::TimedOut {
                        self.overdue = self.running_nodes();
                    }
                    return Ok(ending);
                }
            }
        }
    }

    /// Kills every process of every script.
    pub fn kill_all(&mut self) -> Result<Ending> {
        self.ask_all(Request::Kill)
    }

    /// Lets the cards run on for `span`, or until `done`.
    pub fn wait(
        &mut self,
        span: Duration,
        done: impl FnMut(&mut Session) -> bool,
    ) -> Result<Ending> {
        self.until(Some(self.live.now() + span), done)
    }

    /// Ends the guests and finishes the files. Returns those that are cut short.
    pub fn finish(&mut self) -> Vec<CutFile> {
        for index in 0..self.guests.len() {
            let _ = self.guests[index].machine.stop();
            self.drain(index);
        }
        self.name_unloaded_frames();
        self.note_spared_allocations();
        let mut cut = self.live.close_files();
        for guest in self.guests.iter().filter(|guest| guest.allowance.is_disk_full) {
            let folder = file_name(&guest.spec.name, COLLECTED);
            let text = format!("{folder} is not whole: the disk is full");
            cut.push(CutFile { text, has_failed: true });
        }
        for logs in self.logs.iter_mut().flatten() {
            cut.extend(logs.output.flush());
            cut.extend(logs.console.flush());
        }
        cut
    }
}
