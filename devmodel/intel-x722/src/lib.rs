//! The Intel X722, with one port.
//!
//! `i40e` drives its admin queue and LAN queues, and `irdma` its protocol engine, which has a crate of its own. The driver is a
//! connection's TCP until the MPA exchange has ended, and then hands it to the card. What the
//! firmware does is inferred from those drivers.
#![forbid(unsafe_code)]

pub mod abi;
mod admin;
mod contexts;
mod model;
mod registers;

use abi::{points, rdma};
use admin::Firmware;
use card::{Card, Checked, Env, Exchange, Fields, Point, PortId, Raw, RegisterTable, Settings};
use contexts::Contexts;
use intel_lan::{Chip, Device, Family, Lan, Link, Parts, Reset};
use irdma::RdmaRegister;

pub use model::MODEL;

struct X722 {
    firmware: Firmware,
    contexts: Contexts,
}

impl X722 {
    fn build(settings: &Settings) -> Box<dyn Card> {
        let chip = X722 {
            firmware: Firmware::new(settings.mac(PortId::FIRST)),
            contexts: Contexts::default(),
        };
        Box::new(Device { chip, parts: Parts::new(Family::I40e, settings) })
    }

    fn reset(&mut self, parts: &mut Parts, kind: Reset, env: &mut Env) {
        parts.reset(kind, env);
        self.firmware.reset();
        self.contexts = Contexts::default();
    }
}

impl Chip for X722 {
    const LINK_STATUS: &'static Point = &points::LINK_STATUS;
    const RDMA: RegisterTable<RdmaRegister> = rdma::TABLE;

    fn commands() -> &'static [Exchange] {
        points::ADMIN
    }

    fn is_rdma(offset: u64) -> bool {
        rdma::has(offset)
    }

    fn read(&mut self, parts: &mut Parts, offset: u64, into: &mut [u8]) {
        self.read_registers(parts, offset, into);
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
        _: &mut Env,
    ) -> Checked<u16> {
        self.firmware.execute(opcode, descriptor, buffer, lan)
    }

    fn link(&mut self) -> &mut Link {
        &mut self.firmware.link
    }

    fn link_event(&self, fields: &Fields) -> Option<Raw> {
        self.firmware.link_event(fields)
    }
}
