//! All that enters a world, and all that leaves it.

use crate::ids::NodeId;
use crate::spec::{FaultSpec, Order};
use crate::trace::Event;
use firmware::net::Frame;
use firmware::time::Time;
use pci::{Interrupt, Space};

/// Something that happens to a world. Nodes go by their places in its `Spec`.
#[derive(Clone, Debug)]
pub enum Input {
    /// Time has come this far. One slice of the work that is due gets done.
    Advance(Time),
    Read {
        node: NodeId,
        space: Space,
        offset: u64,
        len: usize,
    },
    Write {
        node: NodeId,
        space: Space,
        offset: u64,
        bytes: Vec<u8>,
    },
    Reset {
        node: NodeId,
    },
    /// A frame from outside, at a port.
    Frame {
        node: NodeId,
        bytes: Vec<u8>,
    },
    /// The scripts start.
    Start,
    Mark(String),
    AddFault(Box<FaultSpec>),
    /// Takes a fault out by its index, and lets go of what it holds.
    ClearFault(usize),
    /// A line for the trace.
    Remark {
        node: NodeId,
        kind: Remark,
        text: String,
    },
    /// Back to before the start, with new peers and these faults. The cards stay as they are.
    Rearm(Vec<FaultSpec>),
    /// Whether the guest's memory is shared with its card, as it is at first. A reset leaves this alone.
    MemoryShared {
        node: NodeId,
        shared: bool,
    },
    /// Back to before the start, for the next round: with new peers, no mark, and nothing of a fault's in force.
    NextRound,
}

/// Where a guest has said a line.
#[derive(Clone, Copy, Debug)]
pub enum Remark {
    Kernel,
    Script,
}

/// Something that a world does.
#[derive(Debug)]
pub enum Output<'a> {
    /// What an [`Input::Read`] gave.
    Read(&'a [u8]),
    Interrupt {
        node: NodeId,
        interrupt: Interrupt,
    },
    /// A frame for the outside, at a port.
    Frame {
        node: NodeId,
        frame: &'a Frame,
    },
    /// A frame as it enters the switch, if the world is traced.
    Wire(&'a Frame),
    /// If the world is traced. An input's events come behind its other outputs.
    Event(&'a Event),
    Mark(&'a str),
    /// The guest is to remove its card.
    Unplug {
        node: NodeId,
    },
    /// The guest is to do something to itself.
    Order {
        node: NodeId,
        order: Order,
    },
    /// The guest is to crash. Its node is silent until an [`Input::Reset`].
    Reboot {
        node: NodeId,
    },
    /// A built-in peer's output, and a built-in client's end.
    Print {
        node: NodeId,
        text: &'a str,
    },
    Exit {
        node: NodeId,
        status: i32,
    },
}

/// What a world reaches: its guests' memory, and whoever takes its outputs.
pub trait Outside {
    /// Both return whether all of the range is mapped.
    fn dma_read(&mut self, node: NodeId, address: u64, into: &mut [u8]) -> bool;
    fn dma_write(&mut self, node: NodeId, address: u64, bytes: &[u8]) -> bool;
    fn output(&mut self, now: Time, output: Output);
}
