//! A fault as it is stored.

use crate::ids::NodeId;
use crate::spec::{self, Action as Working, ExpectedCount, FaultSpec, Order};
use firmware::gate;
use firmware::intervention::{Intervention, TerminateCode};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub node: NodeId,
    pub on: String,
    pub matches: Assignments,
    pub nth: u64,
    pub times: Option<u64>,
    pub chance: Option<f64>,
    pub after: Option<String>,
    pub delay: Option<Duration>,
    pub mark: Option<String>,
    /// The largest number is "any".
    pub expect_seen: Option<u64>,
    pub action: Action,
    #[serde(default)]
    pub end: Option<End>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum End {
    For(Duration),
    Until(String),
}

pub type Assignments = Vec<(String, Value)>;

#[derive(Serialize, Deserialize)]
pub enum Value {
    Number(u64),
    Text(String),
}

/// Format 1 of recordings has these by position. So a further key of an action is a field of [`Fault`].
#[derive(Serialize, Deserialize)]
pub enum Action {
    Pass,
    Drop,
    HoldFor(Duration),
    HoldUntil(String),
    Edit(Assignments),
    Truncate(usize),
    Connection(ConnectionAction),
    Raise { event: String, set: Assignments },
    Die,
    LinkDown,
    LinkUp,
    Stall,
    Resume,
    Fatal,
    Vanish,
    Unplug,
    Refuse { error: Option<String> },
    Kill,
    Stop,
    Continue,
    Reset,
    FailAllocation(u64),
    Reboot,
    Duplicate,
    Split,
}

#[derive(Serialize, Deserialize)]
pub enum ConnectionAction {
    Mute,
    Fin,
    Rst,
    Terminate { layer: u8, kind: u8, code: u8 },
    Inject(Vec<u8>),
}

fn store(assignments: spec::Assignments) -> Assignments {
    let one = |(name, value)| match value {
        gate::Value::Number(number) => (name, Value::Number(number)),
        gate::Value::Text(text) => (name, Value::Text(text)),
    };
    assignments.into_iter().map(one).collect()
}

fn load(assignments: Assignments) -> spec::Assignments {
    let one = |(name, value)| match value {
        Value::Number(number) => (name, gate::Value::Number(number)),
        Value::Text(text) => (name, gate::Value::Text(text)),
    };
    assignments.into_iter().map(one).collect()
}

impl From<FaultSpec> for Fault {
    fn from(fault: FaultSpec) -> Fault {
        // Each field is named, so that a new one cannot be forgotten.
        let FaultSpec {
            node,
            on,
            matches,
            nth,
            times,
            chance,
            after,
            delay,
            mark,
            expect_seen,
            action,
            end,
            round,
        } = fault;
        let expect_seen = expect_seen.map(|count| match count {
            ExpectedCount::Any => u64::MAX,
            ExpectedCount::Exactly(count) => count,
        });
        let matches = store(matches);
        let action = action.into();
        let end = end.map(|end| match end {
            spec::End::For(span) => End::For(span),
            spec::End::Until(mark) => End::Until(mark),
        });
        Fault {
            node,
            on,
            matches,
            nth,
            times,
            chance,
            after,
            delay,
            mark,
            expect_seen,
            action,
            end,
            round,
        }
    }
}

impl From<Fault> for FaultSpec {
    fn from(fault: Fault) -> FaultSpec {
        FaultSpec {
            node: fault.node,
            on: fault.on,
            matches: load(fault.matches),
            nth: fault.nth,
            times: fault.times,
            chance: fault.chance,
            after: fault.after,
            delay: fault.delay,
            mark: fault.mark,
            expect_seen: fault.expect_seen.map(|count| match count {
                u64::MAX => ExpectedCount::Any,
                count => ExpectedCount::Exactly(count),
            }),
            action: fault.action.into(),
            round: fault.round,
            end: fault.end.map(|end| match end {
                End::For(span) => spec::End::For(span),
                End::Until(mark) => spec::End::Until(mark),
            }),
        }
    }
}

impl From<Working> for Action {
    fn from(action: Working) -> Action {
        match action {
            Working::Pass => Action::Pass,
            Working::Drop => Action::Drop,
            Working::Duplicate => Action::Duplicate,
            Working::Split => Action::Split,
            Working::HoldFor(span) => Action::HoldFor(span),
            Working::HoldUntil(mark) => Action::HoldUntil(mark),
            Working::Edit(set) => Action::Edit(store(set)),
            Working::Truncate(len) => Action::Truncate(len),
            Working::Connection(what) => Action::Connection(match what {
                Intervention::Mute => ConnectionAction::Mute,
                Intervention::Fin => ConnectionAction::Fin,
                Intervention::Rst => ConnectionAction::Rst,
                Intervention::Terminate(TerminateCode { layer, kind, code }) => {
                    ConnectionAction::Terminate { layer, kind, code }
                }
                Intervention::Inject(bytes) => ConnectionAction::Inject(bytes),
            }),
            Working::Raise { event, set } => Action::Raise { event, set: store(set) },
            Working::Refuse { error } => Action::Refuse { error },
            Working::Die => Action::Die,
            Working::Reboot => Action::Reboot,
            Working::LinkDown => Action::LinkDown,
            Working::LinkUp => Action::LinkUp,
            Working::Stall => Action::Stall,
            Working::Resume => Action::Resume,
            Working::Fatal => Action::Fatal,
            Working::Vanish => Action::Vanish,
            Working::Unplug => Action::Unplug,
            Working::Guest(Order::Kill) => Action::Kill,
            Working::Guest(Order::Stop) => Action::Stop,
            Working::Guest(Order::Continue) => Action::Continue,
            Working::Guest(Order::Reset) => Action::Reset,
            Working::Guest(Order::FailAllocation(nth)) => Action::FailAllocation(nth),
        }
    }
}

impl From<Action> for Working {
    fn from(action: Action) -> Working {
        match action {
            Action::Pass => Working::Pass,
            Action::Drop => Working::Drop,
            Action::Duplicate => Working::Duplicate,
            Action::Split => Working::Split,
            Action::HoldFor(span) => Working::HoldFor(span),
            Action::HoldUntil(mark) => Working::HoldUntil(mark),
            Action::Edit(set) => Working::Edit(load(set)),
            Action::Truncate(len) => Working::Truncate(len),
            Action::Connection(what) => Working::Connection(match what {
                ConnectionAction::Mute => Intervention::Mute,
                ConnectionAction::Fin => Intervention::Fin,
                ConnectionAction::Rst => Intervention::Rst,
                ConnectionAction::Terminate { layer, kind, code } => {
                    Intervention::Terminate(TerminateCode { layer, kind, code })
                }
                ConnectionAction::Inject(bytes) => Intervention::Inject(bytes),
            }),
            Action::Raise { event, set } => Working::Raise { event, set: load(set) },
            Action::Refuse { error } => Working::Refuse { error },
            Action::Die => Working::Die,
            Action::Reboot => Working::Reboot,
            Action::LinkDown => Working::LinkDown,
            Action::LinkUp => Working::LinkUp,
            Action::Stall => Working::Stall,
            Action::Resume => Working::Resume,
            Action::Fatal => Working::Fatal,
            Action::Vanish => Working::Vanish,
            Action::Unplug => Working::Unplug,
            Action::Kill => Working::Guest(Order::Kill),
            Action::Stop => Working::Guest(Order::Stop),
            Action::Continue => Working::Guest(Order::Continue),
            Action::Reset => Working::Guest(Order::Reset),
            Action::FailAllocation(nth) => Working::Guest(Order::FailAllocation(nth)),
        }
    }
}
