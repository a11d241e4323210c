//! From ARP to the MPA exchange, all of which the card leaves to its driver.

use super::offloaded::{First, is_refused};
use super::qps::Stage;
use super::tcp::Phase;
use super::{IRD_CLASS, Intel};
use crate::stack::{self, ArpFrame, startup};
use crate::verbs::{ConnectError, Error, Event, Request, Result};
use firmware::QpId;
use firmware::iwarp::mpa::{REPLY_KEY, REQUEST_KEY, Startup};
use firmware::layout::Layout;
use firmware::net::flag::{ACK, FIN, RST, SYN};
use firmware::net::{Flow, Frame, Mac, Packet, Segment};
use irdma::abi::control::QpContext;
use std::net::SocketAddr;

const FIRST_PORT: u16 = 32768;

impl Intel {
    pub(super) fn begin_connect(
        &mut self,
        qp: QpId,
        remote: SocketAddr,
        request: Startup,
    ) -> Result {
        let port = FIRST_PORT + (self.endpoints_made % u32::from(FIRST_PORT)) as u16;
        let flow = Flow { local: (self.address, port).into(), remote };
        let id = self.open(flow, Some((qp, request)))?;
        self.qps[&qp].stage = Stage::Connecting(flow);
        self.enter(id, Phase::Resolving);
        self.resolve(id)
    }

    /// Sends an endpoint's SYN, or else asks where to.
    pub(super) fn resolve(&mut self, id: u32) -> Result {
        let target = self.endpoints[&id].flow.remote.ip();
        let own = (target == self.address).then_some(self.nic.mac);
        if let Some(mac) = own.or(self.neighbours.get(&target).copied()) {
            self.endpoints[&id].mac = mac;
            self.enter(id, Phase::SynSent);
            self.send(id, SYN, Vec::new());
        } else if let Some(request) = ArpFrame::request(self.nic.mac, self.address, target) {
            self.nic.transmit(&mut *self.bus, &request.to_vec())?;
        }
        Ok(())
    }

    /// The guest's own stack knows nothing but ARP.
    pub(super) fn answer_arp(&mut self) -> Result {
        while let Some(frame) = self.nic.frames.pop_front() {
            let arp = ArpFrame::of(&frame.bytes);
            let Some(arp) = arp.filter(|arp| arp.target == self.address) else { continue };
            if let Some(reply) = arp.reply(self.nic.mac) {
                self.nic.transmit(&mut *self.bus, &reply.to_vec())?;
            }
            self.neighbours.insert(arp.sender.into(), arp.sender_mac);
            self.send_unresolved(arp.sender.into())?;
            let waiting = self.endpoints.iter().filter(|(_, endpoint)| {
                endpoint.phase == Phase::Resolving && endpoint.flow.remote.ip() == arp.sender
            });
            for id in waiting.map(|(id, _)| *id).collect::<Vec<_>>() {
                self.resolve(id)?;
            }
        }
        Ok(())
    }

    pub(super) fn endpoint_of(&self, flow: Flow) -> Option<u32> {
        self.endpoints.iter().find(|(_, endpoint)| endpoint.flow == flow).map(|(id, _)| *id)
    }

    /// Takes a frame of the ILQ. What comes while a connection is handed over is lost.
    pub(super) fn receive(&mut self, frame: &Frame) -> Result {
        let Some(packet) = Packet::parse(frame.headers()) else { return Ok(()) };
        let Some((flow, segment)) = packet.segment(frame) else { return Ok(()) };
        match self.endpoint_of(flow) {
            Some(id) => self.receive_on(id, segment),
            None if segment.flags & (SYN | ACK | RST) == SYN => {
                self.receive_syn(flow, packet.from.mac, segment)
            }
            None => Ok(()),
        }
    }

    fn receive_syn(&mut self, flow: Flow, mac: Mac, syn: Segment) -> Result {
        let is_old = self.qps.values().any(|qp| qp.stage == Stage::Connected(flow));
        if is_old || !self.listeners.contains(&flow.local.port()) {
            return Ok(());
        }
        let id = self.open(flow, None)?;
        let endpoint = &mut self.endpoints[&id];
        (endpoint.mac, endpoint.receive_next, endpoint.theirs) =
            (mac, syn.seq.wrapping_add(1), syn);
        self.enter(id, Phase::SynReceived);
        self.send(id, SYN | ACK, Vec::new());
        Ok(())
    }

