//! The offload engine: connections, and the QPs that run over them.
//!
//! Its owner makes calls, then calls [`Engine::poll`], then takes the events. A connection stays
//! the owner's, whatever happens to it, until [`Engine::release`]. A call that names an unknown
//! connection or QP does nothing: cards check their drivers' handles themselves.

mod conn;
mod demux;
mod inspect;
mod intervene;
mod link;
mod pdu;
mod queues;

pub use intervene::Intervention;
pub use pdu::STREAM_POINTS;

use crate::gate::Note;
use crate::mpa::{Framing, Rtr, Spares};
use crate::net::host::Host;
use crate::net::{Flow, Frame, Hop, Mac, TooManyAddresses};
use crate::qp::{Completion, Progress, Qp, Srq};
use crate::region::Regions;
use crate::tcp::{self, Tcp};
use crate::terminate::{Code, ProtocolError};
use crate::time::{Deadlines, Time, Timeouts};
use crate::{ConnId, Env, ListenerId, Map, QpId, SrqId};
use conn::{Conn, Stage};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Connections of one node, those that only linger included.
pub const MAX_CONNECTIONS: usize = 1 << 16;
/// Connections served in one step.
const SLICE: usize = 16;

/// What every node is given.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Config {
    pub mac: Mac,
    pub mtu: u16,
    pub timeouts: Timeouts,
}

/// What the MPA negotiation came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct RdmaOptions {
    pub send: Framing,
    pub receive: Framing,
    pub ord: u32,
    pub ird: u32,
    /// The message that an initiator begins with.
    pub rtr: Option<Rtr>,
    pub await_first_fpdu: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Answer with [`Engine::accept`] or [`Engine::release`].
    Syn {
        conn: ConnId,
        listener: ListenerId,
        flow: Flow,
        hop: Hop,
        frame: Box<Frame>,
    },
    /// `numbers` are the sequence numbers of the first bytes sent and received.
    Established {
        conn: ConnId,
        numbers: (u32, u32),
        mss: u16,
        scale: Option<u8>,
    },
    /// Bytes of the peer's MPA request or reply.
    Startup {
        conn: ConnId,
        bytes: Vec<u8>,
    },
    StartupAcked {
        conn: ConnId,
    },
    PeerClosed {
        conn: ConnId,
    },
    FinAcked {
        conn: ConnId,
    },
    Failed {
        conn: ConnId,
        error: tcp::Error,
        was_open: bool,
    },
    /// The stream has halted on a fault that we found. [`Engine::terminate`] tells the peer.
    ProtocolError {
        conn: ConnId,
        qp: QpId,
        error: ProtocolError,
    },
    /// The stream has halted on the peer's Terminate.
    Terminated {
        conn: ConnId,
        code: Code,
    },
    Completion(Completion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectError {
    InUse,
    TableFull,
}

/// Another listener has the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressInUse;

/// Why a connection cannot be switched to RDMA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartError {
    /// The connection is not open, or is in RDMA mode already.
    Connection,
    /// The QP does not exist, or has a connection.
    Qp,
}

/// What all connections work on.
struct Shared {
    mac: Mac,
    timeouts: Timeouts,
    qps: Map<QpId, Qp>,
    srqs: Map<SrqId, Srq>,
    regions: Regions,
    spares: Spares,
    events: VecDeque<Event>,
}

impl Shared {
    fn detach(&mut self, qp: Option<QpId>) {
        if let Some(qp) = qp.and_then(|qp| self.qps.get_mut(&qp)) {
            qp.conn = None;
        }
    }
}

#[derive(Default)]
struct Counters {
    segments: u64,
    bad_checksums: u64,
    refused_syns: u64,
    connections: u64,
}

pub struct Engine {
    config: Config,
    shared: Shared,
    host: Host,
    listeners: BTreeMap<SocketAddr, ListenerId>,
    conns: Map<ConnId, Box<Conn>>,
    flows: Map<Flow, ConnId>,
    resolving: BTreeSet<(IpAddr, ConnId)>,
    ready: VecDeque<ConnId>,
    /// Connections with a message at the gate.
    held: BTreeSet<ConnId>,
    deadlines: Deadlines<ConnId>,
    counters: Counters,
}

