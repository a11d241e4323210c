//! All of a card but its admin commands and the places of its registers.

use crate::abi::points::{CARD_ERROR, LAN_RX};
use crate::abi::register::{QUEUE_ENABLED, QUEUE_REQUESTED, cause};
use crate::{Admin, Direction, Family, Interrupts, Lan, Source, Statistics};
use card::{
    ConnId, Env, Fields, Frame, Interrupt, Map, NodeState, OwnReset, Point, Settings, Time,
};
use irdma::{Generation, Rdma};
use std::time::Duration;

/// How long the core is in reset. The drivers look every 100 ms.
const CORE_RESET: Duration = Duration::from_millis(300);

/// The resets that a driver asks for through registers, numbered as `GLGEN_RSTAT` has the last two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Function = 0,
    Core = 1,
    Global = 2,
}

impl Reset {
    /// The one that a write to `GLGEN_RTRIG` asks for.
    pub fn of_core(value: u32) -> Option<Reset> {
        [(2, Reset::Global), (1, Reset::Core)]
            .into_iter()
            .find(|(bit, _)| value & bit != 0)
            .map(|entry| entry.1)
    }
}

/// The parts of a PCI function.
pub struct Parts {
    family: Family,
    pub rdma: Rdma,
    pub lan: Lan,
    pub admin: Admin,
    pub interrupts: Interrupts,
    pub(crate) statistics: Statistics,
    /// The registers that do nothing, by their index.
    pub(crate) plain: Map<usize, u32>,
    /// The protocol engine's firmware is dead.
    pub crashed: bool,
    /// The last reset of more than the function, and when it ends if it has not yet.
    pub(crate) last_reset: Reset,
    pub(crate) reset_ends: Option<Time>,
    /// A reset that the slot has not heard of.
    pub untold_reset: Option<OwnReset>,
}

impl Parts {
    pub fn new(family: Family, settings: &Settings) -> Parts {
        let generation =
            if family == Family::I40e { Generation::First } else { Generation::Second };
        Parts {
            family,
            rdma: Rdma::new(generation, settings),
            lan: Lan::new(family),
            admin: Admin::default(),
            interrupts: Interrupts::new(family),
            statistics: Statistics::default(),
            plain: Map::default(),
            crashed: false,
            last_reset: Reset::Function,
            reset_ends: None,
            untold_reset: None,
        }
    }

    /// All DMA ends at once, and no peer is told.
    pub fn reset(&mut self, kind: Reset, env: &mut Env) {
        let name = ["function", "core", "global"][kind as usize];
        env.note(format_args!("{name} reset"));
        self.rdma.reset(env);
        self.lan = Lan::new(self.family);
        self.plain.clear();
        // `i40e` goes on to reset the core if the firmware is still dead. `ice` would reset the function for ever.
        let revives = kind != Reset::Function || self.family == Family::Ice;
        self.untold_reset = Some(OwnReset { revives });
        self.crashed &= !revives;
        if kind == Reset::Function {
            self.admin = Admin::default();
            self.interrupts = Interrupts::new(self.family);
            if self.crashed {
                self.interrupts.raise(cause::CRITICAL_ERROR);
            }
        } else {
            self.admin = self.admin.after_core_reset();
            self.interrupts = self.interrupts.after_core_reset();
            self.last_reset = kind;
            self.reset_ends = Some(env.now + CORE_RESET);
        }
    }

    pub fn receive(&mut self, frame: &Frame, env: &mut Env) {
        self.statistics.port_received.count_on_cable(frame);
        if !self.rdma.receive(frame, env) && !self.lan.loops_back {
            self.lan.receive(frame, &mut self.statistics);
        }
        self.statistics.count_sent(env.sent());
    }

    /// Does what is due, once the admin queue has been served.
    pub fn poll(&mut self, env: &mut Env) {
        self.reset_ends.take_if(|end| *end <= env.now);
        self.lan.serve(&mut self.interrupts, &mut self.statistics, env);
        if !self.crashed {
            self.rdma.poll(env);
        }
        self.interrupts.deliver_errors(env);
        self.statistics.count_sent(env.sent());
    }

    pub fn deadline(&self) -> Option<Time> {
        if self.admin.has_work() || self.lan.has_work() {
            return Some(Time::ZERO);
        }
        let engine = if self.crashed { None } else { self.rdma.deadline() };
        Time::earliest(engine, self.reset_ends)
    }

    pub fn retry_held(&mut self) {
        self.rdma.retry_held();
        self.lan.retry_held();
    }

    pub fn state(&self, now: Time) -> NodeState {
        let mut state = self.rdma.state(now);
        self.statistics.frames.describe(&mut state);
        state
    }

    pub fn next_interrupt(&mut self) -> Option<Interrupt> {
        while let Some(signal) = self.rdma.next_signal() {
            self.interrupts.signal(Source::Engine(signal));
        }
        self.interrupts.next_vector().map(Interrupt::Msix)
    }

    pub fn crash(&mut self) {
        self.crashed = true;
        self.interrupts.report(cause::CRITICAL_ERROR);
    }

    /// Sends the driver an event that nothing caused, other than one about the link.
    pub fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        if std::ptr::eq(point, &CARD_ERROR) {
            self.rdma.awaits_reset = true;
            self.interrupts.report(match fields {
                [(_, cause)] => *cause as u8,
                _ => cause::HMC_ERROR,
            });
        } else if std::ptr::eq(point, &LAN_RX) {
            // It is as short as a frame can be, and all zeros.
            self.lan.receive(&Frame::from(Vec::new()), &mut self.statistics);
        } else {
            self.rdma.raise(point, fields, conn);
        }
    }

    /// What the plain register at `offset` has.
    pub fn plain(&self, offset: u64) -> u32 {
        self.plain.get(&(offset as usize / 4)).copied().unwrap_or(0)
    }

    /// What the register reads with which a driver enables a queue.
    pub fn queue_status(&self, direction: Direction, queue: usize) -> u32 {
        if self.lan.is_enabled(direction, queue) { QUEUE_REQUESTED | QUEUE_ENABLED } else { 0 }
    }
}
