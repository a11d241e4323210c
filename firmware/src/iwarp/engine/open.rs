//! The three ways into the engine (a connect, an accept and an adoption), and the switch to RDMA.

use super::conn::{Conn, Path};
use super::link::Link;
use super::relay::Side;
use super::state::State;
use super::{Engine, EngineError, RdmaOptions, Role};
use crate::gate::Note;
use crate::iwarp::tcp::{Tcb, Tcp, TcpOptions};
use crate::net::{Flow, Hop};
use crate::time::Time;
use crate::transport::Transport;
use crate::{ConnId, Env, ListenerId, QpId};
use std::net::{IpAddr, SocketAddr};

/// A connection that someone else has established, and on which the peer's start-up frame was read.
#[derive(Clone, Copy, Debug)]
pub struct Adoption {
    /// Its two ends.
    pub flow: Flow,
    /// Where its frames go.
    pub hop: Hop,
    /// How far its TCP has got.
    pub tcb: Tcb,
    /// An initiator has sent its request. A responder's reply is for [`Engine::send_startup`].
    pub is_initiator: bool,
}

impl Engine {
    /// Offers SYNs for `address` to the owner. An unspecified address stands for all of its family.
    pub fn listen(&mut self, id: ListenerId, address: SocketAddr) -> Result<(), EngineError> {
        let listener = *self.listeners.entry(address).or_insert(id);
        if listener == id { Ok(()) } else { Err(EngineError::InUse) }
    }

    /// Undoes [`Engine::listen`]. Connections that came from the listener go on.
    pub fn unlisten(&mut self, address: SocketAddr) {
        self.listeners.remove(&address);
    }

    /// Opens a connection. Without a `hop` it must be from one of our addresses, and ARP finds the peer.
    pub fn connect(
        &mut self,
        flow: Flow,
        hop: Option<Hop>,
        options: TcpOptions,
        env: &mut Env,
    ) -> Result<ConnId, EngineError> {
        let id = self.new_id(flow)?;
        let tcp = Box::new(Tcp::connect(options));
        match hop.or_else(|| self.known_hop(flow.remote.ip())) {
            Some(hop) => {
                let state = State::Opening { tcp, role: Role::Initiator, since: env.now };
                self.add(id, Path { flow, hop }, state, env);
            }
            None => {
                let state = State::Resolving { tcp, next_request: env.now, since: env.now };
                self.add(id, Path { flow, hop: Hop::default() }, state, env);
            }
        }
        env.gate.note(Note::State, Some(id), format_args!("connecting: {flow}"));
        Ok(id)
    }

    fn known_hop(&self, remote: IpAddr) -> Option<Hop> {
        let mac = match remote {
            _ if self.host.owns(remote) => self.mac(),
            IpAddr::V4(remote) => self.host.neighbour(remote)?,
            IpAddr::V6(_) => return None,
        };
        Some(Hop { mac, vlan: None })
    }

    /// Answers the SYN of [`EngineEvent::Syn`](super::EngineEvent::Syn).
    pub fn accept(&mut self, id: ConnId, hop: Hop, options: TcpOptions, now: Time) {
        if let Some((conn, _)) = self.wake(id)
            && let State::Offered { syn, withdrawn: None } = &conn.state
        {
            let tcp = Box::new(Tcp::accept(options, syn));
            conn.state = State::Opening { tcp, role: Role::Responder, since: now };
            conn.path.hop = hop;
        }
    }

    /// Takes over a connection in RDMA mode, from a driver that runs TCP and the MPA exchange
    /// itself. There is no [`EngineEvent::Established`](super::EngineEvent::Established) for it. One that was
    /// [steered](Engine::steer) to the driver is so no longer, and keeps its number.
    pub fn adopt(
        &mut self,
        adoption: Adoption,
        qp: QpId,
        options: &RdmaOptions,
        env: &mut Env,
    ) -> Result<ConnId, EngineError> {
        let Adoption { flow, hop, mut tcb, is_initiator } = adoption;
        let role = if is_initiator { Role::Initiator } else { Role::Responder };
        self.shared.check_free(qp)?;
        let relay = self.steering.remove(&flow, env);
        self.check_room(flow)?;
        let id = relay.as_ref().map_or_else(|| self.take_number(), |relay| relay.id);
        if let Some(relay) = &relay {
            tcb.send_next = tcb.send_next.wrapping_add(relay.shift(Side::Driver));
            tcb.receive_next = tcb.receive_next.wrapping_sub(relay.shift(Side::Peer));
        }
        env.gate.note(Note::State, Some(id), format_args!("adopted: {flow}"));
        let mut link = Box::new(Link::new(id, role, Tcp::adopt(tcb)));
        if is_initiator {
            link.outbound.skip_startup();
        }
        link.start_rdma(qp, options, &mut self.shared, env);
        self.add(id, Path { flow, hop }, State::Open(link), env);
        self.conns[&id].muted = relay.is_some_and(|relay| relay.muted);
        Ok(id)
    }

    /// Switches an open connection to RDMA. No FPDU leaves before our start-up frame.
    pub fn start_rdma(
        &mut self,
        id: ConnId,
        qp: QpId,
        options: &RdmaOptions,
        env: &mut Env,
    ) -> Result<(), EngineError> {
        let (link, shared) = self.wake_open(id).ok_or(EngineError::Connection)?;
        if link.stream.is_some() {
            return Err(EngineError::Connection);
        }
        shared.check_free(qp)?;
        link.start_rdma(qp, options, shared, env);
        Ok(())
    }

    /// The number for a new connection with `flow`, if there may be one.
    pub(super) fn new_id(&mut self, flow: Flow) -> Result<ConnId, EngineError> {
        self.check_room(flow)?;
        Ok(self.take_number())
    }

    fn check_room(&self, flow: Flow) -> Result<(), EngineError> {
        if self.conn_of(flow).is_some() {
            return Err(EngineError::InUse);
        }
        if self.conns.len() >= Engine::MAX_CONNECTIONS {
            return Err(EngineError::TableFull);
        }
        Ok(())
    }

    pub(super) fn take_number(&mut self) -> ConnId {
        self.shared.counters.connections += 1;
        ConnId(self.shared.counters.connections as u32)
    }

    pub(super) fn add(&mut self, id: ConnId, path: Path, state: State, env: &mut Env) {
        env.gate.connection_added(id, path.flow);
        self.conns.insert(id, Conn::new(id, path, state));
        self.flows.insert(path.flow, id);
        if self.host.owns(path.flow.local.ip()) {
            self.by_neighbour.insert((path.flow.remote.ip(), id));
        }
        self.wake(id);
    }
}
