//! What a run leaves to be judged.

use crate::kernel_log::KernelLog;
use serde::Serialize;
use std::time::Duration;

/// How a wait for the guests has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    TimedOut,
    Interrupted,
    /// A guest or its QEMU has failed, in the way that this says.
    Broken(String),
}

/// How a script or a built-in client has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Status(i32),
    Killed,
}

/// A thread of a guest.
#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub thread: u32,
    pub name: String,
    /// As `ps` has it: `R` runs, `S` sleeps, and `D` sleeps and cannot be interrupted.
    pub state: char,
    pub stack: Vec<String>,
}

/// What became of an audit's unload of the driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unload {
    Done,
    /// With what `rmmod` said.
    Failed(String),
    /// It had not ended after this long.
    Stuck(Duration),
    /// It was not tried, as these modules still use the card.
    HeldBy(Vec<String>),
    /// It was not tried, as stuck tasks hold the driver.
    TasksStuck,
}

/// How much of a guest's start was done for this run, and not found in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// All of it.
    Boot,
    /// The load of its drivers.
    BeforeDriver,
    /// Nothing.
    CardUp,
}

/// All that was seen of one node.
#[derive(Clone, Debug, Default)]
pub struct NodeOutcome {
    /// Its kernel's release, if it is a guest.
    pub kernel: Option<String>,
    pub accelerator: Option<&'static str>,
    pub origin: Option<Origin>,
    /// The first [`MAX_TEXT`](crate::kernel_log::MAX_TEXT) bytes of what it printed.
    pub output: Vec<u8>,
    pub is_output_cut: bool,
    pub kernel_log: KernelLog,
    pub exit: Option<Exit>,
    pub stuck: Vec<Task>,
    /// Its threads at a time-out, each named by its command; or its processor, if it has hung.
    pub doing: Vec<Task>,
    pub tainted: Option<u64>,
    /// What went wrong while the guest came up.
    pub problems: Vec<String>,
    /// What a fault or the audit asked of its guest, and was not done.
    pub notes: Vec<String>,
    /// Those of `module-args` that a built-in module does not show.
    pub unknown_parameters: Vec<String>,
    /// How often it has started again.
    pub reboots: u32,
    /// What `collect` did not take of what the guest sent, each with the cause.
    pub uncollected: Vec<String>,
    /// What the guest could not send, when it was last asked.
    pub complaints: Vec<String>,
    /// If an audit got so far.
    pub unload: Option<Unload>,
}

/// `NAME.ENDING`, with whatever is special in a file's name written as `%XX`.
pub fn file_name(name: &str, ending: &str) -> String {
    let mut file = String::new();
    for (place, c) in name.chars().enumerate() {
        let misleads = place == 0 && matches!(c, '.' | '-');
        if !misleads && (c.is_alphanumeric() || " ._-+,".contains(c)) {
            file.push(c);
        } else {
            file.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if !ending.is_empty() {
        file.extend([".", ending]);
    }
    file
}
