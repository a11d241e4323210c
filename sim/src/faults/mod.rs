//! Faults at work: the rule that each becomes, and what is said of it after a run.

mod compile;
mod pick;
mod review;
mod rule;
mod sense;
mod values;

pub use crate::spec::{Action, Assignments, End, ExpectedCount, FaultSpec, Order, POWER_ON};
pub use compile::{FaultError, points};
pub use review::Review;
pub use rule::Rule;

pub(crate) use compile::{IRQ, numbers};
pub(crate) use rule::{NoEffect, Trigger};
