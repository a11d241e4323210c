//! The engine as a [`Transport`]: what its card and the faults do to its QPs and connections.

use super::conn::Conn;
use super::relay::Relay;
use super::state::State;
use super::{Engine, EngineEvent, Shared};
use crate::intervention::{Intervention, Unaffected};
use crate::iwarp::rdmap::DdpSegment;
use crate::iwarp::tcp::{Tcp, TcpError};
use crate::net::{Flow, Frame};
use crate::state::NodeState;
use crate::time::Time;
use crate::transport::Transport;
use crate::verbs::{Completion, SendRequest, Verbs};
use crate::{ConnId, Env, QpId};

impl Engine {
    fn detach(&mut self, qp: QpId) {
        if let Some(&conn) = self.shared.by_qp.get(&qp) {
            self.stop_rdma(conn);
        }
    }
}

impl Transport for Engine {
    fn verbs(&mut self) -> &mut Verbs {
        &mut self.shared.verbs
    }

    fn post_send(&mut self, id: QpId, request: SendRequest) {
        let Some(qp) = self.shared.verbs.qp(id) else { return };
        qp.sq.push_back(request);
        if let Some(&conn) = self.shared.by_qp.get(&id) {
            self.wake(conn);
        }
    }

    fn flush(&mut self, id: QpId) -> Vec<Completion> {
        self.detach(id);
        let mut completions = Vec::new();
        if let Some(qp) = self.shared.verbs.qp(id) {
            self.shared.common.events.retain(|event| match event {
                EngineEvent::Completion(completion) if completion.qp == id => {
                    completions.push(*completion);
                    false
                }
                _ => true,
            });
            completions.extend(std::iter::from_fn(|| qp.flush_one()));
        }
        completions
    }

    fn destroy_qp(&mut self, id: QpId) {
        self.detach(id);
        self.shared.verbs.remove_qp(id);
    }

    fn receive(&mut self, frame: &Frame, env: &mut Env) -> bool {
        self.demultiplex(frame, env)
    }

    fn state(&self, now: Time) -> NodeState {
        self.describe(now)
    }

    fn is_listening(&self, port: u16) -> bool {
        self.listeners.keys().any(|address| address.port() == port)
    }

    fn conn_of(&self, flow: Flow) -> Option<ConnId> {
        match self.flows.get(&flow).and_then(|id| self.conns.get(id)) {
            Some(conn) if conn.is_live() => Some(conn.id),
            _ => self.steering.conn_of(&flow),
        }
    }

    fn retry_held(&mut self) {
        self.steering.must_retry = self.steering.takes_syns;
        for id in std::mem::take(&mut self.held) {
            self.wake(id);
        }
    }

    fn deadline(&self) -> Option<Time> {
        if self.ready.is_empty()
            && self.shared.common.events.is_empty()
            && !self.steering.has_work()
        {
            self.deadlines.next()
        } else {
            Some(Time::ZERO)
        }
    }

    fn connections(&self) -> Vec<ConnId> {
        let own = self.conns.values().filter(|conn| !conn.is_released()).map(|conn| conn.id);
        own.chain(self.steering.relays().map(|relay| relay.id)).collect()
    }

    fn intervene(
        &mut self,
        id: ConnId,
        what: &Intervention,
        env: &mut Env,
    ) -> Result<(), Unaffected> {
        let Some((conn, shared)) = self.wake(id) else {
            let effect = self.with_relay(id, env, |relay, out| relay.intervene(what, out));
            return effect.unwrap_or(Err(Unaffected::Gone));
        };
        if conn.state.has_ended() || conn.state.failure().is_some() {
            return Err(Unaffected::Gone);
        }
        match what {
            Intervention::Mute if conn.muted => return Err(Unaffected::Already),
            Intervention::Mute => conn.muted = true,
            Intervention::Rst => reset(conn, shared, env),
            Intervention::Fin => match &mut conn.state {
                State::Open(link) if !link.inbound.has_ended() => {
                    link.tcp.close();
                    link.end_input(shared);
                }
                state => writable(state)?.close(),
            },
            Intervention::Terminate(code) => match &mut conn.state {
                State::Open(link) if !link.tcp.is_closed() => link.inject_terminate(*code),
                state => writable(state)?.write(DdpSegment::early_terminate(*code)),
            },
            Intervention::Inject(bytes) => writable(&mut conn.state)?.write(bytes.clone().into()),
        }
        Ok(())
    }

    fn unmute(&mut self, id: ConnId, env: &mut Env) {
        if let Some((conn, shared)) = self.wake(id) {
            conn.unmute(shared, env);
        } else {
            self.with_relay(id, env, Relay::unmute);
        }
    }
}

fn writable(state: &mut State) -> Result<&mut Tcp, Unaffected> {
    let tcp = state.tcp_mut().ok_or(Unaffected::NotOpen)?;
    if tcp.is_closed() { Err(Unaffected::Already) } else { Ok(tcp) }
}

fn reset(conn: &mut Conn, shared: &mut Shared, env: &mut Env) {
    if let State::Open(link) = &mut conn.state {
        link.inbound.end();
    }
    match conn.state.tcp().and_then(Tcp::reset_segment) {
        Some(segment) => {
            conn.path.send(segment, shared, env);
            conn.state.doom(TcpError::Reset);
        }
        None => conn.state.doom(TcpError::Refused),
    }
}
