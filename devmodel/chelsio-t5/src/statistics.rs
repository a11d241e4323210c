//! The port's counters, which `ethtool -S` and `ip -s link` show.

use card::Frame;

pub type Traffic = card::Traffic<1518>;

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
            let is_looped = frame.addresses().is_some_and(|(to, from)| to == from);
            if is_looped { &mut self.looped } else { &mut self.sent }.count(frame);
        }
    }
}
