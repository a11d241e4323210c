//! The port's counters, which `ethtool -S` and `ip -s link` show.

use firmware::net::{Frame, Mac};

/// The port counts a frame as it is on a cable: padded, and with its FCS.
const SHORTEST: usize = 60;
const FCS: usize = 4;
/// The longest frame of each class but the last.
const SIZE_CLASSES: [usize; 6] = [64, 127, 255, 511, 1023, 1518];

/// The registers of one direction start with its totals, and have its size classes further on.
pub const TOTALS: usize = 5;
pub const CLASSES: usize = SIZE_CLASSES.len() + 1;

/// The frames that have gone one way.
#[derive(Default)]
pub struct Traffic {
    bytes: u64,
    broadcast: u64,
    multicast: u64,
    unicast: u64,
    pub by_size: [u64; CLASSES],
}

impl Traffic {
    fn count(&mut self, to: Mac, len: usize) {
        let len = len.max(SHORTEST) + FCS;
        self.bytes += len as u64;
        self.by_size[SIZE_CLASSES.partition_point(|&longest| longest < len)] += 1;
        if to == Mac::BROADCAST {
            self.broadcast += 1;
        } else if to.is_group() {
            self.multicast += 1;
        } else {
            self.unicast += 1;
        }
    }

    /// In the order of their registers.
    pub fn totals(&self) -> [u64; TOTALS] {
        let frames = self.broadcast + self.multicast + self.unicast;
        [self.bytes, frames, self.broadcast, self.multicast, self.unicast]
    }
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
