//! What a node may touch during one step.

use crate::gate::{Gate, Note, ViolationKind};
use crate::memory::GuestMemory;
use crate::net::Frame;
use crate::time::Time;
use std::fmt;

/// What a card may touch during one step: the time, its guest's memory, the wire and the trace.
pub struct Env<'a> {
    /// The time of this step.
    pub now: Time,
    pub(crate) gate: &'a mut dyn Gate,
    pub(crate) memory: &'a mut dyn GuestMemory,
    pub(crate) frames: &'a mut Vec<Frame>,
}

impl<'a> Env<'a> {
    /// What the step sends is added to `frames`.
    #[doc(hidden)]
    pub fn new(
        now: Time,
        gate: &'a mut dyn Gate,
        memory: &'a mut dyn GuestMemory,
        frames: &'a mut Vec<Frame>,
    ) -> Env<'a> {
        Env { now, gate, memory, frames }
    }

    /// For a node that has memory of its own.
    #[doc(hidden)]
    pub fn with_memory<'b>(&'b mut self, memory: &'b mut dyn GuestMemory) -> Env<'b> {
        Env::new(self.now, self.gate, memory, self.frames)
    }

    /// Reads by DMA. A failure is the driver's fault, and is reported with `what` was being read.
    pub fn read(&mut self, address: u64, into: &mut [u8], what: &str) -> bool {
        let done = self.memory.read(address, into).is_ok();
        if !done {
            self.unmapped("read", address, into.len(), what);
        }
        done
    }

    /// Writes by DMA, reporting a failure as [`Env::read`] does.
    pub fn write(&mut self, address: u64, bytes: &[u8], what: &str) -> bool {
        let done = self.memory.write(address, bytes).is_ok();
        if !done {
            self.unmapped("write", address, bytes.len(), what);
        }
        done
    }

    #[cold]
    fn unmapped(&mut self, verb: &str, address: u64, len: usize, what: &str) {
        let why = self.memory.why_not();
        self.gate.violation(
            ViolationKind::UnmappedDma,
            format_args!("cannot {verb} {what}: {len} bytes at {address:#x} {why}"),
        );
    }

    /// Sends a frame by its port.
    pub fn send(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    /// The frames that this step has sent so far, the transport's included.
    pub fn sent(&self) -> &[Frame] {
        self.frames
    }

    /// Tells the trace of a change in the card's state.
    pub fn note(&mut self, text: fmt::Arguments) {
        self.gate.note(Note::State, None, text);
    }

    /// The driver is a new one, or has done what it would not do after a time-out.
    pub fn driver_goes_on(&mut self) {
        self.gate.driver_goes_on();
    }
}
