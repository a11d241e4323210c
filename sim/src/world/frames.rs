//! A frame's way from one station through both wire gates and the switch to another.

use super::World;
use crate::gate::Subject;
use crate::io::{Output, Outside};
use crate::station::Body;
use crate::switch::Flight;
use crate::wire::WireMessage;
use firmware::gate::{Boundary, Decision};
use firmware::net::{Frame, Packet};

/// Nodes are polled after the frames of so many pairs of them, while their state is still in the processor's caches.
const BATCH: usize = 8;
const MAX_HELD_FRAMES: usize = 1 << 16;

pub(super) struct HeldFrame {
    pub sending: bool,
    pub frame: Frame,
}

impl World {
    /// Takes a frame through a node's wire gate. False if it was dropped or is held.
    #[inline(always)]
    fn cross(&mut self, node: usize, sending: bool, frame: &mut Frame) -> bool {
        let boundary = if sending { Boundary::WireTx } else { Boundary::WireRx };
        !self.gates.is_watched(node, boundary)
            || !self.gates.concerns(node, &WireMessage::new(frame, sending))
            || self.inspect(node, sending, frame)
    }

    #[inline(never)]
    fn inspect(&mut self, node: usize, sending: bool, frame: &mut Frame) -> bool {
        let mut message = WireMessage::new(frame, sending);
        let (flow, received) = (message.flow(), message.received());
        if self.gates.trace.on {
            message.conn = flow.and_then(|flow| self.stations[node].node()?.engine().conn_of(flow));
        }
        match self.gates.inspect(node, &mut message, |_| {
            flow.map_or(Subject::All, |flow| Subject::Flow(flow, received.clone()))
        }) {
            Decision::Pass => return true,
            Decision::Hold(hold) if self.held_frames.len() < MAX_HELD_FRAMES => {
                _ = self.held_frames.insert(hold, HeldFrame { sending, frame: frame.clone() })
            }
            Decision::Hold(hold) => _ = self.gates.holds.remove(&hold),
            Decision::Drop | Decision::Truncate(_) => {}
        }
        false
    }

    pub(super) fn transmit(&mut self, node: usize, mut frame: Frame, outside: &mut dyn Outside) {
        if self.stations[node].is_linked() {
            if self.cross(node, true, &mut frame) {
                self.enter_switch(node, frame, outside);
            }
            self.run_jobs(outside);
        }
    }

    pub(super) fn enter_switch(&mut self, node: usize, frame: Frame, outside: &mut dyn Outside) {
        if self.spec.traced {
            outside.output(self.gates.now, Output::Wire(&frame));
        }
        self.switch.send(node, frame, self.gates.now);
    }

    /// Delivers one batch of at most `most` frames, and returns how many.
    pub(super) fn deliver_due(&mut self, most: usize, outside: &mut dyn Outside) -> usize {
        let mut count = 0;
        let mut pairs = 0;
        let mut last = None;
        while count < most && pairs < BATCH {
            let Some(flight) = self.switch.pop_due(self.gates.now) else { break };
            if last != Some(flight.ends()) {
                last = Some(flight.ends());
                pairs += 1;
            }
            self.deliver(flight, outside);
            count += 1;
        }
        count
    }

    fn deliver(&mut self, Flight { from, to, frame }: Flight, outside: &mut dyn Outside) {
        match to {
            Some(node) => self.arrive(node, frame, outside),
            None => {
                // A built-in peer gets only ARP for its address, so that many peers cost no more than few.
                let asked =
                    Packet::parse(frame.headers()).and_then(|packet| packet.arp_target(&frame));
                let with = |address| self.addresses.range((address, 0)..=(address, usize::MAX));
                let peers = asked.into_iter().flat_map(|address| with(Some(address)));
                let nodes: Vec<_> = with(None).chain(peers).map(|entry| entry.1).collect();
                for node in nodes.into_iter().filter(|&node| node != from) {
                    self.arrive(node, frame.clone(), outside);
                }
            }
        }
    }

    fn arrive(&mut self, node: usize, mut frame: Frame, outside: &mut dyn Outside) {
        if self.stations[node].is_linked() && self.stations[node].is_running() {
            if self.cross(node, false, &mut frame) {
                self.hand_over(node, &frame, outside);
            }
            self.run_jobs(outside);
        }
    }

    pub(super) fn hand_over(&mut self, node: usize, frame: &Frame, outside: &mut dyn Outside) {
        if matches!(self.stations[node].body, Body::Port) {
            return outside.output(self.gates.now, Output::Frame { node, frame });
        }
        self.step(node, outside, |station, env| {
            station.node().map(|node| node.receive(frame, env))
        });
        self.wake(node);
    }
}
