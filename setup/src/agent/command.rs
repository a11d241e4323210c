//! The lines that the host says to the agent. `guest/init/init.sh` carries them out.

use sim::faults::Order;
use std::fmt;
use std::ops::Range;

/// What [`GuestCommand::Stamp`] writes. It is taken out of the log again.
pub const STAMP: &str = "rnicsim: the log is whole up to here";

/// How many bytes of each of its streams a [`GuestCommand::Exec`] returns. A serial port carries them.
pub const MAX_EXEC_OUTPUT: usize = 256 << 10;

/// One line for the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GuestCommand {
    /// The shared buffer has a piece of an archive, and more follow.
    Piece,
    /// It has the last piece of the drivers. Load them.
    Load,
    /// It has the last piece of the scenario's files. Take up the address.
    Join,
    /// It has the last piece of modules that the guest has asked for.
    Modules,
    /// Set the clock, in seconds since 1970.
    Date(u64),
    /// Mix this into the kernel's random numbers.
    Seed(String),
    /// Start the script, in the boot of this number.
    Start(u32),
    Mark(String),
    /// Run this line of the shell beside the script, and answer under this number.
    Exec(u32, String),
    /// Send the files of `collect`.
    Collect,
    /// The host has taken a piece of those.
    Next,
    /// Stop every program.
    Freeze,
    /// Kill every program.
    Kill,
    /// The same, and say whether the guest is ready for another round.
    Rest,
    /// Forget the marks and the neighbours, for the round of this number.
    Round(u32),
    /// List the threads that run or cannot be interrupted.
    Scan,
    /// List all that the script has running.
    Describe,
    /// Write [`STAMP`] to the kernel's log. When it arrives, all that was logged before it has.
    Stamp,
    /// Say how long the driver's timers take.
    Timers,
    Unload,
    /// Have kmemleak, if the kernel has it, log what it finds.
    Leaks,
    /// Remove the card of this number from the bus.
    Unplug(usize),
    /// Reset the function of the card of this number.
    Reset(usize),
    /// For a fault's action, send the signal of this name to each program that has an RDMA device open.
    Signal(Order, &'static str),
    /// Of the allocations that have this code on their stack, fail the nth from now on.
    FailAllocation(Range<u64>, u64),
}

impl fmt::Display for GuestCommand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Date(seconds) => write!(f, "date {seconds}"),
            Self::Seed(seed) => write!(f, "seed {seed}"),
            Self::Start(boot) => write!(f, "start {boot}"),
            Self::Round(number) => write!(f, "round {number}"),
            Self::Mark(name) => write!(f, "mark {name}"),
            Self::Exec(number, line) => write!(
                f,
                "exec {number} {} {}",
                MAX_EXEC_OUTPUT + 1,
                hex::encode(format!("{line}\n"))
            ),
            Self::Unplug(card) => write!(f, "unplug {card}"),
            Self::Reset(card) => write!(f, "reset {card}"),
            Self::Stamp => write!(f, "stamp {STAMP}"),
            Self::Signal(order, signal) => write!(f, "signal {} {signal}", order.name()),
            Self::FailAllocation(Range { start, end }, nth) => {
                write!(f, "fail-allocation {start:#x} {end:#x} {nth}")
            }
            // The rest are their names.
            bare => f.write_str(&format!("{bare:?}").to_lowercase()),
        }
    }
}
