//! A node's state, for people to look at.

use serde::Serialize;

/// All that a node has at one moment.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NodeState {
    #[doc(hidden)]
    pub connections: Vec<ConnectionState>,
    #[doc(hidden)]
    pub listeners: Vec<ListenerState>,
    #[doc(hidden)]
    pub qps: Vec<QpState>,
    #[doc(hidden)]
    pub cqs: Vec<CqState>,
    #[doc(hidden)]
    pub regions: Vec<RegionState>,
    #[doc(hidden)]
    pub timers: Vec<TimerState>,
    #[doc(hidden)]
    pub counters: Vec<Counter>,
    /// What the driver is waiting for, and why.
    pub owed: Vec<String>,
    /// What the driver has made and not given back, also once it has unloaded.
    #[doc(hidden)]
    pub allocations: Vec<Allocation>,
}

/// Something on a card that its driver must give back.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Allocation {
    /// In the driver's words, such as "tid 3" or "CQ 1026".
    pub what: String,
    /// The point of the message that made it, such as "command.act-open-req".
    pub made_by: String,
    /// When that message crossed, in the trace's nanoseconds.
    pub ns: u64,
    /// It is a connection that has ended, and only awaits its release.
    pub ended: bool,
}

/// A connection. `sent` and `unacknowledged` count TCP's bytes, or RoCEv2's packets.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize)]
pub struct ConnectionState {
    pub id: u32,
    pub local: String,
    pub remote: String,
    pub state: &'static str,
    pub qp: Option<u32>,
    pub muted: bool,
    pub sent: u64,
    pub unacknowledged: u64,
    pub retransmissions: u64,
}

/// An address at which SYNs are taken.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize)]
pub struct ListenerState {
    pub id: u32,
    pub address: String,
    pub port: u16,
}

/// A queue pair, with how many requests each of its queues holds.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize)]
pub struct QpState {
    pub id: u32,
    pub pd: u32,
    pub connection: Option<u32>,
    pub sends: usize,
    pub receives: usize,
}

/// A completion queue.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize)]
pub struct CqState {
    pub id: u32,
    pub size: u32,
    pub armed: bool,
    /// Completions that are not in the ring yet.
    pub waiting: usize,
}

/// A memory region.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize)]
pub struct RegionState {
    pub stag: String,
    pub pd: u32,
    pub valid: bool,
    pub base: String,
    pub length: u64,
    pub rights: String,
}

/// A timer that is running.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize)]
pub struct TimerState {
    pub name: &'static str,
    pub connection: u32,
    /// Seconds until it fires; none for a timer that is set to never.
    pub left: Option<f64>,
}

/// How often something has happened.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize)]
pub struct Counter {
    pub name: &'static str,
    pub value: u64,
}

impl NodeState {
    /// Adds a counter.
    pub fn count(&mut self, name: &'static str, value: u64) {
        self.counters.push(Counter { name, value });
    }
}
