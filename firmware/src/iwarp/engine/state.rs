//! The states of a connection, each with what it owns.

use super::Role;
use super::link::Link;
use crate::iwarp::tcp::{Tcp, TcpError, Totals};
use crate::net::Segment;
use crate::time::Time;

/// Where a connection is in its life. `since` is when its `connect` timer began.
#[derive(Debug)]
pub(super) enum State {
    /// The SYN waits for the peer's Ethernet address.
    Resolving { tcp: Box<Tcp>, next_request: Time, since: Time },
    /// The owner has not answered this SYN. If it is withdrawn, the next poll says why.
    Offered { syn: Box<Segment>, withdrawn: Option<TcpError> },
    /// In TCP's handshake.
    Opening { tcp: Box<Tcp>, role: Role, since: Time },
    /// Established, until both sides have closed.
    Open(Box<Link>),
    /// TCP stays, to acknowledge the peer's FIN again.
    Closed(Box<Tcp>),
    /// Reset, timed out or aborted.
    Failed(Totals),
}

impl State {
    pub fn tcp(&self) -> Option<&Tcp> {
        match self {
            State::Resolving { tcp, .. } | State::Opening { tcp, .. } | State::Closed(tcp) => {
                Some(tcp)
            }
            State::Open(link) => Some(&link.tcp),
            State::Offered { .. } | State::Failed(_) => None,
        }
    }

    pub fn tcp_mut(&mut self) -> Option<&mut Tcp> {
        match self {
            State::Resolving { tcp, .. } | State::Opening { tcp, .. } | State::Closed(tcp) => {
                Some(tcp)
            }
            State::Open(link) => Some(&mut link.tcp),
            State::Offered { .. } | State::Failed(_) => None,
        }
    }

    pub fn link(&self) -> Option<&Link> {
        if let State::Open(link) = self { Some(link) } else { None }
    }

    pub fn link_mut(&mut self) -> Option<&mut Link> {
        if let State::Open(link) = self { Some(link) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, State::Closed(_) | State::Failed(_))
    }

    /// Since when the `connect` timer has run, while it does.
    pub fn opening_since(&self) -> Option<Time> {
        match self {
            State::Resolving { since, .. } | State::Opening { since, .. } => Some(*since),
            _ => None,
        }
    }

    pub fn totals(&self) -> Totals {
        match self {
            State::Failed(totals) => *totals,
            _ => self.tcp().map(Tcp::totals).unwrap_or_default(),
        }
    }

    /// Makes the next poll fail the connection.
    pub fn doom(&mut self, error: TcpError) {
        if let State::Offered { withdrawn, .. } = self {
            withdrawn.get_or_insert(error);
        } else if let Some(tcp) = self.tcp_mut() {
            tcp.fail(error);
        }
    }

    /// Why the connection is to fail. A reset behind the close is no failure.
    pub fn failure(&self) -> Option<TcpError> {
        match self {
            State::Offered { withdrawn, .. } => *withdrawn,
            State::Closed(_) => None,
            _ => self.tcp()?.error(),
        }
    }

    /// Puts what `next` makes of this state in its place.
    pub fn change(&mut self, next: impl FnOnce(State) -> State) {
        *self = next(std::mem::replace(self, State::Failed(Totals::default())));
    }
}
