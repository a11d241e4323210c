//! The registers in BAR0 that are not the protocol engine's.

use super::abi::register::AdminRegister::{self, BaseHigh, BaseLow, Head, Length, Tail};
use super::abi::register::*;
use super::abi::{QUEUES, VECTORS};
use super::admin::Side;
use super::interrupts::Source;
use super::lan::Direction::{self, Receive, Transmit};
use super::statistics::{Counted, Statistics};
use super::{Reset, X722};
use card::{Env, Register, RegisterTable, Word};
use irdma::Signal;

pub const BAR_SIZE: u64 = 4 << 20;
/// The port's counters of one kind are this many registers apart.
const PORT_STRIDE: usize = 8;

#[derive(Clone, Copy)]
enum Name {
    /// Keeps what is written, and starts at 0.
    Plain,
    Fixed(u32),
    /// Reads this while the protocol engine's firmware lives.
    WhileAlive(u32),
    /// Counters of 48 bits. This gives one by its place in the row.
    Counters(fn(&Statistics, usize) -> u64),
    Admin(Side, AdminRegister),
    FunctionReset,
    CoreReset,
    ResetStatus,
    SegmentCommand,
    ContextBase(Direction),
    Enable(Direction),
    Tail(Direction),
    StoppedQueue,
    /// The controls of the vectors from this one on.
    Vectors(usize),
    Causes,
    CauseMask,
    /// The cause controls of a row of queues.
    Queues(fn(usize) -> Source),
}
use Name::Fixed;

const fn row(offset: u64, count: usize, name: Name) -> Register<Name> {
    Register { offset, count, name }
}

const fn command_ring(name: AdminRegister) -> Register<Name> {
    Register::at(PF_ATQ + name as u64, Name::Admin(Side::Commands, name))
}

const fn event_ring(name: AdminRegister) -> Register<Name> {
    Register::at(PF_ARQ + name as u64, Name::Admin(Side::Events, name))
}

const fn counters(offset: u64, count: usize, get: fn(&Statistics, usize) -> u64) -> Register<Name> {
    row(offset, PORT_STRIDE * (count - 1) + 2, Name::Counters(get))
}

/// The most used come first.
const BAR0: RegisterTable<Name> = RegisterTable(&[
    row(PFINT_DYN_CTLN, VECTORS - 1, Name::Vectors(1)),
    row(QTX_TAIL, QUEUES, Name::Tail(Transmit)),
    row(QRX_TAIL, QUEUES, Name::Tail(Receive)),
    Register::at(PFINT_DYN_CTL0, Name::Vectors(0)),
    Register::at(PFINT_ICR0, Name::Causes),
    Register::at(PFINT_ICR0_ENA, Name::CauseMask),
    row(QINT_RQCTL, QUEUES, Name::Queues(Source::Receive)),
    row(QINT_TQCTL, QUEUES, Name::Queues(Source::Transmit)),
    row(PFINT_CEQCTL, VECTORS, Name::Queues(|id| Source::Engine(Signal::Ceq(id as u32)))),
    Register::at(PFINT_AEQCTL, Name::Queues(|_| Source::Engine(Signal::Aeq))),
    command_ring(BaseLow),
    command_ring(BaseHigh),
    command_ring(Length),
    command_ring(Head),
    command_ring(Tail),
    event_ring(BaseLow),
    event_ring(BaseHigh),
    event_ring(Length),
    event_ring(Head),
    event_ring(Tail),
    Register::at(PFGEN_CTRL, Name::FunctionReset),
    Register::at(GLGEN_RTRIG, Name::CoreReset),
    Register::at(GLGEN_RSTAT, Name::ResetStatus),
    Register::at(PFHMC_SDCMD, Name::SegmentCommand),
    Register::at(GLHMC_LANTXBASE, Name::ContextBase(Transmit)),
    Register::at(GLHMC_LANRXBASE, Name::ContextBase(Receive)),
    row(QTX_ENA, QUEUES, Name::Enable(Transmit)),
    row(QRX_ENA, QUEUES, Name::Enable(Receive)),
    Register::at(GL_MDET_TX, Name::StoppedQueue),
    row(0x00_d040, 3, Name::WhileAlive(0x80)), // GLPE_CPUSTATUS0 to 2
    Register::at(0x0b_6008, Fixed(0x18)),      // GLNVM_ULD: the NVM is loaded
    Register::at(0x0b_6100, Fixed(0x40)),      // GLNVM_GENS: 4 KiB of shadow RAM
    Register::at(0x0b_6108, Fixed(0x40)),      // GLNVM_FLA: the flash is not blank
    Register::at(0x0b_8180, Fixed(1)),         // GLGEN_RSTCTL: a reset takes 2 s at most
    Register::at(0x0b_e484, Fixed(0x10)),      // GLPCI_LBARCTRL: the BAR has a doorbell page
    Register::at(0x0c_2004, Fixed(7)),         // GLHMC_LANTXOBJSZ: 128 bytes
    Register::at(0x0c_2008, Fixed(1536)),      // GLHMC_LANQMAX
    Register::at(0x0c_200c, Fixed(5)),         // GLHMC_LANRXOBJSZ: 32 bytes
    Register::at(0x0c_20d0, Fixed(0x2000)),    // GLHMC_FCOEFMAX: the probe needs 1536 at least
    Register::at(0x12_a500, Fixed(0)),         // GLLAN_RCTL_0: not in PXE mode
    Register::at(0x1e_2140, Fixed(0x2600_0000)), // PRTGL_SAH: frames of 9728 bytes
    Register::at(0x27_0388, Fixed(0xc03)),     // GLQF_FDEVICTENA(1), as the driver wants it
    counters(0x30_0000, 1, |all, _| all.port_received.bytes), // GLPRT_*
    counters(0x30_0120, 1, |all, _| all.too_long),
    counters(0x30_0480, Counted::CLASSES, |all, at| all.port_received.by_size[at]),
    counters(0x30_05a0, 1, |all, _| all.port_received.unicast),
    counters(0x30_05c0, 1, |all, _| all.port_received.multicast),
    counters(0x30_05e0, 1, |all, _| all.port_received.broadcast),
    counters(0x30_0680, 1, |all, _| all.port_sent.bytes),
    counters(0x30_06a0, Counted::CLASSES, |all, at| all.port_sent.by_size[at]),
    counters(0x30_09c0, 1, |all, _| all.port_sent.unicast),
    counters(0x30_09e0, 1, |all, _| all.port_sent.multicast),
    counters(0x30_0a00, 1, |all, _| all.port_sent.broadcast),
    counters(0x31_0000, 1, |all, _| all.overflows), // GLV_*
    counters(0x32_8000, 1, |all, _| all.lan_sent.bytes),
    counters(0x33_c000, 1, |all, _| all.lan_sent.unicast),
    counters(0x33_cc00, 1, |all, _| all.lan_sent.multicast),
    counters(0x33_d800, 1, |all, _| all.lan_sent.broadcast),
    counters(0x34_4000, 1, |all, _| all.unsendable),
    counters(0x35_8000, 1, |all, _| all.lan_received.bytes),
    counters(0x36_c000, 1, |all, _| all.lan_received.unicast),
    counters(0x36_cc00, 1, |all, _| all.lan_received.multicast),
    counters(0x36_d800, 1, |all, _| all.lan_received.broadcast),
    row(0, BAR_SIZE as usize / 4, Name::Plain),
]);

