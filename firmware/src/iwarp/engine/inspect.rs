//! The engine's state in words and numbers.

use super::conn::Conn;
use super::link::Link;
use super::partial::Partials;
use super::relay::Relay;
use super::state::State;
use super::{Engine, TcpCounts};
use crate::ConnId;
use crate::iwarp::tcp;
use crate::state::{ConnectionState, ListenerState, NodeState, QpState, TimerState};
use crate::time::{Time, Timer};

impl Engine {
    /// The segments of one address family.
    pub fn tcp_counts(&self, ipv6: bool) -> TcpCounts {
        if ipv6 { self.shared.counters.ipv6 } else { self.shared.counters.ipv4 }
    }

    /// Why a connection is not getting on, as far as the engine knows.
    pub fn explain(&self, id: ConnId) -> String {
        let Some(conn) = self.conns.get(&id) else { return "the connection is gone".into() };
        let timer = |timer| self.config().timeouts.describe(timer);
        let remote = conn.path.flow.remote;
        match &conn.state {
            State::Resolving { .. } => {
                format!("no ARP answer from {}, {}", remote.ip(), timer(Timer::CONNECT))
            }
            State::Offered { .. } => "the driver has not answered the SYN".into(),
            State::Opening { tcp, .. } if tcp.state() == tcp::State::SynSent => {
                format!("SYN sent to {remote}, no answer, {}", timer(Timer::CONNECT))
            }
            State::Opening { .. } => {
                format!("SYN-ACK sent to {remote}, no answer, {}", timer(Timer::CONNECT))
            }
            State::Open(_) if conn.muted => "a fault has made the connection mute".into(),
            State::Open(link) if link.is_held() => {
                "a fault holds a message of the connection".into()
            }
            State::Open(link) if link.tcp.waiting_since().is_some() => {
                format!("{remote} does not acknowledge, {}", timer(Timer::RETRANSMIT))
            }
            State::Open(link) => explain_silence(link).into(),
            State::Closed(_) | State::Failed(_) => "the connection has ended".into(),
        }
    }

    /// Its connections, listeners, QPs, regions and counters.
    pub(super) fn describe(&self, now: Time) -> NodeState {
        let mut state = self.shared.verbs.state(|qp| self.shared.by_qp.get(&qp).copied());
        for conn in self.conns.values().filter(|conn| !conn.is_released()) {
            state.connections.push(describe_conn(conn));
            if let Some((timer, start)) = running_timer(&conn.state) {
                state.timers.push(self.describe_timer(conn.id, timer, start, now));
            }
        }
        for relay in self.steering.relays() {
            state.connections.push(describe_relay(relay));
            let (id, why) = (relay.id, relay.explain());
            state.owed.push(format!("nothing for connection {id}, which the driver runs: {why}"));
        }
        for (address, id) in &self.listeners {
            state.listeners.push(ListenerState {
                id: id.0,
                address: address.ip().to_string(),
                port: address.port(),
            });
        }
        for &QpState { id, connection, sends, .. } in &state.qps {
            if let Some(conn) = connection.filter(|_| sends > 0) {
                let why = self.explain(ConnId(conn));
                state
                    .owed
                    .push(format!("{sends} send requests on QP {id} are not complete: {why}"));
            }
        }
        let counters = &self.shared.counters;
        state.count("connections", counters.connections);
        state.count("segments-received", counters.ipv4.received + counters.ipv6.received);
        state.count("bad-checksums", counters.bad_checksums);
        state.count("syns-refused", counters.refused_syns);
        state
    }

    pub(crate) fn describe_timer(
        &self,
        conn: ConnId,
        timer: Timer,
        start: Time,
        now: Time,
    ) -> TimerState {
        let end = self.config().timeouts.deadline(timer, start);
        let left = end.map(|end| end.since(now).as_secs_f64());
        TimerState { name: timer.name(), connection: conn.0, left }
    }
}

/// What is missing from a peer that has acknowledged everything.
fn explain_silence(link: &Link) -> &'static str {
    if link.outbound.is_closing() {
        return "FIN acknowledged, no FIN from the peer";
    }
    if link.inbound.is_starting() && link.outbound.has_sent_startup() {
        return "MPA request acknowledged, no reply";
    }
    if link.inbound.is_starting() {
        return "TCP is up, the MPA exchange is not done";
    }
    if link.inbound.partials.as_ref().is_some_and(Partials::is_waiting) {
        return "the driver has not given back the FPDUs that it was to join";
    }
    match &link.stream {
        Some(stream) if stream.is_halted() => "the stream has halted on a Terminate",
        Some(stream) if stream.awaits_response() => "a Read is acknowledged, with no response",
        _ => "the peer has sent nothing more",
    }
}

fn running_timer(state: &State) -> Option<(Timer, Time)> {
    match state {
        State::Open(link) => Some((Timer::RETRANSMIT, link.tcp.waiting_since()?)),
        _ => Some((Timer::CONNECT, state.opening_since()?)),
    }
}

fn state_name(state: &State) -> &'static str {
    match state {
        State::Resolving { .. } => "resolving",
        State::Offered { .. } => "offered",
        State::Opening { tcp, .. } if tcp.state() == tcp::State::SynSent => "syn-sent",
        State::Opening { .. } => "syn-received",
        State::Open(link) if link.outbound.is_closing() => "closing",
        State::Open(link) if link.inbound.has_ended() => "peer-closed",
        State::Open(link) if link.stream.is_some() => "rdma",
        State::Open(_) => "streaming",
        State::Closed(_) => "closed",
        State::Failed(_) => "failed",
    }
}

fn describe_conn(conn: &Conn) -> ConnectionState {
    let stream = conn.state.link().and_then(|link| link.stream.as_ref());
    let totals = conn.state.totals();
    ConnectionState {
        id: conn.id.0,
        local: conn.path.flow.local.to_string(),
        remote: conn.path.flow.remote.to_string(),
        state: state_name(&conn.state),
        qp: stream.map(|stream| stream.qp.0),
        muted: conn.muted,
        sent: totals.written,
        unacknowledged: totals.unacknowledged,
        retransmissions: totals.retransmissions,
    }
}

fn describe_relay(relay: &Relay) -> ConnectionState {
    ConnectionState {
        id: relay.id.0,
        local: relay.flow.local.to_string(),
        remote: relay.flow.remote.to_string(),
        state: "in-driver",
        qp: None,
        muted: relay.muted,
        sent: 0,
        unacknowledged: 0,
        retransmissions: 0,
    }
}
