//! A small connection manager for the built-in peers (section 12.9), over IPv4. Its events are those of iWARP's.

mod react;

use super::engine::{Receiving, Roce, Sending};
use super::event::{RoceError, RoceEvent};
use super::mad::{self, Dreq, Gids, Rej, Rep, Req};
use super::packet::{PKEY, PSN_MASK, Path};
use crate::gate::Note;
use crate::iwarp::cm::{CloseReason, CmEvent, CmParams, ConnectError};
use crate::iwarp::engine::EngineConfig;
use crate::layout::{Layout, Scalar};
use crate::net::Hop;
use crate::net::host::Host;
use crate::state::{ListenerState, NodeState, TimerState};
use crate::time::{Deadlines, Time, Timer};
use crate::transport::Transport;
use crate::verbs::Completion;
use crate::{ConnId, Env, Map, QpId};
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

/// The most private data that a request carries. A reply or a rejection has room for more.
pub const MAX_PRIVATE_DATA: usize = mad::SIZE - Req::SIZE;
/// Connections, and requests that wait. Further ones are dropped.
const MAX_ENDPOINTS: usize = 1 << 16;
/// A message that has no answer is sent again this often, until its timer has run out.
const RESEND: Duration = Duration::from_secs(1);
/// Of either kind, for both sides.
const RETRIES: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The server's Ethernet address is not known yet.
    Resolving,
    Requested,
    /// The user has yet to answer a request.
    Offered,
    Replied,
    Established,
    Disconnecting,
}

struct Endpoint {
    state: State,
    since: Time,
    deadline: Option<Time>,
    qp: Option<QpId>,
    path: Path,
    /// The request, whichever side has sent it.
    request: Req,
    /// The peer's name for the connection.
    remote_id: u32,
    transaction: u64,
    /// The last message that it has sent.
    message: Vec<u8>,
}

impl State {
    fn timer(self) -> Option<Timer> {
        match self {
            State::Resolving | State::Requested | State::Replied => Some(Timer::CONNECT),
            State::Disconnecting => Some(Timer::CLOSE),
            State::Offered | State::Established => None,
        }
    }
}

/// A transport, with the messages that begin and end its connections. It is driven as the transport is.
pub struct Cm {
    /// The transport beneath it.
    pub roce: Roce,
    config: EngineConfig,
    host: Host,
    listener: Option<SocketAddrV4>,
    /// By their own names for their connections.
    endpoints: Map<ConnId, Endpoint>,
    by_qp: Map<QpId, ConnId>,
    deadlines: Deadlines<ConnId>,
    events: VecDeque<CmEvent>,
    /// Where names and sequence numbers come from.
    serial: u32,
}

/// The first PSN that the connection of this name expects.
fn first_psn(id: ConnId) -> u32 {
    id.0.wrapping_mul(0x9e37_79b9) >> 8 & PSN_MASK
}

impl Cm {
    /// One that answers ARP and ping at `address`. Names and sequence numbers follow from `seed`.
    pub fn new(config: EngineConfig, address: Ipv4Addr, mask: Ipv4Addr, seed: u32) -> Cm {
        let (mut host, endpoints, by_qp, deadlines, events): (Host, _, _, _, _) =
            Default::default();
        host.add_address(address, mask);
        Cm {
            roce: Roce::new(config.timeouts),
            config,
            host,
            listener: None,
            endpoints,
            by_qp,
            deadlines,
            events,
            serial: seed,
        }
    }

    /// Takes connections to `address`, and to no other.
    pub fn listen(&mut self, address: SocketAddrV4) {
        self.listener = Some(address);
    }

    fn path(&self, local: Ipv4Addr, remote: Ipv4Addr, hop: Hop) -> Path {
        Path {
            mac: self.config.mac,
            hop,
            local: local.into(),
            remote: remote.into(),
            tos: 0,
            source_port: 0xc000 | self.serial as u16,
            qp: mad::QP,
        }
    }

    fn new_id(&mut self) -> ConnId {
        self.serial = self.serial.wrapping_add(1).max(1);
        ConnId(self.serial)
    }

