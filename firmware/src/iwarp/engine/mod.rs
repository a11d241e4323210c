//! The offload engine: connections, and the QPs that run over them.
//!
//! Its owner makes calls, then calls [`Engine::poll`], then takes the events. A connection stays
//! the owner's, whatever happens to it, until [`Engine::release`]. A call that names an unknown
//! connection or QP does nothing: cards check their drivers' handles themselves.

mod conn;
mod demux;
mod head;
mod inbound;
mod inspect;
mod link;
mod open;
mod outbound;
mod partial;
mod pdu;
mod relay;
mod state;
mod steering;
mod transport;

pub use crate::iwarp::event::{EngineEvent, Syn};
pub use crate::iwarp::rdmap::RdmaOptions;
pub use head::{Change, Head, HeadKind};
pub use open::Adoption;
pub(super) use pdu::STREAM_POINTS;

use crate::intervention::TerminateCode;
use crate::iwarp::rdmap::Common;
use crate::iwarp::terminate;
use crate::net::host::Host;
use crate::net::{Flow, Frame, Hop, Mac, Segment, flag};
use crate::recent::Recent;
use crate::time::{Deadlines, Timeouts};
use crate::verbs::Verbs;
use crate::{ConnId, Env, ListenerId, Map, QpId};
use conn::Conn;
use link::Link;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use steering::Steering;

/// Connections served in one step.
const SLICE: usize = 16;

/// What every node is given.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct EngineConfig {
    pub mac: Mac,
    pub mtu: u16,
    pub timeouts: Timeouts,
}

/// Why the engine declines a call. Nothing of that call is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineError {
    /// Another listener has the address, or a connection that has not ended has the flow.
    InUse,
    /// There is no room for another connection, or for another address.
    TableFull,
    /// The connection is not open, or is in RDMA mode already.
    Connection,
    /// The QP does not exist, or has a connection.
    Qp,
}

/// Which side of the MPA exchange a connection is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It sends the request.
    Initiator,
    /// It sends the reply.
    Responder,
}

/// The segments of all connections that there have been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TcpCounts {
    /// With those whose checksum was wrong.
    pub received: u64,
    /// With those sent again, and with resets.
    pub sent: u64,
    /// Those sent again.
    pub retransmitted: u64,
    /// The resets among those sent.
    pub resets_sent: u64,
}

/// What all connections work on.
struct Shared {
    config: EngineConfig,
    verbs: Verbs,
    /// The QPs that are on a connection.
    by_qp: Map<QpId, ConnId>,
    common: Common,
    counters: Counters,
}

impl Shared {
    fn check_free(&mut self, qp: QpId) -> Result<(), EngineError> {
        let is_free = self.verbs.qp(qp).is_some() && !self.by_qp.contains_key(&qp);
        if is_free { Ok(()) } else { Err(EngineError::Qp) }
    }

    fn report(&mut self, event: EngineEvent) {
        self.common.events.push_back(event);
    }
}

#[derive(Default)]
struct Counters {
    bad_checksums: u64,
    refused_syns: u64,
    connections: u64,
    ipv4: TcpCounts,
    ipv6: TcpCounts,
}

impl Counters {
    fn of(&mut self, flow: &Flow) -> &mut TcpCounts {
        if flow.local.is_ipv6() { &mut self.ipv6 } else { &mut self.ipv4 }
    }
}

/// TCP, the MPA framer and the RDMA stream, for all connections of one node, on its first port.
pub struct Engine {
    shared: Shared,
    host: Host,
    listeners: BTreeMap<SocketAddr, ListenerId>,
    conns: Map<ConnId, Conn>,
    /// The newest connection of each flow.
    flows: Map<Flow, ConnId>,
    /// Those of the last segment, in these two.
    recent_flow: Recent,
    recent_conn: Recent,
    /// The connections whose next hop follows ARP, by their peers' addresses.
    by_neighbour: BTreeSet<(IpAddr, ConnId)>,
    /// The connections that have work.
    ready: VecDeque<ConnId>,
    /// The connections with a message at the gate.
    held: BTreeSet<ConnId>,
    deadlines: Deadlines<ConnId>,
    steering: Steering,
}

