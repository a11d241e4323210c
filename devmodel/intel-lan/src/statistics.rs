//! The counters that `ethtool -S` and `ip -s link` show. No reset clears them.

use card::{Frame, FrameCounts, Traffic};

/// The last class of sizes but one ends with the longest frame that has a VLAN tag.
pub type Counted = Traffic<1522>;

#[derive(Default)]
pub struct Statistics {
    /// All that crosses the port. What the card sends to itself does not.
    pub port_sent: Counted,
    pub port_received: Counted,
    /// The frames of the guest's own stack.
    pub lan_sent: Counted,
    pub lan_received: Counted,
    /// The same, for snapshots.
    pub frames: FrameCounts,
    /// Frames that the driver asked for and that made no sense.
    pub unsendable: u64,
    pub too_long: u64,
    /// Frames that found the FIFO full.
    pub overflows: u64,
}

impl Statistics {
    pub fn count_sent(&mut self, frames: &[Frame]) {
        frames.iter().for_each(|frame| self.port_sent.count_on_cable(frame));
    }

    pub fn count_lan_sent(&mut self, frame: &Frame) {
        self.frames.sent += 1;
        self.lan_sent.count_on_cable(frame);
    }

    pub fn count_lan_received(&mut self, frame: &Frame) {
        self.frames.received += 1;
        self.lan_received.count_on_cable(frame);
    }
}
