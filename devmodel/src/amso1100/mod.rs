//! The Ammasso AMSO1100.
//!
//! The card owns ARP, TCP and the MPA negotiation, and has a plain Ethernet function beside them.
//! What the firmware does is inferred from Linux's `iw_c2`.

pub(crate) mod abi;
mod commands;
mod completions;
mod connections;
mod ethernet;
mod events;
mod listeners;
mod memory;
mod outbox;
mod qp;
mod ram;
mod registers;
mod ring;

use crate::refusal::report_leaks;
use crate::{Card, Fields, Linux, Model, Settings};
use abi::window::{self, BootBlock, EVENT_CONTROL, REPLY_CONTROL, REQUEST_CONTROL, WINDOW};
use abi::{CqId, Index, Mq, points};
use firmware::cm::{Cm, Offer};
use firmware::engine::Engine;
use firmware::gate::Point;
use firmware::layout::Layout;
use firmware::net::Frame;
use firmware::snapshot::Snapshot;
use firmware::time::{Time, Timer};
use firmware::{ConnId, Env, Map, Node, QpId};
use pci::{Bar, Function, Interrupt};
use qp::Side;
use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

const REGISTER_BAR: u8 = 0;
const RAM_BAR: u8 = 4;
/// The numbers of CQs, SQs and RQs. There are more than the card can have of those.
const QUEUE_INDICES: RangeInclusive<u32> = 3..=32767;

static FUNCTION: Function = Function {
    vendor: 0x18b8,
    device: 0xb001,
    class: 0x020000,
    revision: 0,
    bars: &[
        Bar { index: REGISTER_BAR, size: 16 << 10, wide: false },
        Bar { index: 2, size: 2 << 20, wide: false },
        Bar { index: RAM_BAR, size: window::RAM_SIZE, wide: false },
    ],
    express: false,
    intx: true,
    msi: false,
    msix: None,
    vpd: None,
};

pub static MODEL: Model = Model {
    name: "amso1100",
    about: "Ammasso AMSO1100, for iw_c2 in an old kernel such as Linux 3.10",
    function: &FUNCTION,
    points: points::all,
    bulk: &[
        "command.send",
        "command.send-inv",
        "command.send-se",
        "command.send-se-inv",
        "command.rdma-write",
        "command.rdma-read",
        "command.recv",
    ],
    routine: &[],
    timers: &Timer::ALL,
    firmwares: &[("fixed", &[]), ("2006", &[Timer::Connect, Timer::MpaRequest, Timer::MpaReply])],
    limits: &[],
    features: &[],
    refusable: &[],
    mpa: Some((Offer { revision: Some(1), crc: None, markers: None }, 1)),
    reports_death: false,
    is_advice: |_, _| false,
    linux: Linux {
        kernel: Some("iw_c2"),
        modules: &[("iw_c2", "INFINIBAND_AMSO1100")],
        source_folders: &[],
        include_folders: &[],
        netdev: "iw0",
        ethdev: "eth0",
        timeout_parameter: None,
        provider: Some(("amso", include_str!("provider.c"))),
    },
    build: |settings| Box::new(Amso::new(settings)),
};

/// In the order of [`Model::firmwares`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Firmware {
    Fixed,
    Of2006,
}

/// Whose a queue index is.
enum Owner {
    Cq,
    Qp(QpId, Side),
}

struct Amso {
    settings: Settings,
    firmware: Firmware,
    crashed: bool,
    /// Something may be left for [`Node::poll`].
    has_work: bool,
    registers: registers::Registers,
    ram: ram::Ram,
    ethernet: ethernet::Ethernet,
    cm: Cm,
    commands: commands::Commands,
    doorbells: qp::Doorbells,
    outbox: outbox::Outbox,
    memory: memory::Memory,
    listeners: listeners::Listeners,
    qps: Map<QpId, qp::Qp>,
    cqs: Map<CqId, completions::Cq>,
    cq_controls: Map<u64, CqId>,
    queues: Map<Mq, Owner>,
    last_queue: Mq,
    last_handle: u32,
    /// In words, the first few connects that the firmware of 2006 has left without a result.
    abandoned: Vec<String>,
    /// CQs and work queues with something to do, and those that wait for the gate.
    busy_cqs: BTreeSet<CqId>,
    held_cqs: BTreeSet<CqId>,
    busy_queues: BTreeSet<(QpId, Side)>,
    held_queues: BTreeSet<(QpId, Side)>,
}