impl Engine {
    /// How many connections it can have, those that only linger included.
    pub const MAX_CONNECTIONS: usize = 1 << 16;
    /// The longest payload of a Terminate.
    pub const MAX_TERMINATE: usize = terminate::MAX_PAYLOAD;

    /// With no address, listener, QP or region.
    #[doc(hidden)]
    pub fn new(config: EngineConfig) -> Engine {
        Engine {
            shared: Shared {
                config,
                verbs: Verbs::default(),
                by_qp: Map::default(),
                common: Common::default(),
                counters: Counters::default(),
            },
            host: Host::default(),
            listeners: BTreeMap::new(),
            conns: Map::default(),
            flows: Map::default(),
            recent_flow: Recent::default(),
            recent_conn: Recent::default(),
            by_neighbour: BTreeSet::new(),
            ready: VecDeque::new(),
            held: BTreeSet::new(),
            deadlines: Deadlines::default(),
            steering: Steering::default(),
        }
    }

    /// Drops all that it has, without a word to any peer. Connection numbers and counters go on.
    pub fn reset(&mut self, env: &mut Env) {
        let old = std::mem::replace(self, Engine::new(self.shared.config));
        for id in old.conns.keys().copied().chain(old.steering.relays().map(|relay| relay.id)) {
            env.gate.connection_removed(id);
        }
        self.shared.counters = old.shared.counters;
        self.steering.takes_syns = old.steering.takes_syns;
    }

    /// The Ethernet address that it sends from and receives at.
    pub fn mac(&self) -> Mac {
        self.shared.config.mac
    }

    pub(crate) fn config(&self) -> &EngineConfig {
        &self.shared.config
    }

    /// Changes the Ethernet address that it sends from and receives at.
    pub fn set_mac(&mut self, mac: Mac) {
        self.shared.config.mac = mac;
    }

    /// The engine answers ARP and ping at this address, and refuses connections that it does not know.
    /// The next hop of a connection from it follows ARP.
    pub fn add_address(&mut self, address: Ipv4Addr, mask: Ipv4Addr) -> Result<(), EngineError> {
        self.host.add_address(address, mask).then_some(()).ok_or(EngineError::TableFull)
    }

    /// Undoes [`Engine::add_address`]. Connections from that address go on.
    pub fn remove_address(&mut self, address: Ipv4Addr) {
        self.host.remove_address(address);
    }

    pub(crate) fn source_for(&self, remote: Ipv4Addr) -> Option<Ipv4Addr> {
        self.host.source_for(remote)
    }

    /// The next connect to `remote` asks for its Ethernet address again.
    pub(crate) fn forget_neighbour(&mut self, remote: IpAddr) {
        self.host.forget(remote);
    }

    /// Queues a connection for the next poll, and gives access to it.
    fn wake(&mut self, id: ConnId) -> Option<(&mut Conn, &mut Shared)> {
        let conn = self.conns.get_mut(&id)?;
        conn.join(&mut self.ready);
        Some((conn, &mut self.shared))
    }

    /// As [`Engine::wake`], for what only an open connection can do.
    fn wake_open(&mut self, id: ConnId) -> Option<(&mut Link, &mut Shared)> {
        let (conn, shared) = self.wake(id)?;
        Some((conn.state.link_mut()?, shared))
    }

