//! What only format 1 has. Releases before 0.2.0 wrote it, so this never changes.

use crate::faults::FaultSpec;
use crate::ids::NodeId;
use crate::stored::fault::{self, Action, Assignments};
use serde::Deserialize;
use std::time::Duration;

/// A fault among the inputs: these fields, in this order.
#[derive(Deserialize)]
pub struct Fault {
    node: NodeId,
    on: String,
    matches: Assignments,
    nth: u64,
    times: Option<u64>,
    chance: Option<f64>,
    after: Option<String>,
    delay: Option<Duration>,
    mark: Option<String>,
    expect_seen: Option<u64>,
    action: Action,
}

impl From<Fault> for FaultSpec {
    fn from(old: Fault) -> FaultSpec {
        let Fault {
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
        } = old;
        fault::Fault {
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
            end: None,
            round: None,
        }
        .into()
    }
}
