//! The world: takes inputs, keeps the clock, and gives each station its turn.

mod act;
mod bus;
mod frames;

use crate::faults::{FaultSpec, Rule};
use crate::gate::{Gates, NodeGate, Violation};
use crate::io::{Input, Output, Outside, Remark};
use crate::spec::{NodeKind, Spec};
use crate::station::{Body, Memory, Station};
use crate::switch::Switch;
use firmware::gate::{HoldId, ViolationKind};
use firmware::net::Frame;
use firmware::snapshot::Snapshot;
use firmware::time::{Deadlines, Time, earliest};
use firmware::{Env, Node};
use frames::HeldFrame;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv4Addr;

/// Frames delivered and nodes polled for one [`Input::Advance`].
const SLICE: usize = 1024;
const MAX_NODES: usize = 1 << 14;

pub struct World {
    spec: Spec,
    stations: Vec<Station>,
    gates: Gates,
    switch: Switch,
    /// Each node, behind its address if it is a built-in peer.
    addresses: BTreeSet<(Option<Ipv4Addr>, usize)>,
    deadlines: Deadlines<usize>,
    woken: VecDeque<usize>,
    held_frames: BTreeMap<HoldId, HeldFrame>,
    dead: Vec<usize>,
    /// A spare buffer for the frames of a step.
    frames: Vec<Frame>,
}

