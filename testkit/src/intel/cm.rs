//! RoCEv2's connection manager, over IPv4. As in Linux, a server's QP is ready to send before its reply goes out.

use super::qps::Stage;
use super::{Intel, Timer};
use crate::stack::ArpFrame;
use crate::verbs::{ConnectError, Error, Event, READS, Request, Result};
use firmware::layout::{Layout, Scalar, be, ipv4};
use firmware::net::{Flow, Mac};
use firmware::roce::mad::{self, Dreq, Ids, Rej, Rep, Req};
use firmware::time::Time;
use firmware::{QpId, layouts};
use irdma::abi::second::RoceContext;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

/// A message that has no answer is sent so often, with this time in between.
const TRIES: u32 = 15;
const PAUSE: Duration = Duration::from_secs(1);
/// Of either kind.
const RETRIES: u8 = 7;
/// Each side's first, which is soon to wrap.
const FIRST_PSN: u32 = 0xff_fff0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Requested,
    Offered,
    Replied,
    Established,
    Disconnecting,
}

pub struct Endpoint {
    phase: Phase,
    qp: Option<QpId>,
    flow: Flow,
    /// The request, whichever side has sent it.
    request: Req,
    /// The peer's name for the connection.
    remote_id: u32,
    /// The last that it has sent, and how often.
    message: Vec<u8>,
    tries: u32,
    timer: Option<Time>,
}

impl Intel {
    fn add_endpoint(&mut self, phase: Phase, qp: Option<QpId>, flow: Flow, request: Req) -> u32 {
        self.endpoints_made += 1;
        let (remote_id, message) = (request.local_id, Vec::new());
        self.managed.insert(
            self.endpoints_made,
            Endpoint { phase, qp, flow, request, remote_id, message, tries: 0, timer: None },
        );
        self.endpoints_made
    }

    fn managing(&self, qp: QpId) -> Option<u32> {
        self.managed.iter().find(|(_, endpoint)| endpoint.qp == Some(qp)).map(|(id, _)| *id)
    }

    /// Sends a message, or else asks where to.
    fn transmit(&mut self, flow: Flow, message: &[u8]) -> Result {
        if let Some(&mac) = self.neighbours.get(&flow.remote.ip()) {
            self.send_datagram((flow, mac), message);
        } else if let Some(request) =
            ArpFrame::request(self.nic.mac, self.address, flow.remote.ip())
        {
            self.nic.transmit(&mut *self.bus, &request.to_vec())?;
        }
        Ok(())
    }

    fn begin(
        &mut self,
        id: u32,
        phase: Phase,
        attribute: u16,
        body: impl Layout,
        data: &[u8],
    ) -> Result {
        let endpoint = &mut self.managed[&id];
        endpoint.message = mad::message(attribute, id.into(), body, data);
        (endpoint.phase, endpoint.tries) = (phase, 0);
        self.resend(id)
    }

    pub(super) fn resend(&mut self, id: u32) -> Result {
        let endpoint = &mut self.managed[&id];
        endpoint.tries += 1;
        let due = (endpoint.phase != Phase::Established).then(|| self.bus.now() + PAUSE);
        self.timers.set(Timer::Resend(id), &mut endpoint.timer, due);
        if due.is_some() && endpoint.tries > TRIES {
            return self.give_up(id, ConnectError::TimedOut);
        }
        let (flow, message) = (endpoint.flow, endpoint.message.clone());
        self.transmit(flow, &message)
    }

    /// Sends the requests that have waited for the Ethernet address of `neighbour`.
    pub(super) fn send_unresolved(&mut self, neighbour: IpAddr) -> Result {
        let waits = |endpoint: &Endpoint| {
            endpoint.phase == Phase::Requested && endpoint.flow.remote.ip() == neighbour
        };
        let ids = self.managed.iter().filter(|(_, endpoint)| waits(endpoint)).map(|(id, _)| *id);
        Vec::from_iter(ids).into_iter().try_for_each(|id| self.resend(id))
    }

    pub(super) fn send_request(&mut self, qp: QpId, remote: SocketAddr, data: &[u8]) -> Result {
        let (IpAddr::V4(source), IpAddr::V4(destination)) = (self.address, remote.ip()) else {
            return Err(Error::Unsupported);
        };
        let request = Req {
            service: mad::TCP_SERVICE,
            port: remote.port(),
            guid: self.nic.mac.to_bits(),
            local_qp: qp,
            ird: READS as u8,
            ord: READS as u8,
            start_psn: FIRST_PSN,
            retries: RETRIES,
            rnr_retries: RETRIES,
            mtu: mad::mtu_code(self.mtu),
            ip_version: 4,
            source,
            destination,
            ..Req::zero()
        };
        let flow = Flow { local: (source, 0).into(), remote };
        let id = self.add_endpoint(Phase::Requested, Some(qp), flow, request);
        self.qps[&qp].stage = Stage::Connecting(flow);
        self.begin(id, Phase::Requested, mad::REQ, Req { local_id: id, ..request }, data)
    }

    /// Connects an endpoint's QP to the peer's, which expects `send_psn` first.
    fn join_qps(
        &mut self,
        id: u32,
        qp: QpId,
        (remote_qp, send_psn, ird): (QpId, u32, u8),
    ) -> Result {
        let Endpoint { flow, request, .. } = self.managed[&id];
        let own = RoceContext {
            mtu: 128 << request.mtu,
            remote_qp,
            send_psn,
            receive_psn: FIRST_PSN,
            retries: RETRIES,
            rnr_retries: RETRIES,
            ..Layout::zero()
        };
        self.make_ready(qp, (flow, self.neighbours[&flow.remote.ip()]), own, ird.min(READS as u8))?;
        self.qps[&qp].stage = Stage::Connected(flow);
        Ok(())
    }

