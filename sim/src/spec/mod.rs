//! What a world is made of.

mod fault;

pub use fault::{Action, Assignments, End, ExpectedCount, FaultSpec, Order, POWER_ON};

use crate::ids::NodeId;
use card::Model;
use firmware::iwarp::IWARP;
use firmware::iwarp::cm::Offer;
use firmware::net::{Mac, PortId};
use firmware::roce::ROCE;
use firmware::time::{Timeouts, Timer};
use firmware::transport::Protocol;
use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::num::NonZeroU64;
use std::time::Duration;

/// The kinds of card that a program has. The first is the one to use where none is named.
pub type Models = &'static [&'static Model];

/// Every transport.
pub static TRANSPORTS: [&Protocol; 2] = [&IWARP, &ROCE];

/// A world before anything has happened in it.
#[derive(Clone, Debug)]
pub struct Spec {
    pub seed: u64,
    /// What the nodes' Ethernet addresses follow from, if not from `seed`.
    pub address_seed: Option<u64>,
    pub mtu: u16,
    /// How long the switch keeps a broadcast or multicast frame, if longer than any other.
    pub broadcast_latency: Option<Duration>,
    /// Whether the world gives out its trace and every frame.
    pub traced: bool,
    pub nodes: Vec<NodeSpec>,
    pub faults: Vec<FaultSpec>,
}

/// What is plugged into the switch.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub name: String,
    pub kind: NodeKind,
    /// The transport that it speaks, if it speaks any.
    pub transport: &'static Protocol,
    pub timeouts: Timeouts,
    pub offer: Offer,
    /// For a card, the place of its firmware in its model's list.
    pub firmware: usize,
    /// For a card, the limits that are lowered and the features that are switched, by its model's names.
    pub limits: BTreeMap<String, u64>,
    pub features: BTreeMap<String, bool>,
    pub link: LinkSpec,
    /// For a port, whether what is behind it speaks iWARP, whose messages are then read off the wire.
    pub speaks_iwarp: bool,
    /// For a further card of a guest, the node of that guest's first card.
    pub guest: Option<NodeId>,
}

/// The cable between a node and the switch. It is the same each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkSpec {
    pub latency: Duration,
    /// In bits a second. `None` is no limit.
    pub rate: Option<NonZeroU64>,
}

/// Who does a node's work.
#[derive(Clone, Debug)]
pub enum NodeKind {
    /// A card of this model.
    Card(&'static Model),
    Peer(PeerSpec),
    /// A switch port to something outside.
    Port,
}

/// An IPv4 address, with the length of its network's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub ip: Ipv4Addr,
    pub prefix: u8,
}

/// The program that a built-in peer plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    RpingServer,
    RpingClient,
    UcmatoseServer,
    RejectingServer,
    Idle,
}

/// A built-in peer.
#[derive(Clone, Debug)]
pub struct PeerSpec {
    pub kind: PeerKind,
    pub address: Address,
    pub port: u16,
    /// What its MPA requests, replies or rejections carry.
    pub private_data: Vec<u8>,
    /// The rest is for a client.
    pub server: Ipv4Addr,
    pub connections: u32,
    pub count: u64,
    pub size: u32,
    pub after: Option<String>,
}

impl Address {
    /// The prefix as a netmask.
    pub fn mask(self) -> Ipv4Addr {
        u32::MAX.checked_shl(32 - u32::from(self.prefix.min(32))).unwrap_or(0).into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix)
    }
}

impl PeerKind {
    pub const ALL: [PeerKind; 5] = [
        Self::RpingServer,
        Self::RpingClient,
        Self::UcmatoseServer,
        Self::RejectingServer,
        Self::Idle,
    ];

    /// The word after `peer`.
    pub fn name(self) -> &'static str {
        ["rping-server", "rping-client", "ucmatose-server", "rejecting-server", "idle"]
            [self as usize]
    }
}

impl PeerSpec {
    /// A peer with the defaults of its kind.
    pub fn new(kind: PeerKind, address: Address) -> PeerSpec {
        let port = if kind == PeerKind::UcmatoseServer { 7471 } else { 7174 };
        PeerSpec {
            kind,
            address,
            port,
            private_data: Vec::new(),
            server: Ipv4Addr::UNSPECIFIED,
            connections: 1,
            count: 1,
            size: 64,
            after: None,
        }
    }
}

impl NodeSpec {
    /// A node with the default timers and MPA offer of its kind.
    pub fn new(name: &str, kind: NodeKind) -> NodeSpec {
        let transport = if let NodeKind::Card(model) = kind { model.transports[0] } else { &IWARP };
        let mut node = NodeSpec {
            name: name.into(),
            kind,
            transport,
            timeouts: Timeouts::default(),
            offer: Offer::default(),
            firmware: 0,
            limits: BTreeMap::new(),
            features: BTreeMap::new(),
            link: LinkSpec::default(),
            speaks_iwarp: false,
            guest: None,
        };
        node.timeouts = Timeouts::of(IWARP.timers);
        node.offer.revision = node.model().and_then(|model| model.mpa_revision);
        node
    }

    /// `None` unless it is a card.
    pub fn model(&self) -> Option<&'static Model> {
        if let NodeKind::Card(model) = self.kind { Some(model) } else { None }
    }

    /// Whether it speaks RoCEv2, whose packets are then read off the wire.
    pub fn speaks_roce(&self) -> bool {
        *self.transport == ROCE
    }

    /// The timers that run in it, and not in a driver.
    pub fn timers(&self) -> &'static [Timer] {
        match self.kind {
            NodeKind::Card(model) => model.timers,
            NodeKind::Peer(_) => self.transport.timers,
            NodeKind::Port => &[],
        }
    }

    /// Its ports on the switch.
    pub fn ports(&self) -> impl Iterator<Item = PortId> + use<> {
        (0..self.model().map_or(1, |model| model.ports.len() as u8)).map(PortId)
    }
}

impl Spec {
    /// A traced world without faults.
    pub fn new(nodes: Vec<NodeSpec>) -> Spec {
        Spec {
            seed: 1,
            address_seed: None,
            mtu: 1500,
            broadcast_latency: None,
            traced: true,
            nodes,
            faults: Vec::new(),
        }
    }

    /// The ids of its nodes.
    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    /// The node under which the guest of `node` goes. But for a guest's further card, that is `node` itself.
    pub fn guest_of(&self, node: NodeId) -> NodeId {
        self.nodes[node].guest.unwrap_or(node)
    }

    /// `node`, and the other cards of its guest.
    pub fn cards_beside(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.ids().filter(move |&other| self.guest_of(other) == self.guest_of(node))
    }

    /// The newest MPA revision that all cards know, of those that negotiate themselves.
    pub fn newest_revision(&self) -> Option<u8> {
        self.nodes.iter().filter_map(|node| node.model()?.mpa_revision).min()
    }

    /// The Ethernet address of a node's first port. Worlds that share a network differ by their seeds.
    pub fn mac(&self, node: NodeId) -> Mac {
        let [high, low] = (node.0 as u16 + 1).to_be_bytes();
        let seed = self.address_seed.unwrap_or(self.seed);
        let [first, second] = (seed as u16).wrapping_add(0x524d).to_be_bytes();
        Mac([0x02, first, second, 0, high, low])
    }
}
