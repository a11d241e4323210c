//! The Intel X722, with one port.
//!
//! `i40e` drives its admin queue and LAN queues, and `irdma` its protocol engine, which has a crate of its own. The driver is a
//! connection's TCP until the MPA exchange has ended, and then hands it to the card. What the
//! firmware does is inferred from those drivers.
#![forbid(unsafe_code)]

pub mod abi;
mod admin;
mod interrupts;
mod lan;
mod model;
mod registers;
mod statistics;

use abi::register::cause;
use abi::{REGISTER_BAR, points, rdma};
use admin::{Admin, Firmware};
use card::{
    Card, ConnId, Env, Fields, Frame, Interrupt, Map, NodeState, OwnReset, Point, PortId, Settings,
    Time, Transport,
};
use interrupts::{Interrupts, Source};
use irdma::Rdma;
use lan::Lan;
use statistics::Statistics;
use std::time::Duration;

pub use model::MODEL;

/// How long the core is in reset. The driver looks every 100 ms.
const CORE_RESET: Duration = Duration::from_millis(300);

/// The resets that a driver asks for through registers, numbered as `GLGEN_RSTAT` has the last two.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reset {
    Function = 0,
    Core = 1,
    Global = 2,
}

struct X722 {
    rdma: Rdma,
    lan: Lan,
    admin: Admin,
    firmware: Firmware,
    interrupts: Interrupts,
    statistics: Statistics,
    /// The registers that do nothing, by their index.
    plain: Map<usize, u32>,
    /// The protocol engine's firmware is dead, until the core is reset.
    crashed: bool,
    /// The last reset of more than the function, and when it ends if it has not yet.
    last_reset: Reset,
    reset_ends: Option<Time>,
    /// A reset that the slot has not heard of.
    untold_reset: Option<OwnReset>,
}

impl X722 {
    fn build(settings: &Settings) -> Box<dyn Card> {
        Box::new(X722 {
            rdma: Rdma::new(settings),
            lan: Lan::default(),
            admin: Admin::default(),
            firmware: Firmware::new(settings.mac(PortId::FIRST)),
            interrupts: Interrupts::default(),
            statistics: Statistics::default(),
            plain: Map::default(),
            crashed: false,
            last_reset: Reset::Function,
            reset_ends: None,
            untold_reset: None,
        })
    }

    /// All DMA ends at once, and no peer is told.
    fn reset(&mut self, kind: Reset, env: &mut Env) {
        let name = ["function", "core", "global"][kind as usize];
        env.note(format_args!("{name} reset"));
        self.rdma.reset(env);
        self.lan = Lan::default();
        self.firmware.reset();
        self.plain.clear();
        self.untold_reset = Some(OwnReset { revives: kind != Reset::Function });
        if kind == Reset::Function {
            self.admin = Admin::default();
            self.interrupts = Interrupts::default();
            if self.crashed {
                self.interrupts.raise(cause::CRITICAL_ERROR);
            }
        } else {
            self.admin = self.admin.after_core_reset();
            self.interrupts = self.interrupts.after_core_reset();
            self.crashed = false;
            self.last_reset = kind;
            self.reset_ends = Some(env.now + CORE_RESET);
        }
    }
}

impl Card for X722 {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        self.statistics.port_received.count_on_cable(frame);
        if !self.rdma.receive(frame, env) {
            self.lan.receive(frame, self.firmware.strips_tags, &mut self.statistics);
        }
        self.statistics.count_sent(env.sent());
    }

    fn poll(&mut self, env: &mut Env) {
        self.reset_ends.take_if(|end| *end <= env.now);
        self.admin.serve(&mut self.firmware, &mut self.interrupts, env);
        self.lan.serve(&mut self.interrupts, &mut self.statistics, env);
        if !self.crashed {
            self.rdma.poll(env);
        }
        self.interrupts.deliver_errors(env);
        self.statistics.count_sent(env.sent());
    }

    fn deadline(&mut self) -> Option<Time> {
        if self.admin.has_work() || self.lan.has_work() {
            return Some(Time::ZERO);
        }
        let engine = if self.crashed { None } else { self.rdma.deadline() };
        Time::earliest(engine, self.reset_ends)
    }

    fn retry_held(&mut self) {
        self.rdma.retry_held();
        self.lan.retry_held();
    }

    fn transport(&mut self) -> &mut dyn Transport {
        &mut self.rdma.engine
    }

    fn state(&mut self, now: Time) -> NodeState {
        let mut state = self.rdma.state(now);
        self.statistics.frames.describe(&mut state);
        state
    }

    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]) {
        match bar {
            REGISTER_BAR if rdma::has(offset) => self.rdma.read(&rdma::TABLE, offset, into),
            REGISTER_BAR => self.read_registers(offset, into),
            _ => into.fill(0),
        }
    }

    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env) {
        match bar {
            REGISTER_BAR if !rdma::has(offset) => self.write_registers(offset, bytes, env),
            REGISTER_BAR if !self.crashed => self.rdma.write(&rdma::TABLE, offset, bytes, env),
            _ => {}
        }
    }

    fn take_reset(&mut self) -> Option<OwnReset> {
        self.untold_reset.take()
    }

    fn driver_time_out(&self) -> Option<Time> {
        self.rdma.driver_time_out()
    }

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        while let Some(signal) = self.rdma.next_signal() {
            self.interrupts.signal(Source::Engine(signal));
        }
        self.interrupts.next().map(Interrupt::Msix)
    }

    fn set_link(&mut self, _: PortId, up: bool) {
        self.firmware.cable_pulled = !up;
        self.admin.announce_link(&self.firmware, &[]);
    }

    fn crash(&mut self) {
        self.crashed = true;
        self.interrupts.report(cause::CRITICAL_ERROR);
    }

    fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        if std::ptr::eq(point, &points::LINK_STATUS) {
            self.admin.announce_link(&self.firmware, fields);
        } else if std::ptr::eq(point, &points::CARD_ERROR) {
            self.interrupts.report(match fields {
                [(_, cause)] => *cause as u8,
                _ => cause::HMC_ERROR,
            });
        } else if std::ptr::eq(point, &points::LAN_RX) {
            // It is as short as a frame can be, and all zeros.
            self.lan.receive(&Frame::from(Vec::new()), false, &mut self.statistics);
        } else {
            self.rdma.raise(point, fields, conn);
        }
    }
}