    /// From now on the connection's frames go to `hop`.
    pub fn set_hop(&mut self, id: ConnId, hop: Hop) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.path.hop = hop;
        }
    }

    /// Sends an MPA request or reply, as it is. It is lost if earlier ones have filled TCP's buffer.
    pub fn send_startup(&mut self, id: ConnId, bytes: Vec<u8>) {
        if let Some((link, _)) = self.wake_open(id) {
            link.send_startup(bytes);
        }
    }

    /// From here on the connection touches neither its QP nor memory.
    pub fn stop_rdma(&mut self, id: ConnId) {
        if let Some((link, shared)) = self.wake_open(id) {
            link.stop_rdma(shared);
        }
    }

    /// Sends the Terminate for the error that halted the stream, or else one with `code`. There is only one.
    pub fn terminate(&mut self, id: ConnId, code: TerminateCode) {
        if let Some((link, _)) = self.wake_open(id) {
            link.terminate(code);
        }
    }

    /// As [`Engine::terminate`], with the payload that the driver has put at the start of `buffer`.
    pub fn terminate_with(&mut self, id: ConnId, buffer: &[u8; Engine::MAX_TERMINATE]) {
        if let Some((link, _)) = self.wake_open(id) {
            link.terminate_with(terminate::trim(buffer));
        }
    }

    /// A frame of `flow` that has come by `hop`, with `payload` at `seq`. It acknowledges nothing true.
    pub fn frame_from(&self, flow: Flow, hop: Hop, seq: u32, payload: Vec<u8>) -> Frame {
        let segment =
            Segment { seq, flags: flag::ACK, payload: payload.into(), ..Segment::default() };
        Frame::tcp(hop.mac, Hop { mac: self.mac(), ..hop }, flow.reversed(), segment)
    }

    /// Takes the FPDUs that the driver has joined. False if they are not the next bytes that it was given.
    pub fn take_joined(&mut self, id: ConnId, offset: u32, bytes: &[u8]) -> bool {
        let partials = self.wake_open(id).and_then(|(link, _)| link.inbound.partials.as_mut());
        partials.is_none_or(|partials| partials.take_back(offset, bytes))
    }

    /// Sends a FIN behind all that an open connection can send.
    pub fn close(&mut self, id: ConnId) {
        if let Some((link, _)) = self.wake_open(id) {
            link.close();
        }
    }

    /// Ends a connection at once, with a reset if `tell_peer`.
    pub fn abort(&mut self, id: ConnId, tell_peer: bool, env: &mut Env) {
        if let Some((conn, shared)) = self.wake(id) {
            conn.abort(tell_peer, shared, env);
        }
    }

    /// Gives a connection up. If it has not ended, it is reset.
    pub fn release(&mut self, id: ConnId, env: &mut Env) {
        if let Some((conn, shared)) = self.wake(id) {
            conn.release(shared, env);
        }
    }

    /// Serves one slice of the connections that have work.
    pub fn poll(&mut self, env: &mut Env) {
        if self.steering.must_retry {
            self.retry_relays(env);
        }
        while let Some(id) = self.deadlines.pop_due(env.now) {
            if let Some((conn, _)) = self.wake(id) {
                conn.scheduled = None;
            }
        }
        for _ in 0..self.ready.len().min(SLICE) {
            let Some(id) = self.ready.pop_front() else { break };
            self.serve(id, env);
        }
    }

    fn serve(&mut self, id: ConnId, env: &mut Env) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        conn.ready = false;
        let served = conn.serve(&mut self.shared, env);
        if conn.is_over(env.now) {
            env.gate.connection_removed(id);
            return self.remove(id);
        }
        // A busy connection's timer only moves later, so its entry is left until it comes up.
        let deadline = conn.deadline(&self.shared.config.timeouts);
        if deadline.is_none() || conn.scheduled.is_none() || deadline < conn.scheduled {
            self.deadlines.set(id, &mut conn.scheduled, deadline);
        }
        if conn.is_held() {
            self.held.insert(id);
        }
        if served == Served::Partly {
            conn.join(&mut self.ready);
        }
    }

    fn remove(&mut self, id: ConnId) {
        let Some(mut conn) = self.conns.swap_remove(&id) else { return };
        let flow = conn.path.flow;
        self.deadlines.set(id, &mut conn.scheduled, None);
        self.by_neighbour.remove(&(flow.remote.ip(), id));
        if self.flows.get(&flow) == Some(&id) {
            self.flows.swap_remove(&flow);
        }
    }

    /// The oldest event that was not taken yet.
    pub fn next_event(&mut self) -> Option<EngineEvent> {
        self.shared.common.events.pop_front()
    }
}

/// How far a connection's turn has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Served {
    Fully,
    /// Its slice ran out with more to send.
    Partly,
}
