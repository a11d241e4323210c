//! Finds out whom a frame is for.

use super::conn::Path;
use super::relay::Side;
use super::state::State;
use super::{Engine, EngineEvent, Syn};
use crate::net::host::Host;
use crate::net::{Flow, Frame, HeaderLengths, Mac, Packet, Segment};
use crate::{ConnId, Env, ListenerId};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Whom a TCP segment is for.
enum Addressee {
    /// The connection at this place in the table.
    Conn(usize),
    Listener(ListenerId),
    /// The driver's own TCP.
    Driver,
    /// One of our addresses, at which nobody has the port.
    ClosedPort,
}

impl Engine {
    #[inline(always)]
    pub(super) fn demultiplex(&mut self, frame: &Frame, env: &mut Env) -> bool {
        let Some(packet) = Packet::parse(frame.headers()) else { return false };
        if packet.is_arp() {
            return self.receive_arp(&packet, frame, env);
        }
        let mac = self.config().mac;
        if packet.dst != mac {
            return false;
        }
        let Some((flow, segment)) = packet.segment(frame) else {
            let ours = packet.ip.is_some_and(|ip| self.host.owns(ip.dst));
            if ours {
                env.frames.extend(Host::echo(mac, &packet, frame));
            }
            return ours;
        };
        let Some(addressee) = self.addressee(&flow, &segment) else { return false };
        self.shared.counters.of(&flow).received += 1;
        if !packet.verify(frame, &segment) {
            self.shared.counters.bad_checksums += 1;
            return true;
        }
        let path = Path { flow, hop: packet.from };
        match addressee {
            Addressee::Conn(index) => {
                let conn = &mut self.conns[index];
                conn.join(&mut self.ready);
                conn.handle_segment(segment, &mut self.shared, env);
            }
            Addressee::Listener(listener) => self.offer(listener, path, segment, frame, env),
            Addressee::Driver => {
                self.relay(Side::Peer, flow, path.hop, frame.clone(), segment, env)
            }
            Addressee::ClosedPort => {
                if let Some(reset) = segment.refusal() {
                    path.send(reset, &mut self.shared, env);
                }
            }
        }
        true
    }

    fn addressee(&self, flow: &Flow, segment: &Segment) -> Option<Addressee> {
        if let Some(place) = self.recent_flow.find(&self.flows, flow)
            && let Some(index) = self.recent_conn.find(&self.conns, &self.flows[place])
        {
            let conn = &self.conns[index];
            // One that has closed or was released answers its old peer, but gives way to a new SYN.
            let is_superseded = || segment.opens() || self.steering.has(flow);
            if conn.is_live() || !is_superseded() && !matches!(conn.state, State::Failed(_)) {
                return Some(Addressee::Conn(index));
            }
        }
        if self.steering.has(flow) {
            return Some(Addressee::Driver);
        }
        if segment.opens()
            && let Some(listener) = self.listener_for(flow.local)
        {
            let is_steered = self.steering.takes_syns;
            return Some(if is_steered {
                Addressee::Driver
            } else {
                Addressee::Listener(listener)
            });
        }
        if self.host.owns(flow.local.ip()) { Some(Addressee::ClosedPort) } else { None }
    }

    fn listener_for(&self, local: SocketAddr) -> Option<ListenerId> {
        let any: IpAddr = if local.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let wildcard = SocketAddr::new(any, local.port());
        self.listeners.get(&local).or_else(|| self.listeners.get(&wildcard)).copied()
    }

    fn offer(
        &mut self,
        listener: ListenerId,
        path: Path,
        syn: Segment,
        frame: &Frame,
        env: &mut Env,
    ) {
        let Path { flow, hop } = path;
        let ip = Packet::parse(frame.headers()).and_then(|packet| packet.ip);
        let Some((ip, lengths)) = ip.zip(HeaderLengths::of(frame.headers())) else { return };
        let Ok(conn) = self.new_id(flow) else {
            self.shared.counters.refused_syns += 1;
            return;
        };
        let (tos, mss, scale) = (syn.tos, syn.mss, syn.scale);
        let headers = frame.headers()[..ip.end - syn.payload.len()].to_vec();
        self.add(conn, path, State::Offered { syn: Box::new(syn), withdrawn: None }, env);
        let syn = Box::new(Syn { headers, lengths, tos, mss, scale });
        self.shared.report(EngineEvent::Syn { conn, listener, flow, hop, syn });
    }

    fn receive_arp(&mut self, packet: &Packet, frame: &Frame, env: &mut Env) -> bool {
        let Some(arp) = Host::parse_arp(packet, frame) else { return false };
        if self.host.learn(&arp) {
            self.redirect(arp.sender.into(), arp.sender_mac);
        }
        let ours = self.host.owns(arp.target.into());
        if ours {
            env.frames.extend(Host::reply(self.config().mac, packet.from, &arp));
        }
        ours
    }

    /// Sends the connections with a neighbour to its new Ethernet address.
    fn redirect(&mut self, ip: IpAddr, mac: Mac) {
        for (_, id) in self.by_neighbour.range((ip, ConnId(0))..=(ip, ConnId(u32::MAX))) {
            let conn = &mut self.conns[id];
            conn.path.hop.mac = mac;
            if let State::Resolving { .. } = conn.state {
                conn.resolved();
                conn.join(&mut self.ready);
            }
        }
    }
}
