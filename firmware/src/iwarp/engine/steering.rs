//! For a card whose driver is its own TCP until the MPA exchange ends: which segments go to that
//! driver, and the connections that they belong to.

use super::Engine;
use super::relay::{Outlets, Relay, Side};
use crate::gate::Note;
use crate::net::{Flow, Frame, Hop, Packet, Segment};
use crate::{ConnId, Env, Map};
use std::collections::VecDeque;
use std::net::SocketAddr;

/// A driver says nothing of a SYN that it ignores, so beyond this many the oldest is forgotten.
const MAX_RELAYS: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Steering {
    /// Whether the SYNs for listeners go to the driver.
    pub takes_syns: bool,
    /// The flows whose segments all do.
    flows: Map<Flow, ()>,
    relays: Map<Flow, Relay>,
    for_driver: VecDeque<(Option<ConnId>, Frame)>,
    /// The gate has opened or released a message.
    pub must_retry: bool,
}

impl Steering {
    pub fn has(&self, flow: &Flow) -> bool {
        self.flows.contains_key(flow)
    }

    pub fn relays(&self) -> impl Iterator<Item = &Relay> {
        self.relays.values()
    }

    pub fn conn_of(&self, flow: &Flow) -> Option<ConnId> {
        self.relays.get(flow).map(|relay| relay.id)
    }

    /// Stops steering `flow`, and returns its connection.
    pub fn remove(&mut self, flow: &Flow, env: &mut Env) -> Option<Relay> {
        self.flows.swap_remove(flow);
        self.relays.swap_remove(flow).inspect(|relay| env.gate.connection_removed(relay.id))
    }

    pub fn has_work(&self) -> bool {
        self.must_retry || !self.for_driver.is_empty()
    }
}

impl Engine {
    /// From now on a listener's SYNs are for [`Engine::next_for_driver`], and are not offered.
    pub fn steer_syns(&mut self) {
        self.steering.takes_syns = true;
    }

    /// The segments of `flow` are for [`Engine::next_for_driver`], until it is adopted.
    pub fn steer(&mut self, flow: Flow) {
        self.steering.flows.insert(flow, ());
    }

    /// Undoes [`Engine::steer`], and forgets the flow's handshake.
    pub fn unsteer(&mut self, flow: Flow, env: &mut Env) {
        self.steering.remove(&flow, env);
    }

    /// Forgets the SYNs for `local` that the driver has lost or ignored.
    pub fn forget_unanswered(&mut self, local: SocketAddr, env: &mut Env) {
        let flows = self.steering.relays.keys();
        let unanswered = flows.filter(|flow| flow.local == local && !self.steering.has(flow));
        for flow in unanswered.copied().collect::<Vec<_>>() {
            self.steering.remove(&flow, env);
        }
    }

    /// The oldest frame that was steered to the driver and not taken yet, with its connection.
    pub fn next_for_driver(&mut self) -> Option<(Option<ConnId>, Frame)> {
        self.steering.for_driver.pop_front()
    }

    /// Sends a frame that the driver's own TCP has made.
    pub fn send_for_driver(&mut self, frame: Frame, env: &mut Env) {
        let packet = Packet::parse(frame.headers());
        let Some((packet, (flow, segment))) = packet.zip(packet.and_then(|p| p.segment(&frame)))
        else {
            return env.frames.push(frame);
        };
        let hop = Hop { mac: packet.dst, ..packet.from };
        self.relay(Side::Driver, flow.reversed(), hop, frame, segment, env);
    }

    pub(super) fn relay(
        &mut self,
        from: Side,
        flow: Flow,
        hop: Hop,
        frame: Frame,
        segment: Segment,
        env: &mut Env,
    ) {
        let known = self.steering.relays.get(&flow);
        // A SYN that was held until its driver gave up begins nothing: no later command would end it.
        let is_wanted = matches!(from, Side::Peer) || self.steering.has(&flow);
        if segment.opens() && is_wanted && !known.is_some_and(|relay| relay.repeats(from, &segment))
        {
            self.begin_relay(from, flow, hop, env);
        }
        let Steering { relays, for_driver, .. } = &mut self.steering;
        match (relays.get_index_of(&flow), from) {
            (Some(index), _) => {
                self.serve_relay(index, env, |relay, out| relay.take(from, frame, segment, out))
            }
            (None, Side::Driver) => env.frames.push(frame),
            (None, Side::Peer) => for_driver.push_back((None, frame)),
        }
    }

    fn begin_relay(&mut self, initiator: Side, flow: Flow, hop: Hop, env: &mut Env) {
        let id = self.take_number();
        let relays = &mut self.steering.relays;
        let is_full = relays.len() >= MAX_RELAYS;
        let evicted = if is_full { relays.shift_remove_index(0) } else { None };
        let replaced = relays.insert(flow, Relay::new(id, flow, hop, initiator));
        for old in evicted.map(|entry| entry.1).into_iter().chain(replaced) {
            env.gate.connection_removed(old.id);
        }
        env.gate.connection_added(id, flow);
        env.gate.note(Note::State, Some(id), format_args!("the driver's handshake: {flow}"));
    }

    /// Lets the relay at `index` act, and forgets it if a reset has passed.
    fn serve_relay<T>(
        &mut self,
        index: usize,
        env: &mut Env,
        act: impl FnOnce(&mut Relay, &mut Outlets) -> T,
    ) -> T {
        let Steering { relays, for_driver, .. } = &mut self.steering;
        let relay = &mut relays[index];
        let result =
            act(relay, &mut Outlets { mac: self.shared.config.mac, driver: for_driver, env });
        if relay.is_over {
            env.gate.connection_removed(relay.id);
            relays.swap_remove_index(index);
        }
        result
    }

    /// The same for the relay of connection `id`, if there is one.
    pub(super) fn with_relay<T>(
        &mut self,
        id: ConnId,
        env: &mut Env,
        act: impl FnOnce(&mut Relay, &mut Outlets) -> T,
    ) -> Option<T> {
        let index = self.steering.relays().position(|relay| relay.id == id)?;
        Some(self.serve_relay(index, env, act))
    }

    /// Looks again at the handshakes that have a segment at the gate.
    pub(super) fn retry_relays(&mut self, env: &mut Env) {
        self.steering.must_retry = false;
        for index in (0..self.steering.relays.len()).rev() {
            self.serve_relay(index, env, Relay::cross);
        }
    }
}
