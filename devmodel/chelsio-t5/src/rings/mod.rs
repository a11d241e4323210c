//! The rings in guest memory over which requests come in and messages go out.

mod awaited;
mod egress;
mod gather;
mod ingress;
mod message;
mod producer;
mod ring;

pub use egress::{Egress, Request};
pub use gather::gather;
pub use ingress::{Alert, Ingress};
pub use message::Cpl;
pub use producer::Producer;
pub use ring::{Kind, Ring};

use super::abi::cpl;
use card::{ConnId, Env};
use egress::Served;

/// The two directions are named as the driver sees them: its requests leave by egress rings.
#[derive(Default)]
pub struct Rings {
    pub egress: Egress,
    pub ingress: Ingress,
}

/// What one turn of the egress rings comes to.
pub enum Turn {
    /// No doorbell and no request is left.
    Idle,
    /// There is nothing to carry out yet.
    Busy,
    Request(Request),
}

impl Rings {
    /// Answers one doorbell or fetches one request. `conn_of` finds the connection that a request is about.
    pub fn take_turn(
        &mut self,
        conn_of: impl Fn(Kind, &[u8]) -> Option<ConnId>,
        env: &mut Env,
    ) -> Turn {
        match self.egress.serve(conn_of, env) {
            Served::Idle => Turn::Idle,
            Served::Busy => Turn::Busy,
            Served::Buffers(queue) => {
                self.ingress.wake(queue);
                Turn::Busy
            }
            Served::Request { request, progress } => {
                if let Some((queue, update)) = progress {
                    self.ingress.post(queue, Cpl::event(cpl::SGE_EGR_UPDATE, update));
                }
                request.map_or(Turn::Busy, Turn::Request)
            }
        }
    }

    /// Writes the messages that can be written.
    pub fn deliver(&mut self, env: &mut Env) {
        self.ingress.deliver(&mut self.egress, env);
    }

    pub fn retry_held(&mut self) {
        self.egress.retry_held();
        self.ingress.retry_held();
    }
}