impl X722 {
    pub(super) fn read_registers(&mut self, offset: u64, into: &mut [u8]) {
        BAR0.read(offset, into, |name, index| match name {
            Name::Plain => self.plain(index),
            Fixed(value) => value,
            Name::WhileAlive(value) if !self.crashed => value,
            Name::Counters(get) => {
                let count = get(&self.statistics, index / PORT_STRIDE);
                match index % PORT_STRIDE {
                    0 => count as u32,
                    1 => ((count >> 32) as u16).into(),
                    _ => 0,
                }
            }
            Name::Admin(side, name) => *self.admin.register(side, name),
            Name::ResetStatus => {
                (self.last_reset as u32) << 2 | u32::from(self.reset_ends.is_some())
            }
            Name::ContextBase(direction) => self.lan.context_bases[direction as usize],
            Name::Enable(direction) if self.lan.is_enabled(direction, index) => {
                QUEUE_REQUESTED | QUEUE_ENABLED
            }
            Name::Tail(direction) => self.lan.tail(direction, index),
            Name::StoppedQueue => self.lan.stopped,
            Name::Vectors(first) => self.interrupts.vector_control(first + index),
            Name::Causes => self.interrupts.take_causes(),
            Name::CauseMask => self.interrupts.mask,
            Name::Queues(source) => self.interrupts.cause_control(source(index)),
            Name::WhileAlive(_)
            | Name::Enable(_)
            | Name::FunctionReset
            | Name::CoreReset
            | Name::SegmentCommand => 0,
        });
    }

    pub(super) fn write_registers(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        BAR0.write(offset, bytes, |name, index, word| self.write_register(name, index, word, env));
    }

    fn write_register(&mut self, name: Name, index: usize, word: Word, env: &mut Env) {
        let value = word.value;
        match name {
            Name::Plain => _ = self.plain.insert(index, word.over(self.plain(index))),
            Name::Admin(side, name) => self.admin.write(side, name, word, env),
            Name::FunctionReset if value & 1 != 0 => self.reset(Reset::Function, env),
            Name::CoreReset if value & 2 != 0 => self.reset(Reset::Global, env),
            Name::CoreReset if value & 1 != 0 => self.reset(Reset::Core, env),
            // The contexts of all queues are in the first segment.
            Name::SegmentCommand if value as u16 == 0 => {
                let [high, low] = [PFHMC_SDDATAHIGH, PFHMC_SDDATALOW]
                    .map(|offset| u64::from(self.plain(offset as usize / 4)));
                self.lan.segment = high << 32 | low;
            }
            Name::ContextBase(direction) => self.lan.context_bases[direction as usize] = value,
            Name::Enable(direction) => {
                self.lan.set_enabled(direction, index, value & QUEUE_REQUESTED != 0, env)
            }
            Name::Tail(direction) => self.lan.set_tail(direction, index, value, env),
            Name::StoppedQueue => self.lan.stopped &= !value,
            Name::Vectors(first) => self.interrupts.set_vector_control(first + index, value),
            Name::CauseMask => self.interrupts.mask = word.over(self.interrupts.mask),
            Name::Queues(source) => self.interrupts.set_cause_control(source(index), value),
            Fixed(_)
            | Name::WhileAlive(_)
            | Name::Counters(_)
            | Name::FunctionReset
            | Name::CoreReset
            | Name::ResetStatus
            | Name::SegmentCommand
            | Name::Causes => {}
        }
    }

    fn plain(&self, index: usize) -> u32 {
        self.plain.get(&index).copied().unwrap_or(0)
    }
}
