//! Faults: what a scenario says of one, and the rule that it becomes.

mod compile;

pub use compile::{FaultError, Rule, points};
pub(crate) use compile::{IRQ, Trigger};

use firmware::engine::Intervention;
use firmware::gate::Value;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Fields by name, with values as they were written.
pub type Assignments = Vec<(String, Value)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultSpec {
    pub node: usize,
    pub on: String,
    pub matches: Assignments,
    pub nth: u64,
    /// `None` is all.
    pub times: Option<u64>,
    pub chance: Option<f64>,
    pub after: Option<String>,
    pub delay: Option<Duration>,
    pub mark: Option<String>,
    /// [`ANY_COUNT`] asserts nothing.
    pub expect_seen: Option<u64>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Pass,
    Drop,
    HoldFor(Duration),
    HoldUntil(String),
    Edit(Assignments),
    Truncate(usize),
    Connection(Intervention),
    Raise { event: String, set: Assignments },
    Die,
    LinkDown,
    LinkUp,
    Stall,
    Resume,
    Fatal,
    Vanish,
    Unplug,
}

/// What `after` says to count from before the driver's probe.
pub const POWER_ON: &str = "power-on";
/// `expect.seen = "any"`. It is a number so that recordings keep their format.
pub const ANY_COUNT: u64 = u64::MAX;

impl FaultSpec {
    /// A fault that fires once, at the first message.
    pub fn new(node: usize, on: &str, action: Action) -> FaultSpec {
        let (matches, chance, after, delay, mark, expect_seen) = Default::default();
        FaultSpec {
            node,
            on: on.into(),
            matches,
            nth: 1,
            times: Some(1),
            chance,
            after,
            delay,
            mark,
            expect_seen,
            action,
        }
    }
}

impl Action {
    /// Those that take no keys of their own.
    pub const PLAIN: [Action; 13] = [
        Action::Pass,
        Action::Drop,
        Action::Connection(Intervention::Mute),
        Action::Connection(Intervention::Fin),
        Action::Connection(Intervention::Rst),
        Action::Die,
        Action::LinkDown,
        Action::LinkUp,
        Action::Stall,
        Action::Resume,
        Action::Fatal,
        Action::Vanish,
        Action::Unplug,
    ];

    /// The word after `do`.
    pub fn name(&self) -> &'static str {
        match self {
            Action::Pass => "pass",
            Action::Drop => "drop",
            Action::HoldFor(_) | Action::HoldUntil(_) => "hold",
            Action::Edit(_) => "edit",
            Action::Truncate(_) => "truncate",
            Action::Connection(Intervention::Mute) => "mute",
            Action::Connection(Intervention::Fin) => "fin",
            Action::Connection(Intervention::Rst) => "rst",
            Action::Connection(Intervention::Terminate(_)) => "terminate",
            Action::Connection(Intervention::Inject(_)) => "inject",
            Action::Raise { .. } => "raise",
            Action::Die => "die",
            Action::LinkDown => "link-down",
            Action::LinkUp => "link-up",
            Action::Stall => "stall",
            Action::Resume => "resume",
            Action::Fatal => "fatal",
            Action::Vanish => "vanish",
            Action::Unplug => "unplug",
        }
    }

    /// Whether it is done to the message itself, and so needs one that has not passed yet.
    fn needs_message(&self) -> bool {
        matches!(
            self,
            Action::Drop
                | Action::HoldFor(_)
                | Action::HoldUntil(_)
                | Action::Edit(_)
                | Action::Truncate(_)
        )
    }
}
