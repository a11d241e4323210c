//! All that the RDMA driver makes on the card. This file hands each request and each event to its part.

mod connections;
mod cqe;
mod cqs;
mod ledger;
mod listeners;
mod memory;
mod qps;
mod raised;
mod refused;
mod resources;
mod wqe;

pub use cqs::Cqs;

use super::abi::sge::{self, WrHeader};
use super::abi::{Iq, cpl, mailbox, ri};
use super::capacity::Capacity;
use super::rings::{Cpl, Egress, Kind, Request, Rings};
use crate::abi::formats;
use card::{
    Checked, ConnId, Engine, EngineEvent, Env, Fields, Format, Layout, NodeState, Origin, Point,
    Refusal, TerminateCode, Time, Transport, parse, within,
};
use connections::{ActiveOpen, Connections, NO_TID, Offered, State, Teardown};
use ledger::{Ledger, Resource};
use listeners::{Listeners, PassiveOpen};
use memory::Memory;
use qps::Qps;
use resources::Resources;

pub struct Offload {
    pub capacity: Capacity,
    pub engine: Engine,
    pub cqs: Cqs,
    listeners: Listeners,
    connections: Connections,
    qps: Qps,
    memory: Memory,
    /// What a driver that has gone did not give back.
    leftovers: Ledger,
}

impl Offload {
    pub fn new(engine: Engine, capacity: Capacity) -> Offload {
        Offload {
            engine,
            cqs: Cqs::default(),
            listeners: Listeners::new(capacity.stids.clone()),
            connections: Connections::new(capacity.connections),
            qps: Qps::new(&capacity),
            memory: Memory::new(&capacity),
            leftovers: Ledger::default(),
            capacity,
        }
    }

    /// The connection that a request is about.
    pub fn conn_of(&self, ring: Kind, request: &[u8]) -> Option<ConnId> {
        match ring {
            Kind::Send(qp) | Kind::Receive(qp) => self.qps.conn_of(qp),
            _ => self.connections.addressed_by(request),
        }
    }

    /// Carries out a request of any ring but an Ethernet one.
    pub fn carry_out(&mut self, request: &Request, rings: &mut Rings, env: &mut Env) -> Checked {
        match request.kind {
            Kind::Send(qp) => wqe::post_send(qp, request, &self.capacity, &mut self.engine, env),
            Kind::Control { replies: queue, .. } | Kind::Offload { updates: queue } => {
                // What was posted or has completed earlier must not be overtaken by a teardown.
                self.poll(rings, env);
                match request.raw.refused {
                    Some(error) => refused::answer(
                        &request.raw,
                        error as u8,
                        queue,
                        &mut self.connections,
                        &mut rings.ingress,
                    ),
                    None => self.work_request(request, queue, rings, env),
                }
            }
            _ => wqe::post_receive(request, &mut self.engine),
        }
    }

    /// A request of a control or offload ring, whose replies go to `queue`.
    fn work_request(
        &mut self,
        request: &Request,
        queue: Iq,
        rings: &mut Rings,
        env: &mut Env,
    ) -> Checked {
        let bytes = &request.raw.bytes;
        let header: WrHeader = parse(bytes)?;
        let origin = Origin { point: request.raw.point, time: env.now };
        Format::enforce(formats::FORMATS, &request.raw, env);
        let mut destroyed_cqs = Vec::new();
        let result = match header.opcode {
            sge::TP_WR => {
                let carried = bytes.len() - WrHeader::SIZE;
                within("immdlen", header.immdlen, carried.saturating_sub(15)..=carried)?;
                let teardown = self.cpl_request(bytes, origin, rings, env)?;
                self.tear_down(teardown, rings);
                return Ok(());
            }
            sge::FLOWC_WR => {
                let teardown = self.connections.begin_flow(header.flowid, &request.raw, env)?;
                self.tear_down(teardown, rings);
                return Ok(());
            }
            sge::OFLD_TX_DATA_WR => return self.connections.send(bytes, &mut self.engine),
            ri::INIT_WR => return self.change_qp(bytes, queue, origin, rings, env),
            sge::ULPTX_WR => self.memory.write(
                bytes,
                origin,
                &rings.ingress,
                &mut self.engine.verbs().regions,
                env,
            ),
            ri::RES_WR => {
                let Offload { capacity, qps, cqs, engine, .. } = self;
                let queue_ids = &capacity.queue_ids;
                Resources { queue_ids, qps, cqs, engine, rings }.change(
                    bytes,
                    origin,
                    &mut destroyed_cqs,
                )
            }
            opcode => Err(Refusal::bad(format_args!("the card has no work request {opcode:#x}"))),
        };
        let status = if result.is_ok() { 0 } else { mailbox::EINVAL };
        if let Some(reply) = Cpl::reply(bytes, status) {
            self.cqs.post_behind(&destroyed_cqs, queue, reply, &mut rings.ingress);
        }
        result
    }

