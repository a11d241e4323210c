//! All that enters a world, and all that leaves it.

use crate::faults::FaultSpec;
use firmware::net::Frame;
use firmware::time::Time;
use pci::{Interrupt, Space};
use serde::{Deserialize, Serialize};

/// Recordings store these by their place in the list: new ones go at its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Input {
    /// Time has come this far. One slice of the work that is due gets done.
    Advance(Time),
    Read {
        node: usize,
        space: Space,
        offset: u64,
        len: usize,
    },
    Write {
        node: usize,
        space: Space,
        offset: u64,
        bytes: Vec<u8>,
    },
    Reset {
        node: usize,
    },
    /// A frame from outside, at a port.
    Frame {
        node: usize,
        #[serde(with = "serde_bytes")]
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
        node: usize,
        kind: Remark,
        text: String,
    },
    /// Back to before the start, with new peers and these faults. The cards stay as they are.
    Rearm(Vec<FaultSpec>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Remark {
    Kernel,
    Script,
}

#[derive(Debug)]
pub enum Output<'a> {
    /// What an [`Input::Read`] gave.
    Read(&'a [u8]),
    Interrupt {
        node: usize,
        interrupt: Interrupt,
    },
    /// A frame for the outside, at a port.
    Frame {
        node: usize,
        frame: &'a Frame,
    },
    /// A frame as it enters the switch, if the world is traced.
    Wire(&'a Frame),
    /// Whole lines of `trace.jsonl`.
    Trace(&'a str),
    Mark(&'a str),
    /// The guest is to remove its card.
    Unplug {
        node: usize,
    },
    /// A built-in peer's output, and a built-in client's end.
    Print {
        node: usize,
        text: &'a str,
    },
    Exit {
        node: usize,
        status: i32,
    },
}

pub trait Outside {
    /// Both return whether all of the range is mapped.
    fn dma_read(&mut self, node: usize, address: u64, into: &mut [u8]) -> bool;
    fn dma_write(&mut self, node: usize, address: u64, bytes: &[u8]) -> bool;
    fn output(&mut self, now: Time, output: Output);
}
