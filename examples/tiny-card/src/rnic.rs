//! What the card has made for its driver, and the messages that wait for that driver.

use crate::abi::{self, Header, op};
use card::{
    Checked, Cm, ConnId, Env, Lane, Layout, Ledger, ListenerId, Map, Point, QpId, Raw, Refusal,
    Settings, Stag,
};
use std::fmt;

/// With so many events waiting, the card takes nothing on that would make more.
const MAX_EVENTS: usize = 1024;

/// Something that the driver must give back. The audit names what is left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Qp(QpId),
    Region(Stag),
    Listener(ListenerId),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Resource::Qp(id) => write!(f, "QP {id}"),
            Resource::Region(stag) => write!(f, "STag {:#x}", stag.0),
            Resource::Listener(id) => write!(f, "listener {id}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    Idle,
    /// The driver is owed a `connected`.
    Connecting,
    /// It is owed a `closed`.
    Connected,
    /// Its requests are flushed as they come.
    Closed,
}

pub struct Rnic {
    /// TCP, the MPA handshake, and the verbs beneath them. All of that is rnicsim's.
    pub cm: Cm,
    pub qps: Map<QpId, QpState>,
    pub ledger: Ledger<Resource>,
    /// Replies, completions and all other events, in one order. Faults see each as it leaves the lane.
    pub events: Lane<Raw>,
}

impl Rnic {
    pub fn new(settings: &Settings) -> Rnic {
        let (qps, ledger, events) = Default::default();
        Rnic { cm: settings.cm(), qps, ledger, events }
    }

    /// Resets every connection, and forgets all.
    pub fn clear(&mut self, env: &mut Env) {
        self.cm.shut_down(env);
        self.cm.engine.reset(env);
        while self.cm.next_event().is_some() {}
        (self.qps, self.ledger, self.events) = Default::default();
    }

    pub fn report_leaks(&self, env: &mut Env) {
        let first = self.ledger.iter().next().map(|first| format!("things, such as {first}"));
        Refusal::report_leaks(&[(self.ledger.iter().len(), &first.unwrap_or_default())], env);
    }

    pub fn has_room(&self) -> bool {
        self.events.len() < MAX_EVENTS
    }

    pub fn state_of(&self, qp: QpId) -> Checked<QpState> {
        self.qps.get(&qp).copied().ok_or_else(|| Refusal::stale(Resource::Qp(qp)))
    }

    /// Lets a fault pick a command by the addresses of its connection.
    pub fn with_connection(&self, command: Raw) -> Raw {
        let conn = match command.point.opcode as u8 {
            op::ACCEPT | op::REJECT => abi::Connection::parse(&command.bytes).map(|it| it.request),
            op::DISCONNECT | op::ABORT | op::POST => {
                abi::Qp::parse(&command.bytes).and_then(|it| self.cm.conn_of(it.qp))
            }
            _ => None,
        };
        command.on(conn)
    }

    /// Sends the driver the event with this `opcode`.
    pub fn tell(&mut self, opcode: u8, body: impl Layout, data: &[u8], conn: Option<ConnId>) {
        let point = Point::find(abi::EVENTS, opcode).unwrap_or(&abi::COMPLETION);
        self.send(
            point,
            Header { opcode, ..Header::zero() },
            [&body.to_vec(), data].concat(),
            conn,
        );
    }

    pub fn send(
        &mut self,
        point: &'static Point,
        header: Header,
        mut bytes: Vec<u8>,
        conn: Option<ConnId>,
    ) {
        Header { length: bytes.len(), ..header }.store(&mut bytes);
        self.events.push(Raw::new(point, bytes).on(conn));
    }
}
