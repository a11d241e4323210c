//! A lab whose first nodes are cards with their drivers loaded.

use crate::host::{Card, Host};
use crate::lab::Lab;
use crate::verbs::Event;
use firmware::QpId;
use firmware::gate::ViolationKind;
use firmware::iwarp::IWARP;
use firmware::time::Time;
use rand_core::{RngCore, SeedableRng};
use sim::faults::FaultSpec;
use sim::{Address, Input, NodeId, NodeKind, NodeSpec, PeerKind, PeerSpec, Spec};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

pub const PORT: u16 = 7174;

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rand_pcg::Pcg64Mcg::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// In the block for benchmarks of RFC 2544.
pub fn address(node: NodeId) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + node.0 as u32)
}

pub fn server(node: NodeId) -> SocketAddr {
    (address(node), PORT).into()
}

/// An untraced world of these cards, and then of these peers. A client's server is node 0.
pub fn spec(cards: &[Card], peers: &[PeerKind]) -> Spec {
    let peer = |(node, &kind)| {
        let defaults = PeerSpec::new(kind, Address { ip: address(node), prefix: 16 });
        NodeKind::Peer(PeerSpec { port: PORT, server: address(NodeId(0)), ..defaults })
    };
    let kinds = cards.iter().map(|card| NodeKind::Card(card.model()));
    let kinds = kinds.chain((cards.len()..).map(NodeId).zip(peers).map(peer));
    let nodes = kinds.enumerate().map(|(node, kind)| NodeSpec {
        transport: cards.first().map_or(&IWARP, |card| card.transport()),
        ..NodeSpec::new(&format!("n{node}"), kind)
    });
    Spec { traced: false, ..Spec::new(nodes.collect()) }
}

/// The same with only cards, each of which has as many QPs as it can.
pub fn roomy_spec(cards: &[Card]) -> Spec {
    let mut spec = spec(cards, &[]);
    for node in &mut spec.nodes {
        if let Some(qps) = node.model().and_then(|model| model.limit("qps")) {
            node.limits.insert(qps.name.into(), *qps.range.end());
        }
    }
    spec
}

pub struct Rig {
    pub lab: Lab,
    pub hosts: Vec<Host>,
    /// How many QPs and CQs each card has once its host is loaded.
    pub own_queues: Vec<(usize, usize)>,
}

impl Rig {
    pub fn new(cards: &[Card]) -> Rig {
        Rig::with(Lab::new(spec(cards, &[])), cards, 255)
    }

    /// For a lab that has only the bundled cards.
    pub fn on(lab: Lab, cq_entries: u32) -> Rig {
        Rig::with(lab, &[&Card::ALL[..], &[Card::E810Roce]].concat(), cq_entries)
    }

    /// For one whose cards are among `cards`.
    pub fn with(lab: Lab, cards: &[Card], cq_entries: u32) -> Rig {
        let spec = lab.world().spec().clone();
        let card = |node: &NodeSpec| cards.iter().copied().find(|card| card.is(node));
        let load =
            |(node, card)| Host::load(card, lab.bus(node), address(node), spec.mtu, cq_entries);
        let hosts: Vec<_> = NodeId::each(spec.nodes.iter().map_while(card)).map(load).collect();
        let states = (0..hosts.len()).map(|node| lab.world().state(NodeId(node)));
        let own_queues = states.map(|state| (state.qps.len(), state.cqs.len())).collect();
        Rig { lab, hosts, own_queues }
    }

    /// Adds a fault, which counts from now.
    pub fn fault(&self, fault: FaultSpec) {
        let before = self.lab.world().rules().len();
        self.lab.handle(Input::AddFault(Box::new(fault.clone())));
        assert_eq!(self.lab.world().rules().len(), before + 1, "{fault:?} is not valid");
        self.lab.handle(Input::Start);
    }

