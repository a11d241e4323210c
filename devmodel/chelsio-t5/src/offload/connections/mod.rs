//! Offloaded connections, which the card numbers by their tid.

mod events;
mod numbers;
mod paths;
mod requests;

pub use events::Offered;
pub use requests::ActiveOpen;

use super::ledger::{Ledger, Resource};
use crate::abi::cpl::{self, Status};
use crate::abi::limits::TIDS;
use crate::abi::sge::{self, WrHeader};
use crate::abi::{Iq, Tid, ri};
use crate::rings::{Cpl, Ingress};
use card::{Checked, ConnId, Engine, Flow, Layout, Map, Origin, Refusal, Time};

/// iw_cxgb4 releases this tid, which it was never given, when ARP fails during a connect. No connection gets it.
pub const NO_TID: Tid = Tid(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Connecting,
    /// The driver has been asked about a SYN.
    Offered,
    Accepting,
    /// The driver has been told the tid, and has not used it yet.
    Announced,
    Open,
    /// Reset, aborted or failed: only the release is left.
    Ended,
}

#[derive(Debug)]
pub struct Connection {
    pub tid: Tid,
    pub conn: ConnId,
    pub state: State,
    /// The ingress queue that gets its messages.
    pub queue: Iq,
    /// The atid of an active open, or the stid of a passive one.
    pub opener: u32,
    flow: Flow,
    /// The L2T entry with its next hop, once the driver has named one.
    l2t_index: Option<u32>,
    origin: Origin,
    /// A failure that came while the driver could not look the tid up, which it does in its interrupt.
    unreported_failure: Option<u8>,
    /// When the driver asked to close it.
    closing_since: Option<Time>,
    /// From the time that TCP is up.
    numbers: Option<numbers::Numbers>,
    /// How many of the two FINs are through.
    fins: u8,
}

/// A connection can carry no more RDMA, so its QP must stop.
#[must_use]
pub struct Teardown {
    pub tid: Tid,
    /// What to tell the driver once the QP's completions are written, and by which queue.
    pub message: Option<(Iq, Cpl)>,
}

impl Connection {
    /// Refuses a connection that TCP has not established.
    /// An ended one takes anything: its end and the request may have crossed.
    fn check_established(&self) -> Checked {
        match self.state {
            State::Announced | State::Open | State::Ended => Ok(()),
            _ => Err(self.not_established()),
        }
    }

    pub fn not_established(&self) -> Refusal {
        let Connection { tid, state, .. } = self;
        Refusal::wrong_state(format_args!("tid {tid} is not established: it is {state:?}"))
    }

    /// Sends the driver a message about this connection.
    pub fn tell(&self, message: Cpl, ingress: &mut Ingress) {
        ingress.post(self.queue, message.on(Some(self.conn)));
    }

    /// Ends it with the message `opcode`.
    fn end(&mut self, opcode: u8, status: u8) -> Teardown {
        self.state = State::Ended;
        self.unreported_failure = None;
        let message = Cpl::event(opcode, Status { tid: self.tid, status }).on(Some(self.conn));
        Teardown { tid: self.tid, message: Some((self.queue, message)) }
    }

    /// The driver can look the tid up now, so it is told if the connection has failed.
    fn report_failure(&mut self) -> Option<Teardown> {
        let status = self.unreported_failure?;
        Some(self.end(cpl::ABORT_REQ_RSS, status))
    }

    /// What the driver waits for, and since when.
    fn awaited(&self, has_qp: bool) -> Option<(&'static str, Time)> {
        let opened = self.origin.time;
        match (self.state, self.closing_since) {
            (State::Connecting, _) => Some(("connect", opened)),
            (State::Accepting, _) => Some(("accept", opened)),
            (State::Open, Some(since)) => Some(("close", since)),
            (State::Open, None) if !has_qp => Some(("MPA exchange", opened)),
            _ => None,
        }
    }
}

pub struct Connections {
    table: Map<Tid, Connection>,
    by_conn: Map<ConnId, Tid>,
    hops: paths::Hops,
    last_tid: u32,
    /// How many the table has room for.
    most: usize,
}

impl Connections {
    pub fn new(most: usize) -> Connections {
        Connections {
            table: Map::default(),
            by_conn: Map::default(),
            hops: paths::Hops::default(),
            last_tid: 0,
            most,
        }
    }

    /// Tids go round, so that a stale one is seen for what it is.
    fn unused_tid(&mut self) -> Option<Tid> {
        if self.table.len() >= self.most {
            return None;
        }
        let tid = (1..=TIDS)
            .map(|step| Tid((self.last_tid + step) % TIDS))
            .find(|tid| *tid != NO_TID && !self.table.contains_key(tid))?;
        self.last_tid = tid.0;
        Some(tid)
    }

    fn add(&mut self, connection: Connection) {
        self.by_conn.insert(connection.conn, connection.tid);
        self.table.insert(connection.tid, connection);
    }

    /// Refuses a tid that is not in use.
    pub fn get(&mut self, tid: Tid) -> Checked<&mut Connection> {
        self.table.get_mut(&tid).ok_or_else(|| Refusal::stale(format_args!("tid {tid}")))
    }

    /// The card's side of one of the engine's connections.
    pub fn find(&mut self, conn: ConnId) -> Option<&mut Connection> {
        self.table.get_mut(self.by_conn.get(&conn)?)
    }

    /// The connection that a request of a control or offload ring is about.
    pub fn addressed_by(&self, request: &[u8]) -> Option<ConnId> {
        let header = WrHeader::parse(request)?;
        let tid = match header.opcode {
            sge::FLOWC_WR | sge::OFLD_TX_DATA_WR | ri::INIT_WR => header.flowid,
            sge::TP_WR => {
                let carried = cpl::Request::parse(request)?;
                match carried.opcode {
                    cpl::ACT_OPEN_REQ | cpl::ACT_OPEN_REQ6 | cpl::L2T_WRITE_REQ => return None,
                    _ => carried.tid,
                }
            }
            _ => return None,
        };
        self.table.get(&tid).map(|connection| connection.conn)
    }

    /// What the driver waits for, and why.
    pub fn owed(&self, has_qp: impl Fn(Tid) -> bool, engine: &Engine, now: Time) -> Vec<String> {
        let explain = |(tid, connection): (&Tid, &Connection)| {
            let (what, since) = connection.awaited(has_qp(*tid))?;
            let seconds = now.since(since).as_secs();
            let why = engine.explain(connection.conn);
            Some(format!("{what} on tid {tid} unanswered for {seconds} s: {why}"))
        };
        self.table.iter().filter_map(explain).collect()
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (tid, connection) in &self.table {
            let ended = connection.state == State::Ended || connection.fins == 2;
            ledger.add_connection(Resource::Connection(*tid), connection.origin, ended);
        }
    }
}
