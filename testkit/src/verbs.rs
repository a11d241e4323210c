//! What every test driver offers. A driver panics if its card breaks the order that Linux relies on.

use crate::bus::{Bus, PATIENCE};
use firmware::time::Time;
use firmware::verbs::{RecvRequest, Rights, SendRequest};
use firmware::{Pd, QpId, Stag};
use std::net::SocketAddr;

/// The ORD and the IRD of every connection.
pub const READS: u32 = 4;
/// The domain that a test uses unless it names another.
pub const PD: Pd = Pd(3);

firmware::id! {
    pub struct Cq;
    pub struct Listener;
    /// A connection that awaits an accept or a reject.
    pub struct Request;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The card did not reply.
    TimedOut,
    /// The card replied with this code.
    Refused(u8),
    QueueFull,
    /// The connection has ended.
    Gone,
    Unsupported,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl dyn Bus {
    /// Waits until `look` finds something, for [`PATIENCE`] at most.
    pub fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        let end = self.now() + PATIENCE;
        loop {
            if let Some(found) = look(self) {
                return Ok(found);
            }
            if !self.wait(end) {
                // The last look may itself have been what let the card work.
                return look(self).ok_or(Error::TimedOut);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectError {
    Refused,
    Rejected,
    TimedOut,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done,
    Flushed,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub qp: QpId,
    pub id: u64,
    pub status: Status,
    /// The length of a received message.
    pub received: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// With the request's private data.
    Request(Request, Vec<u8>),
    /// One for each connect, with the reply's private data.
    Connected(QpId, std::result::Result<Vec<u8>, ConnectError>),
    /// One for each connect or accept that succeeded.
    Closed(QpId),
    Completion(Completion),
}

pub trait Verbs: std::any::Any {
    fn bus(&mut self) -> &mut (dyn Bus + 'static);

    fn create_cq(&mut self, entries: u32) -> Result<Cq>;
    fn destroy_cq(&mut self, cq: Cq) -> Result;
    /// Offsets in the region are bus addresses.
    fn register(&mut self, pd: Pd, address: u64, len: u32, rights: Rights) -> Result<Stag>;
    fn deregister(&mut self, stag: Stag) -> Result;
    fn create_qp(&mut self, pd: Pd, cq: Cq, depth: u32) -> Result<QpId>;
    /// Resets its connection, if it has one. Its requests may vanish.
    fn destroy_qp(&mut self, qp: QpId) -> Result;

    fn listen(&mut self, port: u16) -> Result<Listener>;
    fn unlisten(&mut self, listener: Listener) -> Result;
    fn connect(&mut self, qp: QpId, remote: SocketAddr, private_data: &[u8]) -> Result;
    fn accept(&mut self, request: Request, qp: QpId, private_data: &[u8]) -> Result;
    fn reject(&mut self, request: Request) -> Result;
    fn disconnect(&mut self, qp: QpId) -> Result;
    /// Resets its connection, if it has one, and flushes its requests.
    fn abort(&mut self, qp: QpId) -> Result;

    fn post_send(&mut self, qp: QpId, request: SendRequest) -> Result;
    fn post_recv(&mut self, qp: QpId, request: RecvRequest) -> Result;

    /// Serves the interrupt and the driver's timers, and returns the next thing that has happened.
    fn poll(&mut self) -> Result<Option<Event>>;
    /// When [`Verbs::poll`] is due without an interrupt.
    fn deadline(&self) -> Option<Time>;
    /// Stops the card, and frees the driver's own memory.
    fn unload(&mut self) -> Result;
}