    pub(super) fn send_reply(&mut self, id: u32, qp: QpId, data: &[u8]) -> Result {
        let Endpoint { request, remote_id, .. } = *self.managed.get(&id).ok_or(Error::Gone)?;
        self.managed[&id].qp = Some(qp);
        self.join_qps(id, qp, (request.local_qp, request.start_psn, request.ird))?;
        let reply = Rep {
            local_id: id,
            remote_id,
            local_qp: qp,
            start_psn: FIRST_PSN,
            ird: READS as u8,
            ord: request.ird.min(READS as u8),
            rnr_retries: RETRIES,
            guid: self.nic.mac.to_bits(),
        };
        self.begin(id, Phase::Replied, mad::REP, reply, data)
    }

    pub(super) fn send_disconnect(&mut self, qp: QpId) -> Result {
        let Some(id) = self.managing(qp) else { return Ok(()) };
        let request = Dreq { local_id: id, remote_id: self.managed[&id].remote_id, remote_qp: qp };
        self.begin(id, Phase::Disconnecting, mad::DREQ, request, &[])
    }

    pub(super) fn abort_roce(&mut self, qp: QpId) -> Result {
        self.managing(qp).map_or(Ok(()), |id| self.give_up(id, ConnectError::Other))?;
        self.fail(qp)
    }

    /// Ends an endpoint, and tells its peer so once.
    pub(super) fn give_up(&mut self, id: u32, error: ConnectError) -> Result {
        let Some(&Endpoint { flow, remote_id, .. }) = self.managed.get(&id) else { return Ok(()) };
        let rejection = Rej { local_id: id, remote_id, rejected: 0, reason: mad::BY_USER };
        self.transmit(flow, &mad::message(mad::REJ, id.into(), rejection, &[]))?;
        self.end(id, error)
    }

    fn end(&mut self, id: u32, error: ConnectError) -> Result {
        let mut endpoint = self.managed.swap_remove(&id).expect("an endpoint");
        self.timers.set(Timer::Resend(id), &mut endpoint.timer, None);
        let Some(qp) = endpoint.qp else { return Ok(()) };
        if endpoint.phase == Phase::Requested {
            self.events.push_back(Event::Connected(qp, Err(error)));
        }
        self.fail(qp)
    }

    fn take_request(&mut self, flow: Flow, message: &[u8]) -> Result {
        let request = Req::parse(message).expect("a whole message");
        let is_its =
            |endpoint: &Endpoint| (endpoint.flow, endpoint.remote_id) == (flow, request.local_id);
        if self.managed.values().any(is_its) {
            return Ok(());
        }
        if !self.listeners.contains(&request.port) {
            let rejection =
                Rej { remote_id: request.local_id, reason: mad::NO_SERVICE, ..Rej::zero() };
            return self.transmit(flow, &mad::message(mad::REJ, 0, rejection, &[]));
        }
        let id = self.add_endpoint(Phase::Offered, None, flow, request);
        self.events.push_back(Event::Request(Request(id), mad::private_data::<Req>(message)));
        Ok(())
    }

    /// Takes a datagram of QP 1, behind the Ethernet and IP headers that it came with.
    pub(super) fn receive_message(&mut self, frame: &[u8]) -> Result {
        let (headers, message) = frame.split_at(frame.len().saturating_sub(mad::SIZE));
        let (Some(from), Some(attribute)) = (Sender::parse(headers), mad::attribute(message))
        else {
            return Ok(());
        };
        self.neighbours.insert(from.address.into(), from.mac);
        let flow = Flow { local: (self.address, 0).into(), remote: (from.address, 0).into() };
        if attribute == mad::REQ {
            return self.take_request(flow, message);
        }
        let Ids { local_id: theirs, remote_id: id } = Ids::parse(message).expect("a whole message");
        let ids = Ids { local_id: id, remote_id: theirs };
        if attribute == mad::DREQ {
            self.transmit(flow, &mad::message(mad::DREP, 0, ids, &[]))?;
        }
        let Some(endpoint) = self.managed.get_mut(&id) else { return Ok(()) };
        match (attribute, endpoint.phase, endpoint.qp) {
            (mad::REP, Phase::Requested, Some(qp)) => {
                let reply = Rep::parse(message).expect("a whole message");
                endpoint.remote_id = theirs;
                self.join_qps(id, qp, (reply.local_qp, reply.start_psn, reply.ird))?;
                self.events.push_back(Event::Connected(qp, Ok(mad::private_data::<Rep>(message))));
                self.begin(id, Phase::Established, mad::RTU, ids, &[])
            }
            (mad::REJ, Phase::Requested, _) => self.end(id, ConnectError::Rejected),
            _ if endpoint.remote_id != theirs => Ok(()),
            (mad::REP, Phase::Established, _) => self.resend(id),
            (mad::RTU, Phase::Replied, _) => {
                endpoint.phase = Phase::Established;
                self.timers.set(Timer::Resend(id), &mut endpoint.timer, None);
                Ok(())
            }
            (mad::REJ | mad::DREQ | mad::DREP, ..) => self.end(id, ConnectError::Other),
            _ => Ok(()),
        }
    }
}

layouts! {
    /// Where a frame of IPv4 has come from.
    struct Sender[30] { mac: Mac = be(6, 6), address: Ipv4Addr = ipv4(26) }
}
