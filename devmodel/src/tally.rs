//! What a card's Ethernet function has done with frames.

use firmware::snapshot::Snapshot;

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