/// Whether a write covers any of the `len` bytes at `at`.
fn touches(written: &Range<u64>, at: u64, len: usize) -> bool {
    written.start < at + len as u64 && at < written.end
}

impl Amso {
    fn new(settings: Settings) -> Amso {
        let mut card = Amso {
            settings: settings.clone(),
            firmware: if settings.firmware == 0 { Firmware::Fixed } else { Firmware::Of2006 },
            crashed: false,
            has_work: false,
            registers: Default::default(),
            ram: Default::default(),
            ethernet: Default::default(),
            cm: Cm::new(settings.config, settings.offer, settings.seed),
            commands: Default::default(),
            doorbells: Default::default(),
            outbox: Default::default(),
            memory: Default::default(),
            listeners: Default::default(),
            qps: Map::default(),
            cqs: Map::default(),
            cq_controls: Map::default(),
            queues: Map::default(),
            last_queue: Mq(*QUEUE_INDICES.end()),
            last_handle: 0,
            abandoned: Vec::new(),
            busy_cqs: BTreeSet::new(),
            held_cqs: BTreeSet::new(),
            busy_queues: BTreeSet::new(),
            held_queues: BTreeSet::new(),
        };
        card.write_boot_block();
        card
    }

    fn write_boot_block(&mut self) {
        let rdma_enaddr = self.settings.config.mac;
        let mut enaddr = rdma_enaddr;
        enaddr.0[3] = 1;
        let block = BootBlock {
            magic: window::MAGIC,
            version: window::VERSION,
            ivn: window::INTERFACE,
            pci_window_size: window::WINDOW_SIZE,
            q0_q_size: window::SLOTS,
            q0_msg_size: window::SLOT_SIZE,
            q0_pool_start: window::REQUEST_SLOTS - WINDOW,
            q0_shared: REQUEST_CONTROL - WINDOW,
            q1_q_size: window::SLOTS,
            q1_msg_size: window::SLOT_SIZE,
            q1_shared: REPLY_CONTROL - WINDOW,
            q2_q_size: window::SLOTS,
            q2_msg_size: window::SLOT_SIZE,
            q2_shared: EVENT_CONTROL - WINDOW,
            enaddr,
            rdma_enaddr,
        };
        self.ram.put(WINDOW, block);
        self.publish_rx_position();
    }

    /// Handles are not reused while the counter lasts, so that a stale one is noticed.
    fn new_handle(&mut self) -> u32 {
        loop {
            self.last_handle = self.last_handle.checked_add(1).unwrap_or(1);
            let handle = self.last_handle;
            if !self.qps.contains_key(&QpId(handle))
                && !self.cqs.contains_key(&CqId(handle))
                && !self.listeners.table.contains_key(&firmware::ListenerId(handle))
            {
                return handle;
            }
        }
    }

    /// Indices go round, so that a late hint or doorbell does not reach a newer queue.
    fn new_queue(&mut self, owner: Owner) -> Mq {
        loop {
            let next = Some(self.last_queue.0 + 1).filter(|next| QUEUE_INDICES.contains(next));
            self.last_queue = Mq(next.unwrap_or(*QUEUE_INDICES.start()));
            if !self.queues.contains_key(&self.last_queue) {
                self.queues.insert(self.last_queue, owner);
                return self.last_queue;
            }
        }
    }

    fn report_leaks(&self, env: &mut Env) {
        let left = [
            (self.qps.len(), "QPs"),
            (self.cqs.values().filter(|cq| cq.is_live()).count(), "CQs"),
            (self.memory.regions(), "regions"),
            (self.listeners.table.len(), "listeners"),
        ];
        report_leaks(&left, env.gate);
    }

