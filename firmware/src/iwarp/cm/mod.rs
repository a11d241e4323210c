//! The connection manager: the MPA handshake, the orderly close, and a timer for every wait.
//!
//! A connect ends in exactly one [`CmEvent::Connected`]. A connection that was established, by a
//! connect or by [`Cm::accept`], ends in exactly one [`CmEvent::Closed`] unless the user aborts it.
//! Its QP is flushed first.

mod event;
mod negotiate;
mod react;

pub use event::{CloseReason, CmEvent, ConnectError};
pub use negotiate::{CmParams, Offer};

use crate::gate::Note;
use crate::iwarp::engine::{Engine, EngineConfig, EngineError};
use crate::iwarp::mpa::{REPLY_KEY, Startup};
use crate::iwarp::tcp::TcpOptions;
use crate::net::Hop;
use crate::net::{Flow, Frame};
use crate::state::NodeState;
use crate::time::{Deadlines, Time, Timer};
use crate::transport::Transport;
use crate::{ConnId, Env, ListenerId, Map, QpId};
use std::collections::VecDeque;
use std::net::{SocketAddr, SocketAddrV4};
use std::ops::RangeInclusive;

const WINDOW: u32 = 256 << 10;
const WINDOW_SCALE: u8 = 3;
const EPHEMERAL_PORTS: RangeInclusive<u16> = 49152..=65535;

#[derive(Debug)]
enum EndpointState {
    Connecting(CmParams),
    AwaitingReply(CmParams, Vec<u8>),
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

impl EndpointState {
    fn timer(&self) -> Option<Timer> {
        match self {
            EndpointState::AwaitingReply(..) => Some(Timer::MPA_REPLY),
            EndpointState::AwaitingRequest(_) => Some(Timer::MPA_REQUEST),
            EndpointState::AwaitingAccept(_) => Some(Timer::ACCEPT),
            EndpointState::Closing { .. } => Some(Timer::CLOSE),
            EndpointState::Connecting(_)
            | EndpointState::Accepting
            | EndpointState::Established => None,
        }
    }
}

#[derive(Debug)]
struct Endpoint {
    state: EndpointState,
    since: Time,
    deadline: Option<Time>,
    flow: Flow,
    /// The QP that is owed an event.
    qp: Option<QpId>,
    listener: Option<ListenerId>,
}

impl Endpoint {
    /// In a phase that has no timer.
    fn new(state: EndpointState, flow: Flow, now: Time) -> Endpoint {
        Endpoint { state, since: now, deadline: None, flow, qp: None, listener: None }
    }
}

/// An engine, with the MPA handshake and the orderly close on top. It is driven as the engine is.
pub struct Cm {
    /// The transport beneath it.
    pub engine: Engine,
    offer: Offer,
    endpoints: Map<ConnId, Endpoint>,
    by_qp: Map<QpId, ConnId>,
    listeners: Map<ListenerId, SocketAddr>,
    deadlines: Deadlines<ConnId>,
    events: VecDeque<CmEvent>,
    /// Where initial sequence numbers and ports come from.
    serial: u32,
}

impl Cm {
    /// Ports and initial sequence numbers follow from `seed`.
    pub fn new(config: EngineConfig, offer: Offer, seed: u32) -> Cm {
        Cm {
            engine: Engine::new(config),
            offer,
            endpoints: Map::default(),
            by_qp: Map::default(),
            listeners: Map::default(),
            deadlines: Deadlines::default(),
            events: VecDeque::new(),
            serial: seed,
        }
    }

    fn tcp_options(&mut self, flow: Flow) -> TcpOptions {
        self.serial = self.serial.wrapping_add(1);
        let iss = self.serial.wrapping_mul(0x9e37_79b9);
        TcpOptions {
            iss,
            mss: flow.mss(self.engine.config().mtu),
            window: WINDOW,
            scale: Some(WINDOW_SCALE),
            tos: 0,
        }
    }

