//! The engine's state in words and numbers.

use super::conn::Conn;
use super::link::Link;
use super::relay::Relay;
use super::state::State;
use super::{Engine, TcpCounts};
use crate::qp::Qp;
use crate::region::Region;
use crate::snapshot::{self, Snapshot};
use crate::time::{Time, Timer};
use crate::{ConnId, tcp};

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
                format!("no ARP answer from {}, {}", remote.ip(), timer(Timer::Connect))
            }
            State::Offered { .. } => "the driver has not answered the SYN".into(),
            State::Opening { tcp, .. } if tcp.state() == tcp::State::SynSent => {
                format!("SYN sent to {remote}, no answer, {}", timer(Timer::Connect))
            }
            State::Opening { .. } => {
                format!("SYN-ACK sent to {remote}, no answer, {}", timer(Timer::Connect))
            }
            State::Open(_) if conn.muted => "a fault has made the connection mute".into(),
            State::Open(link) if link.is_held() => {
                "a fault holds a message of the connection".into()
            }
            State::Open(link) if link.tcp.waiting_since().is_some() => {
                format!("{remote} does not acknowledge, {}", timer(Timer::Retransmit))
            }
            State::Open(link) => explain_silence(link).into(),
            State::Closed(_) | State::Failed(_) => "the connection has ended".into(),
        }
    }

    /// Its connections, listeners, QPs, regions and counters.
    pub fn snapshot(&self, now: Time) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for conn in self.conns.values().filter(|conn| !conn.is_released()) {
            snapshot.connections.push(describe_conn(conn));
            if let Some((timer, start)) = running_timer(&conn.state) {
                snapshot.timers.push(self.describe_timer(conn.id, timer, start, now));
            }
        }
        for relay in self.steering.relays() {
            snapshot.connections.push(describe_relay(relay));
            let (id, why) = (relay.id, relay.explain());
            snapshot
                .owed
                .push(format!("nothing for connection {id}, which the driver runs: {why}"));
        }
        for (address, id) in &self.listeners {
            snapshot.listeners.push(snapshot::Listener {
                id: id.0,
                address: address.ip().to_string(),
                port: address.port(),
            });
        }
        for qp in self.shared.qps.values() {
            snapshot.qps.push(describe_qp(qp));
            if let Some(conn) = qp.conn
                && qp.send_depth() > 0
            {
                snapshot.owed.push(format!(
                    "{} send requests on QP {} are not complete: {}",
                    qp.send_depth(),
                    qp.id,
                    self.explain(conn)
                ));
            }
        }
        snapshot.regions.extend(self.shared.common.regions.iter().map(describe_region));
        let counters = &self.shared.counters;
        snapshot.count("connections", counters.connections);
        snapshot.count("segments-received", counters.ipv4.received + counters.ipv6.received);
        snapshot.count("bad-checksums", counters.bad_checksums);
        snapshot.count("syns-refused", counters.refused_syns);
        snapshot
    }

    pub(crate) fn describe_timer(
        &self,
        conn: ConnId,
        timer: Timer,
        start: Time,
        now: Time,
    ) -> snapshot::Timer {
        let end = self.config().timeouts.deadline(timer, start);
        let left = end.map(|end| end.since(now).as_secs_f64());
        snapshot::Timer { name: timer.name(), connection: conn.0, left }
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
    match &link.stream {
        Some(stream) if stream.is_halted() => "the stream has halted on a Terminate",
        Some(stream) if stream.awaits_response() => "a Read is acknowledged, with no response",
        _ => "the peer has sent nothing more",
    }
}

fn running_timer(state: &State) -> Option<(Timer, Time)> {
    match state {
        State::Open(link) => Some((Timer::Retransmit, link.tcp.waiting_since()?)),
        _ => Some((Timer::Connect, state.opening_since()?)),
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

fn describe_conn(conn: &Conn) -> snapshot::Connection {
    let stream = conn.state.link().and_then(|link| link.stream.as_ref());
    let totals = conn.state.totals();
    snapshot::Connection {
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

fn describe_relay(relay: &Relay) -> snapshot::Connection {
    snapshot::Connection {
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

fn describe_qp(qp: &Qp) -> snapshot::Qp {
    snapshot::Qp {
        id: qp.id.0,
        pd: qp.owner.pd.0,
        connection: qp.conn.map(|conn| conn.0),
        sends: qp.send_depth(),
        receives: qp.receive_depth(),
    }
}

fn describe_region(region: &Region) -> snapshot::Region {
    let mut rights = Vec::new();
    for (allowed, name) in [
        (region.rights.local_write, "local-write"),
        (region.rights.remote_read, "remote-read"),
        (region.rights.remote_write, "remote-write"),
    ] {
        if allowed {
            rights.push(name);
        }
    }
    snapshot::Region {
        stag: format!("{:#x}", region.stag.0),
        pd: region.pd.0,
        valid: region.valid,
        base: format!("{:#x}", region.base),
        length: region.len,
        rights: rights.join(","),
    }
}
