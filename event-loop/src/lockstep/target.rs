//! A guest that stands still, as gdb sees it: one processor, which can be read and not written.

use super::link::Link;
use crate::poller::is_interrupted;
use gdbstub::common::Signal;
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::singlethread::{
    SingleThreadBase, SingleThreadResume, SingleThreadResumeOps, SingleThreadSingleStep,
    SingleThreadSingleStepOps,
};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps,
};
use gdbstub::target::{TargetError, TargetResult};
use plugin::protocol::{BREAKPOINTS, DebugCommand, KERNEL_START, Report};
use std::convert::Infallible;
use std::rc::Rc;

/// In gdb's numbering, 16 general registers come before it. The flags and six selectors follow, of 4 bytes each.
const RIP: usize = 16;
const REGISTERS: usize = 24;

pub(super) enum Amd64 {}

impl gdbstub::arch::Arch for Amd64 {
    type Usize = u64;
    type Registers = Registers;
    type BreakpointKind = usize;
    type RegId = ();
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Registers([u64; REGISTERS]);

impl gdbstub::arch::Registers for Registers {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.0[RIP]
    }

    fn gdb_serialize(&self, mut write_byte: impl FnMut(Option<u8>)) {
        for (number, value) in self.0.iter().enumerate() {
            let size = if number <= RIP { 8 } else { 4 };
            value.to_le_bytes()[..size].iter().for_each(|&byte| write_byte(Some(byte)));
        }
    }

    /// The write itself is refused.
    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}

pub(super) struct Target {
    link: Rc<Link>,
    /// Where it stands. QEMU's own register lags.
    pub address: u64,
    /// Whether gdb has last asked for one instruction only.
    pub steps: bool,
    /// Zero is a free slot.
    breakpoints: [u64; BREAKPOINTS],
}

impl Target {
    pub fn new(link: Rc<Link>) -> Target {
        Target { link, address: 0, steps: false, breakpoints: [0; BREAKPOINTS] }
    }

    /// Takes back all that gdb has asked for.
    pub fn release(&mut self) {
        self.steps = false;
        for address in self.breakpoints {
            self.replace_breakpoint(address, 0);
        }
    }

    /// Returns whether there was a slot with `old`.
    fn replace_breakpoint(&mut self, old: u64, new: u64) -> bool {
        let Some(slot) = self.breakpoints.iter().position(|address| *address == old) else {
            return false;
        };
        self.breakpoints[slot] = new;
        self.link.send(DebugCommand::SetBreakpoint { slot, address: new }.encode());
        true
    }

    fn ask(&self, order: DebugCommand) -> TargetResult<u64, Target> {
        self.link.send(order.encode());
        match self.link.receive(is_interrupted) {
            Some(Report::Value(Some(value))) => Ok(value),
            _ => Err(TargetError::NonFatal),
        }
    }
}

impl gdbstub::target::Target for Target {
    type Arch = Amd64;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, Amd64, Infallible> {
        BaseOps::SingleThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }
}

impl SingleThreadBase for Target {
    fn read_registers(&mut self, registers: &mut Registers) -> TargetResult<(), Self> {
        for (number, value) in registers.0.iter_mut().enumerate() {
            *value = self.ask(DebugCommand::ReadRegister(number))?;
        }
        registers.0[RIP] = self.address;
        Ok(())
    }

    fn read_addrs(&mut self, start: u64, bytes: &mut [u8]) -> TargetResult<usize, Self> {
        let mut word = 0;
        for (index, byte) in bytes.iter_mut().enumerate() {
            let address = start.wrapping_add(index as u64);
            let place = address % 8;
            if index == 0 || place == 0 {
                word = self.ask(DebugCommand::ReadWord(address - place))?;
            }
            *byte = word.to_le_bytes()[place as usize];
        }
        Ok(bytes.len())
    }

    fn write_registers(&mut self, _: &Registers) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn write_addrs(&mut self, _: u64, _: &[u8]) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn support_resume(&mut self) -> Option<SingleThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

impl SingleThreadResume for Target {
    fn resume(&mut self, _: Option<Signal>) -> Result<(), Infallible> {
        self.steps = false;
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<SingleThreadSingleStepOps<'_, Self>> {
        Some(self)
    }
}

impl SingleThreadSingleStep for Target {
    fn step(&mut self, _: Option<Signal>) -> Result<(), Infallible> {
        self.steps = true;
        Ok(())
    }
}

impl Breakpoints for Target {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Target {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(address >= KERNEL_START && self.replace_breakpoint(0, address))
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.replace_breakpoint(address, 0))
    }
}
