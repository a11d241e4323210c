//! A fault as a scenario describes it.

use crate::ids::NodeId;
use crate::names::normalise;
use firmware::gate::Value;
use firmware::intervention::{Intervention, TerminateCode};
use std::time::Duration;

/// What `on` and `after` call the time before the driver's probe.
pub const POWER_ON: &str = "power-on";

/// Fields by name, with values as they were written.
pub type Assignments = Vec<(String, Value)>;

/// A `[[fault]]` table. `docs/reference/faults.md` explains each key.
#[derive(Clone, Debug, PartialEq)]
pub struct FaultSpec {
    pub node: NodeId,
    pub on: String,
    /// Entries in a row with the same name are a list: one of them must match.
    pub matches: Assignments,
    pub nth: u64,
    /// `None` is all.
    pub times: Option<u64>,
    pub chance: Option<f64>,
    pub after: Option<String>,
    pub delay: Option<Duration>,
    pub mark: Option<String>,
    pub expect_seen: Option<ExpectedCount>,
    pub action: Action,
    /// For an action that lasts. Without it, that is for good.
    pub end: Option<End>,
    /// The one round that it is for, from 1. Without it, it starts anew in each.
    pub round: Option<u32>,
}

/// When a `drop`, `mute`, `link-down` or `stall` is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    For(Duration),
    /// Once this mark is set.
    Until(String),
}

/// How many messages a fault must have matched by the end of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedCount {
    /// However many, and the fault need not fire.
    Any,
    Exactly(u64),
}

/// What a fault does: the word after `do`, with the keys that go with it.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Pass,
    Drop,
    Duplicate,
    Split,
    HoldFor(Duration),
    HoldUntil(String),
    Edit(Assignments),
    Truncate(usize),
    Connection(Intervention),
    Raise {
        event: String,
        set: Assignments,
    },
    /// Without an error, it is the first that the card lists for the command.
    Refuse {
        error: Option<String>,
    },
    Die,
    Reboot,
    LinkDown,
    LinkUp,
    Stall,
    Resume,
    Fatal,
    Vanish,
    Unplug,
    Guest(Order),
}

/// What a fault can have a guest do to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// These three signal each program that has an RDMA device open.
    Kill,
    Stop,
    Continue,
    /// Reset the card's PCI function.
    Reset,
    /// Of the RDMA driver's allocations from now on, this one fails. The next is 1.
    FailAllocation(u64),
}

impl Order {
    /// The word after `do`.
    pub fn name(self) -> &'static str {
        match self {
            Order::Kill => "kill",
            Order::Stop => "stop",
            Order::Continue => "continue",
            Order::Reset => "reset",
            Order::FailAllocation(_) => "fail-allocation",
        }
    }
}

impl FaultSpec {
    /// A fault that fires once, at the first message.
    pub fn new(node: NodeId, on: &str, action: Action) -> FaultSpec {
        FaultSpec {
            node,
            on: on.into(),
            matches: Vec::new(),
            nth: 1,
            times: Some(1),
            chance: None,
            after: None,
            delay: None,
            mark: None,
            expect_seen: None,
            action,
            end: None,
            round: None,
        }
    }

    /// Whether its point is this mark.
    pub(crate) fn is_on_mark(&self, mark: &str) -> bool {
        self.on.split_once('.').is_some_and(|(on, name)| normalise(on) == "mark" && name == mark)
    }

    /// The mark that ends it.
    pub(crate) fn last_mark(&self) -> Option<&str> {
        if let Some(End::Until(mark)) = &self.end { Some(mark) } else { None }
    }

    /// The mark that must be set before it counts messages.
    pub(crate) fn awaited_mark(&self) -> Option<&str> {
        self.after.as_deref().filter(|mark| *mark != POWER_ON)
    }

    /// Its delay, unless the action comes at the time of the trigger.
    pub(crate) fn wait(&self) -> Option<Duration> {
        self.delay.filter(|delay| !delay.is_zero())
    }
}

impl Action {
    /// One action for each word, with its keys left blank.
    pub fn all() -> Vec<Action> {
        vec![
            Action::Pass,
            Action::Drop,
            Action::Duplicate,
            Action::Split,
            Action::HoldFor(Duration::ZERO),
            Action::Edit(Vec::new()),
            Action::Truncate(0),
            Action::Connection(Intervention::Mute),
            Action::Connection(Intervention::Fin),
            Action::Connection(Intervention::Rst),
            Action::Connection(Intervention::Terminate(TerminateCode::default())),
            Action::Connection(Intervention::Inject(Vec::new())),
            Action::Raise { event: String::new(), set: Vec::new() },
            Action::Refuse { error: None },
            Action::Die,
            Action::Reboot,
            Action::LinkDown,
            Action::LinkUp,
            Action::Stall,
            Action::Resume,
            Action::Fatal,
            Action::Vanish,
            Action::Unplug,
            Action::Guest(Order::Kill),
            Action::Guest(Order::Stop),
            Action::Guest(Order::Continue),
            Action::Guest(Order::Reset),
            Action::Guest(Order::FailAllocation(1)),
        ]
    }

    /// The word after `do`.
    pub fn name(&self) -> &'static str {
        match self {
            Action::Pass => "pass",
            Action::Drop => "drop",
            Action::Duplicate => "duplicate",
            Action::Split => "split",
            Action::HoldFor(_) | Action::HoldUntil(_) => "hold",
            Action::Edit(_) => "edit",
            Action::Truncate(_) => "truncate",
            Action::Connection(Intervention::Mute) => "mute",
            Action::Connection(Intervention::Fin) => "fin",
            Action::Connection(Intervention::Rst) => "rst",
            Action::Connection(Intervention::Terminate(_)) => "terminate",
            Action::Connection(Intervention::Inject(_)) => "inject",
            Action::Raise { .. } => "raise",
            Action::Refuse { .. } => "refuse",
            Action::Die => "die",
            Action::Reboot => "reboot",
            Action::LinkDown => "link-down",
            Action::LinkUp => "link-up",
            Action::Stall => "stall",
            Action::Resume => "resume",
            Action::Fatal => "fatal",
            Action::Vanish => "vanish",
            Action::Unplug => "unplug",
            Action::Guest(order) => order.name(),
        }
    }

    /// Whether it can have an [`End`].
    pub fn can_end(&self) -> bool {
        matches!(
            self,
            Action::Drop
                | Action::Connection(Intervention::Mute)
                | Action::LinkDown
                | Action::Stall
        )
    }

    /// Whether it is done to the message itself, and so needs one that has not passed yet.
    pub(crate) fn needs_message(&self) -> bool {
        matches!(
            self,
            Action::Drop
                | Action::Duplicate
                | Action::Split
                | Action::HoldFor(_)
                | Action::HoldUntil(_)
                | Action::Edit(_)
                | Action::Truncate(_)
                | Action::Refuse { .. }
        )
    }

    /// Whether it is done to a node or a connection, which the world does for the gate.
    pub(crate) fn needs_world(&self) -> bool {
        match self {
            Action::Pass => false,
            // The connection is mute afterwards.
            Action::Truncate(_) => true,
            _ => !self.needs_message(),
        }
    }
}
