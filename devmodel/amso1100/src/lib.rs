//! The Ammasso AMSO1100.
//!
//! The card owns ARP, TCP and the MPA negotiation, and has a plain Ethernet function beside them.
//! It has no way to tell its driver of its link, or of its death.
//! What the firmware does is inferred from Linux's `iw_c2`.
#![forbid(unsafe_code)]

mod abi;
mod answer;
mod capacity;
mod commands;
mod completions;
mod connection;
mod doorbells;
mod ethernet;
mod events;
mod ledger;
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

use abi::window::{self, BootBlock, EVENT_CONTROL, REPLY_CONTROL, REQUEST_CONTROL, WINDOW};
use abi::{Index, points};
use card::{
    Bar, Card, ConnId, Env, Fields, Frame, Function, Interrupt, Layout, Linux, Mac, Model,
    NodeState, Point, Port, PortId, Settings, Time, Timer, Transport,
};
use ethernet::Ethernet;
use ram::{Ram, touches};
use rdma::{Progress, Rdma, Stopped};
use registers::{Registers, Request};

const REGISTER_BAR: u8 = 0;
const RAM_BAR: u8 = 4;

const BARS: &[Bar] = &[
    Bar { index: REGISTER_BAR, size: 16 << 10, wide: false },
    Bar { index: 2, size: 2 << 20, wide: false },
    Bar { index: RAM_BAR, size: window::RAM_SIZE, wide: false },
];
static FUNCTION: Function = Function::new(0x18b8, 0xb001, BARS).intx();

const LINUX: Linux = Linux::new(&[("iw_c2", "INFINIBAND_AMSO1100")], "amso")
    .provider_source(Some(include_str!("../provider.c")))
    .kernel(Some("iw_c2"));

const ABOUT: &str = "Ammasso AMSO1100, for iw_c2 in an old kernel such as Linux 3.10";

/// The card, as the rest of the program knows it.
pub static MODEL: Model = Model::new("amso1100", ABOUT, &FUNCTION, points::all, LINUX, Amso::build)
    .ports(&[Port { netdev: "iw0", ethdev: "eth0" }])
    .timers(&Timer::OF_IWARP)
    .firmwares(&[("fixed", &[]), ("2006", &[Timer::CONNECT, Timer::MPA_REQUEST, Timer::MPA_REPLY])])
    .formats(&[abi::formats::FORMATS])
    .limits(capacity::LIMITS)
    .reads_limit(Some(&capacity::READS))
    .mpa_revision(Some(1));

/// In the order of the model's firmwares.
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
    /// Something may be left for [`Card::poll`].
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
    fn build(settings: &Settings) -> Box<dyn Card> {
        let mut ram = Ram::default();
        let ethernet = Ethernet::default();
        ram.put(WINDOW, boot_block(settings.mac(PortId::FIRST)));
        ethernet.publish_rx_position(&mut ram);
        Box::new(Amso {
            registers: Registers::default(),
            ram,
            ethernet,
            rdma: Rdma::new(settings),
            has_work: false,
        })
    }

    fn write_ram(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        self.ram.write(offset, bytes);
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

impl Card for Amso {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        // The Ethernet function has no filter, so it sees the broadcasts that the engine answers.
        self.rdma.cm.receive(frame, env);
        let rdma_mac = self.rdma.cm.engine.mac();
        if frame.addresses().is_some_and(|(to, _)| to != rdma_mac) {
            self.ethernet.receive(frame, &mut self.ram, &mut self.registers.ethernet, env);
        }
    }

    fn poll(&mut self, env: &mut Env) {
        let progress = self.rdma.poll(&mut self.ram, &mut self.registers, env);
        self.has_work = progress == Progress::WorkLeft;
        self.ethernet.transmit(&mut self.ram, &mut self.registers.ethernet, env);
    }

    fn deadline(&mut self) -> Option<Time> {
        if self.has_work { Some(Time::ZERO) } else { self.rdma.cm.deadline() }
    }

    fn retry_held(&mut self) {
        self.rdma.retry_held();
        self.has_work = true;
    }

    fn transport(&mut self) -> &mut dyn Transport {
        &mut self.rdma.cm.engine
    }

    fn state(&mut self, now: Time) -> NodeState {
        let mut state = self.rdma.state(now);
        self.ethernet.frames.describe(&mut state);
        state
    }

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

    fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        self.has_work = true;
        self.rdma.raise(point, fields, conn);
    }
}
