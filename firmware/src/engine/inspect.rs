//! The engine's state in words.

use super::Engine;
use super::conn::{Conn, Stage};
use crate::ConnId;
use crate::snapshot::{self, Snapshot};
use crate::tcp::State;
use crate::time::{Time, Timer};

impl Engine {
    /// Why a connection is not getting on, as far as the engine knows.
    pub fn explain(&self, id: ConnId) -> String {
        let Some(conn) = self.conns.get(&id) else { return "the connection is gone".into() };
        let timer = |timer| self.config.timeouts.describe(timer);
        let remote = conn.flow.remote;
        match conn.stage {
            Stage::Resolving(_) => {
                format!("no ARP answer from {}, {}", remote.ip(), timer(Timer::Connect))
            }
            Stage::Offered(_) => "the driver has not answered the SYN".into(),
            Stage::Opening if conn.tcp.state() == State::SynSent => {
                format!("SYN sent to {remote}, no answer, {}", timer(Timer::Connect))
            }
            Stage::Opening => {
                format!("SYN-ACK sent to {remote}, no answer, {}", timer(Timer::Connect))
            }
            Stage::Open if conn.link.muted => "a fault has made the connection mute".into(),
            Stage::Open if conn.link.is_held() => {
                "a fault holds a message of the connection".into()
            }
            Stage::Open if conn.tcp.waiting_since().is_some() => {
                format!("{remote} does not acknowledge, {}", timer(Timer::Retransmit))
            }
            Stage::Open if conn.link.closing => "FIN acknowledged, no FIN from the peer".into(),
            Stage::Open if conn.link.is_starting() && conn.link.startup_sent => {
                "MPA request acknowledged, no reply".into()
            }
            Stage::Open if conn.link.is_starting() => {
                "TCP is up, the MPA exchange is not done".into()
            }
            Stage::Open => match conn.link.stream.as_ref() {
                Some(stream) if stream.is_halted() => "the stream has halted on a Terminate".into(),
                Some(stream) if stream.outstanding_reads() > 0 => {
                    "a Read is acknowledged, with no response".into()
                }
                _ => "the peer has sent nothing more".into(),
            },
            Stage::Closed | Stage::Failed => "the connection has ended".into(),
        }
    }

    pub fn snapshot(&self, now: Time) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for conn in self.conns.values().filter(|conn| conn.lingers_until.is_none()) {
            snapshot.connections.push(describe(conn));
            let running = match conn.tcp.waiting_since() {
                _ if conn.is_opening() => Some((Timer::Connect, conn.opened)),
                Some(since) if matches!(conn.stage, Stage::Open) => {
                    Some((Timer::Retransmit, since))
                }
                _ => None,
            };
            snapshot
                .timers
                .extend(running.map(|(timer, start)| self.timer_row(conn.id, timer, start, now)));
        }
        for (address, id) in &self.listeners {
            snapshot.listeners.push(snapshot::Listener {
                id: id.0,
                address: address.ip().to_string(),
                port: address.port(),
            });
        }
        for qp in self.shared.qps.values() {
            let (sends, receives) = (qp.send_depth(), qp.receive_depth());
            let connection = qp.conn.map(|conn| conn.0);
            snapshot.qps.push(snapshot::Qp {
                id: qp.id.0,
                pd: qp.owner.pd.0,
                connection,
                sends,
                receives,
            });
            if let Some(conn) = qp.conn.filter(|_| sends > 0) {
                snapshot.owed.push(format!(
                    "{sends} send requests on QP {} are not complete: {}",
                    qp.id,
                    self.explain(conn)
                ));
            }
        }
        for region in self.shared.regions.iter() {
            let rights = region.rights;
            let names = [
                (rights.local_write, "local-write"),
                (rights.remote_read, "remote-read"),
                (rights.remote_write, "remote-write"),
            ];
            snapshot.regions.push(snapshot::Region {
                stag: format!("{:#x}", region.stag.0),
                pd: region.pd.0,
                valid: region.valid,
                base: format!("{:#x}", region.base),
                length: region.len,
                rights: names
                    .iter()
                    .filter(|name| name.0)
                    .map(|name| name.1)
                    .collect::<Vec<_>>()
                    .join(","),
            });
        }
        snapshot.count("connections", self.counters.connections);
        snapshot.count("segments-received", self.counters.segments);
        snapshot.count("bad-checksums", self.counters.bad_checksums);
        snapshot.count("syns-refused", self.counters.refused_syns);
        snapshot
    }

    pub(crate) fn timer_row(
        &self,
        conn: ConnId,
        timer: Timer,
        start: Time,
        now: Time,
    ) -> snapshot::Timer {
        let left =
            self.config.timeouts.deadline(timer, start).map(|end| end.since(now).as_secs_f64());
        snapshot::Timer { name: timer.name(), connection: conn.0, left }
    }
}

fn describe(conn: &Conn) -> snapshot::Connection {
    snapshot::Connection {
        id: conn.id.0,
        local: conn.flow.local.to_string(),
        remote: conn.flow.remote.to_string(),
        state: conn.state_name(),
        qp: conn.link.stream.as_ref().map(|stream| stream.qp.0),
        muted: conn.link.muted,
        sent: conn.tcp.written(),
        unacknowledged: conn.tcp.written().saturating_sub(conn.tcp.acked()),
        retransmissions: conn.tcp.retransmissions(),
    }
}