    /// The CPL request in an `FW_TP_WR`.
    fn cpl_request(
        &mut self,
        bytes: &[u8],
        origin: Origin,
        Rings { ingress, .. }: &mut Rings,
        env: &mut Env,
    ) -> Checked<Option<Teardown>> {
        let Offload { engine, listeners, connections, leftovers, .. } = self;
        let cpl::Request { opcode, tid } = parse(bytes)?;
        match opcode {
            cpl::L2T_WRITE_REQ => connections.write_hop(parse(bytes)?, engine, ingress)?,
            cpl::PASS_OPEN_REQ | cpl::PASS_OPEN_REQ6 => {
                listeners.open(PassiveOpen::parse(opcode, bytes)?, origin, engine, ingress)?
            }
            cpl::CLOSE_LISTSRV_REQ => listeners.close(bytes, engine, ingress)?,
            cpl::ACT_OPEN_REQ | cpl::ACT_OPEN_REQ6 => {
                let open = ActiveOpen::parse(opcode, bytes)?;
                connections.connect(open, origin, engine, ingress, env)?
            }
            cpl::PASS_ACCEPT_RPL => {
                return connections.accept(parse(bytes)?, engine, ingress, env.now);
            }
            cpl::CLOSE_CON_REQ => return connections.close(tid, engine, env.now).map(Some),
            cpl::ABORT_REQ => return connections.abort(parse(bytes)?, engine, env).map(Some),
            // The window never closes on a start-up frame, and a reset needs no more than its release.
            cpl::RX_DATA_ACK | cpl::ABORT_RPL => _ = connections.get(tid)?,
            cpl::GET_TCB => connections.show_tcb(tid, ingress)?,
            cpl::TID_RELEASE => {
                // The driver can unload before its last release has arrived.
                let is_late = leftovers.remove(Resource::Connection(tid));
                if tid != NO_TID && !is_late {
                    return connections.release(tid, engine, env).map(Some);
                }
            }
            _ => return Err(Refusal::bad(format_args!("the card has no CPL request {opcode:#x}"))),
        }
        Ok(None)
    }

    /// `FW_RI_INIT_WR`, which puts a QP on a connection or takes it off.
    fn change_qp(
        &mut self,
        bytes: &[u8],
        ring_queue: Iq,
        origin: Origin,
        rings: &mut Rings,
        env: &mut Env,
    ) -> Checked {
        let ri::InitHeader { flowid: tid, r#type } = parse(bytes)?;
        let found = self.connections.get(tid).map(|known| (known.conn, known.queue));
        let conn = found.as_ref().ok().map(|(conn, _)| *conn);
        let queue = found.as_ref().map_or(ring_queue, |(_, queue)| *queue);
        let mut cqs = Vec::new();
        let result = found.and_then(|(conn, _)| match r#type {
            ri::TYPE_INIT => self.init(bytes, origin, &mut rings.egress, env),
            ri::TYPE_FINI => {
                cqs = self.qps.stop(tid, &mut self.engine, &mut rings.egress);
                Ok(0)
            }
            ri::TYPE_TERMINATE => {
                // The driver says 0 whatever the fault was. The engine remembers the true one.
                let ri::Terminate { layer, etype, ecode } = parse(bytes)?;
                self.engine.terminate(conn, TerminateCode { layer, kind: etype, code: ecode });
                self.qps.stop(tid, &mut self.engine, &mut rings.egress);
                Ok(0)
            }
            other => Err(Refusal::bad(format_args!("`type` is {other}"))),
        });
        let status = *result.as_ref().unwrap_or(&mailbox::EINVAL);
        if let Some(reply) = Cpl::reply(bytes, status) {
            self.cqs.post_behind(&cqs, queue, reply.on(conn), &mut rings.ingress);
        }
        result.map(|_| ())
    }

    /// Returns the errno of the reply.
    fn init(
        &mut self,
        request: &[u8],
        origin: Origin,
        egress: &mut Egress,
        env: &mut Env,
    ) -> Checked<u8> {
        let (init, rest): (ri::Init, ri::InitRest) = (parse(request)?, parse(request)?);
        let connection = self.connections.get(init.flowid)?;
        match connection.state {
            State::Open => {}
            State::Ended => return Ok(mailbox::ECONNRESET),
            _ => return Err(connection.not_established()),
        }
        connection.check_numbers(&rest)?;
        if !init.srq && (rest.hwrqsize < ri::LEAST_RQT || !rest.hwrqsize.is_power_of_two()) {
            let (size, least) = (rest.hwrqsize, ri::LEAST_RQT);
            return Err(Refusal::bad(format_args!(
                "`hwrqsize` is {size}, and must be a power of two from {least}"
            )));
        }
        let qp = self.qps.check(&init, connection.conn, origin, egress, &self.cqs)?;
        self.qps.start(qp, &init, &mut self.engine, egress, env)
    }

