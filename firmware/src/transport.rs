//! What the cards, the faults and the search know of a transport.

use crate::intervention::{Intervention, Unaffected};
use crate::net::{Flow, Frame};
use crate::point::Point;
use crate::state::NodeState;
use crate::time::{Time, Timer};
use crate::verbs::{Completion, SendRequest, Verbs};
use crate::{ConnId, Env, QpId};
use serde::{Deserialize, Serialize};

/// Carries the requests of a node's QPs over the wire. How connections begin and end is its own.
pub trait Transport {
    /// The queues and regions that it works on.
    fn verbs(&mut self) -> &mut Verbs;
    /// Adds a request to a send queue. It starts once the QP has a connection.
    fn post_send(&mut self, qp: QpId, request: SendRequest);
    /// Takes the QP off its connection, and returns all its completions that were not taken yet.
    /// Requests that are not done come last, as flushed.
    fn flush(&mut self, qp: QpId) -> Vec<Completion>;
    /// Takes the QP off its connection. Its requests vanish without completions.
    fn destroy_qp(&mut self, qp: QpId);

    /// Takes a frame, and says whether it was its own. Others belong to the card's Ethernet function.
    fn receive(&mut self, frame: &Frame, env: &mut Env) -> bool;
    /// When it has work next. A time in the past means that a slice of work is left.
    fn deadline(&self) -> Option<Time>;
    /// Looks again at the connections that have a message at the gate.
    fn retry_held(&mut self);
    /// Its connections, listeners, QPs, regions and counters.
    fn state(&self, now: Time) -> NodeState;

    /// Whether it listens on `port`, at any address.
    fn is_listening(&self, port: u16) -> bool;
    /// All connections that its card has not let go of.
    fn connections(&self) -> Vec<ConnId>;
    /// The connection that has `flow`, unless it has ended and a new one may take its place.
    fn conn_of(&self, flow: Flow) -> Option<ConnId>;
    /// For faults: does `what` to a connection, without its card.
    #[doc(hidden)]
    fn intervene(
        &mut self,
        conn: ConnId,
        what: &Intervention,
        env: &mut Env,
    ) -> Result<(), Unaffected>;
    /// For faults: undoes [`Intervention::Mute`]. What has waited on either side is handled now.
    #[doc(hidden)]
    fn unmute(&mut self, conn: ConnId, env: &mut Env);
}

/// What scenarios can name of a transport.
#[derive(Debug)]
pub struct Protocol {
    /// The word after `transport`.
    pub name: &'static str,
    /// The points at which its messages cross, above those of the wire.
    pub points: &'static [Point],
    /// Its timers. A card may leave some to its driver.
    pub timers: &'static [Timer],
    /// The phase that begins with a message, by the name of its point in either direction.
    pub phases: &'static [(&'static str, Phase)],
}

impl PartialEq for Protocol {
    fn eq(&self, other: &Protocol) -> bool {
        self.name == other.name
    }
}

/// What a run's connections were doing last. They are ordered as a search takes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// The two sides agree on RDMA.
    Handshake,
    /// One side reaches for the other.
    Connect,
    /// Requests are carried out.
    Transfer,
    /// A connection ends.
    Close,
    /// There has been no connection yet.
    #[default]
    SetUp,
    /// The driver is unloaded.
    Unload,
}

impl Phase {
    /// In the order of time.
    pub const ALL: [Phase; 6] =
        [Self::SetUp, Self::Connect, Self::Handshake, Self::Transfer, Self::Close, Self::Unload];

    /// As a search's output spells it.
    pub fn name(self) -> &'static str {
        ["handshake", "connect", "transfer", "close", "set-up", "unload"][self as usize]
    }
}