    /// Takes connections to `address`. `id` must be no other listener's.
    pub fn listen(&mut self, id: ListenerId, address: SocketAddr) -> Result<(), EngineError> {
        self.engine.listen(id, address)?;
        self.listeners.insert(id, address);
        Ok(())
    }

    /// Handshakes that have not become an [`CmEvent::Request`] yet are reset when they do.
    pub fn unlisten(&mut self, id: ListenerId) {
        if let Some(address) = self.listeners.swap_remove(&id) {
            self.engine.unlisten(address);
        }
    }

    /// The connection of a QP that is owed an event.
    pub fn conn_of(&self, qp: QpId) -> Option<ConnId> {
        self.by_qp.get(&qp).copied()
    }

    /// Whether the request can still be accepted.
    pub fn is_pending(&self, conn: ConnId) -> bool {
        matches!(self.state_of(conn), Some(EndpointState::AwaitingAccept(_)))
    }

    fn state_of(&self, conn: ConnId) -> Option<&EndpointState> {
        Some(&self.endpoints.get(&conn)?.state)
    }

    /// Starts a connect from one of the engine's own addresses. It ends in an [`CmEvent::Connected`].
    pub fn connect(&mut self, qp: QpId, remote: SocketAddrV4, params: CmParams, env: &mut Env) {
        let opened = self.open(remote, env);
        self.await_connect(qp, opened, params, env.now);
    }

    /// The same for a card whose driver chooses both ends, and finds the next hop.
    pub fn connect_by(&mut self, qp: QpId, flow: Flow, hop: Hop, params: CmParams, env: &mut Env) {
        let options = self.tcp_options(flow);
        let conn = self.engine.connect(flow, Some(hop), options, env);
        let opened = conn.map(|conn| (conn, flow)).map_err(|_| ConnectError::NoResources);
        self.await_connect(qp, opened, params, env.now);
    }

    fn await_connect(
        &mut self,
        qp: QpId,
        opened: Result<(ConnId, Flow), ConnectError>,
        params: CmParams,
        now: Time,
    ) {
        match opened {
            Ok((conn, flow)) => {
                let endpoint = Endpoint::new(EndpointState::Connecting(params), flow, now);
                self.endpoints.insert(conn, Endpoint { qp: Some(qp), ..endpoint });
                self.by_qp.insert(qp, conn);
            }
            Err(error) => {
                self.events.push_back(CmEvent::Connected { qp, conn: None, result: Err(error) })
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
                Err(EngineError::InUse) => {}
                Err(_) => break,
            }
        }
        Err(ConnectError::NoResources)
    }

