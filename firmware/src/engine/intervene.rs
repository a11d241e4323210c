//! Operations on a connection from outside its owner.

use super::Engine;
use super::conn::Stage;
use crate::net::{Flow, Frame, Packet};
use crate::tcp;
use crate::terminate::Code;
use crate::{ConnId, Env};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intervention {
    /// TCP goes on acknowledging, but nothing is read, written or closed.
    Mute,
    /// Close, and tell the owner that the peer did.
    Fin,
    /// Reset, and tell the owner that the peer did.
    Rst,
    Terminate(Code),
    Inject(Vec<u8>),
}

impl Engine {
    pub fn conn_of(&self, flow: Flow) -> Option<ConnId> {
        self.live(flow)
    }

    /// All connections that the owner has not let go of.
    pub fn connections(&self) -> Vec<ConnId> {
        self.conns
            .values()
            .filter(|conn| conn.lingers_until.is_none())
            .map(|conn| conn.id)
            .collect()
    }

    pub fn intervene(&mut self, id: ConnId, what: &Intervention, env: &mut Env) {
        let Some((conn, shared)) = self.wake(id) else { return };
        match what {
            _ if matches!(conn.stage, Stage::Failed | Stage::Closed) => {}
            Intervention::Mute => conn.link.muted = true,
            Intervention::Rst => {
                conn.link.drop_input();
                let opening = conn.tcp.state() == tcp::State::SynSent;
                if let Some(reset) = conn.tcp.reset_segment() {
                    conn.send(reset, shared, env);
                }
                conn.tcp.fail(if opening { tcp::Error::Refused } else { tcp::Error::Reset });
            }
            Intervention::Fin => {
                conn.tcp.close();
                if matches!(conn.stage, Stage::Open) {
                    conn.link.end_input(&mut shared.events);
                }
            }
            Intervention::Terminate(code) => conn.link.inject_terminate(*code, &mut conn.tcp),
            Intervention::Inject(bytes) => conn.tcp.write(bytes.clone().into()),
        }
    }

    /// Answers a received frame as a closed port would.
    pub fn refuse(&self, frame: &Frame, env: &mut Env) {
        let answer = Packet::parse(frame.headers()).and_then(|packet| {
            let (flow, segment) = packet.segment(frame)?;
            Some(Frame::tcp(self.config.mac, packet.from, flow, segment.refusal()?))
        });
        env.frames.extend(answer);
    }
}
