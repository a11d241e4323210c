//! Reads MPA and FPDUs off the wire of a node whose TCP is not ours.
//!
//! It lies between the node and its wire gate. A message crosses its point once, when its head
//! comes, however often TCP sends it. The frame that brings the head shares the message's fate.

mod connection;
mod stream;

use crate::gate::NodeGate;
use connection::Connection;
use firmware::gate::HoldId;
use firmware::iwarp::engine::Engine;
use firmware::net::{Flow, Frame, Packet, flag};
use firmware::{ConnId, Map};
use std::collections::{BTreeMap, VecDeque};

/// A frame that the sniffer has let go of, or made.
pub struct Onward {
    /// It goes to the wire, and not to the node.
    pub sending: bool,
    pub frame: Frame,
}

/// What all connections work on.
#[derive(Default)]
struct Outlet {
    frames: VecDeque<Onward>,
    holds: BTreeMap<HoldId, Flow>,
}

/// Give it every frame of its node, and take them back with [`Sniffer::next_frame`].
#[derive(Default)]
pub struct Sniffer {
    connections: Map<Flow, Connection>,
    last_id: u32,
    outlet: Outlet,
}

impl Sniffer {
    pub fn next_frame(&mut self) -> Option<Onward> {
        self.outlet.frames.pop_front()
    }

    pub fn cross(&mut self, sending: bool, frame: Frame, gate: &mut NodeGate) {
        let parsed = Packet::parse(frame.headers())
            .and_then(|packet| Some((packet, packet.segment(&frame)?)));
        let Some((packet, (flow, segment))) = parsed else {
            return self.outlet.frames.push_back(Onward { sending, frame });
        };
        let flow = if sending { flow.reversed() } else { flow };
        if segment.has(flag::RST) {
            self.connections.swap_remove(&flow);
        } else if segment.has(flag::SYN)
            && !segment.has(flag::ACK)
            && self.connections.get(&flow).is_none_or(|old| !old.began_with(sending, &segment))
        {
            self.add(flow, sending, &packet);
        }
        let Some(connection) = self.connections.get_mut(&flow) else {
            return self.outlet.frames.push_back(Onward { sending, frame });
        };
        connection.cross(sending, frame, segment, &mut self.outlet);
        self.pump(flow, sending, gate);
    }

    fn add(&mut self, flow: Flow, sending: bool, syn: &Packet) {
        // Those whose ends have vanished are never seen to close.
        if self.connections.len() >= Engine::MAX_CONNECTIONS {
            self.connections.drain(..Engine::MAX_CONNECTIONS / 2);
        }
        self.last_id = self.last_id.wrapping_add(1);
        let connection = Connection::new(ConnId(self.last_id), flow, sending, syn.from, syn.dst);
        self.connections.insert(flow, connection);
    }

    fn pump(&mut self, flow: Flow, sending: bool, gate: &mut NodeGate) {
        let connection = &mut self.connections[&flow];
        connection.pump(sending, gate, &mut self.outlet);
        if connection.is_over() {
            self.connections.swap_remove(&flow);
        }
    }

    /// Whether it has a message under this hold.
    pub fn holds(&self, hold: HoldId) -> bool {
        self.outlet.holds.contains_key(&hold)
    }

    /// Lets a held message go on, if its connection is still there.
    pub fn release(&mut self, hold: HoldId, gate: &mut NodeGate) {
        if let Some(flow) = self.outlet.holds.remove(&hold)
            && let Some(connection) = self.connections.get_mut(&flow)
            && let Some(sending) = connection.release(hold)
        {
            self.pump(flow, sending, gate);
        }
    }

    /// Resets the connections that `picks` takes. Returns whether there was one.
    pub fn reset(&mut self, picks: impl Fn(Flow) -> bool) -> bool {
        let picked = self.connections.iter_mut().filter(|(flow, _)| picks(**flow));
        picked.fold(false, |any, (_, connection)| connection.reset(&mut self.outlet) | any)
    }
}
