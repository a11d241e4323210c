//! What a world is made of. Recordings store this, so fields are only ever added, with defaults.

use crate::faults::FaultSpec;
use devmodel::Model;
use firmware::cm::Offer;
use firmware::net::Mac;
use firmware::time::Timeouts;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::Ipv4Addr;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub seed: u64,
    pub mtu: u16,
    /// Whether the world gives out its trace and every frame.
    pub traced: bool,
    pub nodes: Vec<NodeSpec>,
    pub faults: Vec<FaultSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeSpec {
    pub name: String,
    pub kind: NodeKind,
    pub timeouts: Timeouts,
    pub offer: Offer,
    /// For a card, the place of its firmware in its model's list.
    pub firmware: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeKind {
    /// A card of this model.
    Card(String),
    Peer(PeerSpec),
    /// A switch port to something outside.
    Port,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub ip: Ipv4Addr,
    pub prefix: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerKind {
    RpingServer,
    RpingClient,
    UcmatoseServer,
    RejectingServer,
    Idle,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerSpec {
    pub kind: PeerKind,
    pub address: Address,
    pub port: u16,
    /// The rest is for a client.
    pub server: Ipv4Addr,
    pub count: u64,
    pub size: u32,
    pub after: Option<String>,
}

impl Address {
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
            server: Ipv4Addr::UNSPECIFIED,
            count: 1,
            size: 64,
            after: None,
        }
    }
}

impl NodeSpec {
    /// A node with the default timers and MPA offer of its kind.
    pub fn new(name: &str, kind: NodeKind) -> NodeSpec {
        let mut node = NodeSpec {
            name: name.into(),
            kind,
            timeouts: Timeouts::default(),
            offer: Offer::default(),
            firmware: 0,
        };
        node.offer = node.model().and_then(|model| model.mpa).map(|mpa| mpa.0).unwrap_or_default();
        node
    }

    pub fn model(&self) -> Option<&'static Model> {
        if let NodeKind::Card(name) = &self.kind { devmodel::model(name) } else { None }
    }
}

impl Spec {
    pub fn new(nodes: Vec<NodeSpec>) -> Spec {
        Spec { seed: 1, mtu: 1500, traced: true, nodes, faults: Vec::new() }
    }

    /// The newest MPA revision that all cards know, of those that negotiate themselves.
    pub fn newest_revision(&self) -> Option<u8> {
        self.nodes.iter().filter_map(|node| Some(node.model()?.mpa?.1)).min()
    }

    /// A node's Ethernet address. Worlds that share a network differ by their seeds.
    pub fn mac(&self, node: usize) -> Mac {
        let [high, low] = (node as u16 + 1).to_be_bytes();
        let [first, second] = (self.seed as u16).wrapping_add(0x524d).to_be_bytes();
        Mac([0x02, first, second, 0, high, low])
    }
}
