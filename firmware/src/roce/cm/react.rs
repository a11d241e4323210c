//! What the connection manager does with a frame.

use super::{Cm, Endpoint, MAX_ENDPOINTS, RETRIES, State};
use crate::iwarp::cm::{CloseReason, CmEvent, ConnectError};
use crate::layout::Layout;
use crate::net::host::Host;
use crate::net::{self, Flow, Frame};
use crate::roce::engine::Sending;
use crate::roce::mad::{self, Header, Ids, Rej, Rep, Req};
use crate::roce::packet::{Bth, Deth, Kind, Packet, Path, Place};
use crate::transport::Transport;
use crate::{ConnId, Env, ListenerId};
use std::net::{IpAddr, SocketAddrV4};

fn flow_of(request: &Req) -> Flow {
    Flow {
        local: (request.destination, request.port).into(),
        remote: (request.source, request.source_port).into(),
    }
}

impl Cm {
    /// Takes any frame that has reached the node.
    pub fn receive(&mut self, frame: &Frame, env: &mut Env) {
        let Some(below) = net::Packet::parse(frame.headers()) else { return };
        if below.is_arp() {
            return self.take_arp(&below, frame, env);
        }
        if !below.ip.is_some_and(|ip| self.host.owns(ip.dst)) {
            return;
        }
        let bth =
            Place::of(frame).and_then(|(place, ..)| Bth::parse(&frame.headers()[place.transport]));
        if bth.is_some_and(|bth| bth.qp == mad::QP)
            && let Ok(packet) = Packet::parse(frame)
        {
            self.take_message(&packet, env);
        } else if !self.roce.receive(frame, env) {
            Host::echo(self.config.mac, &below, frame).into_iter().for_each(|echo| env.send(echo));
        }
    }

    fn take_arp(&mut self, below: &net::Packet, frame: &Frame, env: &mut Env) {
        let Some(arp) = Host::parse_arp(below, frame) else { return };
        if self.host.owns(arp.target.into()) {
            Host::reply(self.config.mac, below.from, &arp)
                .into_iter()
                .for_each(|reply| env.send(reply));
        }
        if !self.host.learn(&arp) {
            return;
        }
        for id in Vec::from_iter(self.endpoints.keys().copied()) {
            let endpoint = &mut self.endpoints[&id];
            if endpoint.path.remote != arp.sender {
                continue;
            }
            endpoint.path.hop.mac = arp.sender_mac;
            endpoint.qp.into_iter().for_each(|qp| self.roce.set_hop(qp, endpoint.path.hop));
            if endpoint.state == State::Resolving {
                endpoint.state = State::Requested;
                self.send(id, env);
            }
        }
    }