    fn receive_on(&mut self, id: u32, segment: Segment) -> Result {
        let endpoint = &mut self.endpoints[&id];
        if segment.has(RST) {
            return self.receive_reset(id);
        }
        let acknowledges_all = segment.has(ACK) && segment.ack == endpoint.send_next;
        match endpoint.phase {
            Phase::SynSent if acknowledges_all && segment.has(SYN) => {
                (endpoint.receive_next, endpoint.theirs) = (segment.seq.wrapping_add(1), segment);
                let request = endpoint.active.as_ref().expect("an initiator").1.emit(REQUEST_KEY);
                self.enter(id, Phase::Negotiating(Vec::new()));
                self.send(id, ACK, Vec::new());
                self.send(id, ACK, request);
                return Ok(());
            }
            Phase::SynReceived if acknowledges_all => {
                self.enter(id, Phase::Negotiating(Vec::new()))
            }
            Phase::Resolving | Phase::SynSent | Phase::SynReceived => return Ok(()),
            Phase::Negotiating(_) | Phase::Offered(_) | Phase::Rejecting => {}
        }
        let endpoint = &mut self.endpoints[&id];
        if acknowledges_all {
            (endpoint.unacknowledged, endpoint.theirs.window) = (None, segment.window);
        }
        if segment.seq == endpoint.receive_next {
            return self.receive_in_order(id, &segment);
        }
        if !segment.payload.is_empty() || segment.has(SYN | FIN) {
            self.send(id, ACK, Vec::new());
        }
        Ok(())
    }

    /// A responder that knows only revision 1 resets a request in revision 2.
    fn receive_reset(&mut self, id: u32) -> Result {
        let (remote, phase) = (self.endpoints[&id].flow.remote, self.endpoints[&id].phase.clone());
        let Some((qp, request)) = self.close(id)? else { return Ok(()) };
        let error = match phase {
            Phase::Negotiating(_) if request.revision == 2 => {
                return self.begin_connect(qp, remote, startup(1, false, request.private_data));
            }
            Phase::SynSent => ConnectError::Refused,
            _ => ConnectError::Other,
        };
        self.events.push_back(Event::Connected(qp, Err(error)));
        Ok(())
    }

    fn receive_in_order(&mut self, id: u32, segment: &Segment) -> Result {
        let endpoint = &mut self.endpoints[&id];
        if let Phase::Negotiating(seen) = &mut endpoint.phase
            && !segment.payload.is_empty()
        {
            let (key, before) =
                (if endpoint.active.is_some() { REPLY_KEY } else { REQUEST_KEY }, seen.len());
            seen.extend_from_slice(&segment.payload);
            let Ok(theirs) = Startup::parse(seen, key) else {
                return self.reset(id, ConnectError::Other);
            };
            // What follows the MPA frame is for the card, and the peer will send it again.
            let taken = theirs.as_ref().map_or(seen.len(), |theirs| theirs.emit(key).len());
            endpoint.receive_next = endpoint.receive_next.wrapping_add((taken - before) as u32);
            self.send(id, ACK, Vec::new());
            return theirs.map_or(Ok(()), |theirs| self.negotiate(id, theirs));
        }
        if !segment.has(FIN) {
            return Ok(());
        }
        if endpoint.phase != Phase::Rejecting {
            return self.reset(id, ConnectError::Other);
        }
        endpoint.receive_next = endpoint.receive_next.wrapping_add(1);
        self.send(id, ACK, Vec::new());
        self.close(id).map(drop)
    }

    fn negotiate(&mut self, id: u32, theirs: Startup) -> Result {
        let Some((qp, _)) = self.endpoints[&id].active else {
            self.events.push_back(Event::Request(Request(id), theirs.private_data.clone()));
            self.enter(id, Phase::Offered(theirs));
            return Ok(());
        };
        if theirs.reject {
            return self.reset(id, ConnectError::Rejected);
        }
        if self.start_rdma(id, qp, &theirs, First::ReadyToReceive)? {
            self.events.push_back(Event::Connected(qp, Ok(theirs.private_data)));
        }
        Ok(())
    }

    /// Accepts a request for `qp`, or else rejects it.
    pub(super) fn answer(&mut self, Request(id): Request, qp: Option<QpId>, data: &[u8]) -> Result {
        let phase = self.endpoints.get(&id).map(|endpoint| endpoint.phase.clone());
        let Some(Phase::Offered(request)) = phase else { return Err(Error::Gone) };
        let reply = startup(request.revision, request.enhanced.is_some(), data.to_vec());
        let bytes = Startup { reject: qp.is_none(), ..reply }.emit(REPLY_KEY);
        let Some(qp) = qp else {
            self.enter(id, Phase::Rejecting);
            self.send(id, ACK | FIN, bytes);
            return Ok(());
        };
        let wait = request.enhanced.is_some_and(|theirs| theirs.peer_to_peer);
        let has_started = self.start_rdma(id, qp, &request, First::Reply { bytes, wait })?;
        if has_started { Ok(()) } else { Err(Error::Gone) }
    }

    /// Hands an endpoint's connection to the card, or resets it if the card refuses.
    fn start_rdma(&mut self, id: u32, qp: QpId, theirs: &Startup, first: First) -> Result<bool> {
        let context = QpContext {
            ord: stack::ord(theirs),
            ird_class: IRD_CLASS,
            send_markers: theirs.markers,
            receive_markers: theirs.revision == 0,
            ..self.qps[&qp].context
        };
        let (flow, context) = (self.endpoints[&id].flow, self.describe(id, context)?);
        if is_refused(self.hand_over(qp, flow, context, first))? {
            return self.reset(id, ConnectError::Other).map(|()| false);
        }
        self.forget(id);
        Ok(true)
    }
}