    /// Runs until a host has a new event. False if `until` comes first.
    pub fn step(&mut self, until: Time) -> bool {
        loop {
            if self.hosts.iter_mut().fold(false, |news, host| host.poll() | news) {
                return true;
            }
            if (0..self.hosts.len()).any(|node| self.lab.machine(NodeId(node)).wants_service()) {
                continue;
            }
            let timer =
                self.hosts.iter().map(|host| host.driver.deadline()).fold(None, Time::earliest);
            let timer = timer.filter(|&due| due <= until);
            if !self.lab.advance(timer.unwrap_or(until)) && timer.is_none() {
                return false;
            }
        }
    }

    pub fn run(&mut self, span: Duration) {
        let until = self.lab.now() + span;
        while self.step(until) {}
    }

    /// Runs for less than any timer.
    pub fn settle(&mut self) {
        self.run(Duration::from_millis(20));
    }

    /// Lets as much time pass as [`Rig::settle`], in which no driver does anything.
    pub fn neglect(&self) {
        let until = self.lab.now() + Duration::from_millis(20);
        while self.lab.advance(until) {}
    }

    /// Connects a QP of one host to a QP of another, which listens from then on.
    pub fn join(
        &mut self,
        (client, ours): (usize, QpId),
        (host, theirs): (usize, QpId),
        to: SocketAddr,
    ) {
        if self.hosts[host].listeners.is_empty() {
            self.hosts[host].listen(PORT);
        }
        self.hosts[client].driver.connect(ours, to, b"hello").unwrap();
        self.settle();
        let requests = self.hosts[host].take(|event| match event {
            Event::Request(request, data) if data == b"hello" => Some(*request),
            _ => None,
        });
        let [request] = requests[..] else {
            panic!("no request, but {:?}", self.hosts[client].events)
        };
        self.hosts[host].driver.accept(request, theirs, b"welcome").unwrap();
        self.settle();
        let connected = Event::Connected(ours, Ok(b"welcome".to_vec()));
        assert_eq!(self.hosts[client].take(|event| (*event == connected).then_some(())).len(), 1);
    }

    /// A new connection from host 0 to host 1.
    pub fn connect(&mut self, depth: u32) -> [QpId; 2] {
        let qps = [0, 1].map(|node| self.hosts[node].qp(depth));
        self.join((0, qps[0]), (1, qps[1]), server(NodeId(1)));
        qps
    }

    pub fn violations(&self) -> Vec<ViolationKind> {
        let mut kinds: Vec<_> =
            self.lab.world().violations().iter().map(|violation| violation.kind).collect();
        kinds.dedup();
        kinds
    }

    pub fn counter(&self, node: NodeId, name: &str) -> u64 {
        let counters = self.lab.world().state(node).counters;
        counters.iter().find(|counter| counter.name == name).expect("a counter of that name").value
    }

    /// Tears all down, and checks that no card keeps anything and that none has seen a violation.
    pub fn finish(&mut self) {
        self.hosts.iter_mut().for_each(Host::clear);
        // Longer than any timer, and than a mute connection lingers.
        self.run(Duration::from_secs(4000));
        for (node, host) in NodeId::each(&mut self.hosts) {
            let mut left = self.lab.world().state(node);
            left.owed.retain(|line| line != "the node is dead" && !line.contains("has held `rx."));
            left.counters.clear();
            let (own_qps, own_cqs) = self.own_queues[node.0];
            let counts = [
                left.connections.len(),
                left.listeners.len(),
                left.qps.len() - own_qps,
                left.regions.len(),
                left.timers.len(),
                left.owed.len(),
            ];
            assert!(counts == [0; 6] && left.cqs.len() == own_cqs, "node {node} keeps {left:?}");
            host.unload();
            assert_eq!(self.lab.machine(node).allocations.in_use(), 0);
        }
        while self.lab.advance(self.lab.now() + Duration::from_secs(4000)) {}
        let world = self.lab.world();
        assert!(world.violations().is_empty(), "{:?}", world.violations());
        assert_eq!(world.deadline(), None);
    }
}
