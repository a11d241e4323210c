//! The connection manager: the MPA handshake, the orderly close, and a timer for every wait.
//!
//! A connect ends in exactly one [`Event::Connected`]. A connection that was established, by a
//! connect or by [`Cm::accept`], ends in exactly one [`Event::Closed`] unless the user aborts it.
//! Its QP is flushed first.

mod negotiate;
mod react;

pub use negotiate::{Offer, Params};

use crate::engine::{self, AddressInUse, Config, Engine, StartError};
use crate::gate::Note;
use crate::mpa::{REPLY_KEY, Startup};
use crate::net::{Flow, Frame};
use crate::qp::Completion;
use crate::snapshot::Snapshot;
use crate::terminate::{Code, ProtocolError};
use crate::time::{Deadlines, Time, Timer, earliest};
use crate::{ConnId, Env, ListenerId, Map, QpId, tcp};
use std::collections::VecDeque;
use std::net::{SocketAddr, SocketAddrV4};
use std::ops::RangeInclusive;

const WINDOW: u32 = 256 << 10;
const WINDOW_SCALE: u8 = 3;
const EPHEMERAL_PORTS: RangeInclusive<u16> = 49152..=65535;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectError {
    /// None of our addresses is on the peer's network.
    NoRoute,
    NoResources,
    Refused,
    TimedOut,
    Rejected,
    /// The peer reset or closed the connection in place of a reply.
    Reset,
    Protocol,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    Orderly,
    Reset,
    /// The peer stopped acknowledging.
    Lost,
    /// The `close` timer ran out, or a Terminate ended the stream.
    Bad,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Answer with [`Cm::accept`] or [`Cm::reject`]. Either may find that the peer has gone.
    Request {
        conn: ConnId,
        listener: ListenerId,
        flow: Flow,
        private_data: Vec<u8>,
    },
    Connected {
        qp: QpId,
        conn: Option<ConnId>,
        result: Result<(Flow, Vec<u8>), ConnectError>,
    },
    ProtocolError {
        qp: QpId,
        error: ProtocolError,
    },
    Terminated {
        qp: QpId,
        code: Code,
    },
    Closed {
        qp: QpId,
        conn: ConnId,
        reason: CloseReason,
    },
    Completion(Completion),
}

#[derive(Debug)]
enum Phase {
    Connecting(Params),
    AwaitingReply(Params, Vec<u8>),
    /// TCP is not up yet.
    Accepting,
    AwaitingRequest(Vec<u8>),
    AwaitingAccept(Startup),
    Established,
    Closing {
        peer_closed: bool,
        fin_acked: bool,
        reason: CloseReason,
    },
}

impl Phase {
    fn timer(&self) -> Option<Timer> {
        match self {
            Phase::AwaitingReply(..) => Some(Timer::MpaReply),
            Phase::AwaitingRequest(_) => Some(Timer::MpaRequest),
            Phase::AwaitingAccept(_) => Some(Timer::Accept),
            Phase::Closing { .. } => Some(Timer::Close),
            Phase::Connecting(_) | Phase::Accepting | Phase::Established => None,
        }
    }
}

#[derive(Debug)]
struct Endpoint {
    phase: Phase,
    since: Time,
    deadline: Option<Time>,
    flow: Flow,
    /// The QP that is owed an event.
    qp: Option<QpId>,
    listener: Option<ListenerId>,
}

pub struct Cm {
    pub engine: Engine,
    offer: Offer,
    endpoints: Map<ConnId, Endpoint>,
    by_qp: Map<QpId, ConnId>,
    listeners: Map<ListenerId, SocketAddr>,
    deadlines: Deadlines<ConnId>,
    events: VecDeque<Event>,
    /// Where initial sequence numbers and ports come from.
    serial: u32,
}

impl Cm {
    pub fn new(config: Config, offer: Offer, seed: u32) -> Cm {
        let (endpoints, by_qp, listeners, deadlines, events) = Default::default();
        Cm {
            engine: Engine::new(config),
            offer,
            endpoints,
            by_qp,
            listeners,
            deadlines,
            events,
            serial: seed,
        }
    }

