//! One learning Ethernet switch, and the frames on their way through it.

use firmware::Map;
use firmware::net::{Frame, Mac};
use firmware::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

const LATENCY: Duration = Duration::from_micros(10);
const MAX_ADDRESSES: usize = 1 << 16;
/// Frames in flight. Further ones are lost, as in any switch.
const MAX_FRAMES: usize = 1 << 16;

pub enum Destination {
    Port(usize),
    /// Every port but this one.
    Others(usize),
}

#[derive(Default)]
pub struct Switch {
    ports: Map<Mac, usize>,
    flying: VecDeque<(Time, Destination, Frame)>,
}

impl Switch {
    pub fn learn(&mut self, mac: Mac, port: usize) {
        if self.ports.len() < MAX_ADDRESSES && !mac.is_group() {
            self.ports.insert(mac, port);
        }
    }

    /// A frame that a station sends to itself comes back to it: that is how a card reaches its own address.
    pub fn send(&mut self, from: usize, frame: Frame, now: Time) {
        let Some((dst, src)) = frame.addresses() else { return };
        self.learn(src, from);
        let destination = match self.ports.get(&dst) {
            Some(&port) if port == from && dst != src => return,
            Some(&port) => Destination::Port(port),
            None => Destination::Others(from),
        };
        if self.flying.len() < MAX_FRAMES {
            self.flying.push_back((now + LATENCY, destination, frame));
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.flying.front().map(|entry| entry.0)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<(Destination, Frame)> {
        self.flying
            .pop_front_if(|entry| entry.0 <= now)
            .map(|(_, destination, frame)| (destination, frame))
    }
}
