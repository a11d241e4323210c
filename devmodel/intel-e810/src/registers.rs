//! The registers in BAR0 that are not the protocol engine's.

use super::E810;
use super::abi::register::*;
use super::admin::MAIN_VSI;
use card::{Env, Layout, Register, RegisterTable, parse};
use intel_lan::Direction::{Receive, Transmit};
use intel_lan::Name::{self, Fixed};
use intel_lan::abi::queues::RxQueueContext;
use intel_lan::abi::register::QUEUE_REQUESTED;
use intel_lan::abi::{QUEUES, VECTORS};
use intel_lan::{Counted, Parts, Reset, Source, Statistics};
use irdma::Signal;

pub const BAR_SIZE: u64 = 8 << 20;

#[derive(Clone, Copy)]
enum Own {
    FunctionReset,
    CoreReset,
    EnableReceive,
    TransmitHead,
}

type Count = fn(&Statistics, usize) -> u64;

/// The port's counters of one kind are 16 registers apart.
const fn of_port(offset: u64, count: usize, get: Count) -> Register<Name<Own>> {
    Name::counters(offset, count, 16, get)
}

/// Each VSI has so many bytes in the row at `offset`.
const fn of_vsi(offset: u64, bytes: u64, get: Count) -> Register<Name<Own>> {
    Name::Counters(2, get).row(offset + bytes * MAIN_VSI as u64, bytes as usize / 4)
}

/// The most used come first.
const BAR0: RegisterTable<Name<Own>> = RegisterTable(&[
    Name::Vectors(0).row(GLINT_DYN_CTL, VECTORS),
    Name::Tail(Transmit).row(QTX_COMM_DBELL, QUEUES),
    Name::Tail(Receive).row(QRX_TAIL, QUEUES),
    Name::Causes.at(PFINT_OICR),
    Name::CauseMask.at(PFINT_OICR_ENA),
    Name::Queues(|_| Source::Other).at(PFINT_OICR_CTL),
    Name::Queues(|_| Source::Admin).at(PFINT_FW_CTL),
    Name::Queues(Source::Receive).row(QINT_RQCTL, QUEUES),
    Name::Queues(Source::Transmit).row(QINT_TQCTL, QUEUES),
    Name::Queues(|id| Source::Engine(Signal::Ceq(id as u32))).row(GLINT_CEQCTL, VECTORS),
    Name::Queues(|_| Source::Engine(Signal::Aeq)).at(PFINT_AEQCTL),
    Name::admin_rings(),
    Name::Own(Own::FunctionReset).at(PFGEN_CTRL),
    Name::Own(Own::CoreReset).at(GLGEN_RTRIG),
    Name::ResetStatus.at(GLGEN_RSTAT),
    Name::Own(Own::EnableReceive).row(QRX_CTRL, QUEUES),
    Name::Own(Own::TransmitHead).row(QTX_COMM_HEAD, QUEUES),
    Name::StoppedQueue.at(GL_MDET_TX_TCLAN),
    Name::WhileAlive(0x80).row(0x50_ba5c, 3), // GLPE_CPUSTATUS0 to 2
    Fixed(7).at(0x08_3020),                   // PRTDCB_GENS: the firmware runs no LLDP
    Fixed(0x20).at(0x09_de74),                // GLPCI_LBARCTRL: the BAR has a doorbell page
    Fixed(0x73b).at(0x0b_6008),               // GLNVM_ULD: all of the NVM is loaded
    Fixed(0x40).at(0x0b_6100),                // GLNVM_GENS: 4 KiB of shadow RAM
    Fixed(0x40).at(0x0b_6108),                // GLNVM_FLA: the flash is not blank
    Fixed(0x40_0040).at(0x46_0010),           // GLQF_FD_SIZE: 64 filters of each kind
    of_port(0x38_0000, 1, |all, _| all.port_received.bytes), // GLPRT_*
    of_port(0x38_0240, 1, |all, _| all.too_long),
    of_port(0x38_0900, Counted::CLASSES, |all, at| all.port_received.by_size[at]),
    of_port(0x38_0b40, 1, |all, _| all.port_sent.bytes),
    of_port(0x38_0b80, Counted::CLASSES, |all, at| all.port_sent.by_size[at]),
    of_port(0x38_11c0, 3, |all, at| by_address(&all.port_sent)[at]),
    of_port(0x38_1300, 3, |all, at| by_address(&all.port_received)[at]),
    of_vsi(0x29_4c04, 4, |all, _| all.overflows), // GLV_*
    of_vsi(0x30_0000, 8, |all, _| all.lan_sent.bytes),
    of_vsi(0x30_a000, 8, |all, _| all.lan_sent.unicast),
    of_vsi(0x30_c000, 8, |all, _| all.lan_sent.multicast),
    of_vsi(0x30_e000, 8, |all, _| all.lan_sent.broadcast),
    of_vsi(0x31_2000, 4, |all, _| all.unsendable),
    of_vsi(0x3b_0000, 8, |all, _| all.lan_received.bytes),
    of_vsi(0x3b_2000, 8, |all, _| all.lan_received.unicast),
    of_vsi(0x3b_4000, 8, |all, _| all.lan_received.multicast),
    of_vsi(0x3b_6000, 8, |all, _| all.lan_received.broadcast),
    Name::Plain.row(0, BAR_SIZE as usize / 4),
]);

fn by_address(frames: &Counted) -> [u64; 3] {
    [frames.unicast, frames.multicast, frames.broadcast]
}

pub fn read_registers(parts: &mut Parts, offset: u64, into: &mut [u8]) {
    BAR0.read(offset, into, |name, index| match name {
        Name::Own(Own::EnableReceive) => parts.queue_status(Receive, index),
        Name::Own(Own::TransmitHead) => parts.lan.head(index),
        _ => parts.read(name, index),
    });
}

/// A queue with a bad context stays disabled.
fn set_receiving(parts: &mut Parts, queue: usize, on: bool, env: &mut Env) {
    match (parts.lan.is_enabled(Receive, queue), on) {
        (true, false) => parts.lan.stop(Receive, queue),
        (false, true) => {
            let word = |index| parts.plain(QRX_CONTEXT + index * CONTEXT_STRIDE + 4 * queue as u64);
            let bytes = Vec::from_iter(
                (0..RxQueueContext::SIZE as u64 / 4).map(word).flat_map(u32::to_le_bytes),
            );
            let started =
                parse(&bytes).and_then(|context| parts.lan.start_receive(queue, context, env));
            started.unwrap_or_else(|refusal| Receive.report(refusal, queue, env));
        }
        _ => {}
    }
}

impl E810 {
    pub(super) fn write_registers(
        &mut self,
        parts: &mut Parts,
        offset: u64,
        bytes: &[u8],
        env: &mut Env,
    ) {
        BAR0.write(offset, bytes, |name, index, word| match name {
            Name::Own(Own::FunctionReset) if word.value & 1 != 0 => {
                self.reset(parts, Reset::Function, env)
            }
            Name::Own(Own::CoreReset) if let Some(kind) = Reset::of_core(word.value) => {
                self.reset(parts, kind, env)
            }
            Name::Own(Own::EnableReceive) => {
                set_receiving(parts, index, word.value & QUEUE_REQUESTED != 0, env)
            }
            _ => parts.write(name, index, word, env),
        });
    }
}
