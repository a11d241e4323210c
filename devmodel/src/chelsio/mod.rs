//! The Chelsio T5 (T520-CR), with one port.
//!
//! The card owns TCP and the RDMA stream. Its driver owns ARP, routing and the MPA negotiation.
//! What the firmware does is inferred from that driver.

pub mod abi;
mod completions;
mod connections;
mod egress;
mod ethernet;
mod events;
mod ingress;
mod ledger;
mod listeners;
mod mailbox;
mod memory;
mod params;
mod qp;
mod registers;
mod wqe;

use crate::refusal::report_leaks;
use crate::{Card, Fields, Linux, Model, Settings};
use abi::{Eq, Iq, cpl, limits, points};
use firmware::engine::Engine;
use firmware::gate::{Point, Value};
use firmware::net::Frame;
use firmware::snapshot::Snapshot;
use firmware::time::{Time, Timer};
use firmware::{ConnId, Env, Map, Node, QpId, SrqId};
use pci::{Bar, Function, Interrupt, Msix, Vpd};
use std::collections::BTreeSet;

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
    intx: false,
    msi: false,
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
        "command.ri-inv-lstag",
        "command.ulptx",
    ],
    routine: &["command.eth-tx-pkt", "event.sge-egr-update", "event.rx-pkt", "command.rx-data-ack"],
    timers: &[Timer::Connect, Timer::Close, Timer::Retransmit],
    firmwares: &[],
    limits: &[],
    features: &[],
    refusable: &[],
    mpa: None,
    reports_death: true,
    is_advice,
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
    },
    build: |settings| Box::new(T5::new(settings)),
};

fn is_advice(point: &Point, fields: &Fields) -> bool {
    let advises = |(field, value): &(usize, Value)| {
        point.fields[*field].name() == "status"
            && matches!(value, Value::Number(status) if cpl::NEGATIVE_ADVICE.contains(status))
    };
    matches!(point.name, "act-open-rpl" | "abort-req-rss")
        && fields.iter().all(advises)
        && !fields.is_empty()
}

struct T5 {
    settings: Settings,
    registers: registers::Registers,
    mailbox: mailbox::Mailbox,
    port: ethernet::Port,
    engine: Engine,
    ingress: ingress::Ingress,
    egress: egress::Egress,
    connections: connections::Connections,
    ledger: ledger::Ledger,
    qps: Map<QpId, qp::Qp>,
    srqs: Map<SrqId, Eq>,
    cqs: Map<Iq, completions::Cq>,
    /// CQs with something to write, and those that wait for the gate.
    busy_cqs: BTreeSet<Iq>,
    held_cqs: BTreeSet<Iq>,
}

impl T5 {
    fn new(settings: Settings) -> T5 {
        T5 {
            engine: Engine::new(settings.config),
            settings,
            registers: Default::default(),
            mailbox: Default::default(),
            port: Default::default(),
            ingress: Default::default(),
            egress: Default::default(),
            connections: Default::default(),
            ledger: Default::default(),
            qps: Default::default(),
            srqs: Default::default(),
            cqs: Default::default(),
            busy_cqs: Default::default(),
            held_cqs: Default::default(),
        }
    }

    /// Drops everything that a driver has set up.
    fn restart(&mut self, env: &mut Env) {
        self.drop_rdma(env);
        self.engine.set_mac(self.settings.config.mac);
        (self.ingress, self.egress) = Default::default();
        self.port.enabled = false;
    }

    /// The RDMA driver has gone. Connections that have ended may still await their release.
    fn rdma_unloaded(&mut self, env: &mut Env) {
        let Snapshot { regions, listeners, .. } = self.engine.snapshot(env.now);
        let left =
            [(self.qps.len(), "connected QPs"), (self.cqs.len(), "CQs"), (self.srqs.len(), "SRQs")];
        report_leaks(
            &[&left[..], &[(regions.len(), "regions"), (listeners.len(), "listeners")]].concat(),
            env.gate,
        );
        self.drop_rdma(env);
    }

    /// The ledger stays: the driver has given none of this back.
    fn drop_rdma(&mut self, env: &mut Env) {
        let ledger = std::mem::take(&mut self.ledger);
        self.drop_connections(env);
        self.ledger = ledger;
        self.srqs.drain(..).for_each(|(id, _)| self.engine.destroy_srq(id));
        self.egress.drop_rdma_rings();
        self.cqs.clear();
        *self.engine.regions() = Default::default();
    }

    /// Lets the engine work, and translates what it reports.
    fn run_engine(&mut self, env: &mut Env) {
        self.engine.poll(env);
        while let Some(event) = self.engine.next_event() {
            self.translate(event, env);
        }
        self.write_completions(env);
    }
}

impl Node for T5 {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        if !self.registers.crashed && !self.engine.receive(frame, env) {
            self.receive_ethernet(frame);
        }
    }

    fn poll(&mut self, env: &mut Env) {
        if self.registers.crashed {
            return;
        }
        self.serve_rings(env);
        self.serve_mailbox(env);
        self.run_engine(env);
        self.ingress.deliver(&mut self.egress, env);
    }

    fn deadline(&self) -> Option<Time> {
        match self.engine.deadline() {
            _ if self.registers.crashed => None,
            _ if self.egress.has_work() || !self.busy_cqs.is_empty() => Some(Time::ZERO),
            deadline => deadline,
        }
    }

    fn retry_held(&mut self) {
        self.engine.retry_held();
        self.egress.retry_held();
        self.ingress.retry_held();
        self.busy_cqs.append(&mut self.held_cqs);
    }

    fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    fn snapshot(&self, now: Time) -> Snapshot {
        let mut snapshot = self.engine.snapshot(now);
        snapshot.cqs = self.cqs.iter().map(|(id, cq)| cq.describe(*id)).collect();
        snapshot.owed.splice(..0, self.connections.owed(&self.engine, now));
        if self.registers.crashed {
            snapshot.owed.insert(0, "the firmware is dead".into());
        }
        snapshot.allocations = self.ledger.allocations();
        self.port.frames.add_to(&mut snapshot);
        snapshot
    }
}

impl Card for T5 {
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]) {
        match bar {
            REGISTER_BAR => self.read_registers(offset, into),
            _ => into.fill(0),
        }
    }

    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env) {
        match bar {
            REGISTER_BAR => self.write_registers(offset, bytes, env),
            DOORBELL_BAR => self.write_doorbells(offset, bytes, env),
            _ => {}
        }
    }

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        self.ingress.interrupts.pop_first().map(Interrupt::Msix)
    }

    fn set_link(&mut self, up: bool) {
        self.port.cable_pulled = !up;
        self.announce_link();
    }

    fn crash(&mut self) {
        self.registers.crashed = true;
        self.ingress.interrupts.insert(registers::ERROR_VECTOR);
    }

    fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        self.raise_event(point, fields, conn);
    }
}