    /// Starts a connect, which ends in a [`CmEvent::Connected`].
    pub fn connect(&mut self, qp: QpId, remote: SocketAddrV4, params: &CmParams, env: &mut Env) {
        let Some(source) = self.host.source_for(*remote.ip()) else {
            return self.events.push_back(CmEvent::Connected {
                qp,
                conn: None,
                result: Err(ConnectError::NoRoute),
            });
        };
        let (id, destination) = (self.new_id(), *remote.ip());
        // A time-out is 4.096 µs times two to its power: 4 s for a message, and 0.27 s for an ACK.
        let request = Req {
            local_id: id.0,
            service: mad::TCP_SERVICE,
            port: remote.port(),
            guid: self.config.mac.to_bits(),
            local_qp: qp,
            ird: params.ird as u8,
            ord: params.ord as u8,
            remote_timeout: 20,
            start_psn: first_psn(id),
            local_timeout: 20,
            retries: RETRIES,
            path_pkey: PKEY,
            mtu: mad::mtu_code(self.config.mtu),
            rnr_retries: RETRIES,
            cm_retries: 15,
            hop_limit: 64,
            ack_timeout: 16,
            ip_version: 4,
            source_port: 0xc000 | id.0 as u16,
            source,
            destination,
        };
        let mut message = mad::message(mad::REQ, id.0.into(), request, &params.private_data);
        let [local, remote] =
            [source, destination].map(|address| address.to_ipv6_mapped().to_bits() as u64);
        Gids { lids: u32::MAX, local, remote }.store(&mut message);
        let mac = self.host.neighbour(destination);
        let path = self.path(source, destination, Hop { mac: mac.unwrap_or_default(), vlan: None });
        let state = if mac.is_some() { State::Requested } else { State::Resolving };
        self.endpoints.insert(
            id,
            Endpoint {
                state,
                since: env.now,
                deadline: None,
                qp: Some(qp),
                path,
                request,
                remote_id: 0,
                transaction: id.0.into(),
                message,
            },
        );
        self.by_qp.insert(qp, id);
        self.send(id, env);
    }

    /// Sends what the endpoint wants an answer to.
    fn send(&mut self, id: ConnId, env: &mut Env) {
        let endpoint = &mut self.endpoints[&id];
        let Req { source, destination, .. } = endpoint.request;
        env.send(if endpoint.state == State::Resolving {
            Host::request(self.config.mac, source, destination)
        } else {
            mad::frame(&endpoint.path, &endpoint.message)
        });
        let deadline = endpoint.state.timer().and_then(|timer| {
            Time::earliest(
                self.config.timeouts.deadline(timer, endpoint.since),
                Some(env.now + RESEND),
            )
        });
        self.deadlines.set(id, &mut endpoint.deadline, deadline);
    }

    fn enter(
        &mut self,
        id: ConnId,
        state: State,
        attribute: u16,
        body: impl Layout,
        private_data: &[u8],
        env: &mut Env,
    ) {
        let endpoint = &mut self.endpoints[&id];
        (endpoint.state, endpoint.since) = (state, env.now);
        endpoint.message = mad::message(attribute, endpoint.transaction, body, private_data);
        self.send(id, env);
    }

    /// Makes the endpoint's QP ready to receive from the QP `peer`.
    fn open(&mut self, id: ConnId, qp: QpId, peer: QpId, ird: u8, env: &mut Env) {
        let endpoint = &mut self.endpoints[&id];
        endpoint.path.qp = peer;
        let receiving = Receiving {
            path: endpoint.path,
            mtu: 128 << endpoint.request.mtu,
            psn: first_psn(id),
            ird: ird.into(),
        };
        self.roce.connect(qp, receiving, env);
    }