    /// Drops everything that a driver has set up. No DMA follows.
    fn stop(&mut self, env: &mut Env) {
        self.cm.shut_down(env);
        while let Some((&id, _)) = self.qps.last() {
            self.drop_qp(id);
        }
        while let Some((&id, _)) = self.cqs.last() {
            self.drop_cq(id);
        }
        *self.cm.engine.regions() = Default::default();
        for address in std::mem::take(&mut self.commands.addresses) {
            self.cm.engine.remove_address(address);
        }
        self.abandoned.clear();
        (self.commands, self.doorbells, self.outbox, self.memory, self.listeners) =
            Default::default();
        (self.registers.rdma, self.registers.hints) = Default::default();
        self.stop_ethernet();
    }

    fn write_ram(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        self.ram.write(offset, bytes);
        if self.crashed {
            return;
        }
        let written = offset..offset.saturating_add(bytes.len() as u64);
        if touches(&written, REQUEST_CONTROL + window::INDEX, Index::SIZE) {
            self.producer_written(env);
        }
        let outbox::Outbox { replies, events, .. } = &mut self.outbox;
        for (name, control, queue) in
            [("reply queue", REPLY_CONTROL, replies), ("event queue", EVENT_CONTROL, events)]
        {
            let at = control + window::INDEX;
            if touches(&written, at, Index::SIZE)
                && let Err(refusal) = queue.consume_to(self.ram.get::<Index>(at).value)
            {
                refusal.report(name, env.gate);
            }
        }
        self.ethernet_written(&written);
        self.cq_control_written(&written, env);
    }
}

impl Node for Amso {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        if self.crashed {
            return;
        }
        // The Ethernet function has no filter, so it sees the broadcasts that the engine answers.
        self.cm.receive(frame, env);
        if frame.addresses().is_some_and(|(to, _)| to != self.settings.config.mac) {
            self.receive_ethernet(frame, env);
        }
    }

    fn poll(&mut self, env: &mut Env) {
        if self.crashed {
            return;
        }
        // Doorbells come first: a receive must be in place for the accept that follows it.
        self.has_work = !self.serve_work_queues(env);
        if !self.has_work {
            self.serve_commands(env);
        }
        self.cm.poll(env);
        self.translate_events(env);
        self.offer_requests();
        self.write_completions(env);
        let was_full = !self.outbox.has_room();
        self.outbox.deliver(&mut self.registers, env);
        self.has_work |= was_full && self.outbox.has_room();
        self.transmit_ethernet(env);
    }

    fn deadline(&self) -> Option<Time> {
        match self.cm.deadline() {
            _ if self.crashed => None,
            _ if self.has_work => Some(Time::ZERO),
            deadline => deadline,
        }
    }

    fn retry_held(&mut self) {
        self.cm.engine.retry_held();
        self.busy_cqs.append(&mut self.held_cqs);
        self.busy_queues.append(&mut self.held_queues);
        self.has_work = true;
    }

    fn engine(&mut self) -> &mut Engine {
        &mut self.cm.engine
    }

    fn snapshot(&self, now: Time) -> Snapshot {
        let mut snapshot = self.cm.snapshot(now);
        snapshot.cqs = self.cqs.iter().map(|(id, cq)| cq.describe(*id)).collect();
        let dead = self.crashed.then(|| "the firmware is dead".to_string());
        snapshot.owed.splice(..0, dead.into_iter().chain(self.abandoned.iter().cloned()));
        snapshot.owed.extend(self.commands.owed().chain(self.outbox.owed()));
        snapshot.owed.extend(self.doorbells.owed());
        snapshot.owed.extend(self.cqs.iter().filter_map(|(id, cq)| cq.owed(*id)));
        self.ethernet.frames.add_to(&mut snapshot);
        snapshot
    }
}

impl Card for Amso {
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]) {
        match bar {
            REGISTER_BAR => self.registers.read(offset, into),
            RAM_BAR => self.ram.read(offset, into),
            _ => into.fill(0),
        }
    }

    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env) {
        self.has_work = true;
        match bar {
            REGISTER_BAR => self.write_registers(offset, bytes, env),
            RAM_BAR => self.write_ram(offset, bytes, env),
            _ => {}
        }
    }

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        self.registers.next_level().map(Interrupt::Intx)
    }

    /// The card has no way to tell its driver.
    fn set_link(&mut self, _up: bool) {}

    fn crash(&mut self) {
        self.crashed = true;
    }

    fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        self.has_work = true;
        self.raise_event(point, fields, conn);
    }
}
