//! What is plugged into the switch, and the state that faults put it in.

use crate::faults::{FaultError, NoEffect};
use crate::gate::Excuse;
use crate::ids::NodeId;
use crate::io::Outside;
use crate::node::Node;
use crate::peers::Peer;
use crate::slot::Slot;
use crate::sniffer::Sniffer;
use crate::spec::{LinkSpec, NodeKind, PeerKind, Spec};
use card::Settings;
use firmware::iwarp::engine::EngineConfig;
use firmware::memory::{GuestMemory, NOT_MAPPED, Unmapped};
use firmware::time::{Time, Timeouts};

const LINK_DOWN: &str = "its link is down";

/// Why no world can be made of a `Spec`.
#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("a world has at most {0} nodes")]
    TooManyNodes(usize),
    #[error("there is no card `{0}`")]
    NoSuchCard(String),
    #[error(transparent)]
    Fault(#[from] FaultError),
}

pub enum Body {
    Slot(Box<Slot>),
    Peer(Box<Peer>),
    Port,
}

pub struct Station {
    pub body: Body,
    pub sniffer: Option<Box<Sniffer>>,
    pub speaks_roce: bool,
    /// Whether frames take time on its cable.
    pub has_slow_link: bool,
    pub dead: bool,
    /// Its guest has crashed, and has not been started again.
    pub rebooting: bool,
    pub link_down: bool,
    pub stalled: bool,
    pub stalled_since: Time,
    pub vanished: bool,
    pub memory_shared: bool,
    pub scheduled: Option<Time>,
    /// It has had an input since its last poll.
    pub woken: bool,
}

impl Station {
    pub fn new(spec: &Spec, id: NodeId, newest_revision: Option<u8>) -> Station {
        let node = &spec.nodes[id];
        let mut timeouts = Timeouts::default();
        node.timers().iter().for_each(|&timer| timeouts[timer] = node.timeouts[timer]);
        let config = EngineConfig { mac: spec.mac(id), mtu: spec.mtu, timeouts };
        let seed =
            (spec.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 ^ (id.0 as u32) << 10;
        let mut offer = node.offer;
        // A built-in client cannot fall back, so it asks for no more than every card that negotiates knows.
        if matches!(&node.kind, NodeKind::Peer(peer) if peer.kind == PeerKind::RpingClient) {
            offer.revision = offer.revision.or(newest_revision);
        }
        let settings = Settings {
            config,
            offer,
            seed,
            firmware: node.firmware,
            limits: node.limits.clone(),
            features: node.features.clone(),
        };
        let body = match &node.kind {
            NodeKind::Card(model) => Body::Slot(Box::new(Slot::new(model, &settings))),
            NodeKind::Peer(peer) => {
                Body::Peer(Box::new(Peer::new(peer.clone(), node.speaks_roce(), &settings)))
            }
            NodeKind::Port => Body::Port,
        };
        Station {
            body,
            sniffer: node.speaks_iwarp.then(Box::default),
            speaks_roce: node.speaks_roce(),
            has_slow_link: node.link != LinkSpec::default(),
            dead: false,
            rebooting: false,
            link_down: false,
            stalled: false,
            stalled_since: Time::ZERO,
            vanished: false,
            memory_shared: true,
            scheduled: None,
            woken: false,
        }
    }

    pub fn node(&mut self) -> Option<&mut dyn Node> {
        match &mut self.body {
            Body::Slot(slot) => Some(slot.as_mut()),
            Body::Peer(peer) => Some(peer.as_mut()),
            Body::Port => None,
        }
    }

    pub fn slot(&mut self) -> Option<&mut Slot> {
        if let Body::Slot(slot) = &mut self.body { Some(slot) } else { None }
    }

    /// Only a card's configuration space can forbid it.
    pub fn may_use_dma(&self) -> bool {
        match &self.body {
            Body::Slot(slot) => slot.config.is_bus_master(),
            Body::Peer(_) | Body::Port => true,
        }
    }

    /// A driver that has never let its card use DMA has none.
    pub fn excuse(&self) -> Option<Excuse> {
        let Body::Slot(slot) = &self.body else { return None };
        if !self.memory_shared {
            Some(Excuse::MemoryNotShared)
        } else if slot.was_bus_master && !slot.config.is_bus_master() {
            Some(Excuse::NoLongerBusMaster)
        } else {
            None
        }
    }

    pub fn is_running(&self) -> bool {
        !self.stalled && !self.vanished
    }

    pub fn is_linked(&self) -> bool {
        !(self.dead || self.rebooting || self.link_down || self.vanished)
    }

    pub fn can_receive(&self) -> bool {
        self.is_linked() && self.is_running()
    }

    fn has_crashed(&self) -> bool {
        matches!(&self.body, Body::Slot(slot) if slot.crashed)
    }

    /// Whether what its firmware says can ever reach the driver.
    pub fn can_tell_driver(&self) -> Result<(), NoEffect> {
        if self.vanished {
            Err(NoEffect::Vanished)
        } else if self.has_crashed() {
            Err(NoEffect::Crashed)
        } else {
            Ok(())
        }
    }

    /// The fault that has stopped it, in words. A pulled cable stops no card.
    pub fn hindrance(&self) -> Option<&'static str> {
        if self.has_crashed() {
            return Some("its firmware has died");
        }
        self.conditions().find(|condition| *condition != LINK_DOWN)
    }

    /// What faults have done to it, in words.
    pub fn conditions(&self) -> impl Iterator<Item = &'static str> {
        let all = [
            (self.dead, "the node is dead"),
            (self.rebooting, "its guest is about to reboot"),
            (self.link_down, LINK_DOWN),
            (self.stalled, "its firmware is stalled"),
            (self.vanished, "the card has left the bus"),
        ];
        all.into_iter().filter(|entry| entry.0).map(|entry| entry.1)
    }
}

/// One node's view of its guest's memory.
pub struct NodeMemory<'a> {
    pub outside: &'a mut dyn Outside,
    pub node: NodeId,
    pub may_use_dma: bool,
}

impl GuestMemory for NodeMemory<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Unmapped> {
        let done = self.may_use_dma && self.outside.dma_read(self.node, address, into);
        if done { Ok(()) } else { Err(Unmapped) }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        let done = self.may_use_dma && self.outside.dma_write(self.node, address, bytes);
        if done { Ok(()) } else { Err(Unmapped) }
    }

    fn why_not(&self) -> &'static str {
        if self.may_use_dma {
            NOT_MAPPED
        } else {
            "are out of reach, as Bus Master Enable is clear"
        }
    }
}
