//! The Chelsio T5 (T520-CR), with one port.
//!
//! The card owns TCP and the RDMA stream. Its driver owns ARP, routing and the MPA negotiation.
//! What the firmware does is inferred from that driver.
#![forbid(unsafe_code)]

pub mod abi;
mod capacity;
mod doorbells;
mod flash;
mod interrupts;
mod mailbox;
mod offload;
mod port;
mod registers;
mod rings;
mod statistics;

use abi::{cpl, formats, limits, points};
use capacity::Capacity;
use card::{
    Advice, Bar, Card, ConnId, Env, Fields, Frame, Function, Interrupt, InterruptMode, Linux, Mac,
    Model, NodeState, Point, PortId, Settings, Time, Timer, Transport,
};
use doorbells::Doorbells;
use mailbox::{Commands, Mailbox};
use offload::Offload;
use port::Port;
use registers::Registers;
use rings::{Kind, Request, Rings, Turn};

/// Doorbells and requests served in one step.
const SLICE: usize = 64;
const REGISTER_BAR: u8 = 0;
const DOORBELL_BAR: u8 = 2;

const BARS: &[Bar] = &[
    Bar { index: REGISTER_BAR, size: 512 << 10, wide: true },
    Bar { index: DOORBELL_BAR, size: 16 << 20, wide: true },
    Bar { index: 4, size: 8 << 10, wide: true },
];
const VPD: &[(&str, &str)] =
    &[("PN", "RNICSIM-T5"), ("EC", "0"), ("SN", "0"), ("NA", "000000000000")];
static FUNCTION: Function = Function::new(0x1425, 0x5401, BARS)
    .express()
    .intx()
    .msi()
    .msix(limits::VECTORS, 4, 0x1000)
    .vpd("T520-CR", VPD, 0x400);

const LINUX: Linux =
    Linux::new(&[("cxgb4", "CHELSIO_T4"), ("iw_cxgb4", "INFINIBAND_CXGB4")], "cxgb4")
        .config(include_str!("../guest.config"))
        .set_up(include_str!("../set-up.sh"))
        .source_folders(&["drivers/net/ethernet/chelsio"])
        .include_folders(&[
            "drivers/net/ethernet/chelsio/cxgb4",
            "drivers/net/ethernet/chelsio/libcxgb",
        ])
        .timeout_parameter(Some(("iw_cxgb4", "ep_timeout_secs")));

const ABOUT: &str = "Chelsio T520-CR, for cxgb4 and iw_cxgb4 in stock kernels";

/// The card, as the rest of the program knows it.
pub static MODEL: Model = Model::new("chelsio-t5", ABOUT, &FUNCTION, points::all, LINUX, T5::build)
    .timers(&[Timer::CONNECT, Timer::CLOSE, Timer::RETRANSMIT])
    .formats(&[formats::FORMATS, formats::PARTS])
    .limits(capacity::LIMITS)
    .reads_limit(Some(&capacity::READS))
    .features(capacity::FEATURES)
    .reports_death(true)
    .advice(&[
        retransmitting("act-open-rpl", &["tx.syn"]),
        retransmitting("abort-req-rss", &["tx.mpa-request", "tx.mpa-reply", "tx.fpdu", "tx.fin"]),
    ]);

/// The advice that what was sent `at` a point has had to be sent again, many times.
const fn retransmitting(event: &'static str, at: &'static [&'static str]) -> Advice {
    Advice::new(event, at).field(Some((cpl::Status::status, cpl::NEGATIVE_ADVICE)))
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
    fn build(settings: &Settings) -> Box<dyn Card> {
        Box::new(T5 {
            mac: settings.mac(PortId::FIRST),
            registers: Registers::default(),
            mailbox: Mailbox::default(),
            rings: Rings::default(),
            port: Port::default(),
            offload: Offload::new(settings.engine(), Capacity::new(settings)),
            sliced: false,
        })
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
            refusal.report_unless_overtaken(&request.raw, env);
        }
    }
}

impl Card for T5 {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        self.port.statistics.received.count_on_cable(frame);
        if !self.offload.engine.receive(frame, env) {
            self.port.receive(frame, &mut self.rings.ingress);
        }
        self.port.statistics.count_sent(env.sent());
    }

    fn poll(&mut self, env: &mut Env) {
        self.serve_rings(env);
        let T5 { mac, mailbox, rings, port, offload, .. } = self;
        mailbox.serve(Commands { mac: *mac, port, rings, offload }, env);
        offload.poll(rings, env);
        rings.deliver(env);
        port.statistics.count_sent(env.sent());
    }

    fn deadline(&mut self) -> Option<Time> {
        if self.sliced || self.offload.cqs.has_work() {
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

    fn transport(&mut self) -> &mut dyn Transport {
        &mut self.offload.engine
    }

    fn state(&mut self, now: Time) -> NodeState {
        let mut state = self.offload.state(now);
        self.port.frames.describe(&mut state);
        state
    }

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
        Time::earliest(self.mailbox.time_out, self.rings.egress.awaited.time_out())
    }

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        self.registers.interrupts.next(&mut self.rings.ingress)
    }

    fn set_interrupt_mode(&mut self, mode: InterruptMode) {
        self.registers.interrupts.mode = mode;
    }

    fn set_link(&mut self, _: PortId, up: bool) {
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
