//! The Ammasso AMSO1100.
//!
//! The card owns ARP, TCP and the MPA negotiation, and has a plain Ethernet function beside them.
//! What the firmware does is inferred from Linux's `iw_c2`.

pub(crate) mod abi;
mod allocation;
mod answer;
mod capacity;
mod commands;
mod completions;
mod connection;
mod doorbells;
mod ethernet;
mod events;
mod listeners;
mod memory;
mod numbers;
mod outbox;
mod qps;
mod raise;
mod ram;
mod rdma;
mod registers;
mod ring;
mod rnic;
mod work_queue;

use crate::{Card, Fields, Linux, Model, Reads, Settings};
use abi::window::{self, BootBlock, EVENT_CONTROL, REPLY_CONTROL, REQUEST_CONTROL, WINDOW};
use abi::{Index, points};
use ethernet::Ethernet;
use firmware::cm::Offer;
use firmware::engine::Engine;
use firmware::gate::Point;
use firmware::layout::Layout;
use firmware::net::{Frame, Mac};
use firmware::snapshot::Snapshot;
use firmware::time::{Time, Timer};
use firmware::{ConnId, Env, Node};
use pci::{Bar, Function, Interrupt};
use ram::{Ram, touches};
use rdma::{Progress, Rdma, Stopped};
use registers::{Registers, Request};

const REGISTER_BAR: u8 = 0;
const RAM_BAR: u8 = 4;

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

/// The card, as the rest of the program knows it.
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
    limits: capacity::LIMITS,
    reads: Reads::Limit(&capacity::READS),
    features: &[],
    refusable: capacity::REFUSABLE,
    mpa: Some((Offer { revision: Some(1), crc: None, markers: None }, 1)),
    reports_death: false,
    advice: &[],
    linux: Linux {
        kernel: Some("iw_c2"),
        modules: &[("iw_c2", "INFINIBAND_AMSO1100")],
        source_folders: &[],
        include_folders: &[],
        netdev: "iw0",
        ethdev: "eth0",
        timeout_parameter: None,
        provider: Some(("amso", include_str!("provider.c"))),
        least_cpus: None,
    },
    build: |settings| Box::new(Amso::new(&settings)),
};

/// In the order of [`Model::firmwares`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Firmware {
    Fixed,
    Of2006,
}

struct Amso {
    registers: Registers,
    ram: Ram,
    ethernet: Ethernet,
    rdma: Rdma,
    crashed: bool,
    /// Something may be left for [`Node::poll`].
    has_work: bool,
}

/// What a driver finds in the card's RAM before it has said anything.
fn boot_block(rdma_enaddr: Mac) -> BootBlock {
    let mut enaddr = rdma_enaddr;
    enaddr.0[3] = 1;
    BootBlock {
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
    }
}

impl Amso {
    fn new(settings: &Settings) -> Amso {
        let mut ram = Ram::default();
        let ethernet = Ethernet::default();
        ram.put(WINDOW, boot_block(settings.config.mac));
        ethernet.publish_rx_position(&mut ram);
        Amso {
            registers: Registers::default(),
            ram,
            ethernet,
            rdma: Rdma::new(settings),
            crashed: false,
            has_work: false,
        }
    }

    fn write_ram(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        self.ram.write(offset, bytes);
        if self.crashed {
            return;
        }
        let written = offset..offset.saturating_add(bytes.len() as u64);
        if touches(&written, REQUEST_CONTROL + window::INDEX, Index::SIZE)
            && self.rdma.producer_written(&mut self.ram, env) == Stopped::Yes
        {
            self.registers.clear_hints();
            self.ethernet.stop(&mut self.registers.ethernet);
        }
        self.rdma.ram_written(&written, &self.ram, env);
        self.ethernet.ram_written(&written, &mut self.ram, &mut self.registers.ethernet);
    }
}

impl Node for Amso {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        if self.crashed {
            return;
        }
        // The Ethernet function has no filter, so it sees the broadcasts that the engine answers.
        self.rdma.cm.receive(frame, env);
        let rdma_mac = self.rdma.cm.engine.config().mac;
        if frame.addresses().is_some_and(|(to, _)| to != rdma_mac) {
            self.ethernet.receive(frame, &mut self.ram, &mut self.registers.ethernet, env);
        }
    }

    fn poll(&mut self, env: &mut Env) {
        if self.crashed {
            return;
        }
        let progress = self.rdma.poll(&mut self.ram, &mut self.registers, env);
        self.has_work = progress == Progress::WorkLeft;
        self.ethernet.transmit(&mut self.ram, &mut self.registers.ethernet, env);
    }

    fn deadline(&self) -> Option<Time> {
        if self.crashed {
            None
        } else if self.has_work {
            Some(Time::ZERO)
        } else {
            self.rdma.cm.deadline()
        }
    }

    fn retry_held(&mut self) {
        self.rdma.retry_held();
        self.has_work = true;
    }

    fn engine(&mut self) -> &mut Engine {
        &mut self.rdma.cm.engine
    }

    fn snapshot(&self, now: Time) -> Snapshot {
        let mut snapshot = self.rdma.snapshot(now);
        if self.crashed {
            snapshot.owed.insert(0, "the firmware is dead".into());
        }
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
            REGISTER_BAR => self.registers.write(offset, bytes, |request| match request {
                Request::Doorbell(value) => self.rdma.ring(value, env),
                Request::StartEthernet => self.ethernet.running = true,
            }),
            RAM_BAR => self.write_ram(offset, bytes, env),
            _ => {}
        }
    }

    fn driver_time_out(&self) -> Option<Time> {
        self.rdma.driver_time_out()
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
        self.rdma.raise(point, fields, conn);
    }
}
