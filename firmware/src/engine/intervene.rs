//! Operations on a connection from outside its owner.

use super::conn::Conn;
use super::relay::Relay;
use super::state::State;
use super::{Engine, Intervention, Shared, Unaffected};
use crate::rdmap::DdpSegment;
use crate::tcp::{self, Tcp};
use crate::{ConnId, Env};

impl Engine {
    /// All connections that the owner has not let go of.
    pub fn connections(&self) -> Vec<ConnId> {
        let own = self.conns.values().filter(|conn| !conn.is_released()).map(|conn| conn.id);
        own.chain(self.steering.relays().map(|relay| relay.id)).collect()
    }

    /// Does `what` to a connection, behind its owner's back.
    pub fn intervene(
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

    /// Undoes [`Intervention::Mute`]: what has waited on either side is handled now.
    pub fn unmute(&mut self, id: ConnId, env: &mut Env) {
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
            conn.state.doom(tcp::Error::Reset);
        }
        None => conn.state.doom(tcp::Error::Refused),
    }
}
