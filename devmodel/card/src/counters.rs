//! What a card has done with frames.

use firmware::net::{Frame, Mac};
use firmware::state::NodeState;

/// The frames of the guest's own network stack.
#[derive(Default)]
pub struct FrameCounts {
    /// Those handed to the driver.
    pub received: u64,
    /// Those that the driver has sent.
    pub sent: u64,
    /// Those lost, in either direction.
    pub dropped: u64,
}

impl FrameCounts {
    /// Adds them to the counters of `state`.
    pub fn describe(&self, state: &mut NodeState) {
        state.count("ethernet-received", self.received);
        state.count("ethernet-sent", self.sent);
        state.count("ethernet-dropped", self.dropped);
    }
}

/// The frames that have gone one way, as a port counts them.
#[derive(Default)]
pub struct Traffic<const PLAIN: usize> {
    /// Their bytes, with padding and FCS.
    pub bytes: u64,
    /// Those to every station.
    pub broadcast: u64,
    /// Those to a group.
    pub multicast: u64,
    /// Those to one station.
    pub unicast: u64,
    /// Those of up to 64, 127, 255, 511, 1023 and `PLAIN` bytes, and the longer ones.
    pub by_size: [u64; 7],
}

impl<const PLAIN: usize> Traffic<PLAIN> {
    /// How many classes of sizes there are.
    pub const CLASSES: usize = Self::LONGEST.len() + 1;
    const LONGEST: [usize; 6] = [64, 127, 255, 511, 1023, PLAIN];

    /// Counts a frame, unless the card has sent it to itself.
    #[inline]
    pub fn count_on_cable(&mut self, frame: &Frame) {
        if frame.addresses().is_some_and(|(to, from)| to != from) {
            self.count(frame);
        }
    }

    /// Counts a frame.
    #[inline]
    pub fn count(&mut self, frame: &Frame) {
        let Some((to, _)) = frame.addresses() else { return };
        let len = frame.size().max(Frame::MIN_SIZE) + Frame::FCS;
        self.bytes += len as u64;
        // From the long end, where a transfer's frames are.
        let shorter = Self::LONGEST.iter().rposition(|&longest| longest < len);
        self.by_size[shorter.map_or(0, |class| class + 1)] += 1;
        if to == Mac::BROADCAST {
            self.broadcast += 1;
        } else if to.is_group() {
            self.multicast += 1;
        } else {
            self.unicast += 1;
        }
    }
}
