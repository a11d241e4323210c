//! The Chelsio T5 (T520-CR), with one port.
//!
//! The card owns TCP and the RDMA stream. Its driver owns ARP, routing and the MPA negotiation.
//! What the firmware does is inferred from that driver.

pub mod abi;
mod capacity;
mod doorbells;
mod flash;
mod interrupts;
mod mailbox;
mod offload;
mod port;
mod refusable;
mod registers;
mod rings;
mod statistics;

use crate::{Advice, Card, Fields, Linux, Model, Reads, Settings};
use abi::{cpl, limits, points};
use capacity::Capacity;
use doorbells::Doorbells;
use firmware::engine::Engine;
use firmware::gate::Point;
use firmware::net::{Frame, Mac};
use firmware::snapshot::Snapshot;
use firmware::time::{Time, Timer, earliest};
use firmware::{ConnId, Env, Node};
use mailbox::{Commands, Mailbox};
use offload::Offload;
use pci::{Bar, Function, Interrupt, InterruptMode, Msix, Vpd};
use port::Port;
use registers::Registers;
use rings::{Kind, Request, Rings, Turn};

/// Doorbells and requests served in one step.
const SLICE: usize = 64;
const REGISTER_BAR: u8 = 0;
const DOORBELL_BAR: u8 = 2;

static FUNCTION: Function = Function {
    vendor: 0x1425,
    device: 0x5401,
    class: 0x020000,
    revision: 0,
    bars: &[
        Bar { index: REGISTER_BAR, size: 512 << 10, wide: true },
        Bar { index: DOORBELL_BAR, size: 16 << 20, wide: true },
        Bar { index: 4, size: 8 << 10, wide: true },
    ],
    express: true,
    intx: true,
    msi: true,
    msix: Some(Msix { vectors: limits::VECTORS, bar: 4, pba_offset: 0x1000 }),
    vpd: Some(Vpd {
        name: "T520-CR",
        keywords: &[("PN", "RNICSIM-T5"), ("EC", "0"), ("SN", "0"), ("NA", "000000000000")],
        period: 0x400,
    }),
};

pub static MODEL: Model = Model {
    name: "chelsio-t5",
    about: "Chelsio T520-CR, for cxgb4 and iw_cxgb4 in stock kernels",
    function: &FUNCTION,
    points: points::all,
    bulk: &[
        "command.ri-send",
        "command.ri-recv",
        "command.ri-rdma-write",
        "command.ri-rdma-read",
        "command.ri-fr-nsmr",
        "command.ri-fr-nsmr-tpte",
        "command.ri-rdma-write-cmpl",
        "command.ri-inv-lstag",
        "command.ulptx",
    ],
    routine: &["command.eth-tx-pkt", "event.sge-egr-update", "event.rx-pkt", "command.rx-data-ack"],
    timers: &[Timer::Connect, Timer::Close, Timer::Retransmit],
    firmwares: &[],
    limits: capacity::LIMITS,
    reads: Reads::Limit(&capacity::READS),
    features: capacity::FEATURES,
    refusable: refusable::REFUSABLE,
    mpa: None,
    reports_death: true,
    advice: &[
        retransmitting("act-open-rpl", &["tx.syn"]),
        retransmitting("abort-req-rss", &["tx.mpa-request", "tx.mpa-reply", "tx.fpdu", "tx.fin"]),
    ],
    linux: Linux {
        kernel: None,
        modules: &[("cxgb4", "CHELSIO_T4"), ("iw_cxgb4", "INFINIBAND_CXGB4")],
        source_folders: &["drivers/net/ethernet/chelsio"],
        include_folders: &[
            "drivers/net/ethernet/chelsio/cxgb4",
            "drivers/net/ethernet/chelsio/libcxgb",
        ],
        netdev: "eth0",
        ethdev: "eth0",
        timeout_parameter: Some(("iw_cxgb4", "ep_timeout_secs")),
        provider: None,
        least_cpus: None,
    },
    build: |settings| Box::new(T5::new(settings)),
};

