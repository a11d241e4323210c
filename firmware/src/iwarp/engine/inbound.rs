//! From TCP upwards: cuts the peer's bytes into messages, and takes them through the gate.

use super::Role;
use super::partial::Partials;
use super::pdu::{Body, Pdu};
use crate::gate::Decision;
use crate::iwarp::mpa::{Cutter, Deframer, Framing, Ulpdu};
use crate::iwarp::tcp::Tcp;
use crate::lane::Lane;
use crate::{ConnId, Env};

/// How the peer's bytes are read.
#[derive(Debug)]
enum Reading {
    Startup(Cutter),
    /// The start-up frame is in; what follows waits for the switch to RDMA.
    Paused,
    Fpdus(Deframer),
    Discarding,
    Ended,
}

/// What the gate has passed.
pub(super) enum Arrival<'a> {
    /// All or part of the peer's start-up frame.
    Startup(Vec<u8>),
    Fpdu(&'a Ulpdu),
}

#[derive(Debug)]
pub(super) struct Inbound {
    conn: ConnId,
    role: Role,
    reading: Reading,
    lane: Lane<Pdu>,
    /// A fault has dropped the first part of the start-up frame, so all behind it goes too.
    startup_dropped: bool,
    /// There are some if the driver joins FPDUs.
    pub partials: Option<Partials>,
}

impl Inbound {
    pub fn new(conn: ConnId, role: Role) -> Inbound {
        let reading = Reading::Startup(Cutter::default());
        Inbound {
            conn,
            role,
            reading,
            lane: Lane::default(),
            startup_dropped: false,
            partials: None,
        }
    }

    pub fn is_held(&self) -> bool {
        !self.lane.is_empty()
    }

    /// Whether the switch to RDMA is still to come.
    pub fn is_starting(&self) -> bool {
        matches!(self.reading, Reading::Startup(_) | Reading::Paused)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.reading, Reading::Ended)
    }

    /// The next byte begins an FPDU, unless reading has been given up.
    pub fn start_fpdus(&mut self, framing: Framing) {
        if self.is_starting() {
            self.reading = Reading::Fpdus(Deframer::new(framing));
        }
    }

    /// Only the peer's FIN matters from here on.
    pub fn discard(&mut self) {
        if !self.has_ended() {
            self.reading = Reading::Discarding;
        }
    }

    /// Throws away what waits at the gate too: it may lie behind a message that was not handled.
    pub fn end(&mut self) {
        self.lane = Lane::default();
        self.reading = Reading::Ended;
    }

    /// Gives `handle` all that the gate passes. Returns whether it has passed the peer's FIN.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        tcp: &mut Tcp,
        env: &mut Env,
        mut handle: impl FnMut(Arrival, &mut Env),
    ) -> bool {
        loop {
            // An FPDU that need not wait stays where it is: moves would cost more than its checks.
            while self.lane.is_empty()
                && let Reading::Fpdus(deframer) = &mut self.reading
                && let Some(ulpdu) = match &mut self.partials {
                    None => deframer.next(|| tcp.read(usize::MAX)),
                    Some(partials) => partials.next(deframer, tcp),
                }
            {
                let mut pdu = Pdu { conn: self.conn, sending: false, body: Body::Received(ulpdu) };
                match (self.lane.offer(&mut pdu, env.gate), &pdu.body) {
                    (Some(Decision::Pass), Body::Received(ulpdu)) => {
                        handle(Arrival::Fpdu(ulpdu), env)
                    }
                    (Some(_), _) => {}
                    (None, _) => {
                        self.lane.push(pdu);
                        return false;
                    }
                }
            }
            if self.lane.is_empty() {
                let Some(body) = self.cut(tcp) else { return false };
                self.lane.push(Pdu { conn: self.conn, sending: false, body });
            }
            let Some((pdu, decision)) = self.lane.cross(env.gate) else { return false };
            match pdu.body {
                Body::Startup { .. } if decision != Decision::Pass => self.startup_dropped = true,
                Body::Startup { bytes, .. } | Body::StartupRest(bytes) if !self.startup_dropped => {
                    handle(Arrival::Startup(bytes), env)
                }
                Body::Received(ulpdu) if decision == Decision::Pass => {
                    handle(Arrival::Fpdu(&ulpdu), env)
                }
                Body::End => return true,
                _ => {}
            }
        }
    }

    /// The next thing in the peer's stream, unless that is an FPDU.
    #[inline(always)]
    fn cut(&mut self, tcp: &mut Tcp) -> Option<Body> {
        match &mut self.reading {
            Reading::Startup(cutter) => {
                let is_rest = cutter.has_begun();
                let mut bytes = Vec::new();
                while let Some(piece) = tcp.read(cutter.wanted()) {
                    cutter.take(&piece);
                    bytes.extend_from_slice(&piece);
                }
                if cutter.wanted() == 0 {
                    self.reading = Reading::Paused;
                }
                if !bytes.is_empty() {
                    let request = self.role == Role::Responder;
                    return Some(if is_rest {
                        Body::StartupRest(bytes)
                    } else {
                        Body::Startup { bytes, request }
                    });
                }
            }
            Reading::Paused if !self.startup_dropped => {}
            Reading::Fpdus(_) if self.partials.as_ref().is_some_and(Partials::is_waiting) => {
                return None;
            }
            Reading::Fpdus(_) => {}
            Reading::Paused | Reading::Discarding | Reading::Ended => {
                while tcp.read(usize::MAX).is_some() {}
            }
        }
        if tcp.is_at_end() && !self.has_ended() { Some(Body::End) } else { None }
    }
}
