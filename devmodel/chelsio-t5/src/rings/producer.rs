//! The producer's side of a ring whose entries carry a generation bit: an ingress queue or a CQ.

use card::Env;

#[derive(Debug)]
pub struct Producer {
    address: u64,
    pub entry_size: usize,
    pub entries: u32,
    /// How many entries were written.
    pub written: u64,
    /// How many of them the driver has given back.
    pub consumed: u64,
    /// The last entry did not reach memory.
    lost_last: bool,
}

impl Producer {
    /// `size` counts the status entry at the end.
    pub fn new(address: u64, size: u32, entry_size: usize) -> Producer {
        Producer {
            address,
            entry_size,
            entries: size - 1,
            written: 0,
            consumed: 0,
            lost_last: false,
        }
    }

    /// One entry stays free: the consumer of a CQ watches it for overflow.
    pub fn has_room(&self) -> bool {
        self.written - self.consumed + 1 < self.entries.into()
    }

    /// Whether the consumer would find something. An interrupt for a lost entry would come back for ever.
    pub fn has_news(&self) -> bool {
        self.written > self.consumed && !self.lost_last
    }

    pub fn give_back(&mut self, count: u32) {
        self.consumed = self.written.min(self.consumed + u64::from(count));
    }

    /// The generation is the top bit of the last eight bytes, which are written last.
    pub fn write(&mut self, mut entry: Vec<u8>, env: &mut Env) {
        let lap = self.written / u64::from(self.entries);
        let index = self.written % u64::from(self.entries);
        let address = self.address.wrapping_add(index * self.entry_size as u64);
        let tail = self.entry_size - 8;
        entry.resize(self.entry_size, 0);
        entry[tail] |= u8::from(lap.is_multiple_of(2)) << 7;
        self.written += 1;
        let arrived = env.write(address, &entry[..tail], "an ingress entry")
            && env.write(address.wrapping_add(tail as u64), &entry[tail..], "an ingress entry");
        self.lost_last = !arrived;
    }
}
