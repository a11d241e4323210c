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
mod intervene;
mod intervention;
mod link;
mod open;
mod outbound;
mod pdu;
mod queues;
mod relay;
mod state;
mod steering;

pub use crate::event::Event;
pub use crate::rdmap::RdmaOptions;
pub use head::{Change, Head, HeadKind};
pub use intervention::{Intervention, Unaffected};
pub use open::{AddressInUse, AdoptError, Adoption, ConnectError, StartError};
pub use pdu::STREAM_POINTS;

use crate::net::host::Host;
use crate::net::{Flow, Hop, Mac, TooManyAddresses};
use crate::qp::Qp;
use crate::rdmap::Common;
use crate::recent::Recent;
use crate::region::Regions;
use crate::terminate::Code;
use crate::time::{Deadlines, Time, Timeouts};
use crate::{ConnId, Env, ListenerId, Map, QpId};
use conn::Conn;
use link::Link;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use steering::Steering;

/// Connections of one node, those that only linger included.
pub const MAX_CONNECTIONS: usize = 1 << 16;
/// Connections served in one step.
const SLICE: usize = 16;

/// What every node is given.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub mac: Mac,
    pub mtu: u16,
    pub timeouts: Timeouts,
}

/// Which side of the MPA exchange a connection is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It sends the request.
    Initiator,
    /// It sends the reply.
    Responder,
}

/// The segments of all connections that there have been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TcpCounts {
    pub received: u64,
    /// With those sent again, and with resets.
    pub sent: u64,
    pub retransmitted: u64,
    pub resets_sent: u64,
}

/// What all connections work on.
struct Shared {
    config: Config,
    qps: Map<QpId, Qp>,
    common: Common,
    counters: Counters,
}

impl Shared {
    fn report(&mut self, event: Event) {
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

/// TCP, the MPA framer and the RDMA stream, for all connections of one node.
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
    /// With no address, listener, QP or region.
    pub fn new(config: Config) -> Engine {
        Engine {
            shared: Shared {
                config,
                qps: Map::default(),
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

    /// What it was given, with the Ethernet address that it has now.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// Changes the Ethernet address that it sends from and receives at.
    pub fn set_mac(&mut self, mac: Mac) {
        self.shared.config.mac = mac;
    }

    /// The memory regions, which the owner makes and removes.
    pub fn regions(&mut self) -> &mut Regions {
        &mut self.shared.common.regions
    }

    /// The engine answers ARP and ping at this address, and refuses connections that it does not know.
    /// The next hop of a connection from it follows ARP.
    pub fn add_address(
        &mut self,
        address: Ipv4Addr,
        mask: Ipv4Addr,
    ) -> Result<(), TooManyAddresses> {
        self.host.add_address(address, mask)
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

    /// The connection that has `flow`, unless it has ended and a new one may take its place.
    pub fn conn_of(&self, flow: Flow) -> Option<ConnId> {
        match self.flows.get(&flow).and_then(|id| self.conns.get(id)) {
            Some(conn) if conn.is_live() => Some(conn.id),
            _ => self.steering.conn_of(&flow),
        }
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
    pub fn terminate(&mut self, id: ConnId, code: Code) {
        if let Some((link, _)) = self.wake_open(id) {
            link.terminate(code);
        }
    }

    /// As [`Engine::terminate`], with a `payload` that the driver has made.
    pub fn terminate_with(&mut self, id: ConnId, payload: &[u8]) {
        if let Some((link, _)) = self.wake_open(id) {
            link.terminate_with(payload);
        }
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

    /// Looks again at the connections that have a message at the gate.
    pub fn retry_held(&mut self) {
        self.steering.must_retry = self.steering.takes_syns;
        for id in std::mem::take(&mut self.held) {
            self.wake(id);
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

    /// When [`Engine::poll`] or [`Engine::next_event`] is due.
    pub fn deadline(&self) -> Option<Time> {
        if self.ready.is_empty()
            && self.shared.common.events.is_empty()
            && !self.steering.has_work()
        {
            self.deadlines.next()
        } else {
            Some(Time::ZERO)
        }
    }

    /// The oldest event that was not taken yet.
    pub fn next_event(&mut self) -> Option<Event> {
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
