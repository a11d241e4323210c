//! What a run leaves to be judged.

use crate::kernel_log::{KernelLog, MAX_TEXT};
use serde::Serialize;
use setup::agent::VerbsRule;
use sim::NodeId;
use std::time::Duration;

/// How a wait for the guests has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    TimedOut,
    Interrupted,
    Broken(Breakdown),
}

/// Why a run could not go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breakdown {
    pub cause: BreakdownCause,
    pub text: String,
}

/// What has broken a run, with the guest's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakdownCause {
    /// Its kernel has panicked.
    Panic(NodeId),
    /// It answers no more.
    Hang(NodeId),
    /// It has stopped in another way, or did not come up.
    Guest(NodeId),
    /// The run has taken more real time than it may.
    RealTime,
    /// It has taken more memory than it may, or than the host has.
    Memory,
}

impl BreakdownCause {
    pub fn node(self) -> Option<NodeId> {
        match self {
            BreakdownCause::Panic(node)
            | BreakdownCause::Hang(node)
            | BreakdownCause::Guest(node) => Some(node),
            BreakdownCause::RealTime | BreakdownCause::Memory => None,
        }
    }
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
    /// How often it has gone to sleep, if its state is `D`.
    #[serde(skip)]
    pub sleeps: u64,
    /// It is one of the kernel's own.
    #[serde(skip)]
    pub is_of_kernel: bool,
    /// It was stuck, and was seen to go on later.
    #[serde(skip)]
    pub has_gone_on: bool,
}

impl Task {
    pub fn new(thread: u32, name: &str, state: char, stack: Vec<String>) -> Task {
        let name = name.into();
        Task { thread, name, state, stack, sleeps: 0, is_of_kernel: false, has_gone_on: false }
    }

    /// Whether `other` is the same thread in the same place. One that runs is in no one place.
    pub(super) fn waits_as(&self, other: &Task) -> bool {
        (self.thread, self.state) == (other.thread, other.state)
            && (self.state == 'R' || self.stack == other.stack)
    }
}

/// What was seen of a boot that `die`, `reboot` or an expected panic has ended.
#[derive(Clone, Debug, Default)]
pub struct Crash {
    /// Its script's, if that had ended by itself.
    pub status: Option<i32>,
    pub stuck: Vec<Task>,
    pub tainted: Option<u64>,
}

/// A rule that the guests' command `verbs` has seen broken.
#[derive(Clone, Debug)]
pub struct WrongAnswer {
    pub rule: VerbsRule,
    pub text: String,
    pub round: u32,
}

/// What became of an audit's unload of the driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unload {
    Done,
    /// With what `rmmod` said.
    Failed(String),
    /// It had not ended after this long.
    Stuck(Duration),
    /// The same, but it has ended since.
    Late(Duration),
    /// It was not tried, as stuck tasks hold the driver.
    TasksStuck,
}

/// How much of a guest's start was done for this run, and not found in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StartedFrom {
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
    pub origin: Option<StartedFrom>,
    /// The first [`MAX_TEXT`] bytes of what it printed.
    pub output: Vec<u8>,
    pub is_output_cut: bool,
    pub kernel_log: KernelLog,
    pub exit: Option<Exit>,
    /// Those of the rounds before the last.
    pub earlier_exits: Vec<Exit>,
    pub wrong_answers: Vec<WrongAnswer>,
    pub stuck: Vec<Task>,
    /// Its threads at a time-out, each named by its command; or its processor, if it has hung.
    pub doing: Vec<Task>,
    /// At a time-out, the local port of each connection that `siw` has accepted and does not read, and how much waits there.
    pub unread_by_siw: Vec<(u16, u64)>,
    pub tainted: Option<u64>,
    /// Its boots that have ended in mid-run, from the first.
    pub crashes: Vec<Crash>,
    /// Those that its init could not load.
    pub modules_not_loaded: Vec<String>,
    /// What went wrong while the guest came up.
    pub problems: Vec<String>,
    /// What faults have asked of its guest and was not done, by their action and with the cause.
    pub orders_not_done: Vec<(String, String)>,
    /// What its audit has left out, each with the cause.
    pub audit_gaps: Vec<String>,
    /// Those of `module-args` that a built-in module does not have, or has and does not show.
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

impl NodeOutcome {
    /// Takes what the node has printed, as far as there is room.
    pub fn keep_output(&mut self, bytes: &[u8]) {
        if (self.output.len() as u64) < MAX_TEXT {
            self.output.extend_from_slice(bytes);
        } else if !bytes.is_empty() {
            self.is_output_cut = true;
        }
    }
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
