//! What each node is connected to outside, and where the world's outputs go.

use crate::files::Files;
use crate::poller::Watch;
use crate::socket::DeviceSocket;
use crate::stand_in::StandIn;
use crate::step::{Reply, TestStep};
use firmware::net::Frame;
use firmware::time::Time;
use pci::vfio_user::Server;
use sim::faults::Order;
use sim::trace::{Event, SharedObserver};
use sim::{NodeId, Output, Outside};
use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

/// An Ethernet link to something outside.
pub trait Cable {
    /// Readable when there are frames.
    fn descriptor(&self) -> BorrowedFd<'_>;
    /// The frames that have come, or a bounded part of them. `Err` says why there will be no more.
    fn receive(&mut self) -> Result<Vec<Vec<u8>>, String>;
    /// A frame that finds no room is lost.
    fn send(&mut self, frame: &Frame);
    /// The end of a burst of frames. Returns whether some that it had kept back have left.
    fn flush(&mut self) -> bool {
        false
    }
}

#[derive(Default)]
pub(crate) struct Port {
    pub listener: Option<DeviceSocket>,
    pub server: Option<Server>,
    pub cable: Option<Box<dyn Cable>>,
    /// Whether this client's memory was seen to be shared or not.
    pub checked: bool,
    /// An interrupt or a frame has crossed, which a guest in lock-step must be woken for.
    pub is_stirred: bool,
    /// How many interrupts the card has raised or lowered.
    pub interrupts: u64,
    /// While this is here, it answers the client in place of the card.
    pub stand_in: Option<StandIn>,
}

/// What the owner of a live world must hear of.
#[derive(Debug)]
pub enum Notice {
    /// A mark has been set.
    Mark(String),
    /// This node's guest is to remove its card.
    Unplug(NodeId),
    /// The guest of this node is to do something to itself.
    Order(NodeId, Order),
    /// This node's guest is to crash, and to start again.
    Reboot(NodeId),
    /// A built-in peer's output.
    Print(NodeId, String),
    /// A built-in client has ended with this status.
    Exit(NodeId, i32),
    /// A client has connected to this node's card.
    Attached(NodeId),
    /// With the reason, unless the other side simply closed.
    Detached(NodeId, Option<String>),
    /// Something that the user should hear of this node.
    Warning(NodeId, String),
    /// The process takes more memory than it may, and the run must end.
    OverMemory(String),
    /// The same, of real time.
    OverTime(String),
    /// A descriptor that the owner watches is readable.
    Ready(Watch),
    /// A test asks for this, and waits for the answer.
    Step(TestStep, Reply),
}

#[derive(Default)]
pub(crate) struct Ports {
    pub all: Vec<Port>,
    /// Nodes whose cables have had frames since the last flush.
    pub unflushed: Vec<NodeId>,
    pub files: Option<Files>,
    pub observers: Vec<SharedObserver>,
    /// The events of the boots that snapshots stand for. They come before any observer does.
    pub restored_events: Vec<Event>,
    pub is_restoring: bool,
    pub notices: VecDeque<Notice>,
    /// What the last register read gave.
    pub read: Vec<u8>,
}

impl Outside for Ports {
    fn dma_read(&mut self, node: NodeId, address: u64, into: &mut [u8]) -> bool {
        self.all[node].server.as_ref().and_then(|server| server.dma.read(address, into)).is_some()
    }

    fn dma_write(&mut self, node: NodeId, address: u64, bytes: &[u8]) -> bool {
        self.all[node].server.as_ref().and_then(|server| server.dma.write(address, bytes)).is_some()
    }

    fn output(&mut self, now: Time, output: Output) {
        let notice = match output {
            Output::Read(bytes) => return bytes.clone_into(&mut self.read),
            Output::Interrupt { node, interrupt } => {
                if let Some(server) = &mut self.all[node].server {
                    server.signal(interrupt);
                }
                self.all[node].is_stirred = true;
                self.all[node].interrupts += 1;
                return;
            }
            Output::Frame { node, frame } => {
                if !self.unflushed.contains(&node) {
                    self.unflushed.push(node);
                }
                if let Some(cable) = &mut self.all[node].cable {
                    cable.send(frame);
                }
                return;
            }
            Output::Wire(frame) => {
                return self.files.iter_mut().for_each(|files| files.capture(now, frame));
            }
            Output::Event(event) => {
                if self.is_restoring {
                    self.restored_events.push(event.clone());
                }
                self.observers.iter().for_each(|observer| observer.borrow_mut().observe(event));
                return self.files.iter_mut().for_each(|files| files.event(event));
            }
            Output::Mark(name) => Notice::Mark(name.into()),
            Output::Unplug { node } => Notice::Unplug(node),
            Output::Order { node, order } => Notice::Order(node, order),
            Output::Reboot { node } => Notice::Reboot(node),
            Output::Print { node, text } => Notice::Print(node, text.into()),
            Output::Exit { node, status } => Notice::Exit(node, status),
        };
        self.notices.push_back(notice);
    }
}
