//! The port's counters, which `ethtool -S` and `ip -s link` show.

use firmware::net::Frame;

type Traffic = crate::tally::Traffic<1518>;

/// The registers of one direction start with its totals, and have its size classes further on.
pub const TOTALS: usize = 5;

/// In the order of their registers.
pub fn totals(traffic: &Traffic) -> [u64; TOTALS] {
    let Traffic { bytes, broadcast, multicast, unicast, .. } = *traffic;
    [bytes, broadcast + multicast + unicast, broadcast, multicast, unicast]
}

/// Offloaded connections count too. What the card sends to itself counts once, as looped.
#[derive(Default)]
pub struct Statistics {
    pub sent: Traffic,
    pub received: Traffic,
    pub looped: Traffic,
    /// Frames that the driver asked for and that made no sense.
    pub unsendable: u64,
    pub too_long: u64,
    /// Frames that found the FIFO full.
    pub overflows: u64,
}

impl Statistics {
    pub fn count_sent(&mut self, frames: &[Frame]) {
        for frame in frames {
            match frame.addresses() {
                Some((to, from)) if to == from => self.looped.count(to, frame.size()),
                Some((to, _)) => self.sent.count(to, frame.size()),
                None => {}
            }
        }
    }

    pub fn count_received(&mut self, frame: &Frame) {
        if let Some((to, from)) = frame.addresses()
            && to != from
        {
            self.received.count(to, frame.size());
        }
    }

    pub fn count_looped(&mut self, frame: &Frame) {
        if let Some((to, _)) = frame.addresses() {
            self.looped.count(to, frame.size());
        }
    }
}