    /// Answers a [`CmEvent::Request`], unless its client has gone. What is posted to `qp` waits until the client is ready.
    pub fn accept(&mut self, id: ConnId, qp: QpId, params: &CmParams, env: &mut Env) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(&id) else { return false };
        endpoint.qp = Some(qp);
        let Req { local_id: remote_id, local_qp: peer, ird: most, .. } = endpoint.request;
        self.by_qp.insert(qp, id);
        self.open(id, qp, peer, params.ird as u8, env);
        let reply = Rep {
            local_id: id.0,
            remote_id,
            local_qp: qp,
            start_psn: first_psn(id),
            ird: params.ird as u8,
            ord: most.min(params.ord as u8),
            rnr_retries: RETRIES,
            guid: self.config.mac.to_bits(),
        };
        self.enter(id, State::Replied, mad::REP, reply, &params.private_data, env);
        true
    }

    /// The client has shown that it is ready.
    fn establish(&mut self, id: ConnId) {
        if let Endpoint { state: state @ State::Replied, qp: Some(qp), request, deadline, .. } =
            &mut self.endpoints[&id]
        {
            *state = State::Established;
            self.deadlines.set(id, deadline, None);
            self.roce.start(
                *qp,
                Sending {
                    psn: request.start_psn,
                    ord: 1,
                    retries: request.retries,
                    rnr_retries: request.rnr_retries,
                },
            );
        }
    }

    /// Answers a [`CmEvent::Request`] with a rejection.
    pub fn reject(&mut self, id: ConnId, private_data: &[u8], env: &mut Env) {
        let Some(&Endpoint { remote_id, .. }) = self.endpoints.get(&id) else { return };
        let rejection = Rej { local_id: id.0, remote_id, rejected: 0, reason: mad::BY_USER };
        self.enter(id, State::Offered, mad::REJ, rejection, private_data, env);
        self.endpoints.swap_remove(&id);
    }

    /// Starts the close of a connection.
    pub fn disconnect(&mut self, qp: QpId, env: &mut Env) {
        if let Some(&id) = self.by_qp.get(&qp)
            && let Endpoint { state: State::Established | State::Replied, remote_id, path, .. } =
                self.endpoints[&id]
        {
            self.enter(
                id,
                State::Disconnecting,
                mad::DREQ,
                Dreq { local_id: id.0, remote_id, remote_qp: path.qp },
                &[],
                env,
            );
        }
    }

    /// Lets an endpoint go. A connect ends in `error`, and a connection for `reason`.
    fn end(&mut self, id: ConnId, error: ConnectError, reason: CloseReason) {
        let Some(mut endpoint) = self.endpoints.swap_remove(&id) else { return };
        self.deadlines.set(id, &mut endpoint.deadline, None);
        let Some(qp) = endpoint.qp else { return };
        self.by_qp.swap_remove(&qp);
        self.events.extend(self.roce.flush(qp).into_iter().map(CmEvent::Completion));
        self.events.push_back(match endpoint.state {
            State::Resolving | State::Requested => {
                CmEvent::Connected { qp, conn: None, result: Err(error) }
            }
            _ => CmEvent::Closed { qp, conn: id, reason },
        });
    }

    /// Does what is due, or a slice of it.
    pub fn poll(&mut self, env: &mut Env) {
        while let Some(id) = self.deadlines.pop_due(env.now) {
            let endpoint = &mut self.endpoints[&id];
            endpoint.deadline = None;
            match endpoint.state.timer().filter(|&timer| {
                self.config
                    .timeouts
                    .deadline(timer, endpoint.since)
                    .is_some_and(|end| end <= env.now)
            }) {
                Some(timer) => {
                    env.gate.note(Note::Timer, None, format_args!("{}", timer.name()));
                    self.end(id, ConnectError::TimedOut, CloseReason::Bad);
                }
                None => self.send(id, env),
            }
        }
        self.roce.poll(env);
        while let Some(event) = self.roce.next_event() {
            let (RoceEvent::Completion(Completion { qp, .. }, _) | RoceEvent::Failed(qp, _)) =
                event;
            let Some(&id) = self.by_qp.get(&qp) else { continue };
            match event {
                // A first message stands for an RTU that was lost.
                RoceEvent::Completion(completion, _) => {
                    self.establish(id);
                    self.events.push_back(CmEvent::Completion(completion));
                }
                RoceEvent::Failed(_, error) => {
                    self.disconnect(qp, env);
                    self.end(
                        id,
                        ConnectError::Protocol,
                        if error == RoceError::Retries {
                            CloseReason::Lost
                        } else {
                            CloseReason::Bad
                        },
                    );
                }
            }
        }
    }

    /// When [`Cm::poll`] or [`Cm::next_event`] is due.
    pub fn deadline(&self) -> Option<Time> {
        if self.events.is_empty() {
            Time::earliest(self.roce.deadline(), self.deadlines.next())
        } else {
            Some(Time::ZERO)
        }
    }

    /// The oldest event that was not taken yet.
    pub fn next_event(&mut self) -> Option<CmEvent> {
        self.events.pop_front()
    }

    /// The transport's, with the listener and the messages that have no answer.
    pub fn state(&self, now: Time) -> NodeState {
        let mut state = self.roce.state(now);
        state.listeners.extend(self.listener.map(|own| ListenerState {
            id: 1,
            address: own.ip().to_string(),
            port: own.port(),
        }));
        for (id, endpoint) in &self.endpoints {
            let (Some(timer), Some(qp)) = (endpoint.state.timer(), endpoint.qp) else { continue };
            let left = self
                .config
                .timeouts
                .deadline(timer, endpoint.since)
                .map(|end| end.since(now).as_secs_f64());
            state.timers.push(TimerState { name: timer.name(), connection: id.0, left });
            let what = match endpoint.state {
                State::Resolving => "ARP request",
                State::Requested => "REQ",
                State::Replied => "REP",
                _ => "DREQ",
            };
            state.owed.push(format!(
                "the {what} of QP {qp} has no answer from {}, {}",
                endpoint.path.remote,
                self.config.timeouts.describe(timer)
            ));
        }
        state
    }
}
