//! A scenario's world with its guests: boots them, runs their scripts, and looks at what is left.
//!
//! [`Session`] is the loop that listens to the guests and keeps them and the world informed of each
//! other. Snapshots (`start`), the end of a run (`aftermath`, `audit`) and `collect` are its users.

mod aftermath;
mod audit;
mod bring_up;
mod channel;
mod collect;
mod crash;
mod date;
mod failure;
mod guest;
mod module_archives;
mod nodes;
mod one_core;
mod outcome;
mod prepared;
mod rest;
mod rounds;
mod sleepers;
mod spinning;
mod start;
mod steps;
mod symbols;
mod watch;

pub use aftermath::{await_kernel_logs, conclude, outwait};
pub use collect::{COLLECTED, collect};
pub use guest::GuestId;
pub use outcome::{
    Breakdown, BreakdownCause, Crash, Ending, Exit, NodeOutcome, StartedFrom, Task, Unload,
    WrongAnswer, file_name,
};
pub use prepared::Prepared;
pub use rounds::Rounds;
pub use start::start;
pub use symbols::DebugInfo;

use crate::machine::{Plan, Purpose};
use crate::snapshot::Snapshot;
use channel::Request;
use crash::Crashes;
use error::Result;
use firmware::time::Time;
use guest::Guest;
use live::files::{CutFile, Destination};
use live::lockstep::Lockstep;
use live::step::Reply;
use live::tap::Tap;
use live::{Live, TimeSource, Watch, is_interrupted};
use nodes::Nodes;
use one_core::OneCore;
use scenario::{Clock, Topology};
use sim::{Input, NodeId};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use steps::Steps;

/// A guest that does not answer for this long has hung.
const AGENT_PATIENCE: Duration = Duration::from_secs(30);

/// How far a run has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Period {
    BringUp,
    Scripts,
    Aftermath,
}

/// A world whose guests run.
pub struct Session {
    live: Live,
    guests: Vec<Guest>,
    nodes: Nodes,
    crashes: Crashes,
    steps: Steps,
    period: Period,
    /// From 1.
    round: u32,
    /// Why the run cannot go on, once that is so.
    broken: Option<Breakdown>,
    /// How a boot for a snapshot has ended, if it came to none. Then no guest runs.
    failed_boot: Option<Ending>,
    /// The marks that the guests have been told of.
    marks: BTreeSet<String>,
    /// Descriptors of the owner's that are readable.
    ready: Vec<Watch>,
    _core: Option<OneCore>,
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
        Ok(Session {
            live,
            guests: Vec::new(),
            nodes: Nodes::new(&topology.spec, plans, folder)?,
            crashes: Crashes::new(),
            steps: Steps::default(),
            period: Period::BringUp,
            round: 1,
            broken: None,
            failed_boot: None,
            marks: BTreeSet::new(),
            ready: Vec::new(),
            _core: takes_turns.then(OneCore::claim).flatten(),
        })
    }

    /// Starts a guest's QEMU, which boots unless it is to get `snapshot`.
    fn launch(&mut self, plan: &Plan, snapshot: Option<&Snapshot>, purpose: Purpose) -> Result<()> {
        self.guests.push(Guest::start(plan, snapshot, purpose, &mut self.live)?);
        self.nodes[plan.guest.node()].origin = Some(StartedFrom::Boot);
        Ok(())
    }

    fn ids(&self) -> impl Iterator<Item = GuestId> + use<> {
        (0..self.guests.len()).map(GuestId)
    }

    /// The world that the guests are plugged into, with its clock.
    pub fn live(&mut self) -> &mut Live {
        &mut self.live
    }

    /// What has been seen of a node so far.
    pub fn node(&self, node: NodeId) -> &NodeOutcome {
        &self.nodes[node]
    }

    /// The nodes whose script or client has not ended.
    pub fn running_nodes(&self) -> Vec<NodeId> {
        self.nodes.running()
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
            let own = Time::earliest(self.crashes.next_scan, self.steps.limit(&self.live.world));
            self.live.turn(Time::earliest(limit, own))?;
        }
    }

    /// Waits until every guest has answered, and takes silence for a hang.
    fn await_answers(&mut self, request: Request, patience: Duration) -> Result<Ending> {
        let silent =
            |session: &Session| session.ids().find(|&id| session.guests[id].channel.owes(request));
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
    fn break_down(&mut self, cause: BreakdownCause, text: String) {
        self.broken.get_or_insert(Breakdown { cause, text });
    }

    /// Starts the scripts and the built-in clients.
    pub fn start_scripts(&mut self) {
        self.nodes.start();
        self.live.input(Input::Start);
        self.take_notices();
        self.period = Period::Scripts;
        self.ids().for_each(|id| self.start_script(id));
    }

    /// Starts the scripts and the built-in clients, and waits for their end. A run that `is_driven` also waits for `ctl end`.
    pub fn run(&mut self, timeout: Duration, is_driven: bool) -> Result<Ending> {
        self.start_scripts();
        (self.steps.is_open, self.steps.is_driven) = (true, is_driven);
        let ending = self.await_scripts(timeout);
        self.steps.close();
        ending
    }

    /// Those who have ended the run with `ctl end`.
    pub fn take_enders(&mut self) -> Vec<Reply> {
        std::mem::take(&mut self.steps.enders)
    }

    fn await_scripts(&mut self, timeout: Duration) -> Result<Ending> {
        let start = self.live.now();
        let mut kills: Vec<_> = self
            .ids()
            .filter_map(|id| Some((start + self.guests[id].spec.kill_after?, id)))
            .collect();
        kills.sort_by(|a, b| b.cmp(a));
        loop {
            let mut is_abandoned = false;
            let ending = self.until(
                Time::earliest(kills.last().map(|kill| kill.0), Some(start + timeout)),
                |session| {
                    session.answer_steps();
                    is_abandoned = session.steps.are_awaited() && !session.live.await_step(timeout);
                    is_abandoned || !session.nodes.any_runs() && !session.steps.hold_the_run()
                },
            )?;
            if is_abandoned {
                return Ok(Ending::TimedOut);
            }
            match kills.pop() {
                Some((due, id)) if ending == Ending::TimedOut && due < start + timeout => {
                    self.guests[id].ask(Request::Kill)
                }
                _ => return Ok(ending),
            }
        }
    }

    /// Lets the cards run on for `span`, or until `done`.
    pub fn wait(
        &mut self,
        span: Duration,
        done: impl FnMut(&mut Session) -> bool,
    ) -> Result<Ending> {
        self.until(Some(self.live.now() + span), done)
    }

    /// Ends the guests and finishes the files. Returns each node's outcome, and the files that are cut short.
    pub fn finish(&mut self) -> (Vec<NodeOutcome>, Vec<CutFile>) {
        for id in self.ids() {
            let _ = self.guests[id].machine.stop();
            self.drain(id);
        }
        let mut cut = self.live.close_files();
        for guest in &self.guests {
            let outcome = &mut self.nodes[guest.spec.node()];
            guest.name_unloaded_frames(&mut outcome.kernel_log);
            outcome.orders_not_done.extend(guest.spared_allocations(&outcome.kernel_log));
            if guest.allowance.is_disk_full {
                let folder = file_name(&guest.spec.name, COLLECTED);
                let text = format!("{folder} is not whole: the disk is full");
                cut.push(CutFile { text, has_failed: true });
            }
        }
        cut.extend(self.nodes.flush());
        (self.nodes.to_vec(), cut)
    }
}
