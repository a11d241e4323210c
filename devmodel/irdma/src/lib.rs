//! The protocol engine: the RDMA half of Intel's cards, which `irdma` drives.
//! The card around it has the Ethernet function, the interrupts and the places of the registers.
//!
//! On iWARP the driver is its own TCP until the MPA exchange ends, and then hands the connection over.
//! From there on the card owns TCP and the RDMA stream, and the driver decides how they end.
//! On RoCEv2 the card has no part in how connections begin and end: the driver only moves its QPs.
#![forbid(unsafe_code)]

pub mod abi;
pub mod advice;
mod aeq;
mod capacity;
mod commands;
mod control;
mod cqs;
mod hmc;
mod ledger;
mod memory;
mod qps;
mod registers;
mod ring;
mod transports;

pub use abi::Generation;
pub use abi::points::all as points;
pub use capacity::LIMITS;
pub use registers::RdmaRegister;

use abi::events::{Aeqe, Notification};
use abi::points::{AE, CEQ};
use aeq::Aeq;
use capacity::Capacity;
use card::{ConnId, Env, Fields, Frame, Layout, NodeState, Point, Raw, Settings, Time, Transport};
use control::Control;
use cqs::Cqs;
use hmc::Hmc;
use ledger::Ledger;
use memory::Memory;
use qps::Qps;
use transports::Transports;

/// Control commands served in one step.
const SLICE: usize = 64;

/// An event queue that has a new entry, for which the card is to interrupt.
#[derive(Clone, Copy)]
pub enum Signal {
    Ceq(u32),
    Aeq,
}

/// All that the RDMA driver makes on the card.
pub struct Rdma {
    transports: Transports,
    capacity: Capacity,
    control: Control,
    hmc: Hmc,
    memory: Memory,
    cqs: Cqs,
    aeq: Aeq,
    qps: Qps,
    /// It outlasts the control QP, so that an audit finds what the driver has left.
    ledger: Ledger,
    /// The card has reported an error for which its driver resets it, and frees nothing first.
    pub awaits_reset: bool,
}

impl Rdma {
    /// As it is at power-on.
    pub fn new(generation: Generation, settings: &Settings) -> Rdma {
        let capacity = Capacity::new(generation, settings);

        Rdma {
            transports: Transports::new(settings),
            capacity,
            control: Control::default(),
            hmc: Hmc::new(capacity),
            memory: Memory::new(capacity),
            cqs: Cqs::default(),
            aeq: Aeq::default(),
            qps: Qps::new(generation),
            ledger: Ledger::default(),
            awaits_reset: false,
        }
    }

    /// A function or core reset. It frees all that a running driver has, and tells no peer.
    pub fn reset(&mut self, env: &mut Env) {
        if self.control.exists() {
            self.ledger = Ledger::default();
        }
        self.awaits_reset = false;
        self.drop_all(env);
    }

    fn drop_all(&mut self, env: &mut Env) {
        self.transports.reset(env);
        self.control = Control::default();
        self.hmc = Hmc::new(self.capacity);
        self.memory = Memory::new(self.capacity);
        self.cqs = Cqs::default();
        self.aeq = Aeq::default();
        self.qps = Qps::new(self.capacity.generation);
    }

    /// Takes a frame, and says whether it was for a connection or for the driver's TCP.
    pub fn receive(&mut self, frame: &Frame, env: &mut Env) -> bool {
        self.transport().receive(frame, env)
    }

    /// The one that the driver has chosen.
    pub fn transport(&mut self) -> &mut dyn Transport {
        self.transports.chosen_mut()
    }

    /// Does what is due, or a slice of it.
    pub fn poll(&mut self, env: &mut Env) {
        // What was posted or has completed must not be overtaken by a teardown, so commands go last.
        self.qps.serve(&self.memory, &self.hmc, &mut self.cqs, &mut self.transports, env);
        self.transports.poll(env);
        self.deliver(env);
        for _ in 0..SLICE {
            let conn_of = |opcode, bytes: &[u8]| self.qps.conn_of(commands::qp_of(opcode, bytes)?);
            let Some(command) = self.control.next(self.capacity.generation, conn_of, env) else {
                break;
            };
            self.serve(&command, env);
            self.deliver(env);
        }
    }

    /// Tells the driver all that has happened, as far as the gate lets it.
    fn deliver(&mut self, env: &mut Env) {
        let Rdma { transports: Transports { engine, roce, .. }, control, cqs, aeq, qps, .. } = self;
        while let Some((conn, frame)) = engine.next_for_driver() {
            qps.give_to_driver(&frame, conn, cqs, engine, env);
        }
        while let Some(event) = engine.next_event() {
            qps.translate(event, cqs, aeq, engine, env);
        }
        qps.give_partials(cqs, engine, env);
        while let Some(event) = roce.next_event() {
            qps.translate_roce(event, cqs, aeq);
        }
        if let Some(reply) = cqs.write(aeq, env) {
            control.answer(reply);
        }
        if let Some(reply) = control.next_reply(env) {
            cqs.write_reply(&reply.bytes, env);
        }
        cqs.write_notifications(env);
        aeq.write(env);
    }

    /// When there is work next.
    pub fn deadline(&self) -> Option<Time> {
        if self.qps.has_work() || self.control.has_work() || self.cqs.has_work() {
            return Some(Time::ZERO);
        }
        self.transports.chosen().deadline()
    }

    /// When the driver gives up on the control QP.
    pub fn driver_time_out(&self) -> Option<Time> {
        self.control.time_out()
    }

    /// The gate has opened or released a message.
    pub fn retry_held(&mut self) {
        self.transport().retry_held();
        self.cqs.retry_held();
        self.qps.retry_held();
    }

    /// An event queue that has a new entry.
    pub fn next_signal(&mut self) -> Option<Signal> {
        let ceq = self.cqs.signals.pop_first().map(Signal::Ceq);
        ceq.or_else(|| std::mem::take(&mut self.aeq.signals).then_some(Signal::Aeq))
    }

    /// Its state, for people to look at.
    pub fn state(&self, now: Time) -> NodeState {
        let mut state = self.transports.chosen().state(now);
        state.owed.extend(self.control.owed().into_iter().chain(self.aeq.owed()));
        self.qps.describe(&self.transports.engine, &mut state);
        self.cqs.describe(&mut state);
        self.ledger.describe(&mut state);
        state
    }

    /// Sends the driver an event that nothing caused. It is about the QP on `conn`, unless `fields` say otherwise.
    pub fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        let qp = conn.and_then(|conn| self.qps.on(conn));
        let with_fields = |bytes| {
            let mut event = Raw::new(point, bytes).on(conn);
            event.set_fields(fields);
            event
        };
        if std::ptr::eq(point, &AE) {
            self.aeq.post_raw(with_fields(qp.map_or(Aeqe::zero(), |qp| qp.event(0)).to_vec()));
        } else if std::ptr::eq(point, &CEQ) {
            let cq = qp.map(|qp| qp.receive_cq).unwrap_or_default();
            self.cqs.raise(with_fields(Notification { cq }.to_vec()));
        }
    }
}
