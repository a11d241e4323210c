//! A known defect: how a run shows it, and what brings it about.

use regex::Regex;
use serde::{Deserialize, Serialize};

/// What keeps a scenario from coming out right, for as long as a driver has it.
#[derive(Clone, Default)]
pub struct Defect {
    /// What a search calls it, if not by its scenario's name.
    pub name: Option<String>,
    /// The module that has it, or the program.
    pub module: String,
    /// It is told by any of these.
    pub signs: Vec<Sign>,
    /// These follow from it.
    pub along: Vec<Sign>,
    /// A search takes a sign for this defect only if all conditions of one of these hold, or there are none.
    pub when: Vec<Vec<Condition>>,
}

#[derive(Clone)]
pub enum Sign {
    Symptom {
        /// What the use of freed memory comes to depends on what has become of that.
        classes: Vec<SignatureClass>,
        /// The modules' innermost functions in its stack.
        functions: Vec<String>,
        /// A part of its title.
        title: String,
    },
    /// A wrong answer, which a node has printed.
    Output(Regex),
    /// The same, in a kernel's log.
    KernelLog(Regex),
    /// The fault with this number, from 1, has not seen what it expects.
    Fault(usize),
}

/// What has gone wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SignatureClass {
    Oops,
    /// The oops of a timer whose module has gone.
    Timer,
    /// A sanitizer's report.
    BadAccess,
    Warning,
    /// A task has not gone on for as long as it was watched.
    Stuck,
    /// A task has gone on, but later than any sound driver lets it.
    LongWait,
    /// A task or a whole guest runs without end.
    Spin,
    Violation,
    /// `verbs` has seen one of its rules broken.
    WrongAnswer,
    /// The unload has failed, or has not ended.
    Unload,
    /// The card still holds something.
    Left,
    /// Memory has leaked, which disturbs nothing else in its run.
    Leak,
    Other,
}

/// Something that is true of a run, as the symptom's node has seen it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    /// The card's firmware has died, or the card was removed or reset.
    CardLost,
    CardKept,
    /// A mutation of this family has happened.
    Cause(Family),
    /// One of a peer, the network or a program has.
    Ordinary,
    /// An added fault was at one of these points.
    FaultAt(Vec<String>),
    /// A generated program has had this text, in this round or an earlier one.
    Program(String),
    /// A connection in this role has ended between these two steps, or has stayed there.
    Stopped(Role, Step, Step),
    /// The same, with a reset.
    Reset(Role, Step, Step),
    /// A connect has got no further than TCP's handshake. If the card was lost before the SYN, there is no connection.
    Connecting,
    /// A connection was being reset. A card that has left the bus answers no abort that comes later either.
    Aborting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Active,
    Passive,
}

/// The last thing that a connection has seen before its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Syn,
    /// The end of TCP's handshake.
    Established,
    Request,
    Reply,
    Transfer,
}

/// A kind of mutation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    /// A peer falls silent, closes, resets, rejects or dies.
    Ending,
    /// Something is late, or lost.
    Delay,
    Values,
    Advice,
    Refusal,
    Application,
    Allocation,
    Death,
    Removal,
    Reset,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Family::Ending => "a connection ends",
            Family::Delay => "delay and loss",
            Family::Values => "a peer's field values",
            Family::Advice => "the card's advice",
            Family::Refusal => "a refused command",
            Family::Application => "a killed or stopped program",
            Family::Allocation => "a failed allocation",
            Family::Death => "the firmware's death",
            Family::Removal => "the card's removal",
            Family::Reset => "the card's reset",
        }
    }

    /// Whether a driver has code of its own for it. The same symptom without it is then another defect.
    pub fn is_a_cause_apart(self) -> bool {
        !matches!(self, Family::Ending | Family::Delay | Family::Values | Family::Application)
    }
}
