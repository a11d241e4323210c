//! The QPs of one node: which packet is whose, and whose turn it is.
//!
//! Its owner makes calls, then calls [`Roce::poll`], then takes the events. A call that names an
//! unknown QP does nothing: cards check their drivers' handles themselves.

mod transport;

pub use super::datagram::Destination;
pub use super::requester::Sending;

use super::datagram::Datagrams;
use super::event::{RoceError, RoceEvent};
use super::outlets::{Outlets, SLICE};
use super::packet::{Kind, MULTICAST_QP, Packet, Path, Unreadable};
use super::requester::Requester;
use super::responder::Responder;
use crate::gate::Note;
use crate::net::{Flow, Frame, Hop};
use crate::recent::Recent;
use crate::time::{Deadlines, Time, Timeouts, Timer};
use crate::verbs::{SendRequest, Transfer, Verbs};
use crate::{ConnId, Env, Map, QpId};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

/// QPs served in one step.
const TURNS: usize = 16;

/// What a reliable QP is told when it becomes ready to receive.
#[derive(Clone, Copy, Debug)]
pub struct Receiving {
    /// The way to its peer.
    pub path: Path,
    /// The payload of a full packet: a power of two from 256 to 4096.
    pub mtu: usize,
    /// That of the peer's first packet.
    pub psn: u32,
    /// How many of the peer's Reads it answers at once.
    pub ird: u32,
}

/// What only RoCEv2 has in a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    /// Four bytes for the completion of the peer's receive.
    pub immediate: Option<u32>,
    /// Whether a Write with those is solicited.
    pub solicited: bool,
    /// Of a datagram.
    pub destination: Option<Destination>,
}

struct Connection {
    id: ConnId,
    path: Path,
    mtu: usize,
    requester: Requester,
    responder: Responder,
}

enum Service {
    Reliable(Box<Connection>),
    Datagram(Datagrams),
}

/// A QP that is ready to receive, and has not halted.
struct Active {
    service: Service,
    is_ready: bool,
    scheduled: Option<Time>,
}

/// The RoCEv2 transport of one node, on its first port.
#[derive(Default)]
pub struct Roce {
    timeouts: Timeouts,
    verbs: Verbs,
    recent: Recent,
    active: Map<QpId, Active>,
    /// The QPs that are attached to each multicast address.
    groups: Map<IpAddr, Vec<QpId>>,
    ready: VecDeque<QpId>,
    deadlines: Deadlines<QpId>,
    out: Outlets,
    connections: u32,
    /// Those of which the gate has yet to hear that they have ended.
    ended: Vec<ConnId>,
}

impl Connection {
    /// Faults pick a connection by its addresses, with the low 16 bits of its QPs as the ports.
    fn flow(&self, own: QpId) -> Flow {
        Flow {
            local: (self.path.local, own.0 as u16).into(),
            remote: (self.path.remote, self.path.qp.0 as u16).into(),
        }
    }

    fn deadline(&self, timeouts: &Timeouts) -> Option<Time> {
        self.requester.deadline(patience(timeouts))
    }