    fn take_message(&mut self, packet: &Packet, env: &mut Env) -> Option<()> {
        let (IpAddr::V4(local), IpAddr::V4(remote), bytes) =
            (packet.destination, packet.source, packet.payload)
        else {
            return None;
        };
        Deth::parse(packet.extension).filter(|deth| {
            deth.qkey == mad::QKEY && packet.form.is_some_and(|form| form.kind == Kind::Datagram)
        })?;
        let (attribute, Header { transaction, .. }) =
            (mad::attribute(bytes)?, Header::parse(bytes)?);
        let (back, Ids { local_id: theirs, remote_id: ours }) =
            (self.path(local, remote, packet.from), Ids::parse(bytes)?);
        if attribute == mad::REQ {
            return self.take_request(bytes, back, transaction, env);
        }
        let (id, ids) = (ConnId(ours), Ids { local_id: ours, remote_id: theirs });
        // Also for a connection that has gone, whose last answer may have been lost.
        if attribute == mad::DREQ {
            env.send(mad::frame(&back, &mad::message(mad::DREP, transaction, ids, &[])));
        }
        let endpoint =
            self.endpoints.get_mut(&id).filter(|endpoint| endpoint.path.remote == remote)?;
        match (attribute, endpoint.state, endpoint.qp) {
            (mad::REP, State::Requested, Some(qp)) => {
                let (reply, request) = (Rep::parse(bytes)?, endpoint.request);
                endpoint.remote_id = theirs;
                self.open(id, qp, reply.local_qp, request.ird, env);
                self.roce.start(
                    qp,
                    Sending {
                        psn: reply.start_psn,
                        ord: request.ord.min(reply.ird).into(),
                        retries: RETRIES,
                        rnr_retries: reply.rnr_retries,
                    },
                );
                self.enter(id, State::Established, mad::RTU, ids, &[], env);
                self.events.push_back(CmEvent::Connected {
                    qp,
                    conn: None,
                    result: Ok((flow_of(&request).reversed(), mad::private_data::<Rep>(bytes))),
                });
            }
            (mad::MRA, State::Requested | State::Replied, _) => endpoint.since = env.now,
            (mad::REJ, ..) => {
                let error = match Rej::parse(bytes)?.reason {
                    mad::BY_USER => ConnectError::Rejected,
                    mad::NO_SERVICE => ConnectError::Refused,
                    _ => ConnectError::Protocol,
                };
                self.end(id, error, CloseReason::Reset);
            }
            _ if endpoint.remote_id != theirs => {}
            (mad::REP, State::Established, _) => self.send(id, env),
            (mad::RTU, ..) => self.establish(id),
            (mad::DREQ, ..) | (mad::DREP, State::Disconnecting, _) => {
                self.end(id, ConnectError::Protocol, CloseReason::Orderly)
            }
            _ => {}
        }
        Some(())
    }

    fn take_request(
        &mut self,
        bytes: &[u8],
        back: Path,
        transaction: u64,
        env: &mut Env,
    ) -> Option<()> {
        let request = Req::parse(bytes)?;
        let has_its_qp = |endpoint: &Endpoint| {
            endpoint.path.remote == back.remote
                && (endpoint.request.guid, endpoint.request.local_qp)
                    == (request.guid, request.local_qp)
        };
        let earlier = self.endpoints.iter().find(|(_, endpoint)| has_its_qp(endpoint));
        let wanted = (request.service, request.ip_version) == (mad::TCP_SERVICE, 4)
            && self.listener == Some(SocketAddrV4::new(request.destination, request.port));
        let reason = match earlier
            .map(|(&id, endpoint)| (id, endpoint.remote_id, endpoint.state, endpoint.qp))
        {
            Some((id, remote_id, state, _)) if remote_id == request.local_id => {
                return (state == State::Replied).then(|| self.send(id, env));
            }
            // The client has forgotten that connection, as after a reboot (section 12.9.8.3).
            Some((id, .., qp)) => {
                qp.into_iter().for_each(|qp| self.disconnect(qp, env));
                self.end(id, ConnectError::Protocol, CloseReason::Reset);
                mad::STALE
            }
            None if !wanted => mad::NO_SERVICE,
            None if !(1..=mad::mtu_code(self.config.mtu)).contains(&request.mtu) => mad::BAD_MTU,
            None if self.endpoints.len() >= MAX_ENDPOINTS => return None,
            None => {
                let conn = self.new_id();
                self.endpoints.insert(
                    conn,
                    Endpoint {
                        state: State::Offered,
                        since: env.now,
                        deadline: None,
                        qp: None,
                        path: back,
                        request,
                        remote_id: request.local_id,
                        transaction,
                        message: Vec::new(),
                    },
                );
                self.events.push_back(CmEvent::Request {
                    conn,
                    listener: ListenerId(1),
                    flow: flow_of(&request),
                    private_data: mad::private_data::<Req>(bytes),
                });
                return Some(());
            }
        };
        let rejection = Rej { local_id: 0, remote_id: request.local_id, rejected: 0, reason };
        env.send(mad::frame(&back, &mad::message(mad::REJ, transaction, rejection, &[])));
        Some(())
    }
}
