//! The engine as a [`Transport`]: what its card, the faults and people see of it.

use super::{Connection, Extras, Roce, Service, patience};
use crate::intervention::{Intervention, Unaffected};
use crate::net::{Flow, Frame};
use crate::roce::event::RoceEvent;
use crate::state::{ConnectionState, NodeState, TimerState};
use crate::time::{Time, Timer};
use crate::transport::Transport;
use crate::verbs::{Completion, SendRequest, Verbs};
use crate::{ConnId, Env, QpId};

impl Roce {
    fn each_connection(&self) -> impl Iterator<Item = (QpId, &Connection)> {
        self.active.iter().filter_map(|(&qp, active)| {
            if let Service::Reliable(connection) = &active.service {
                Some((qp, &**connection))
            } else {
                None
            }
        })
    }

    fn describe(&self, qp: QpId, connection: &Connection, now: Time, state: &mut NodeState) {
        let Connection { id, path, requester, .. } = connection;
        let remote = format!("QP {} at {}", path.qp, path.remote);
        let why = match requester.waiting_since {
            _ if requester.paused_until.is_some() => format!("{remote} has no receive"),
            Some(since) => {
                let left = self.timeouts[Timer::RETRANSMIT]
                    .map(|_| (since + patience(&self.timeouts)).since(now).as_secs_f64());
                state.timers.push(TimerState {
                    name: Timer::RETRANSMIT.name(),
                    connection: id.0,
                    left,
                });
                format!("{remote} does not answer, {}", self.timeouts.describe(Timer::RETRANSMIT))
            }
            None => "it is not ready to send".into(),
        };
        if let sends @ 1.. = self.verbs.send_depth(qp) {
            state.owed.push(format!("{sends} send requests on QP {qp} are not complete: {why}"));
        }
        let (sent, unacknowledged, retransmissions) = requester.totals();
        let local = format!("QP {qp} at {}", path.local);
        state.connections.push(ConnectionState {
            id: id.0,
            local,
            remote,
            state: "rdma",
            qp: Some(qp.0),
            muted: false,
            sent,
            unacknowledged,
            retransmissions,
        });
    }
}

impl Transport for Roce {
    fn verbs(&mut self) -> &mut Verbs {
        &mut self.verbs
    }

    fn post_send(&mut self, qp: QpId, request: SendRequest) {
        self.post(qp, request, Extras::default());
    }

    fn flush(&mut self, id: QpId) -> Vec<Completion> {
        self.halt(id);
        let mut completions = Vec::new();
        self.out.events.retain(|event| match event {
            RoceEvent::Completion(completion, _) if completion.qp == id => {
                completions.push(*completion);
                false
            }
            _ => true,
        });
        if let Some(qp) = self.verbs.qp(id) {
            completions.extend(std::iter::from_fn(|| qp.flush_one()));
        }
        completions
    }

    fn destroy_qp(&mut self, qp: QpId) {
        self.halt(qp);
        self.verbs.remove_qp(qp);
    }

    fn receive(&mut self, frame: &Frame, env: &mut Env) -> bool {
        self.take_frame(frame, env)
    }

    fn deadline(&self) -> Option<Time> {
        if self.ready.is_empty() && self.out.events.is_empty() && self.out.looped.is_empty() {
            self.deadlines.next()
        } else {
            Some(Time::ZERO)
        }
    }

    /// Faults hold its packets on the wire, and none in it.
    fn retry_held(&mut self) {}

    fn state(&self, now: Time) -> NodeState {
        let conns: crate::Map<_, _> =
            self.each_connection().map(|(qp, connection)| (qp, connection.id)).collect();
        let mut state = self.verbs.state(|qp| conns.get(&qp).copied());
        self.each_connection()
            .for_each(|(qp, connection)| self.describe(qp, connection, now, &mut state));
        let counts = self.out.counts;
        state.count("connections", self.connections.into());
        state.count("packets-received", counts.received);
        state.count("bad-icrcs", counts.bad_crcs);
        state.count("packets-dropped", counts.dropped);
        state.count("duplicates", counts.duplicates);
        state.count("retries", counts.retries);
        state.count("rnr-naks-sent", counts.rnr_naks);
        state
    }

    /// Listeners are a connection manager's.
    fn is_listening(&self, _: u16) -> bool {
        false
    }

    fn connections(&self) -> Vec<ConnId> {
        self.each_connection().map(|(_, connection)| connection.id).collect()
    }

    /// A packet names only the QP that it is for, so the other port is 0.
    fn conn_of(&self, flow: Flow) -> Option<ConnId> {
        let is_it = |own: Flow| {
            let has_addresses =
                (own.local.ip(), own.remote.ip()) == (flow.local.ip(), flow.remote.ip());
            has_addresses && (own.local == flow.local || own.remote == flow.remote)
        };
        self.each_connection()
            .find(|(qp, connection)| is_it(connection.flow(*qp)))
            .map(|(_, connection)| connection.id)
    }

    /// All of these are TCP's, and scenarios cannot ask for them here.
    fn intervene(&mut self, _: ConnId, _: &Intervention, _: &mut Env) -> Result<(), Unaffected> {
        Err(Unaffected::Gone)
    }

    fn unmute(&mut self, _: ConnId, _: &mut Env) {}
}
