//! The world: takes inputs, keeps the clock, and gives each station its turn.

mod act;
mod bus;
mod connections;
mod end;
mod frames;
mod inspect;
mod time_out;

use crate::cables::Cables;
use crate::faults::FaultSpec;
use crate::gate::{Gates, NodeGate};
use crate::ids::NodeId;
use crate::io::{Input, Output, Outside, Remark};
use crate::node::Node;
use crate::spec::{NodeKind, Spec};
use crate::station::{Body, NodeMemory, SpecError, Station};
use crate::switch::{Switch, SwitchPort};
use crate::trace::EventKind;
use firmware::Env;
use firmware::gate::HoldId;
use firmware::net::Frame;
use firmware::time::{Deadlines, Time};
use frames::HeldFrame;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv4Addr;

/// Frames delivered and nodes polled for one [`Input::Advance`].
const SLICE: usize = 1024;
const MAX_NODES: usize = 1 << 14;

/// Hand it each [`Input`], and an [`Input::Advance`] at every [`World::deadline`].
pub struct World {
    spec: Spec,
    stations: Vec<Station>,
    gates: Gates,
    switch: Switch,
    cables: Cables,
    /// Each node, behind its address if it is a built-in peer.
    addresses: BTreeSet<(Option<Ipv4Addr>, NodeId)>,
    deadlines: Deadlines<NodeId>,
    woken: VecDeque<NodeId>,
    held_frames: BTreeMap<HoldId, HeldFrame>,
    dead: Vec<NodeId>,
    /// A spare buffer for the frames of a step.
    frames: Vec<Frame>,
}

impl World {
    /// A world at time zero, with its cards just powered on.
    pub fn new(spec: Spec) -> Result<World, SpecError> {
        if spec.nodes.len() > MAX_NODES {
            return Err(SpecError::TooManyNodes(MAX_NODES));
        }
        let revision = spec.newest_revision();
        let stations = spec.ids().map(|id| Station::new(&spec, id, revision)).collect();
        let (mut gates, mut switch) = (Gates::new(&spec), Switch::new(spec.broadcast_latency));
        spec.faults.iter().try_for_each(|fault| gates.add_rule(fault, &spec.nodes))?;
        gates.power_on();
        for (id, node) in NodeId::each(&spec.nodes) {
            node.ports().for_each(|port| {
                switch.learn(spec.mac(id).of_port(port), SwitchPort::new(id, port))
            });
        }
        let address = |kind: &NodeKind| {
            if let NodeKind::Peer(peer) = kind { Some(peer.address.ip) } else { None }
        };
        let addresses = spec.nodes.iter().map(|node| address(&node.kind)).zip(spec.ids()).collect();
        Ok(World {
            spec,
            stations,
            gates,
            switch,
            cables: Cables::default(),
            addresses,
            deadlines: Deadlines::default(),
            woken: VecDeque::new(),
            held_frames: BTreeMap::new(),
            dead: Vec::new(),
            frames: Vec::new(),
        })
    }

    /// The time of the last [`Input::Advance`].
    pub fn now(&self) -> Time {
        self.gates.now
    }

    /// When an [`Input::Advance`] has something to do. Never before [`World::now`].
    pub fn deadline(&self) -> Option<Time> {
        if !self.woken.is_empty() || !self.gates.jobs.is_empty() {
            return Some(self.now());
        }
        let job = self.gates.later.first_key_value().map(|(key, _)| key.0);
        Time::earliest(Time::earliest(self.next_frame_due(), self.deadlines.next()), job)
            .map(|due| due.max(self.now()))
    }

    /// Takes an input, and does what follows from it at once.
    pub fn handle(&mut self, input: Input, outside: &mut dyn Outside) {
        self.run_jobs(outside);
        match input {
            Input::Advance(time) => self.advance(time, outside),
            Input::Read { node, .. }
            | Input::Write { node, .. }
            | Input::Reset { node }
            | Input::Frame { node, .. }
            | Input::Remark { node, .. }
            | Input::MemoryShared { node, .. }
                if node.0 >= self.stations.len() => {}
            Input::Read { node, space, offset, len } => {
                self.read(node, space, offset, len, outside)
            }
            Input::Write { node, space, offset, bytes } => {
                self.write(node, space, offset, &bytes, outside)
            }
            Input::Reset { node } => {
                self.reset(node, outside);
                self.stations[node].rebooting = false;
            }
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
                self.gates.trace.add(self.gates.now, Some(node), None, || match kind {
                    Remark::Kernel => EventKind::Kernel(text),
                    Remark::Script => EventKind::Script(text),
                });
            }
            Input::MemoryShared { node, shared } => self.set_memory_shared(node, shared),
            Input::Rearm(faults) => self.rearm(&faults),
            Input::NextRound => {
                self.gates.end_round();
                self.run_jobs(outside);
                self.gates.begin_round();
                self.renew_stations();
            }
        }
        self.run_jobs(outside);
        self.poll_woken(outside);
        let now = self.now();
        self.gates.trace.drain(|event| outside.output(now, Output::Event(event)));
    }

    /// Work that does not fit the slice is done late: the clock always gets to `time`.
    fn advance(&mut self, time: Time, outside: &mut dyn Outside) {
        let mut work = 0;
        while work < SLICE
            && let Some(now) = self.deadline()
            && now <= time.max(self.now())
        {
            self.gates.now = now;
            while let Some(entry) = self.gates.later.first_entry()
                && entry.key().0 <= now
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

    fn wake(&mut self, node: NodeId) {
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
            let deadline = if station.is_running() {
                station.node().and_then(|node| node.deadline())
            } else {
                None
            };
            self.deadlines.set(index, &mut station.scheduled, deadline);
        }
        count
    }

    /// Runs `act` on a station, sends what that made, and then does what the gate asked for meanwhile.
    fn step<R>(
        &mut self,
        node: NodeId,
        outside: &mut dyn Outside,
        act: impl FnOnce(&mut Station, &mut Env) -> R,
    ) -> R {
        self.notice_time_out(node);
        let now = self.gates.now;
        let mut frames = std::mem::take(&mut self.frames);
        let station = &mut self.stations[node];
        let may_use_dma = station.may_use_dma();
        let mut gate = NodeGate { gates: &mut self.gates, node };
        let memory = &mut NodeMemory { outside, node, may_use_dma };
        let result = act(station, &mut Env::new(now, &mut gate, memory, &mut frames));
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
        for node in self.spec.ids() {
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
        self.renew_stations();
        faults.iter().for_each(|fault| _ = self.gates.add_rule(fault, &self.spec.nodes));
    }

    /// New peers, and no card that is dead, stalled or without its link.
    fn renew_stations(&mut self) {
        self.dead.clear();
        let revision = self.spec.newest_revision();
        // New ports and sequence numbers for the peers, under the same Ethernet addresses.
        self.spec.seed = self.spec.seed.wrapping_add(1 << 16);
        for node in self.spec.ids() {
            let station = &mut self.stations[node];
            if let Body::Peer(_) = station.body {
                station.body = Station::new(&self.spec, node, revision).body;
            }
            station.dead = false;
            station.stalled = false;
            _ = self.set_link(node, true);
            self.retry(node);
        }
    }

    fn retry(&mut self, node: NodeId) {
        self.stations[node].node().map(Node::retry_held);
        self.wake(node);
    }
}
