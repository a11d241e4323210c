//! One learning Ethernet switch, and the frames on their way through it.

use crate::ids::NodeId;
use firmware::Map;
use firmware::net::{Frame, Mac, PortId};
use firmware::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

const LATENCY: Duration = Duration::from_micros(10);
const MAX_ADDRESSES: usize = 1 << 16;
/// Frames in flight. Further ones are lost, as in any switch.
const MAX_FRAMES: usize = 1 << 16;

/// One port of the switch, by what is plugged into it. It is one word, as every frame is compared by it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SwitchPort(usize);

impl SwitchPort {
    pub fn new(node: NodeId, port: PortId) -> SwitchPort {
        SwitchPort(node.0 << 8 | usize::from(port.0))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 >> 8)
    }

    fn port(self) -> PortId {
        PortId(self.0 as u8)
    }
}

pub struct Flight {
    pub from: SwitchPort,
    /// `None` is every port but the sender's.
    pub to: Option<SwitchPort>,
    /// With the port by which it is to arrive, if that is one.
    pub frame: Frame,
}

impl Flight {
    /// The two ports that it passes between, whichever way.
    pub fn ends(&self) -> (SwitchPort, SwitchPort) {
        let to = self.to.unwrap_or(self.from);
        (to.min(self.from), to.max(self.from))
    }
}

struct Route {
    /// The frame's destination and source, as it has them.
    addresses: [u8; 12],
    from: SwitchPort,
    to: Option<SwitchPort>,
    is_sent: bool,
}

#[derive(Default)]
pub struct Switch {
    ports: Map<Mac, SwitchPort>,
    /// The last frame's way. Frames come in trains, and those behind the first need no look-up.
    last: Option<Route>,
    flying: VecDeque<(Time, Flight)>,
    /// If there is one, frames to a group wait in `broadcasts` for this long.
    broadcast_latency: Option<Duration>,
    broadcasts: VecDeque<(Time, Flight)>,
}

impl Switch {
    pub fn new(broadcast_latency: Option<Duration>) -> Switch {
        Switch { broadcast_latency, ..Switch::default() }
    }

    pub fn learn(&mut self, mac: Mac, port: SwitchPort) {
        self.last = None;
        if self.ports.len() < MAX_ADDRESSES && !mac.is_group() {
            self.ports.insert(mac, port);
        }
    }

    #[inline(always)]
    pub fn send(&mut self, node: NodeId, mut frame: Frame, now: Time) {
        let from = SwitchPort::new(node, frame.port);
        let Some(&addresses) = frame.addresses().and(frame.headers().first_chunk()) else { return };
        if self.last.as_ref().is_none_or(|last| last.from != from || last.addresses != addresses) {
            self.route(from, &frame, addresses);
        }
        if let Some(Route { to, is_sent: true, .. }) = self.last
            && self.flying.len() < MAX_FRAMES
        {
            if let Some(to) = to.filter(|to| to.port() != frame.port) {
                frame.port = to.port();
            }
            let flight = Flight { from, to, frame };
            if to.is_none() {
                return self.flood(flight, now);
            }
            self.flying.push_back((now + LATENCY, flight));
        }
    }

    #[cold]
    fn flood(&mut self, flight: Flight, now: Time) {
        let is_to_group = flight.frame.addresses().is_some_and(|(dst, _)| dst.is_group());
        match self.broadcast_latency.filter(|_| is_to_group) {
            None => self.flying.push_back((now + LATENCY, flight)),
            Some(_) if self.broadcasts.len() >= MAX_FRAMES => {}
            Some(latency) => self.broadcasts.push_back((now + latency, flight)),
        }
    }

    /// A frame that a station sends to itself comes back to it: that is how a card reaches its own address.
    #[inline(never)]
    fn route(&mut self, from: SwitchPort, frame: &Frame, addresses: [u8; 12]) {
        let Some((dst, src)) = frame.addresses() else { return };
        self.learn(src, from);
        let to = self.ports.get(&dst).copied();
        self.last = Some(Route { addresses, from, to, is_sent: to != Some(from) || dst == src });
    }

    pub fn deadline(&self) -> Option<Time> {
        let due = |queue: &VecDeque<(Time, Flight)>| queue.front().map(|entry| entry.0);
        Time::earliest(due(&self.flying), due(&self.broadcasts))
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Flight> {
        let queue = if self.broadcasts.front().is_some_and(|entry| entry.0 <= now) {
            &mut self.broadcasts
        } else {
            &mut self.flying
        };
        queue.pop_front_if(|entry| entry.0 <= now).map(|entry| entry.1)
    }
}
