//! The registers in BAR0 that are not the protocol engine's.

use super::X722;
use super::abi::register::*;
use card::{Env, Register, RegisterTable, Word};
use intel_lan::Direction::{self, Receive, Transmit};
use intel_lan::Name::{self, Fixed};
use intel_lan::abi::register::QUEUE_REQUESTED;
use intel_lan::abi::{QUEUES, VECTORS};
use intel_lan::{Counted, Parts, Reset, Source, Statistics};
use irdma::Signal;

pub const BAR_SIZE: u64 = 4 << 20;

#[derive(Clone, Copy)]
enum Own {
    FunctionReset,
    CoreReset,
    SegmentCommand,
    ContextBase(Direction),
    Enable(Direction),
}

/// The port's counters of one kind are eight registers apart.
const fn counters(
    offset: u64,
    count: usize,
    get: fn(&Statistics, usize) -> u64,
) -> Register<Name<Own>> {
    Name::counters(offset, count, 8, get)
}

/// The most used come first.
const BAR0: RegisterTable<Name<Own>> = RegisterTable(&[
    Name::Vectors(1).row(PFINT_DYN_CTLN, VECTORS - 1),
    Name::Tail(Transmit).row(QTX_TAIL, QUEUES),
    Name::Tail(Receive).row(QRX_TAIL, QUEUES),
    Name::Vectors(0).at(PFINT_DYN_CTL0),
    Name::Causes.at(PFINT_ICR0),
    Name::CauseMask.at(PFINT_ICR0_ENA),
    Name::Queues(Source::Receive).row(QINT_RQCTL, QUEUES),
    Name::Queues(Source::Transmit).row(QINT_TQCTL, QUEUES),
    Name::Queues(|id| Source::Engine(Signal::Ceq(id as u32))).row(PFINT_CEQCTL, VECTORS),
    Name::Queues(|_| Source::Engine(Signal::Aeq)).at(PFINT_AEQCTL),
    Name::admin_rings(),
    Name::Own(Own::FunctionReset).at(PFGEN_CTRL),
    Name::Own(Own::CoreReset).at(GLGEN_RTRIG),
    Name::ResetStatus.at(GLGEN_RSTAT),
    Name::Own(Own::SegmentCommand).at(PFHMC_SDCMD),
    Name::Own(Own::ContextBase(Transmit)).at(GLHMC_LANTXBASE),
    Name::Own(Own::ContextBase(Receive)).at(GLHMC_LANRXBASE),
    Name::Own(Own::Enable(Transmit)).row(QTX_ENA, QUEUES),
    Name::Own(Own::Enable(Receive)).row(QRX_ENA, QUEUES),
    Name::StoppedQueue.at(GL_MDET_TX),
    Name::WhileAlive(0x80).row(0x00_d040, 3), // GLPE_CPUSTATUS0 to 2
    Fixed(0x18).at(0x0b_6008),                // GLNVM_ULD: the NVM is loaded
    Fixed(0x40).at(0x0b_6100),                // GLNVM_GENS: 4 KiB of shadow RAM
    Fixed(0x40).at(0x0b_6108),                // GLNVM_FLA: the flash is not blank
    Fixed(1).at(0x0b_8180),                   // GLGEN_RSTCTL: a reset takes 2 s at most
    Fixed(0x10).at(0x0b_e484),                // GLPCI_LBARCTRL: the BAR has a doorbell page
    Fixed(7).at(0x0c_2004),                   // GLHMC_LANTXOBJSZ: 128 bytes
    Fixed(1536).at(0x0c_2008),                // GLHMC_LANQMAX
    Fixed(5).at(0x0c_200c),                   // GLHMC_LANRXOBJSZ: 32 bytes
    Fixed(0x2000).at(0x0c_20d0),              // GLHMC_FCOEFMAX: the probe needs 1536 at least
    Fixed(0).at(0x12_a500),                   // GLLAN_RCTL_0: not in PXE mode
    Fixed(0x2600_0000).at(0x1e_2140),         // PRTGL_SAH: frames of 9728 bytes
    Fixed(0xc03).at(0x27_0388),               // GLQF_FDEVICTENA(1), as the driver wants it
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
    Name::Plain.row(0, BAR_SIZE as usize / 4),
]);

impl X722 {
    pub(super) fn read_registers(&mut self, parts: &mut Parts, offset: u64, into: &mut [u8]) {
        BAR0.read(offset, into, |name, index| match name {
            Name::Own(Own::ContextBase(direction)) => self.contexts.bases[direction as usize],
            Name::Own(Own::Enable(direction)) => parts.queue_status(direction, index),
            _ => parts.read(name, index),
        });
    }

    pub(super) fn write_registers(
        &mut self,
        parts: &mut Parts,
        offset: u64,
        bytes: &[u8],
        env: &mut Env,
    ) {
        BAR0.write(offset, bytes, |name, index, word| match name {
            Name::Own(own) => self.write_own(parts, own, index, word, env),
            _ => parts.write(name, index, word, env),
        });
    }

    fn write_own(
        &mut self,
        parts: &mut Parts,
        name: Own,
        index: usize,
        Word { value, .. }: Word,
        env: &mut Env,
    ) {
        match name {
            Own::FunctionReset if value & 1 != 0 => self.reset(parts, Reset::Function, env),
            Own::CoreReset if let Some(kind) = Reset::of_core(value) => {
                self.reset(parts, kind, env)
            }
            // The contexts of all queues are in the first segment.
            Own::SegmentCommand if value as u16 == 0 => {
                let [high, low] = [PFHMC_SDDATAHIGH, PFHMC_SDDATALOW]
                    .map(|offset| u64::from(parts.plain(offset)));
                self.contexts.segment = high << 32 | low;
            }
            Own::ContextBase(direction) => self.contexts.bases[direction as usize] = value,
            Own::Enable(direction) => {
                let on = value & QUEUE_REQUESTED != 0;
                self.contexts.set_enabled(&mut parts.lan, direction, index, on, env)
            }
            Own::FunctionReset | Own::CoreReset | Own::SegmentCommand => {}
        }
    }
}
