//! A frame's way from one station through both wire gates, both cables and the switch to another.

use super::World;
use crate::cables::OnCable;
use crate::gate::{Gates, NodeGate, Subject};
use crate::ids::NodeId;
use crate::io::{Output, Outside};
use crate::sniffer::{Onward, Sniffer};
use crate::station::Body;
use crate::switch::{Flight, SwitchPort};
use crate::wire::{WireMessage, split_off_half};
use firmware::ConnId;
use firmware::gate::Decision;
use firmware::net::{Flow, Frame, Packet};
use firmware::point::Boundary;
use firmware::roce::points::PacketMessage;
use firmware::time::Time;

/// Nodes are polled after the frames of so many pairs of them, while their state is still in the processor's caches.
const BATCH: usize = 8;
const MAX_HELD_FRAMES: usize = 1 << 16;

pub(super) struct HeldFrame {
    sending: bool,
    /// Where it was held.
    boundary: Boundary,
    frame: Frame,
}

impl World {
    /// Takes a frame through a node's gates on the wire. False if it was dropped or is held.
    #[inline(always)]
    fn cross(&mut self, node: NodeId, sending: bool, frame: &mut Frame) -> bool {
        if !self.stations[node].speaks_roce {
            self.cross_as_frame(node, sending, frame)
        } else if sending {
            self.cross_as_packet(node, true, frame) && self.cross_as_frame(node, true, frame)
        } else {
            self.cross_as_frame(node, false, frame) && self.cross_as_packet(node, false, frame)
        }
    }

    /// A frame that was held takes the rest of its way.
    pub(super) fn go_on(
        &mut self,
        node: NodeId,
        HeldFrame { sending, boundary, mut frame }: HeldFrame,
        outside: &mut dyn Outside,
    ) {
        let passes = match boundary {
            _ if !sending && !self.stations[node].is_running() => false,
            Boundary::PacketTx => self.cross_as_frame(node, true, &mut frame),
            Boundary::WireRx if self.stations[node].speaks_roce => {
                self.cross_as_packet(node, false, &mut frame)
            }
            _ => true,
        };
        match (passes, sending) {
            (false, _) => {}
            (_, true) => self.enter_cable(node, frame, outside),
            (_, false) => self.take_in(node, &frame, outside),
        }
    }

    fn cross_as_packet(&mut self, node: NodeId, sending: bool, frame: &mut Frame) -> bool {
        let boundary = if sending { Boundary::PacketTx } else { Boundary::PacketRx };
        let message = self
            .gates
            .is_watched(node, boundary)
            .then(|| PacketMessage::new(frame, sending))
            .flatten();
        let Some(mut message) = message.filter(|message| self.gates.concerns(node, message)) else {
            return true;
        };
        // Only its connection knows both QPs.
        message.conn = self.conn_of(node, message.flow);
        let flow =
            message.conn.and_then(|conn| self.gates.flows[node].get(conn)).unwrap_or(message.flow);
        let decision = self.gates.inspect(node, &mut message, |_| Subject::Flow(flow, None));
        self.obey(decision, sending, boundary, frame)
    }

    fn conn_of(&mut self, node: NodeId, flow: Flow) -> Option<ConnId> {
        self.stations[node].node()?.transport().conn_of(flow)
    }

    /// Keeps a frame that is held, and its copies. Says whether it goes on.
    fn obey(
        &mut self,
        decision: Decision,
        sending: bool,
        boundary: Boundary,
        frame: &mut Frame,
    ) -> bool {
        let mut keep = |gates: &mut Gates, hold, frame: Option<Frame>| match frame
            .filter(|_| self.held_frames.len() < MAX_HELD_FRAMES)
        {
            Some(frame) => {
                _ = self.held_frames.insert(hold, HeldFrame { sending, boundary, frame })
            }
            None => _ = gates.holds.remove(&hold),
        };
        for hold in std::mem::take(&mut self.gates.copies) {
            keep(&mut self.gates, hold, Some(frame.clone()));
        }
        for hold in std::mem::take(&mut self.gates.second_halves) {
            keep(&mut self.gates, hold, split_off_half(frame));
        }
        if let Decision::Hold(hold) = decision {
            keep(&mut self.gates, hold, Some(frame.clone()));
        }
        decision == Decision::Pass
    }

    #[inline(always)]
    fn cross_as_frame(&mut self, node: NodeId, sending: bool, frame: &mut Frame) -> bool {
        let boundary = if sending { Boundary::WireTx } else { Boundary::WireRx };
        !self.gates.is_watched(node, boundary)
            || !self.gates.concerns(node, &WireMessage::new(frame, sending))
            || self.inspect(node, sending, frame)
    }

    #[inline(never)]
    fn inspect(&mut self, node: NodeId, sending: bool, frame: &mut Frame) -> bool {
        let mut message = WireMessage::new(frame, sending);
        let (flow, received) = (message.flow(), message.received());
        if self.gates.trace.on {
            message.conn = flow.and_then(|flow| self.conn_of(node, flow));
        }
        let decision = self.gates.inspect(node, &mut message, |_| {
            flow.map_or(Subject::All, |flow| Subject::Flow(flow, received.clone()))
        });
        self.obey(
            decision,
            sending,
            if sending { Boundary::WireTx } else { Boundary::WireRx },
            frame,
        )
    }

