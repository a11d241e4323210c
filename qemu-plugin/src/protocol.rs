//! What the plugin and the scheduler say to each other. The plugin reports, and waits for a grant.
//!
//! Times are nanoseconds of the guest's clock, which is the world's too.

/// The time of what never happens. QEMU's times are signed.
pub const NEVER: u64 = i64::MAX as u64;

/// A debugger has so many slots for breakpoints, and can stop only at addresses from this one up.
pub const BREAKPOINTS: usize = 64;
pub const KERNEL_START: u64 = 0xffff_8000_0000_0000;

/// Every message has this size.
pub type Packet = [u8; 48];

/// Why the guest stands still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// Its turn has ended. It has nothing to do before `wake`, which is `now` if it is busy.
    Meeting { now: u64, wake: u64 },
    /// It waits for the answer to a vfio-user request, in mid-instruction. This can come again for one request.
    Access { now: u64 },
    /// It stands in front of the instruction at `address`, and takes [`DebugCommand`]s in place of a grant.
    Stopped { address: u64, at_breakpoint: bool },
    /// The answer to a read, if that was possible.
    Value(Option<u64>),
}

/// What a debugger wants of a running guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attention {
    /// There is no debugger.
    #[default]
    None,
    /// Be ready to stop.
    Watch,
    /// Stop at the kernel's next instruction.
    Stop,
    /// In a machine's first grant: try all that a debugger needs, and answer with a [`Report::Value`].
    Check,
}

/// What a debugger wants of a guest that has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebugCommand {
    /// By gdb's number.
    ReadRegister(usize),
    /// The 8 bytes at an aligned, virtual address.
    ReadWord(u64),
    /// The address 0 frees the slot.
    SetBreakpoint { slot: usize, address: u64 },
    /// With `step`, until this processor's next instruction.
    Resume { step: bool },
}

/// Leave to run. After an access only `horizon` and `attention` count.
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
    pub attention: Attention,
    /// For an idle guest: it stands still for good, and QEMU gets its main thread back.
    pub release: bool,
}

fn pack(words: &[u64]) -> Packet {
    std::array::from_fn(|place| {
        words.get(place / 8).map_or(0, |word| word.to_ne_bytes()[place % 8])
    })
}

fn unpack(message: &Packet) -> [u64; 6] {
    std::array::from_fn(|place| u64::from_ne_bytes(message.as_chunks().0[place]))
}

impl Report {
    pub fn encode(self) -> Packet {
        match self {
            Report::Meeting { now, wake } => pack(&[0, now, wake]),
            Report::Access { now } => pack(&[1, now]),
            Report::Stopped { address, at_breakpoint } => pack(&[2, address, at_breakpoint.into()]),
            Report::Value(Some(value)) => pack(&[3, value]),
            Report::Value(None) => pack(&[4]),
        }
    }

    pub fn decode(message: &Packet) -> Report {
        match unpack(message) {
            [0, now, wake, ..] => Report::Meeting { now, wake },
            [1, now, ..] => Report::Access { now },
            [2, address, at_breakpoint, ..] => {
                Report::Stopped { address, at_breakpoint: at_breakpoint != 0 }
            }
            [3, value, ..] => Report::Value(Some(value)),
            _ => Report::Value(None),
        }
    }
}

impl Grant {
    pub fn encode(self) -> Packet {
        let Grant { start, quantum, horizon, nmi, attention, release } = self;
        pack(&[start, quantum, horizon, nmi.into(), attention as u64, release.into()])
    }

    pub fn decode(message: &Packet) -> Grant {
        let [start, quantum, horizon, nmi, attention, release] = unpack(message);
        let attention = [Attention::None, Attention::Watch, Attention::Stop, Attention::Check]
            [attention as usize];
        Grant { start, quantum, horizon, nmi: nmi != 0, attention, release: release != 0 }
    }
}

impl DebugCommand {
    pub fn encode(self) -> Packet {
        match self {
            DebugCommand::ReadRegister(number) => pack(&[0, number as u64]),
            DebugCommand::ReadWord(address) => pack(&[1, address]),
            DebugCommand::SetBreakpoint { slot, address } => pack(&[2, slot as u64, address]),
            DebugCommand::Resume { step } => pack(&[3, step.into()]),
        }
    }

    pub fn decode(message: &Packet) -> DebugCommand {
        match unpack(message) {
            [0, number, ..] => DebugCommand::ReadRegister(number as usize),
            [1, address, ..] => DebugCommand::ReadWord(address),
            [2, slot, address, ..] => DebugCommand::SetBreakpoint { slot: slot as usize, address },
            [_, step, ..] => DebugCommand::Resume { step: step != 0 },
        }
    }
}
