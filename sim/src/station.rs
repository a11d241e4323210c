//! What is plugged into one port of the switch, and the state that faults put it in.

use crate::faults::{FaultError, NoEffect};
use crate::gate::Excuse;
use crate::interrupts::Interrupts;
use crate::io::Outside;
use crate::peers::Peer;
use crate::sniffer::Sniffer;
use crate::spec::{LinkSpec, NodeKind, PeerKind, Spec};
use devmodel::{Card, Model, Settings};
use firmware::Node;
use firmware::engine::Config;
use firmware::gate::Gate;
use firmware::memory::{GuestMemory, NOT_MAPPED, Unmapped};
use firmware::time::Time;
use pci::{ConfigSpace, Interrupt, InterruptMode};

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

/// A card in its PCI slot.
pub struct Slot {
    pub model: &'static Model,
    pub card: Box<dyn Card>,
    pub config: ConfigSpace,
    /// Whether its BARs were touched since power-on. Until then a reset changes nothing.
    pub used: bool,
    /// A fault has killed its firmware.
    pub crashed: bool,
    /// Whether Bus Master Enable has been set since the last reset.
    was_bus_master: bool,
    /// How its interrupts reach the driver. It follows from `config`.
    interrupt_mode: InterruptMode,
    interrupts: Interrupts,
}

pub enum Body {
    Slot(Box<Slot>),
    Peer(Box<Peer>),
    Port,
}

pub struct Station {
    pub body: Body,
    pub sniffer: Option<Box<Sniffer>>,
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
    pub fn new(
        spec: &Spec,
        index: usize,
        newest_revision: Option<u8>,
    ) -> Result<Station, SpecError> {
        let node = &spec.nodes[index];
        let config = Config { mac: spec.mac(index), mtu: spec.mtu, timeouts: node.timeouts };
        let seed =
            (spec.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 ^ (index as u32) << 10;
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
            NodeKind::Card(name) => {
                let model = node.model().ok_or_else(|| SpecError::NoSuchCard(name.clone()))?;
                let (card, config) = ((model.build)(settings), ConfigSpace::new(model.function));
                Body::Slot(Box::new(Slot {
                    model,
                    card,
                    interrupt_mode: usable_mode(&config),
                    config,
                    used: false,
                    crashed: false,
                    was_bus_master: false,
                    interrupts: Interrupts::default(),
                }))
            }
            NodeKind::Peer(peer) => Body::Peer(Box::new(Peer::new(peer.clone(), settings))),
            NodeKind::Port => Body::Port,
        };
        Ok(Station {
            body,
            sniffer: node.speaks_iwarp.then(Box::default),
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
        })
    }

    pub fn node(&mut self) -> Option<&mut dyn Node> {
        match &mut self.body {
            Body::Slot(slot) => Some(slot.card.as_mut()),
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

/// A message is a write to memory, and so needs Bus Master Enable.
fn usable_mode(config: &ConfigSpace) -> InterruptMode {
    let mode = config.interrupt_mode();
    if mode == InterruptMode::Intx || config.is_bus_master() { mode } else { InterruptMode::Off }
}

impl Slot {
    fn config_has_changed(&mut self) {
        self.card.set_interrupt_mode(self.config.interrupt_mode());
        self.interrupt_mode = usable_mode(&self.config);
    }

    /// The next interrupt that the gate lets through.
    #[inline(always)]
    pub fn next_interrupt(&mut self, gate: &mut dyn Gate) -> Option<Interrupt> {
        self.interrupts.next(self.card.as_mut(), self.interrupt_mode, gate)
    }

    pub fn reset_config(&mut self) {
        self.config = ConfigSpace::new(self.model.function);
        self.was_bus_master = false;
        self.config_has_changed();
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write_config(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let resets = self.config.write(offset, bytes);
        self.config_has_changed();
        self.was_bus_master |= self.config.is_bus_master();
        resets
    }
}

/// One node's view of its guest's memory.
pub struct Memory<'a> {
    pub outside: &'a mut dyn Outside,
    pub node: usize,
    pub may_use_dma: bool,
}

impl GuestMemory for Memory<'_> {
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