    /// A frame comes out of a node.
    #[inline(always)]
    pub(super) fn transmit(&mut self, node: NodeId, frame: Frame, outside: &mut dyn Outside) {
        let station = &self.stations[node];
        if station.sniffer.is_none() {
            self.leave(node, frame, outside);
        } else if station.is_linked() {
            self.sniff(node, outside, |sniffer, gate| sniffer.cross(true, frame, gate));
        }
        self.run_jobs(outside);
    }

    /// Runs `act` on the node's sniffer, if it has one, and sends on the frames that this gives.
    #[inline(never)]
    pub(super) fn sniff<R>(
        &mut self,
        node: NodeId,
        outside: &mut dyn Outside,
        act: impl FnOnce(&mut Sniffer, &mut NodeGate) -> R,
    ) -> Option<R> {
        let sniffer = self.stations[node].sniffer.as_mut()?;
        let result = act(sniffer, &mut NodeGate { gates: &mut self.gates, node });
        while let Some(sniffer) = &mut self.stations[node].sniffer
            && let Some(Onward { sending, frame }) = sniffer.next_frame()
        {
            if sending {
                self.leave(node, frame, outside);
            } else if self.stations[node].can_receive() {
                self.hand_over(node, &frame, outside);
            }
        }
        Some(result)
    }

    /// Takes a frame through its sender's wire gate.
    #[inline(always)]
    pub(super) fn leave(&mut self, node: NodeId, mut frame: Frame, outside: &mut dyn Outside) {
        if self.stations[node].is_linked() && self.cross(node, true, &mut frame) {
            self.enter_cable(node, frame, outside);
        }
    }

    #[inline(always)]
    pub(super) fn enter_cable(&mut self, node: NodeId, frame: Frame, outside: &mut dyn Outside) {
        if self.stations[node].has_slow_link {
            self.delay(OnCable { node, sending: true, frame });
        } else {
            self.enter_switch(node, frame, outside);
        }
    }

    #[cold]
    fn delay(&mut self, entry: OnCable) {
        self.cables.put(self.spec.nodes[entry.node].link, entry, self.gates.now);
    }

    /// When a frame comes to the end of a cable, or out of the switch.
    #[inline]
    pub(super) fn next_frame_due(&self) -> Option<Time> {
        Time::earliest(self.switch.deadline(), self.cables.deadline())
    }

    #[inline(always)]
    fn enter_switch(&mut self, node: NodeId, frame: Frame, outside: &mut dyn Outside) {
        if self.spec.traced {
            outside.output(self.gates.now, Output::Wire(&frame));
        }
        self.switch.send(node, frame, self.gates.now);
    }

    /// Delivers one batch of at most `most` frames, and returns how many.
    pub(super) fn deliver_due(&mut self, most: usize, outside: &mut dyn Outside) -> usize {
        let mut count = 0;
        while count < most
            && let Some(OnCable { node, sending, frame }) = self.cables.pop_due(self.gates.now)
        {
            if !sending {
                self.arrive(node, frame, outside);
            } else if !self.stations[node].link_down {
                self.enter_switch(node, frame, outside);
            }
            count += 1;
        }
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
            Some(to) => self.leave_switch(to.node(), frame, outside),
            None => {
                // A built-in peer gets only ARP for its address, so that many peers cost no more than few.
                let asked =
                    Packet::parse(frame.headers()).and_then(|packet| packet.arp_target(&frame));
                let with = |address| {
                    self.addresses.range((address, NodeId(0))..=(address, NodeId(usize::MAX)))
                };
                let peers = asked.into_iter().flat_map(|address| with(Some(address)));
                let nodes: Vec<_> = with(None).chain(peers).map(|entry| entry.1).collect();
                for node in nodes {
                    for port in self.spec.nodes[node]
                        .ports()
                        .filter(|&port| SwitchPort::new(node, port) != from)
                    {
                        let mut frame = frame.clone();
                        frame.port = port;
                        self.leave_switch(node, frame, outside);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn leave_switch(&mut self, node: NodeId, frame: Frame, outside: &mut dyn Outside) {
        let station = &self.stations[node];
        if !station.has_slow_link {
            self.arrive(node, frame, outside);
        } else if !station.link_down {
            self.delay(OnCable { node, sending: false, frame });
        }
    }

    /// Takes a frame through its receiver's wire gate.
    #[inline(always)]
    fn arrive(&mut self, node: NodeId, mut frame: Frame, outside: &mut dyn Outside) {
        if self.stations[node].can_receive() {
            if self.cross(node, false, &mut frame) {
                self.take_in(node, &frame, outside);
            }
            self.run_jobs(outside);
        }
    }

    /// A frame has passed its receiver's wire gate.
    #[inline(always)]
    pub(super) fn take_in(&mut self, node: NodeId, frame: &Frame, outside: &mut dyn Outside) {
        if self.stations[node].sniffer.is_none() {
            return self.hand_over(node, frame, outside);
        }
        self.sniff(node, outside, |sniffer, gate| sniffer.cross(false, frame.clone(), gate));
    }

    fn hand_over(&mut self, node: NodeId, frame: &Frame, outside: &mut dyn Outside) {
        if matches!(self.stations[node].body, Body::Port) {
            return outside.output(self.gates.now, Output::Frame { node, frame });
        }
        self.step(node, outside, |station, env| {
            station.node().map(|node| node.receive(frame, env))
        });
        self.wake(node);
    }
}