impl Engine {
    pub fn new(config: Config) -> Engine {
        let Config { mac, timeouts, .. } = config;
        let (qps, srqs, regions, spares, events) = Default::default();
        Engine {
            config,
            shared: Shared { mac, timeouts, qps, srqs, regions, spares, events },
            host: Host::default(),
            listeners: BTreeMap::new(),
            conns: Map::default(),
            flows: Map::default(),
            resolving: BTreeSet::new(),
            ready: VecDeque::new(),
            held: BTreeSet::new(),
            deadlines: Deadlines::default(),
            counters: Counters::default(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn set_mac(&mut self, mac: Mac) {
        (self.config.mac, self.shared.mac) = (mac, mac);
    }

    pub fn regions(&mut self) -> &mut Regions {
        &mut self.shared.regions
    }

    /// The engine answers ARP and ping at this address, and refuses connections that it does not know.
    pub fn add_address(
        &mut self,
        address: Ipv4Addr,
        mask: Ipv4Addr,
    ) -> Result<(), TooManyAddresses> {
        self.host.add_address(address, mask)
    }

    pub fn remove_address(&mut self, address: Ipv4Addr) {
        self.host.remove_address(address);
    }

    pub fn source_for(&self, remote: Ipv4Addr) -> Option<Ipv4Addr> {
        self.host.source_for(remote)
    }

    /// Offers SYNs for `address` to the owner. An unspecified address stands for all of its family.
    pub fn listen(&mut self, id: ListenerId, address: SocketAddr) -> Result<(), AddressInUse> {
        let listener = *self.listeners.entry(address).or_insert(id);
        if listener == id { Ok(()) } else { Err(AddressInUse) }
    }

    pub fn unlisten(&mut self, address: SocketAddr) {
        self.listeners.remove(&address);
    }

    pub fn is_listening(&self, port: u16) -> bool {
        self.listeners.keys().any(|address| address.port() == port)
    }

    /// Without a `hop`, the engine finds the peer by ARP.
    pub fn connect(
        &mut self,
        flow: Flow,
        hop: Option<Hop>,
        options: tcp::Options,
        env: &mut Env,
    ) -> Result<ConnId, ConnectError> {
        let known = hop.map(|hop| hop.mac).or(match flow.remote.ip() {
            remote if self.host.owns(remote) => Some(self.config.mac),
            IpAddr::V4(remote) => self.host.neighbour(remote),
            IpAddr::V6(_) => None,
        });
        let hop = Hop { mac: known.unwrap_or_default(), ..hop.unwrap_or_default() };
        let stage = if known.is_some() { Stage::Opening } else { Stage::Resolving(env.now) };
        let id = self.add(flow, hop, stage, options, env.now)?;
        if known.is_none() {
            self.resolving.insert((flow.remote.ip(), id));
        }
        env.gate.note(Note::State, Some(id), format_args!("connecting: {flow}"));
        Ok(id)
    }

    fn add(
        &mut self,
        flow: Flow,
        hop: Hop,
        stage: Stage,
        options: tcp::Options,
        now: Time,
    ) -> Result<ConnId, ConnectError> {
        if self.live(flow).is_some() {
            return Err(ConnectError::InUse);
        }
        if self.conns.len() >= MAX_CONNECTIONS {
            return Err(ConnectError::TableFull);
        }
        self.counters.connections += 1;
        let id = ConnId(self.counters.connections as u32);
        self.conns.insert(id, Box::new(Conn::new(id, flow, hop, stage, options, now)));
        self.flows.insert(flow, id);
        self.wake(id);
        Ok(id)
    }

    /// The connection that has `flow`, unless it has ended and a new one may take its place.
    fn live(&self, flow: Flow) -> Option<ConnId> {
        let conn = self.conns.get(self.flows.get(&flow)?)?;
        let ended =
            matches!(conn.stage, Stage::Closed | Stage::Failed) || conn.lingers_until.is_some();
        (!ended).then_some(conn.id)
    }

    /// Queues a connection for the next poll, and gives access to it.
    fn wake(&mut self, id: ConnId) -> Option<(&mut Conn, &mut Shared)> {
        let conn = self.conns.get_mut(&id)?;
        if !std::mem::replace(&mut conn.queued, true) {
            self.ready.push_back(id);
        }
        Some((conn, &mut self.shared))
    }

    /// Answers the SYN of [`Event::Syn`].
    pub fn accept(&mut self, id: ConnId, hop: Hop, options: tcp::Options, now: Time) {
        if let Some((conn, _)) = self.wake(id)
            && let Stage::Offered(syn) = &conn.stage
            && conn.tcp.state() == tcp::State::SynSent
        {
            (conn.tcp, conn.hop, conn.opened) = (Tcp::accept(options, syn), hop, now);
            conn.stage = Stage::Opening;
        }
    }

    /// From now on the connection's frames go to `hop`.
    pub fn set_hop(&mut self, id: ConnId, hop: Hop) {
        if let Some(conn) = self.conns.get_mut(&id) {
            conn.hop = hop;
        }
    }

    /// Sends an MPA request or reply, as it is. It is lost if earlier ones have filled TCP's buffer.
    pub fn send_startup(&mut self, id: ConnId, bytes: Vec<u8>) {
        if let Some((conn, _)) = self.wake(id).filter(|(conn, _)| conn.tcp.has_room()) {
            conn.link.send_startup(bytes);
        }
    }

    /// Switches an open connection to RDMA. No FPDU leaves before our start-up frame.
    pub fn start_rdma(
        &mut self,
        id: ConnId,
        qp: QpId,
        options: &RdmaOptions,
        env: &mut Env,
    ) -> Result<(), StartError> {
        let (conn, shared) = self.wake(id).ok_or(StartError::Connection)?;
        if !matches!(conn.stage, Stage::Open) || conn.link.stream.is_some() {
            return Err(StartError::Connection);
        }
        let queues = shared.qps.get_mut(&qp).ok_or(StartError::Qp)?;
        if queues.conn.is_some() {
            return Err(StartError::Qp);
        }
        queues.conn = Some(id);
        queues.sq.iter_mut().for_each(|posted| posted.progress = Progress::Issuing(0));
        conn.link.start_rdma(qp, options, conn.tcp.mss());
        env.gate.note(Note::State, Some(id), format_args!("RDMA with QP {qp}"));
        Ok(())
    }

    /// From here on the connection touches neither its QP nor memory.
    pub fn stop_rdma(&mut self, id: ConnId) {
        if let Some((conn, shared)) = self.wake(id) {
            shared.detach(conn.link.stop_rdma());
        }
    }

    /// Sends the Terminate for the fault that halted the stream, or else one with `code`. There is only one.
    pub fn terminate(&mut self, id: ConnId, code: Code) {
        if let Some((conn, _)) = self.wake(id) {
            conn.link.terminate(code);
        }
    }

    /// Sends a FIN behind all that can be sent.
    pub fn close(&mut self, id: ConnId) {
        if let Some((conn, _)) = self.wake(id) {
            conn.link.close();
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
        while let Some(id) = self.deadlines.pop_due(env.now) {
            if let Some((conn, _)) = self.wake(id) {
                conn.scheduled = None;
            }
        }
        for _ in 0..self.ready.len().min(SLICE) {
            let Some(id) = self.ready.pop_front() else { break };
            self.service(id, env);
        }
    }

    /// Looks again at the connections that have a message at the gate.
    pub fn retry_held(&mut self) {
        for id in std::mem::take(&mut self.held) {
            self.wake(id);
        }
    }

    fn service(&mut self, id: ConnId, env: &mut Env) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        conn.service(&mut self.shared, env);
        if conn.is_over(env.now) {
            self.deadlines.set(id, &mut conn.scheduled, None);
            self.resolving.remove(&(conn.flow.remote.ip(), id));
            if self.flows.get(&conn.flow) == Some(&id) {
                self.flows.swap_remove(&conn.flow);
            }
            self.conns.swap_remove(&id);
            return;
        }
        // A busy connection's timer only moves later, so its entry is left until it comes up.
        let deadline = conn.deadline(&self.shared);
        if deadline.is_none() || conn.scheduled.is_none() || deadline < conn.scheduled {
            self.deadlines.set(id, &mut conn.scheduled, deadline);
        }
        let open = matches!(conn.stage, Stage::Open);
        if open && conn.link.is_held() {
            self.held.insert(id);
        }
        conn.queued = open && conn.link.has_more;
        if conn.queued {
            self.ready.push_back(id);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        if self.ready.is_empty() && self.shared.events.is_empty() {
            self.deadlines.next()
        } else {
            Some(Time::ZERO)
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.shared.events.pop_front()
    }
}