/// The advice that what was sent `at` a point has had to be sent again, many times.
const fn retransmitting(event: &'static str, at: &'static [&'static str]) -> Advice {
    let field = Some((cpl::Status::status.name(), cpl::NEGATIVE_ADVICE));
    Advice { event, field, at, resets: false }
}

struct T5 {
    /// The address that it was made with.
    mac: Mac,
    registers: Registers,
    mailbox: Mailbox,
    rings: Rings,
    port: Port,
    offload: Offload,
    /// The last step ended before the egress rings were done.
    sliced: bool,
}

impl T5 {
    fn new(settings: Settings) -> T5 {
        T5 {
            mac: settings.config.mac,
            registers: Registers::default(),
            mailbox: Mailbox::default(),
            rings: Rings::default(),
            port: Port::default(),
            offload: Offload::new(settings.config, Capacity::new(&settings)),
            sliced: false,
        }
    }

    fn serve_rings(&mut self, env: &mut Env) {
        self.sliced = false;
        for _ in 0..SLICE {
            match self.rings.take_turn(|ring, request| self.offload.conn_of(ring, request), env) {
                Turn::Idle => return,
                Turn::Busy => {}
                Turn::Request(request) => self.carry_out(&request, env),
            }
        }
        self.sliced = true;
    }

    fn carry_out(&mut self, request: &Request, env: &mut Env) {
        let result = match request.kind {
            Kind::Ethernet { .. } => {
                self.port.transmit(&request.raw.bytes, &mut self.rings.ingress, env)
            }
            _ => self.offload.carry_out(request, &mut self.rings, env),
        };
        if let Err(refusal) = result {
            refusal.report_unless_overtaken(&request.raw, env.gate);
        }
    }
}

impl Node for T5 {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        if self.registers.crashed {
            return;
        }
        let earlier = env.frames.len();
        self.port.statistics.count_received(frame);
        if !self.offload.engine.receive(frame, env) {
            self.port.receive(frame, &mut self.rings.ingress);
        }
        self.port.statistics.count_sent(&env.frames[earlier..]);
    }

    fn poll(&mut self, env: &mut Env) {
        if self.registers.crashed {
            return;
        }
        let earlier = env.frames.len();
        self.serve_rings(env);
        let T5 { mac, mailbox, rings, port, offload, .. } = self;
        mailbox.serve(Commands { mac: *mac, port, rings, offload }, env);
        offload.poll(rings, env);
        rings.deliver(env);
        port.statistics.count_sent(&env.frames[earlier..]);
    }

    fn deadline(&self) -> Option<Time> {
        if self.registers.crashed {
            None
        } else if self.sliced || self.offload.cqs.has_work() {
            Some(Time::ZERO)
        } else {
            self.offload.engine.deadline()
        }
    }

    fn retry_held(&mut self) {
        self.offload.engine.retry_held();
        self.offload.cqs.retry_held();
        self.rings.retry_held();
    }

    fn engine(&mut self) -> &mut Engine {
        &mut self.offload.engine
    }

    fn snapshot(&self, now: Time) -> Snapshot {
        let mut snapshot = self.offload.snapshot(now);
        if self.registers.crashed {
            snapshot.owed.insert(0, "the firmware is dead".into());
        }
        self.port.frames.add_to(&mut snapshot);
        snapshot
    }
}

impl Card for T5 {
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]) {
        let T5 { registers, mailbox, port, offload, .. } = self;
        match bar {
            REGISTER_BAR => registers.read(offset, into, mailbox, &port.statistics, offload),
            _ => into.fill(0),
        }
    }

    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env) {
        let mut doorbells = Doorbells { rings: &mut self.rings, cqs: &mut self.offload.cqs };
        match bar {
            REGISTER_BAR => self.registers.write(offset, bytes, &mut self.mailbox, doorbells, env),
            DOORBELL_BAR => doorbells.write(offset, bytes, env),
            _ => {}
        }
    }

    fn driver_time_out(&self) -> Option<Time> {
        earliest(self.mailbox.time_out, self.rings.egress.awaited.time_out())
    }

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        self.registers.interrupts.next(&mut self.rings.ingress)
    }

    fn set_interrupt_mode(&mut self, mode: InterruptMode) {
        self.registers.interrupts.mode = mode;
    }

    fn set_link(&mut self, up: bool) {
        self.port.cable_pulled = !up;
        self.port.announce_link(&mut self.rings.ingress);
    }

    fn crash(&mut self) {
        self.registers.crashed = true;
        self.rings.ingress.interrupt(registers::ERROR_VECTOR);
    }

    fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        self.offload.raise(point, fields, conn, &mut self.rings);
    }
}
