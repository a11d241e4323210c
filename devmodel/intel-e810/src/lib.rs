//! The Intel E810, with one port.
//!
//! `ice` drives its admin queue and LAN queues, and `irdma` its protocol engine. It shares most of both with the
//! X722, in the crates `intel_lan` and `irdma`. What the firmware does is inferred from those drivers.
#![forbid(unsafe_code)]

pub mod abi;
mod admin;
mod model;
mod package;
mod registers;

use abi::{points, rdma};
use admin::Firmware;
use card::{Card, Checked, Env, Exchange, Fields, Point, PortId, Raw, RegisterTable, Settings};
use intel_lan::{Chip, Device, Family, Lan, Link, Parts, Reset};
use irdma::RdmaRegister;

pub use model::MODEL;

struct E810 {
    firmware: Firmware,
}

impl E810 {
    fn build(settings: &Settings) -> Box<dyn Card> {
        let chip = E810 { firmware: Firmware::new(settings.mac(PortId::FIRST)) };
        Box::new(Device { chip, parts: Parts::new(Family::Ice, settings) })
    }

    fn reset(&mut self, parts: &mut Parts, kind: Reset, env: &mut Env) {
        parts.reset(kind, env);
        self.firmware.reset(kind == Reset::Function);
    }
}

impl Chip for E810 {
    const LINK_STATUS: &'static Point = &points::LINK_STATUS;
    const RDMA: RegisterTable<RdmaRegister> = rdma::TABLE;

    fn commands() -> &'static [Exchange] {
        points::ADMIN
    }

    fn is_rdma(offset: u64) -> bool {
        rdma::has(offset)
    }

    fn read(&mut self, parts: &mut Parts, offset: u64, into: &mut [u8]) {
        registers::read_registers(parts, offset, into);
    }

    fn write(&mut self, parts: &mut Parts, offset: u64, bytes: &[u8], env: &mut Env) {
        self.write_registers(parts, offset, bytes, env);
    }

    fn execute(
        &mut self,
        opcode: u16,
        descriptor: &mut [u8],
        buffer: &mut [u8],
        lan: &mut Lan,
        env: &mut Env,
    ) -> Checked<u16> {
        self.firmware.execute(opcode, descriptor, buffer, lan, env)
    }

    fn link(&mut self) -> &mut Link {
        &mut self.firmware.link
    }

    fn link_event(&self, fields: &Fields) -> Option<Raw> {
        self.firmware.link_event(fields)
    }
}
