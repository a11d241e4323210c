//! The RDMA function: gives each part its turn, and lends it the others that it needs.

mod dispatch;

use super::Firmware;
use super::abi::Index;
use super::abi::window::{EVENT_CONTROL, INDEX, REPLY_CONTROL};
use super::abi::work::Doorbell;
use super::capacity::Capacity;
use super::commands::{Commands, Lifecycle};
use super::completions::Cqs;
use super::doorbells::Doorbells;
use super::ledger::Ledger;
use super::listeners::Listeners;
use super::memory::Memory;
use super::numbers::{Numbers, Side};
use super::outbox::Outbox;
use super::qps::Qps;
use super::ram::{Ram, touches};
use super::registers::Registers;
use super::rnic::Rnic;
use card::{
    Checked, Cm, CmEvent, ConnId, Env, Fields, Layout, NodeState, Point, QpId, Refusal, Settings,
    Time, Transport,
};
use std::ops::Range;

/// Doorbells served in one step, and work requests after which no further doorbell is.
const SLICE: usize = 256;

/// Whether a step has done all that it could.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    WorkLeft,
}

/// Whether the driver has gone, so that the whole card must stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stopped {
    No,
    Yes,
}

pub struct Rdma {
    pub cm: Cm,
    commands: Commands,
    doorbells: Doorbells,
    outbox: Outbox,
    numbers: Numbers,
    rnic: Rnic,
    memory: Memory,
    listeners: Listeners,
    qps: Qps,
    cqs: Cqs,
    /// What the last driver had not given back when it unloaded.
    left_behind: Ledger,
}

impl Rdma {
    pub fn new(settings: &Settings) -> Rdma {
        let firmware = if settings.firmware == 0 { Firmware::Fixed } else { Firmware::Of2006 };
        let capacity = Capacity::new(settings);
        Rdma {
            cm: settings.cm(),
            commands: Commands::default(),
            doorbells: Doorbells::default(),
            outbox: Outbox::default(),
            numbers: Numbers::default(),
            rnic: Rnic::new(firmware, capacity),
            memory: Memory::new(capacity),
            listeners: Listeners::new(capacity),
            qps: Qps::new(firmware, capacity),
            cqs: Cqs::new(capacity),
            left_behind: Ledger::default(),
        }
    }

    /// The driver has written the index of queue 0.
    pub fn producer_written(&mut self, ram: &mut Ram, env: &mut Env) -> Stopped {
        match self.commands.producer_written(ram, env) {
            None => return Stopped::No,
            Some(Lifecycle::Load { was_running }) => {
                self.left_behind = Ledger::default();
                if !was_running {
                    return Stopped::No;
                }
            }
            Some(Lifecycle::Unload { served_all }) => {
                if served_all {
                    self.report_leaks(env);
                }
                self.left_behind = self.ledger();
            }
        }
        self.stop(ram, env);
        Stopped::Yes
    }

    /// The driver may have consumed replies, events or completions, or armed a CQ.
    pub fn ram_written(&mut self, written: &Range<u64>, ram: &Ram, env: &mut Env) {
        for (name, control, queue) in [
            ("reply queue", REPLY_CONTROL, &mut self.outbox.replies),
            ("event queue", EVENT_CONTROL, &mut self.outbox.events),
        ] {
            if !touches(written, control + INDEX, Index::SIZE) {
                continue;
            }
            match queue.consume_to(ram.get::<Index>(control + INDEX).value) {
                Ok(taken) if control == REPLY_CONTROL => {
                    (0..taken).for_each(|_| _ = self.commands.waits.end())
                }
                Ok(_) => {}
                Err(refusal) => refusal.report(name, env),
            }
        }
        self.cqs.ram_written(written, ram, env);
    }

    pub fn ring(&mut self, doorbell: u32, env: &mut Env) {
        self.doorbells.ring(doorbell, &self.numbers, &mut self.qps, &self.outbox, env);
    }

    pub fn poll(&mut self, ram: &mut Ram, registers: &mut Registers, env: &mut Env) -> Progress {
        // Doorbells come first: a receive must be in place for the accept that follows it.
        let mut progress = self.serve_work_queues(ram, env);
        if progress == Progress::Done {
            progress = self.serve_commands(ram, env);
        }
        self.cm.poll(env);
        self.translate_events(env);
        self.listeners.offer_requests(&self.cm, &mut self.outbox, env.now);
        self.cqs.write(ram, &mut self.numbers, &mut self.outbox, env);
        let was_full = !self.outbox.has_room();
        self.outbox.deliver(registers, env);
        if was_full && self.outbox.has_room() { Progress::WorkLeft } else { progress }
    }

    fn serve_work_queues(&mut self, ram: &Ram, env: &mut Env) -> Progress {
        while let Some((id, side)) = self.qps.next_released() {
            self.post(id, side, env);
        }
        let mut done = 0;
        while done < SLICE {
            let Some(doorbell) = self.doorbells.next(env) else {
                return if self.doorbells.has_work() { Progress::WorkLeft } else { Progress::Done };
            };
            match self.serve_doorbell(doorbell, ram, env) {
                Ok(requests) => done += requests.max(1),
                Err(refusal) => {
                    refusal.report("doorbell", env);
                    done += 1;
                }
            }
        }
        Progress::WorkLeft
    }