    fn tear_down(&mut self, teardown: Option<Teardown>, rings: &mut Rings) {
        let Some(Teardown { tid, message }) = teardown else { return };
        let cqs = self.qps.stop(tid, &mut self.engine, &mut rings.egress);
        if let Some((queue, message)) = message {
            self.cqs.post_behind(&cqs, queue, message, &mut rings.ingress);
        }
    }

    /// Lets the engine work, and translates what it reports.
    pub fn poll(&mut self, rings: &mut Rings, env: &mut Env) {
        self.engine.poll(env);
        while let Some(event) = self.engine.next_event() {
            self.translate(event, rings, env);
        }
        self.cqs.write(&mut rings.ingress, env);
    }

    fn translate(&mut self, event: EngineEvent, rings: &mut Rings, env: &mut Env) {
        let conn = match event {
            EngineEvent::Completion(completion) => {
                return self.qps.complete(completion, &mut self.cqs);
            }
            EngineEvent::Syn { conn, listener: stid, flow, hop, syn } => {
                return self.offer(Offered { conn, stid, flow, hop, syn }, rings, env);
            }
            EngineEvent::Established { conn, .. }
            | EngineEvent::Startup { conn, .. }
            | EngineEvent::StartupAcked { conn }
            | EngineEvent::Partial { conn, .. }
            | EngineEvent::PeerClosed { conn }
            | EngineEvent::FinAcked { conn }
            | EngineEvent::Failed { conn, .. }
            | EngineEvent::ProtocolError { conn, .. }
            | EngineEvent::Terminated { conn, .. } => conn,
            _ => return,
        };
        let Some(connection) = self.connections.find(conn) else { return };
        if connection.state == State::Ended {
            return;
        }
        if let EngineEvent::ProtocolError { qp, error, opcode, stag, .. } = event {
            let culprit = cqe::Culprit { request: self.qps.last_failure(qp), opcode, stag };
            let entry = cqe::of_error(qp, error, culprit);
            return connection.tell(Cpl::from_firmware(cpl::FW6_CQE, entry), &mut rings.ingress);
        }
        let teardown = connection.translate(event, &mut rings.ingress);
        self.tear_down(teardown, rings);
    }

    fn offer(&mut self, syn: Offered, rings: &mut Rings, env: &mut Env) {
        let conn = syn.conn;
        if let Some(queue) = self.listeners.queue_of(syn.stid)
            && let Some(message) = self.connections.offer(syn, queue, env.now)
        {
            rings.ingress.post(queue, message);
        } else {
            self.engine.release(conn, env);
        }
    }

    /// A word of card memory. All but the translation entries read as zeros.
    pub fn read_memory(&mut self, address: u32) -> [u8; 4] {
        self.memory.read(address, &self.engine.verbs().regions).unwrap_or_default()
    }

    /// Sends the driver an event that nothing caused.
    pub fn raise(
        &mut self,
        point: &'static Point,
        fields: &Fields,
        conn: Option<ConnId>,
        rings: &mut Rings,
    ) {
        let connection = conn.and_then(|conn| self.connections.find(conn)).map(|found| &*found);
        let qp = connection.and_then(|connection| self.qps.on(connection.tid));
        let Some(message) = raised::event(point, fields, connection, qp) else { return };
        match connection {
            Some(connection) => connection.tell(message, &mut rings.ingress),
            None => rings.ingress.post_firmware_event(message),
        }
    }

    /// The RDMA driver is going. Connections that have ended may still await their release.
    pub fn report_leaks(&self, env: &mut Env) {
        let left = [
            (self.qps.count(), "connected QPs"),
            (self.cqs.count(), "CQs"),
            (self.qps.count_srqs(), "SRQs"),
            (self.memory.count(), "regions"),
            (self.listeners.count(), "listeners"),
        ];
        Refusal::report_leaks(&left, env);
    }

    /// Drops all that the driver has made, and keeps a list of it.
    pub fn drop_all(&mut self, egress: &mut Egress, env: &mut Env) {
        self.leftovers = self.ledger();
        self.qps.destroy_all(&mut self.engine, egress);
        self.connections.release_all(&mut self.engine, env);
        self.listeners.close_all(&mut self.engine);
        self.cqs = Cqs::default();
        self.memory.clear(&mut self.engine.verbs().regions);
    }

    /// A new driver does not answer for the last one.
    pub fn forget_leftovers(&mut self) {
        self.leftovers = Ledger::default();
    }

    fn ledger(&self) -> Ledger {
        let mut ledger = self.leftovers.clone();
        self.listeners.list(&mut ledger);
        self.connections.list(&mut ledger);
        self.qps.list(&mut ledger);
        self.cqs.list(&mut ledger);
        self.memory.list(&mut ledger);
        ledger
    }

    pub fn state(&self, now: Time) -> NodeState {
        let mut state = self.engine.state(now);
        self.cqs.describe(&mut state);
        let has_qp = |tid| self.qps.on(tid).is_some();
        state.owed.splice(..0, self.connections.owed(has_qp, &self.engine, now));
        self.ledger().describe(&mut state);
        state
    }
}
