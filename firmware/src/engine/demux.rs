//! Finds out whom a frame is for.

use super::conn::Stage;
use super::{Engine, Event};
use crate::net::host::Host;
use crate::net::{Flow, Frame, Packet};
use crate::tcp::{self, Segment};
use crate::{ConnId, Env, ListenerId};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

impl Engine {
    /// Takes a frame if it is the engine's. Others belong to the card's Ethernet function.
    pub fn receive(&mut self, frame: &Frame, env: &mut Env) -> bool {
        let Some(packet) = Packet::parse(frame.headers()) else { return false };
        let mac = self.config.mac;
        if packet.is_arp() {
            let Some(neighbour) = self.host.receive_arp(mac, &packet, frame, env.frames) else {
                return false;
            };
            self.resolved(neighbour);
            return true;
        }
        let Some(ip) = packet.ip.filter(|_| packet.dst == mac) else { return false };
        let Some((flow, segment)) = packet.segment(frame) else {
            let ours = self.host.owns(ip.dst);
            env.frames.extend(Host::echo(mac, &packet, frame).filter(|_| ours));
            return ours;
        };
        let listener = if segment.opens() && self.live(flow).is_none() {
            self.listener_for(flow.local)
        } else {
            None
        };
        let conn = self.flows.get(&flow).copied();
        let conn = conn.filter(|id| {
            !matches!(self.conns[id].stage, Stage::Failed)
                && (!segment.opens() || self.live(flow).is_some())
        });
        if listener.is_none() && conn.is_none() && !self.host.owns(ip.dst) {
            return false;
        }
        self.counters.segments += 1;
        if !packet.verify(frame, &segment) {
            self.counters.bad_checksums += 1;
        } else if let Some(listener) = listener {
            self.offer(listener, flow, segment, &packet, frame, env);
        } else if let Some((conn, shared)) = conn.and_then(|id| self.wake(id)) {
            conn.handle_segment(segment, shared, env);
        } else {
            env.frames
                .extend(segment.refusal().map(|reset| Frame::tcp(mac, packet.from, flow, reset)));
        }
        true
    }

    fn listener_for(&self, local: SocketAddr) -> Option<ListenerId> {
        let any: IpAddr = if local.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        self.listeners
            .get(&local)
            .or_else(|| self.listeners.get(&(any, local.port()).into()))
            .copied()
    }

    fn offer(
        &mut self,
        listener: ListenerId,
        flow: Flow,
        syn: Segment,
        packet: &Packet,
        frame: &Frame,
        env: &mut Env,
    ) {
        let unused = tcp::Options { iss: 0, mss: 0, window: 0, scale: None, tos: 0 };
        match self.add(flow, packet.from, Stage::Offered(Box::new(syn)), unused, env.now) {
            Ok(conn) => self.shared.events.push_back(Event::Syn {
                conn,
                listener,
                flow,
                hop: packet.from,
                frame: Box::new(frame.clone()),
            }),
            Err(_) => self.counters.refused_syns += 1,
        }
    }

    fn resolved(&mut self, neighbour: Ipv4Addr) {
        let (ip, mac) = (IpAddr::V4(neighbour), self.host.neighbour(neighbour).unwrap_or_default());
        let waiting: Vec<_> =
            self.resolving.extract_if((ip, ConnId(0))..=(ip, ConnId(u32::MAX)), |_| true).collect();
        for (_, id) in waiting {
            if let Some((conn, _)) =
                self.wake(id).filter(|(conn, _)| matches!(conn.stage, Stage::Resolving(_)))
            {
                (conn.hop.mac, conn.stage) = (mac, Stage::Opening);
            }
        }
    }
}
