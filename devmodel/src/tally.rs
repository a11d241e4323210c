//! What a card's Ethernet function has done with frames.

use firmware::net::Mac;
use firmware::snapshot::Snapshot;

/// A port counts a frame as it is on a cable: padded to this, and with its FCS.
pub const SHORTEST: usize = 60;
pub const FCS: usize = 4;
/// How many classes of sizes a port counts frames in.
pub const CLASSES: usize = 7;

#[derive(Default)]
pub struct Tally {
    pub received: u64,
    pub sent: u64,
    pub dropped: u64,
}

impl Tally {
    pub fn add_to(&self, snapshot: &mut Snapshot) {
        snapshot.count("ethernet-received", self.received);
        snapshot.count("ethernet-sent", self.sent);
        snapshot.count("ethernet-dropped", self.dropped);
    }
}

/// The frames that have gone one way. The last class of sizes has those longer than `PLAIN`.
#[derive(Default)]
pub struct Traffic<const PLAIN: usize> {
    pub bytes: u64,
    pub broadcast: u64,
    pub multicast: u64,
    pub unicast: u64,
    pub by_size: [u64; CLASSES],
}

impl<const PLAIN: usize> Traffic<PLAIN> {
    /// The longest frame of each class but the last.
    const LONGEST: [usize; CLASSES - 1] = [64, 127, 255, 511, 1023, PLAIN];

    #[inline]
    pub fn count(&mut self, to: Mac, len: usize) {
        let len = len.max(SHORTEST) + FCS;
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
