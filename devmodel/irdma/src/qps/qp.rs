//! One QP, and its two rings.

use super::formats;
use crate::abi::events::Aeqe;
use crate::abi::work::{Cqe, Element, UNIT, Wqe};
use crate::abi::{CqId, Generation, points};
use crate::ring::Ring;
use card::{
    ConnId, Env, Flow, Lane, Layout, Pd, QpId, Raw, ReceiveRing, RecvRequest, Sge, message_in_field,
};
use std::sync::atomic::{Ordering, fence};

pub struct Qp {
    pub id: QpId,
    /// It is for the driver's own Ethernet frames, and never has a connection.
    pub carries_frames: bool,
    /// Those are the segments of FPDUs that the driver joins.
    pub is_ieq: bool,
    /// Its own state and its TCP's, as events tell them.
    pub state: u8,
    pub tcp: u8,
    pub cookie: u64,
    pub send_cq: CqId,
    pub receive_cq: CqId,
    pub sq: SendQueue,
    /// How many its receive queue holds. The engine has that ring.
    pub receives: u32,
    /// From the hand-over on. A QP has only one in its life.
    pub connection: Option<Connection>,
    /// For a QP of RoCEv2's.
    pub roce: Option<RoceQp>,
    pub unfinished: Unfinished,
    /// The completion of the request that the next error event is about.
    pub last_failure: Option<Cqe>,
    /// The card takes no new requests from its send queue.
    pub is_suspended: bool,
}

pub struct Connection {
    pub id: ConnId,
    pub flow: Flow,
    pub arp_index: u16,
    pub vlan: Option<u16>,
    /// The address of the error buffer.
    pub q2: u64,
    /// The sequence number of the peer's first FPDU.
    pub first_received: u32,
    /// Whether its requests may bind windows.
    pub may_bind: bool,
}

/// All but its kind comes with the move to RTR.
#[derive(Default)]
pub struct RoceQp {
    pub is_datagram: bool,
    pub conn: Option<ConnId>,
    pub arp_index: u16,
    pub vlan: Option<u16>,
    pub pd: Pd,
    pub may_bind: bool,
    /// Its completions tell a datagram's Ethernet address and VLAN.
    pub wants_sender: bool,
    pub has_failed_receive: bool,
}

/// The first request of each queue that has failed or was cut short. Only a flush tells the driver.
#[derive(Default)]
pub struct Unfinished {
    pub send: Option<u32>,
    pub receive: Option<u32>,
}

impl Qp {
    pub fn conn(&self) -> Option<ConnId> {
        self.connection
            .as_ref()
            .map_or(self.roce.as_ref().and_then(|own| own.conn), |connection| Some(connection.id))
    }

    /// The event `code`, with the states as they are now.
    pub fn event(&self, code: u16) -> Aeqe {
        let (state, tcp_state, cookie) = (self.state, self.tcp, self.cookie);
        Aeqe { code, id: self.id.0, state, tcp_state, cookie, ..Aeqe::zero() }
    }

    /// The completion of the request at `index` of either queue.
    pub fn entry(&self, sq: bool, index: u32) -> Cqe {
        Cqe { qp: self.id, sq, index, cookie: self.cookie, ..Cqe::zero() }
    }

    /// `entry` as a message, and the CQ that it is for.
    pub fn addressed(&self, entry: Cqe) -> (CqId, Raw) {
        let cq = if entry.sq { self.send_cq } else { self.receive_cq };
        (cq, Raw::new(&points::CQE, entry.to_vec()).on(self.conn()))
    }
}

/// A request of a send queue, with the index of its first unit.
pub struct Request {
    pub raw: Raw,
    pub index: u32,
    pub immediate: Option<u64>,
}

message_in_field!(Request, raw);

pub struct SendQueue {
    pub generation: Generation,
    pub ring: Ring,
    shadow: u64,
    /// The index that the shadow area has.
    published: u32,
    pub lane: Lane<Request>,
    /// Whether it is among those that the next poll serves.
    pub is_ready: bool,
    /// The pages of the fast registrations that wait in the engine.
    pub pages: u64,
}

impl SendQueue {
    pub fn new(generation: Generation, ring: Ring, shadow: u64) -> SendQueue {
        SendQueue {
            generation,
            ring,
            shadow,
            published: 0,
            lane: Lane::default(),
            is_ready: false,
            pages: 0,
        }
    }

    /// The driver rings only if the shadow area says that the card has caught up. So that index
    /// is written before the last look: either the driver sees it, or the card sees the request.
    fn has_request(&mut self, env: &mut Env) -> bool {
        if self.ring.is_posted(env) {
            return true;
        }
        if self.published == self.ring.index {
            return false;
        }
        self.published = self.ring.index;
        env.write(self.shadow, &u64::from(self.published).to_le_bytes(), "a QP's shadow area");
        fence(Ordering::SeqCst);
        self.ring.is_posted(env)
    }

    /// The next request, with its first unit parsed.
    pub fn fetch(&mut self, env: &mut Env) -> Option<(Wqe, Request)> {
        if !self.has_request(env) {
            return None;
        }
        let index = self.ring.index;
        let mut bytes = vec![0; UNIT];
        self.ring.take(&mut bytes, env).then_some(())?;
        let wqe = Wqe::parse(&bytes)?;
        bytes.resize(formats::units(self.generation, &wqe) * UNIT, 0);
        for unit in bytes.chunks_mut(UNIT).skip(1) {
            self.ring.take(unit, env).then_some(())?;
        }
        let (immediate, wqe) = match self.generation {
            Generation::First => (None, wqe),
            Generation::Second => (formats::convert(&wqe, &mut bytes), Wqe::parse(&bytes)?),
        };
        Some((wqe, Request { raw: Raw::new(points::of_work(wqe.opcode), bytes), index, immediate }))
    }
}

/// The elements of a request that have bytes. `None` if it says that it has more than fit.
pub fn elements(request: &[u8]) -> Option<Vec<Sge>> {
    let more = Element::array(request.get(UNIT..)?, Wqe::parse(request)?.more_elements)?;
    let all = Element::parse(request).into_iter().chain(more);
    let as_sge = |Element { address, length, stag }| Sge { stag, offset: address, len: length };
    Some(all.filter(|element| element.length > 0).map(as_sge).collect())
}

#[derive(Debug)]
pub struct ReceiveQueue {
    pub generation: Generation,
    pub ring: Ring,
    /// In each request.
    pub units: usize,
}

impl ReceiveRing for ReceiveQueue {
    /// A request's id is the index of its first unit. A malformed one has no room.
    fn fetch(&mut self, env: &mut Env) -> Option<RecvRequest> {
        let id = u64::from(self.ring.index) * self.units as u64;
        let bytes = &mut [0; 8 * UNIT][..self.units * UNIT];
        let is_there = self.ring.is_posted(env) && self.ring.take(bytes, env);
        if self.generation == Generation::Second {
            formats::convert_elements(bytes);
        }
        is_there.then(|| RecvRequest { id, sges: elements(bytes).unwrap_or_default() })
    }
}