impl World {
    pub fn new(spec: Spec) -> Result<World, String> {
        if spec.nodes.len() > MAX_NODES {
            return Err(format!("a world has at most {MAX_NODES} nodes"));
        }
        let revision = spec.newest_revision();
        let stations = (0..spec.nodes.len())
            .map(|index| Station::new(&spec, index, revision))
            .collect::<Result<_, _>>()?;
        let (mut gates, mut switch) = (Gates::new(&spec), Switch::default());
        spec.faults.iter().try_for_each(|fault| gates.add_rule(fault, &spec.nodes))?;
        gates.power_on();
        (0..spec.nodes.len()).for_each(|node| switch.learn(spec.mac(node), node));
        let (deadlines, woken, held_frames, dead, frames) = Default::default();
        let address = |kind: &NodeKind| {
            if let NodeKind::Peer(peer) = kind { Some(peer.address.ip) } else { None }
        };
        let addresses = spec.nodes.iter().map(|node| address(&node.kind)).zip(0..).collect();
        Ok(World {
            spec,
            stations,
            gates,
            switch,
            addresses,
            deadlines,
            woken,
            held_frames,
            dead,
            frames,
        })
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn now(&self) -> Time {
        self.gates.now
    }

    /// When an [`Input::Advance`] has something to do. Never before [`World::now`].
    pub fn deadline(&self) -> Option<Time> {
        if !self.woken.is_empty() || !self.gates.jobs.is_empty() {
            return Some(self.now());
        }
        let job = self.gates.later.first_key_value().map(|(key, _)| key.0);
        earliest(earliest(self.switch.deadline(), self.deadlines.next()), job)
            .map(|due| due.max(self.now()))
    }

    pub fn rules(&self) -> &[Rule] {
        &self.gates.rules
    }

    /// The first few violations of each kind.
    pub fn violations(&self) -> &[Violation] {
        &self.gates.violations
    }

    /// The nodes that a fault has killed.
    pub fn dead(&self) -> &[usize] {
        &self.dead
    }

    pub fn marks(&self) -> impl Iterator<Item = &str> {
        self.gates.marks.iter().map(String::as_str)
    }

    pub fn is_listening(&mut self, node: usize, port: u16) -> bool {
        self.stations[node].node().is_some_and(|node| node.engine().is_listening(port))
    }

    pub fn snapshot(&mut self, node: usize) -> Snapshot {
        let now = self.now();
        let mut snapshot =
            self.stations[node].node().map(|node| node.snapshot(now)).unwrap_or_default();
        snapshot.owed.extend(self.stations[node].conditions().map(String::from));
        let holds = self.gates.holds.values().filter(|hold| hold.node == node).take(16);
        snapshot.owed.extend(holds.map(|hold| {
            format!(
                "fault {} has held `{}` for {} s",
                hold.rule + 1,
                hold.what,
                now.since(hold.since).as_secs()
            )
        }));
        for kind in ViolationKind::ALL {
            snapshot.count(
                kind.name(),
                self.gates.violation_counts.get(&(node, kind)).copied().unwrap_or(0),
            );
        }
        snapshot
    }

    pub fn handle(&mut self, input: Input, outside: &mut dyn Outside) {
        self.run_jobs(outside);
        match input {
            Input::Advance(time) => self.advance(time, outside),
            Input::Read { node, .. }
            | Input::Write { node, .. }
            | Input::Reset { node }
            | Input::Frame { node, .. }
            | Input::Remark { node, .. }
                if node >= self.stations.len() => {}
            Input::Read { node, space, offset, len } => {
                self.read(node, space, offset, len, outside)
            }
            Input::Write { node, space, offset, bytes } => {
                self.write(node, space, offset, &bytes, outside)
            }
            Input::Reset { node } => self.reset(node, outside),
            Input::Frame { node, bytes } => self.transmit(node, bytes.into(), outside),
            Input::Start => {
                self.gates.start();
                self.run_jobs(outside);
                self.start_clients(None);
            }
            Input::Mark(name) => self.gates.set_mark(&name),
            Input::AddFault(fault) => _ = self.gates.add_rule(&fault, &self.spec.nodes),
            Input::ClearFault(index) => self.gates.clear_rule(index),
            Input::Remark { node, kind, text } => {
                let kind = if matches!(kind, Remark::Kernel) { "kernel" } else { "script" };
                self.gates
                    .trace
                    .line(self.gates.now, Some(node), kind, None)
                    .map(|line| line.text("text", text));
            }
            Input::Rearm(faults) => self.rearm(&faults),
        }
        self.run_jobs(outside);
        self.poll_woken(outside);
        if !self.gates.trace.text.is_empty() {
            outside.output(self.gates.now, Output::Trace(&self.gates.trace.text));
            self.gates.trace.text.clear();
        }
    }

    /// Work that does not fit the slice is done late: the clock always gets to `time`.
    fn advance(&mut self, time: Time, outside: &mut dyn Outside) {
        let mut work = 0;
        while let Some(now) =
            self.deadline().filter(|&due| due <= time.max(self.now()) && work < SLICE)
        {
            self.gates.now = now;
            while let Some(entry) =
                self.gates.later.first_entry().filter(|entry| entry.key().0 <= now)
            {
                let job = entry.remove();
                self.run_late(job, outside);
            }
            work += self.deliver_due(SLICE - work, outside);
            while let Some(node) = self.deadlines.pop_due(now) {
                self.stations[node].scheduled = None;
                self.wake(node);
            }
            self.run_jobs(outside);
            work += 16 * self.poll_woken(outside) + 1;
        }
        self.gates.now = time.max(self.now());
    }

    fn wake(&mut self, node: usize) {
        if !std::mem::replace(&mut self.stations[node].woken, true) {
            self.woken.push_back(node);
        }
    }

    /// Polls each node that has had an input, once. Returns how many there were.
    fn poll_woken(&mut self, outside: &mut dyn Outside) -> usize {
        let count = self.woken.len();
        for _ in 0..count {
            let Some(index) = self.woken.pop_front() else { break };
            self.stations[index].woken = false;
            if self.stations[index].is_running() {
                self.step(index, outside, |station, env| station.node().map(|node| node.poll(env)));
            }
            let station = &mut self.stations[index];
            let running = station.is_running();
            let deadline = station.node().filter(|_| running).and_then(|node| node.deadline());
            self.deadlines.set(index, &mut station.scheduled, deadline);
        }
        count
    }

    /// Runs `act` on a station, sends what that made, and then does what the gate asked for meanwhile.
    fn step<R>(
        &mut self,
        node: usize,
        outside: &mut dyn Outside,
        act: impl FnOnce(&mut Station, &mut Env) -> R,
    ) -> R {
        let (now, mut frames, station) =
            (self.gates.now, std::mem::take(&mut self.frames), &mut self.stations[node]);
        let mut gate = NodeGate { gates: &mut self.gates, node };
        let result = act(
            station,
            &mut Env {
                now,
                gate: &mut gate,
                memory: &mut Memory { outside, node },
                frames: &mut frames,
            },
        );
        match &mut station.body {
            Body::Slot(slot) if !station.vanished => {
                while let Some(interrupt) = slot.next_interrupt(&mut gate) {
                    outside.output(now, Output::Interrupt { node, interrupt });
                }
            }
            Body::Peer(peer) => peer.report(node, now, outside),
            _ => {}
        }
        if !frames.is_empty() {
            // These frames were made before anything that the step triggered.
            let mut jobs = std::mem::take(&mut self.gates.jobs);
            frames.drain(..).for_each(|frame| self.transmit(node, frame, outside));
            self.gates.jobs.append(&mut jobs);
        }
        self.frames = frames;
        self.run_jobs(outside);
        result
    }

    /// Starts the built-in clients whose time has come: all that can at the start, or those that wait for `mark`.
    fn start_clients(&mut self, mark: Option<&str>) {
        for node in 0..self.stations.len() {
            let Body::Peer(peer) = &mut self.stations[node].body else { continue };
            let due = peer
                .waits_for()
                .map_or(mark.is_none(), |awaited| self.gates.marks.contains(awaited));
            if due && self.gates.is_started() && peer.start() {
                self.wake(node);
            }
        }
    }

    fn rearm(&mut self, faults: &[FaultSpec]) {
        self.gates.disarm();
        self.dead.clear();
        let revision = self.spec.newest_revision();
        // New ports and sequence numbers for the peers, under the same Ethernet addresses.
        self.spec.seed = self.spec.seed.wrapping_add(1 << 16);
        for node in 0..self.stations.len() {
            let station = &mut self.stations[node];
            if let (Body::Peer(_), Ok(fresh)) =
                (&station.body, Station::new(&self.spec, node, revision))
            {
                station.body = fresh.body;
            }
            (station.dead, station.stalled) = (false, false);
            self.set_link(node, true);
            self.retry(node);
        }
        faults.iter().for_each(|fault| _ = self.gates.add_rule(fault, &self.spec.nodes));
    }

    fn retry(&mut self, node: usize) {
        self.stations[node].node().map(Node::retry_held);
        self.wake(node);
    }
}