    /// Returns how many requests the doorbell has announced.
    fn serve_doorbell(&mut self, doorbell: Doorbell, ram: &Ram, env: &mut Env) -> Checked<usize> {
        // The QP may have been destroyed while a fault held its doorbell.
        let Some((id, side)) = self.numbers.work_queue(doorbell.mq_index) else { return Ok(0) };
        let Some(qp) = self.qps.get_mut(id) else { return Ok(0) };
        let conn = qp.connection.conn;
        let requests = qp.queue(side).fetch(doorbell.count, conn, ram, self.cm.engine.verbs())?;
        self.post(id, side, env);
        Ok(requests)
    }

    fn post(&mut self, id: QpId, side: Side, env: &mut Env) {
        self.qps.post(id, side, &mut self.cm.engine, env);
        // The driver goes on posting until it hears of the end, and after an orderly one.
        if self.qps.get(id).is_some_and(|qp| qp.connection.is_over()) {
            self.cm.flush(id);
            self.translate_events(env);
        }
    }

    fn serve_commands(&mut self, ram: &mut Ram, env: &mut Env) -> Progress {
        let mut progress = Progress::Done;
        self.commands.fetch(ram, &self.qps, &mut self.outbox, env);
        while self.outbox.has_room()
            && let Some(verb) = self.commands.next(env)
        {
            self.execute(verb, ram, env);
            self.translate_events(env);
            if self.commands.has_unfetched() {
                progress = Progress::WorkLeft;
            }
        }
        progress
    }

    /// Hands each event of the connection manager to the part that it is about.
    fn translate_events(&mut self, env: &mut Env) {
        while let Some(event) = self.cm.next_event() {
            match event {
                CmEvent::Completion(completion) => self.qps.complete(completion, &mut self.cqs),
                CmEvent::Connected { qp, result, .. } => {
                    if let Some(qp) = self.qps.get_mut(qp) {
                        qp.connection.connect_ended(result, &mut self.cm, &mut self.outbox, env);
                    }
                }
                CmEvent::Closed { qp, reason, .. } => {
                    if let Some(qp) = self.qps.get_mut(qp) {
                        qp.connection.closed(reason, &mut self.outbox);
                    }
                }
                CmEvent::ProtocolError { qp, .. } | CmEvent::Terminated { qp, .. } => {
                    if let Some(qp) = self.qps.get_mut(qp) {
                        qp.connection.terminated(&mut self.outbox);
                    }
                }
                CmEvent::Request { conn, listener, flow, private_data } => {
                    self.listeners.requested(listener, conn, flow, private_data, &mut self.cm, env)
                }
                _ => {}
            }
        }
    }

    pub fn driver_time_out(&self) -> Option<Time> {
        self.commands.time_out()
    }

    pub fn retry_held(&mut self) {
        self.cm.engine.retry_held();
        self.cqs.table.retry_held();
        self.qps.retry_held();
    }

    pub fn raise(&mut self, point: &Point, fields: &Fields, conn: Option<ConnId>) {
        let Rdma { qps, cqs, listeners, outbox, .. } = self;
        super::raise::raise(point, fields, conn, qps, cqs, listeners, outbox);
    }

    fn report_leaks(&self, env: &mut Env) {
        let left = [
            (self.qps.count(), "QPs"),
            (self.cqs.table.all_live().count(), "CQs"),
            (self.memory.count(), "regions"),
            (self.listeners.count(), "listeners"),
        ];
        Refusal::report_leaks(&left, env);
    }

    /// Drops everything that a driver has set up. No DMA follows.
    fn stop(&mut self, ram: &mut Ram, env: &mut Env) {
        self.cm.shut_down(env);
        let engine = &mut self.cm.engine;
        self.qps.clear(&mut self.cqs, ram, &mut self.numbers, engine);
        self.cqs.clear(ram, &mut self.numbers);
        self.memory.clear(&mut engine.verbs().regions);
        self.listeners.clear(&mut self.numbers);
        self.rnic.clear(engine);
        self.doorbells = Doorbells::default();
        self.outbox = Outbox::default();
    }

    fn ledger(&self) -> Ledger {
        let mut ledger = self.left_behind.clone();
        self.qps.list(&mut ledger);
        self.cqs.list(&mut ledger);
        self.memory.list(&mut ledger);
        self.listeners.list(&self.cm, &mut ledger);
        ledger
    }

    pub fn state(&self, now: Time) -> NodeState {
        let mut state = self.cm.state(now);
        self.cqs.table.describe(&mut state);
        state.owed.splice(..0, self.qps.owed());
        state.owed.extend(self.commands.owed());
        state.owed.extend(self.outbox.owed());
        state.owed.extend(self.doorbells.owed());
        state.owed.extend(self.cqs.table.owed());
        self.ledger().describe(&mut state);
        state
    }
}