    fn take(
        &mut self,
        packet: &Packet,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<(), RoceError> {
        // The top three bits of an opcode are 0 on a reliable connection.
        let is_its_own = (packet.source, packet.destination) == (self.path.remote, self.path.local)
            && packet.bth.opcode >> 5 == 0;
        match packet.form.map(|form| form.kind) {
            _ if !is_its_own => {
                out.counts.dropped += 1;
                Ok(())
            }
            Some(Kind::Ack | Kind::ReadResponse) => {
                self.requester.take(packet, self.mtu, on, out, env)
            }
            _ => self.responder.take(packet, &self.path, self.mtu, on, out, env),
        }
    }

    /// Says whether there may be more to do.
    fn serve(
        &mut self,
        timeouts: &Timeouts,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<bool, RoceError> {
        let responds = self.responder.send(&self.path, self.mtu, on, out, env)?;
        if self.deadline(timeouts).is_some_and(|due| due <= env.now) {
            if self.requester.paused_until.is_none() {
                env.gate.note(
                    Note::Timer,
                    Some(self.id),
                    format_args!("{}", Timer::RETRANSMIT.name()),
                );
            }
            self.requester.time_out(timeouts[Timer::RETRANSMIT].is_some(), out)?;
        }
        Ok(self.requester.send(&self.path, self.mtu, on, out, env)? || responds)
    }
}

/// A QP that never gives up sends its packets again as often as by default.
fn patience(timeouts: &Timeouts) -> Duration {
    timeouts[Timer::RETRANSMIT].unwrap_or(Timer::RETRANSMIT.default)
}

impl Roce {
    /// With no QP or region.
    #[doc(hidden)]
    pub fn new(timeouts: Timeouts) -> Roce {
        Roce { timeouts, ..Roce::default() }
    }

    /// Drops all that it has, without a word to any peer. Connection numbers and counters go on.
    pub fn reset(&mut self, env: &mut Env) {
        Vec::from_iter(self.active.keys().copied()).into_iter().for_each(|qp| self.halt(qp));
        self.ended.drain(..).for_each(|conn| env.gate.connection_removed(conn));
        let out = Outlets { counts: self.out.counts, ..Outlets::default() };
        *self = Roce { out, connections: self.connections, ..Roce::new(self.timeouts) };
    }

    fn activate(&mut self, qp: QpId, service: Service) {
        self.halt(qp);
        self.active.insert(qp, Active { service, is_ready: false, scheduled: None });
    }

    /// Makes a reliable QP ready to receive. Its send queue must be empty.
    pub fn connect(
        &mut self,
        qp: QpId,
        Receiving { path, mtu, psn, ird }: Receiving,
        env: &mut Env,
    ) -> ConnId {
        self.connections += 1;
        let id = ConnId(self.connections);
        let connection = Connection {
            id,
            path,
            mtu,
            requester: Requester::default(),
            responder: Responder::new(psn, ird),
        };
        env.gate.connection_added(id, connection.flow(qp));
        env.gate.note(
            Note::State,
            Some(id),
            format_args!(
                "QP {qp} at {} is connected to QP {} at {}",
                path.local, path.qp, path.remote
            ),
        );
        self.activate(qp, Service::Reliable(connection.into()));
        id
    }

    fn connection(&mut self, qp: QpId) -> Option<&mut Connection> {
        if let Service::Reliable(connection) = &mut self.active.get_mut(&qp)?.service {
            Some(connection)
        } else {
            None
        }
    }

    /// Makes it ready to send too. A second call changes nothing.
    pub fn start(&mut self, qp: QpId, sending: Sending) {
        self.connection(qp).into_iter().for_each(|connection| connection.requester.start(sending));
        self.wake(qp);
    }

    /// From now on its packets go to `hop`.
    pub fn set_hop(&mut self, qp: QpId, hop: Hop) {
        self.connection(qp).into_iter().for_each(|connection| connection.path.hop = hop);
    }

    /// Has a QP send datagrams, and take those with this key. Its send queue must be empty the first time.
    pub fn open_for_datagrams(&mut self, qp: QpId, qkey: u32) {
        if !self.active.contains_key(&qp) {
            self.activate(qp, Service::Datagram(Datagrams::default()));
        }
        if let Service::Datagram(datagrams) = &mut self.active[&qp].service {
            datagrams.qkey = qkey;
        }
    }

    /// These QPs, and no others, get the datagrams to a multicast `address`.
    pub fn set_group(&mut self, address: IpAddr, qps: Vec<QpId>) {
        if qps.is_empty() {
            self.groups.swap_remove(&address);
        } else {
            self.groups.insert(address, qps);
        }
    }

    /// From here on a QP touches neither the wire nor memory. Its requests stay until it is flushed.
    pub fn halt(&mut self, qp: QpId) {
        let Some(mut active) = self.active.swap_remove(&qp) else { return };
        self.deadlines.set(qp, &mut active.scheduled, None);
        if let Service::Reliable(connection) = active.service {
            self.ended.push(connection.id);
        }
    }

    /// Adds a request to the send queue of a QP that is ready to receive, or has halted.
    pub fn post(&mut self, id: QpId, request: SendRequest, extras: Extras) {
        let Some(qp) = self.verbs.qp(id) else { return };
        match self.active.get_mut(&id).map(|active| &mut active.service) {
            Some(Service::Reliable(connection)) => connection.requester.add(
                &request.work,
                extras.immediate,
                extras.solicited,
                connection.mtu,
            ),
            Some(Service::Datagram(datagrams)) => {
                datagrams.entries.push_back((extras.destination, extras.immediate))
            }
            None => {}
        }
        qp.sq.push_back(request);
        self.wake(id);
    }

    fn wake(&mut self, qp: QpId) {
        if let Some(active) = self.active.get_mut(&qp)
            && !std::mem::replace(&mut active.is_ready, true)
        {
            self.ready.push_back(qp);
        }
    }

    fn fail(&mut self, qp: QpId, error: RoceError, env: &mut Env) {
        let conn = self.connection(qp).map(|connection| connection.id);
        env.gate.note(Note::State, conn, format_args!("QP {qp} halts: {error}"));
        self.halt(qp);
        self.out.events.push_back(RoceEvent::Failed(qp, error));
    }

    /// Takes a frame, and says whether it was one of RoCEv2's.
    fn take_frame(&mut self, frame: &Frame, env: &mut Env) -> bool {
        match Packet::parse(frame) {
            Err(Unreadable::NotRoce) => return false,
            Err(Unreadable::BadCrc) => self.out.counts.bad_crcs += 1,
            Err(Unreadable::Malformed) => self.out.counts.dropped += 1,
            Ok(packet) if packet.bth.qp == MULTICAST_QP => {
                for qp in self.groups.get(&packet.destination).cloned().unwrap_or_default() {
                    self.give(qp, &packet, env);
                }
            }
            Ok(packet) => self.give(packet.bth.qp, &packet, env),
        }
        self.out.counts.received += 1;
        true
    }

    fn give(&mut self, qp: QpId, packet: &Packet, env: &mut Env) {
        let is_datagram = packet.form.is_some_and(|form| form.kind == Kind::Datagram);
        let service = self.active.get_mut(&qp).map(|active| &mut active.service);
        let taken = match (service, &mut self.verbs.transfer(qp, &self.recent)) {
            (Some(Service::Reliable(connection)), Some(on)) => {
                connection.take(packet, on, &mut self.out, env)
            }
            (Some(Service::Datagram(datagrams)), Some(on)) if is_datagram => {
                datagrams.take(packet, on, &mut self.out, env)
            }
            _ => return self.out.counts.dropped += 1,
        };
        match taken {
            Ok(()) => self.wake(qp),
            Err(error) => self.fail(qp, error, env),
        }
    }

    /// Serves one slice of the QPs that have work.
    pub fn poll(&mut self, env: &mut Env) {
        while let Some(qp) = self.deadlines.pop_due(env.now) {
            self.active[&qp].scheduled = None;
            self.wake(qp);
        }
        // All that the last step can have looped back, so that it never piles up.
        for _ in 0..2 * TURNS * SLICE {
            let Some(frame) = self.out.looped.pop_front() else { break };
            self.take_frame(&frame, env);
        }
        for _ in 0..self.ready.len().min(TURNS) {
            let Some(qp) = self.ready.pop_front() else { break };
            match self.serve(qp, env) {
                Ok(true) => self.wake(qp),
                Ok(false) => {}
                Err(error) => self.fail(qp, error, env),
            }
        }
        self.ended.drain(..).for_each(|conn| env.gate.connection_removed(conn));
    }

    /// Says whether there may be more to do.
    fn serve(&mut self, qp: QpId, env: &mut Env) -> Result<bool, RoceError> {
        let (Some(active), Some(on)) =
            (self.active.get_mut(&qp), &mut self.verbs.transfer(qp, &self.recent))
        else {
            return Ok(false);
        };
        active.is_ready = false;
        match &mut active.service {
            Service::Datagram(datagrams) => datagrams.send(on, &mut self.out, env),
            Service::Reliable(connection) => {
                let has_more = connection.serve(&self.timeouts, on, &mut self.out, env)?;
                // A busy connection's timer only moves later, so its entry is left until it comes up.
                let deadline = connection.deadline(&self.timeouts);
                if deadline.is_none() || active.scheduled.is_none() || deadline < active.scheduled {
                    self.deadlines.set(qp, &mut active.scheduled, deadline);
                }
                Ok(has_more)
            }
        }
    }

    /// How many packets it has received, and how many it has sent.
    pub fn packets(&self) -> (u64, u64) {
        (self.out.counts.received, self.out.counts.sent)
    }

    /// The oldest event that was not taken yet.
    pub fn next_event(&mut self) -> Option<RoceEvent> {
        self.out.events.pop_front()
    }
}
