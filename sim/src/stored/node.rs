//! A node as it is stored.

use crate::NodeId;
use crate::spec::{self, LinkSpec, Models, NodeKind, NodeSpec, PeerKind, PeerSpec};
use crate::station::SpecError;
use firmware::iwarp::{IWARP, cm};
use firmware::roce::ROCE;
use firmware::time::{Timeouts, Timer};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::num::NonZeroU64;
use std::time::Duration;

/// Those of [`Node::timeouts`], in their order.
const TIMERS: [Timer; 6] = [
    Timer::CONNECT,
    Timer::MPA_REQUEST,
    Timer::MPA_REPLY,
    Timer::ACCEPT,
    Timer::CLOSE,
    Timer::RETRANSMIT,
];
const _: () = assert!(Timer::OF_IWARP.len() == TIMERS.len(), "a new timer needs a field in `Node`");

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    name: String,
    kind: Kind,
    timeouts: [Option<Duration>; 6],
    offer: Offer,
    firmware: usize,
    #[serde(default)]
    limits: BTreeMap<String, u64>,
    #[serde(default)]
    features: BTreeMap<String, bool>,
    #[serde(default)]
    link: Link,
    #[serde(default)]
    speaks_iwarp: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    guest: Option<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    speaks_roce: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Link {
    latency: Duration,
    rate: Option<NonZeroU64>,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Card(String),
    Peer(Peer),
    Port,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Offer {
    revision: Option<u8>,
    crc: Option<bool>,
    markers: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Peer {
    kind: Program,
    address: Address,
    port: u16,
    server: Ipv4Addr,
    count: u64,
    size: u32,
    after: Option<String>,
    #[serde(default)]
    private_data: Vec<u8>,
    #[serde(default = "one")]
    connections: u32,
}

fn one() -> u32 {
    1
}

#[derive(Serialize, Deserialize)]
enum Program {
    RpingServer,
    RpingClient,
    UcmatoseServer,
    RejectingServer,
    Idle,
}

#[derive(Serialize, Deserialize)]
struct Address {
    ip: Ipv4Addr,
    prefix: u8,
}

impl From<NodeSpec> for Node {
    fn from(node: NodeSpec) -> Node {
        // Each field is named, so that a new one cannot be forgotten.
        let NodeSpec {
            name,
            kind,
            transport,
            timeouts,
            offer,
            firmware,
            limits,
            features,
            link,
            speaks_iwarp,
            guest,
        } = node;
        let LinkSpec { latency, rate } = link;
        let cm::Offer { revision, crc, markers } = offer;
        Node {
            name,
            kind: match kind {
                NodeKind::Card(model) => Kind::Card(model.name.into()),
                NodeKind::Peer(peer) => Kind::Peer(peer.into()),
                NodeKind::Port => Kind::Port,
            },
            timeouts: TIMERS.map(|timer| timeouts[timer]),
            offer: Offer { revision, crc, markers },
            firmware,
            limits,
            features,
            link: Link { latency, rate },
            speaks_iwarp,
            guest: guest.map(|guest| guest.0),
            speaks_roce: *transport == ROCE,
        }
    }
}

impl Node {
    pub fn resolve(self, models: Models) -> Result<NodeSpec, SpecError> {
        let Offer { revision, crc, markers } = self.offer;
        let mut timeouts = Timeouts::default();
        for (timer, span) in TIMERS.into_iter().zip(self.timeouts) {
            timeouts[timer] = span;
        }
        Ok(NodeSpec {
            name: self.name,
            kind: match self.kind {
                Kind::Card(name) => {
                    let model = models.iter().find(|model| model.name == name);
                    NodeKind::Card(model.ok_or(SpecError::NoSuchCard(name))?)
                }
                Kind::Peer(peer) => NodeKind::Peer(peer.into()),
                Kind::Port => NodeKind::Port,
            },
            timeouts,
            offer: cm::Offer { revision, crc, markers },
            firmware: self.firmware,
            limits: self.limits,
            features: self.features,
            link: LinkSpec { latency: self.link.latency, rate: self.link.rate },
            speaks_iwarp: self.speaks_iwarp,
            guest: self.guest.map(NodeId),
            transport: if self.speaks_roce { &ROCE } else { &IWARP },
        })
    }
}

impl From<PeerSpec> for Peer {
    fn from(peer: PeerSpec) -> Peer {
        let PeerSpec { kind, address, port, private_data, server, connections, count, size, after } =
            peer;
        let kind = match kind {
            PeerKind::RpingServer => Program::RpingServer,
            PeerKind::RpingClient => Program::RpingClient,
            PeerKind::UcmatoseServer => Program::UcmatoseServer,
            PeerKind::RejectingServer => Program::RejectingServer,
            PeerKind::Idle => Program::Idle,
        };
        let address = Address { ip: address.ip, prefix: address.prefix };
        Peer { kind, address, port, server, count, size, after, private_data, connections }
    }
}

impl From<Peer> for PeerSpec {
    fn from(peer: Peer) -> PeerSpec {
        let Peer { kind, address, port, server, count, size, after, private_data, connections } =
            peer;
        let kind = match kind {
            Program::RpingServer => PeerKind::RpingServer,
            Program::RpingClient => PeerKind::RpingClient,
            Program::UcmatoseServer => PeerKind::UcmatoseServer,
            Program::RejectingServer => PeerKind::RejectingServer,
            Program::Idle => PeerKind::Idle,
        };
        let address = spec::Address { ip: address.ip, prefix: address.prefix };
        PeerSpec { kind, address, port, private_data, server, connections, count, size, after }
    }
}