    fn tcp_options(&mut self, flow: Flow) -> tcp::Options {
        self.serial = self.serial.wrapping_add(1);
        let iss = self.serial.wrapping_mul(0x9e37_79b9);
        tcp::Options {
            iss,
            mss: flow.mss(self.engine.config().mtu),
            window: WINDOW,
            scale: Some(WINDOW_SCALE),
            tos: 0,
        }
    }

    /// Takes connections to `address`. `id` must be no other listener's.
    pub fn listen(&mut self, id: ListenerId, address: SocketAddr) -> Result<(), AddressInUse> {
        self.engine.listen(id, address)?;
        self.listeners.insert(id, address);
        Ok(())
    }

    /// Handshakes that have not become an [`Event::Request`] yet are reset when they do.
    pub fn unlisten(&mut self, id: ListenerId) {
        if let Some(address) = self.listeners.swap_remove(&id) {
            self.engine.unlisten(address);
        }
    }

    pub fn conn_of(&self, qp: QpId) -> Option<ConnId> {
        self.by_qp.get(&qp).copied()
    }

    /// Whether the request can still be accepted.
    pub fn is_pending(&self, conn: ConnId) -> bool {
        self.endpoints
            .get(&conn)
            .is_some_and(|endpoint| matches!(endpoint.phase, Phase::AwaitingAccept(_)))
    }

    pub fn connect(&mut self, qp: QpId, remote: SocketAddrV4, params: Params, env: &mut Env) {
        match self.open(remote, env) {
            Ok((conn, flow)) => {
                let phase = Phase::Connecting(params);
                self.endpoints.insert(
                    conn,
                    Endpoint {
                        phase,
                        since: env.now,
                        deadline: None,
                        flow,
                        qp: Some(qp),
                        listener: None,
                    },
                );
                self.by_qp.insert(qp, conn);
            }
            Err(error) => {
                self.events.push_back(Event::Connected { qp, conn: None, result: Err(error) })
            }
        }
    }

    fn open(
        &mut self,
        remote: SocketAddrV4,
        env: &mut Env,
    ) -> Result<(ConnId, Flow), ConnectError> {
        let local = self.engine.source_for(*remote.ip()).ok_or(ConnectError::NoRoute)?;
        for _ in EPHEMERAL_PORTS {
            let port =
                EPHEMERAL_PORTS.start() + (self.serial as usize % EPHEMERAL_PORTS.len()) as u16;
            let flow = Flow { local: (local, port).into(), remote: remote.into() };
            let options = self.tcp_options(flow);
            match self.engine.connect(flow, None, options, env) {
                Ok(conn) => return Ok((conn, flow)),
                Err(engine::ConnectError::InUse) => {}
                Err(engine::ConnectError::TableFull) => break,
            }
        }
        Err(ConnectError::NoResources)
    }

    /// Answers an [`Event::Request`], which is used up even if this fails.
    pub fn accept(
        &mut self,
        conn: ConnId,
        qp: QpId,
        params: &Params,
        env: &mut Env,
    ) -> Result<(), StartError> {
        let Some(Endpoint { phase: Phase::AwaitingAccept(request), qp: owner, .. }) =
            self.endpoints.get_mut(&conn)
        else {
            return Err(StartError::Connection);
        };
        let (reply, options) = self.offer.reply(request, params);
        let started = if self.by_qp.contains_key(&qp) {
            Err(StartError::Qp)
        } else {
            self.engine.start_rdma(conn, qp, &options, env)
        };
        if started.is_err() {
            self.forget(conn, env);
            return started;
        }
        *owner = Some(qp);
        self.by_qp.insert(qp, conn);
        self.engine.send_startup(conn, reply.emit(REPLY_KEY));
        self.enter(conn, Phase::Established, env);
        Ok(())
    }

    pub fn reject(&mut self, conn: ConnId, private_data: Vec<u8>, env: &mut Env) {
        if let Some(Endpoint { phase: Phase::AwaitingAccept(request), .. }) =
            self.endpoints.get(&conn)
        {
            let (reply, _) =
                self.offer.reply(request, &Params { private_data, ..Params::default() });
            self.engine.send_startup(conn, Startup { reject: true, ..reply }.emit(REPLY_KEY));
            self.begin_close(conn, CloseReason::Orderly, env);
        }
    }

