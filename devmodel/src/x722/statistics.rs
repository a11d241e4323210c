//! The counters that `ethtool -S` and `ip -s link` show. No reset clears them.

use crate::tally::{Tally, Traffic};
use firmware::net::Frame;

/// The last class of sizes but one ends with the longest frame that has a VLAN tag.
type Counted = Traffic<1522>;

#[derive(Default)]
pub struct Statistics {
    /// All that crosses the port. What the card sends to itself does not.
    pub port_sent: Counted,
    pub port_received: Counted,
    /// The frames of the guest's own stack.
    pub lan_sent: Counted,
    pub lan_received: Counted,
    /// The same, for snapshots.
    pub frames: Tally,
    /// Frames that the driver asked for and that made no sense.
    pub unsendable: u64,
    pub too_long: u64,
    /// Frames that found the FIFO full.
    pub overflows: u64,
}

fn count_on_cable(traffic: &mut Counted, frame: &Frame) {
    if let Some((to, from)) = frame.addresses()
        && to != from
    {
        traffic.count(to, frame.size());
    }
}

impl Statistics {
    pub fn count_sent(&mut self, frames: &[Frame]) {
        frames.iter().for_each(|frame| count_on_cable(&mut self.port_sent, frame));
    }

    pub fn count_received(&mut self, frame: &Frame) {
        count_on_cable(&mut self.port_received, frame);
    }

    pub fn count_lan_sent(&mut self, frame: &Frame) {
        self.frames.sent += 1;
        count_on_cable(&mut self.lan_sent, frame);
    }

    pub fn count_lan_received(&mut self, frame: &Frame) {
        self.frames.received += 1;
        count_on_cable(&mut self.lan_received, frame);
    }
}
