//! What the plugin and the scheduler say to each other. The plugin reports, and waits for a grant.
//!
//! Times are nanoseconds of the guest's clock, which is the world's too.

/// The time of what never happens. QEMU's times are signed.
pub const NEVER: u64 = i64::MAX as u64;

/// Every message has this size.
pub type Message = [u8; 32];

/// Why the guest stands still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// Its turn has ended. It has nothing to do before `wake`, which is `now` if it is busy.
    Meeting { now: u64, wake: u64 },
    /// It waits for the answer to a vfio-user request, in mid-instruction. This can come again for one request.
    Access { now: u64 },
}

/// Leave to run. After an access only `horizon` counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// An idle guest's clock jumps here first. It is not past the guest's `wake`.
    pub start: u64,
    /// How long it may run once it is busy.
    pub quantum: u64,
    /// It must not get past this time, busy or idle.
    pub horizon: u64,
    /// Its processors are to get a non-maskable interrupt.
    pub nmi: bool,
}

fn pack(words: [u64; 4]) -> Message {
    std::array::from_fn(|place| words[place / 8].to_ne_bytes()[place % 8])
}

fn unpack(message: &Message) -> [u64; 4] {
    std::array::from_fn(|place| u64::from_ne_bytes(message.as_chunks().0[place]))
}

impl Report {
    pub fn encode(self) -> Message {
        match self {
            Report::Meeting { now, wake } => pack([0, now, wake, 0]),
            Report::Access { now } => pack([1, now, 0, 0]),
        }
    }

    pub fn decode(message: &Message) -> Report {
        match unpack(message) {
            [0, now, wake, _] => Report::Meeting { now, wake },
            [_, now, ..] => Report::Access { now },
        }
    }
}

impl Grant {
    pub fn encode(self) -> Message {
        pack([self.start, self.quantum, self.horizon, self.nmi.into()])
    }

    pub fn decode(message: &Message) -> Grant {
        let [start, quantum, horizon, nmi] = unpack(message);
        Grant { start, quantum, horizon, nmi: nmi != 0 }
    }
}