    /// Starts the orderly close of an established connection.
    pub fn disconnect(&mut self, qp: QpId, env: &mut Env) {
        if let Some(conn) =
            self.conn_of(qp).filter(|conn| matches!(self.endpoints[conn].phase, Phase::Established))
        {
            self.begin_close(conn, CloseReason::Orderly, env);
        }
    }

    /// Resets the QP's connection and flushes the QP. A connect still ends in its event; nothing else does.
    pub fn abort(&mut self, qp: QpId, env: &mut Env) {
        match self.conn_of(qp) {
            Some(conn) if self.is_connecting(conn) => {
                self.fail_connect(conn, ConnectError::Cancelled, env)
            }
            Some(conn) => self.forget(conn, env),
            None => {}
        }
        self.flush(qp);
    }

    pub fn flush(&mut self, qp: QpId) {
        self.events.extend(self.engine.flush(qp).into_iter().map(Event::Completion));
    }

    /// Resets every connection and drops every listener, with no event.
    pub fn shut_down(&mut self, env: &mut Env) {
        while let Some((&conn, _)) = self.endpoints.last() {
            self.forget(conn, env);
        }
        while let Some((&id, _)) = self.listeners.last() {
            self.unlisten(id);
        }
    }

    fn is_connecting(&self, conn: ConnId) -> bool {
        matches!(self.endpoints[&conn].phase, Phase::Connecting(_) | Phase::AwaitingReply(..))
    }

    fn enter(&mut self, conn: ConnId, phase: Phase, env: &mut Env) {
        let Some(endpoint) = self.endpoints.get_mut(&conn) else { return };
        let deadline =
            phase.timer().and_then(|timer| self.engine.config().timeouts.deadline(timer, env.now));
        self.deadlines.set(conn, &mut endpoint.deadline, deadline);
        (endpoint.phase, endpoint.since) = (phase, env.now);
    }

    fn begin_close(&mut self, conn: ConnId, reason: CloseReason, env: &mut Env) {
        self.engine.close(conn);
        self.enter(conn, Phase::Closing { peer_closed: false, fin_acked: false, reason }, env);
    }

    /// Lets a connection go, with a reset if it has not ended.
    fn forget(&mut self, conn: ConnId, env: &mut Env) {
        self.engine.release(conn, env);
        if let Some(mut endpoint) = self.endpoints.swap_remove(&conn) {
            self.deadlines.set(conn, &mut endpoint.deadline, None);
            endpoint.qp.map(|qp| self.by_qp.swap_remove(&qp));
        }
    }

    pub fn receive(&mut self, frame: &Frame, env: &mut Env) -> bool {
        self.engine.receive(frame, env)
    }

    pub fn poll(&mut self, env: &mut Env) {
        while let Some(conn) = self.deadlines.pop_due(env.now) {
            let endpoint = &mut self.endpoints[&conn];
            endpoint.deadline = None;
            let name = endpoint.phase.timer().map_or("", Timer::name);
            env.gate.note(Note::Timer, Some(conn), format_args!("{name}"));
            self.end(conn, ConnectError::TimedOut, CloseReason::Bad, env);
        }
        self.react(env);
        self.engine.poll(env);
        self.react(env);
    }

    pub fn deadline(&self) -> Option<Time> {
        if self.events.is_empty() {
            earliest(self.engine.deadline(), self.deadlines.next())
        } else {
            Some(Time::ZERO)
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn snapshot(&self, now: Time) -> Snapshot {
        let mut snapshot = self.engine.snapshot(now);
        for (&conn, endpoint) in &self.endpoints {
            let timer = endpoint.phase.timer();
            snapshot
                .timers
                .extend(timer.map(|timer| self.engine.timer_row(conn, timer, endpoint.since, now)));
            let (what, qp) = match (&endpoint.phase, endpoint.qp) {
                (Phase::Connecting(_) | Phase::AwaitingReply(..), Some(qp)) => ("connect", qp),
                (Phase::Closing { .. }, Some(qp)) => ("close", qp),
                _ => continue,
            };
            let limit =
                timer.map(|timer| format!(", {}", self.engine.config().timeouts.describe(timer)));
            let (seconds, why) = (now.since(endpoint.since).as_secs(), self.engine.explain(conn));
            snapshot.owed.push(format!(
                "{what} on QP {qp} unanswered for {seconds} s: {why}{}",
                limit.unwrap_or_default()
            ));
        }
        snapshot
    }
}