    /// Answers an [`CmEvent::Request`], which is used up even if this fails.
    pub fn accept(
        &mut self,
        conn: ConnId,
        qp: QpId,
        params: &CmParams,
        env: &mut Env,
    ) -> Result<(), EngineError> {
        let Some(Endpoint { state: EndpointState::AwaitingAccept(request), qp: owner, .. }) =
            self.endpoints.get_mut(&conn)
        else {
            return Err(EngineError::Connection);
        };
        let (reply, options) = self.offer.reply(request, params);
        let started = if self.by_qp.contains_key(&qp) {
            Err(EngineError::Qp)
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
        self.enter(conn, EndpointState::Established, env);
        Ok(())
    }

    /// Answers an [`CmEvent::Request`] with a rejection, and closes.
    pub fn reject(&mut self, conn: ConnId, private_data: Vec<u8>, env: &mut Env) {
        if let Some(EndpointState::AwaitingAccept(request)) = self.state_of(conn) {
            let (reply, _) =
                self.offer.reply(request, &CmParams { private_data, ..CmParams::default() });
            self.engine.send_startup(conn, Startup { reject: true, ..reply }.emit(REPLY_KEY));
            self.begin_close(conn, CloseReason::Orderly, env);
        }
    }

    /// Starts the orderly close of an established connection.
    pub fn disconnect(&mut self, qp: QpId, env: &mut Env) {
        if let Some(conn) = self.conn_of(qp)
            && let Some(EndpointState::Established) = self.state_of(conn)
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

    /// Takes the QP off its connection, and completes all its requests.
    pub fn flush(&mut self, qp: QpId) {
        self.events.extend(self.engine.flush(qp).into_iter().map(CmEvent::Completion));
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
        matches!(
            self.endpoints[&conn].state,
            EndpointState::Connecting(_) | EndpointState::AwaitingReply(..)
        )
    }

    fn enter(&mut self, conn: ConnId, state: EndpointState, env: &mut Env) {
        let Some(endpoint) = self.endpoints.get_mut(&conn) else { return };
        let deadline =
            state.timer().and_then(|timer| self.engine.config().timeouts.deadline(timer, env.now));
        self.deadlines.set(conn, &mut endpoint.deadline, deadline);
        endpoint.state = state;
        endpoint.since = env.now;
    }

    fn begin_close(&mut self, conn: ConnId, reason: CloseReason, env: &mut Env) {
        self.engine.close(conn);
        self.enter(
            conn,
            EndpointState::Closing { peer_closed: false, fin_acked: false, reason },
            env,
        );
    }

    /// Lets a connection go, with a reset if it has not ended.
    fn forget(&mut self, conn: ConnId, env: &mut Env) {
        self.engine.release(conn, env);
        if let Some(mut endpoint) = self.endpoints.swap_remove(&conn) {
            self.deadlines.set(conn, &mut endpoint.deadline, None);
            if let Some(qp) = endpoint.qp {
                self.by_qp.swap_remove(&qp);
            }
        }
    }

    /// As [`Engine::receive`].
    pub fn receive(&mut self, frame: &Frame, env: &mut Env) -> bool {
        self.engine.receive(frame, env)
    }

    /// Does what is due, or a slice of it.
    pub fn poll(&mut self, env: &mut Env) {
        while let Some(conn) = self.deadlines.pop_due(env.now) {
            let endpoint = &mut self.endpoints[&conn];
            endpoint.deadline = None;
            let name = endpoint.state.timer().map_or("", Timer::name);
            env.gate.note(Note::Timer, Some(conn), format_args!("{name}"));
            self.end(conn, ConnectError::TimedOut, CloseReason::Bad, env);
        }
        self.react(env);
        self.engine.poll(env);
        self.react(env);
    }

    /// When [`Cm::poll`] or [`Cm::next_event`] is due.
    pub fn deadline(&self) -> Option<Time> {
        if self.events.is_empty() {
            Time::earliest(self.engine.deadline(), self.deadlines.next())
        } else {
            Some(Time::ZERO)
        }
    }

    /// The oldest event that was not taken yet.
    pub fn next_event(&mut self) -> Option<CmEvent> {
        self.events.pop_front()
    }

    /// The engine's, with the timers and the waits of the handshake.
    pub fn state(&self, now: Time) -> NodeState {
        let mut state = self.engine.state(now);
        for (&conn, endpoint) in &self.endpoints {
            let mut limit = String::new();
            if let Some(timer) = endpoint.state.timer() {
                state.timers.push(self.engine.describe_timer(conn, timer, endpoint.since, now));
                limit = format!(", {}", self.engine.config().timeouts.describe(timer));
            }
            let (what, qp) = match (&endpoint.state, endpoint.qp) {
                (EndpointState::Connecting(_) | EndpointState::AwaitingReply(..), Some(qp)) => {
                    ("connect", qp)
                }
                (EndpointState::Closing { .. }, Some(qp)) => ("close", qp),
                _ => continue,
            };
            let seconds = now.since(endpoint.since).as_secs();
            let why = self.engine.explain(conn);
            state.owed.push(format!("{what} on QP {qp} unanswered for {seconds} s: {why}{limit}"));
        }
        state
    }
}
