//! Refuses a wait for a mark that can never be set.
//!
//! A script, a program or `ctl mark` can set any mark. So only a run in virtual time, which has none
//! of those, is known beforehand; of the others, the world notes at their end what was never set.
//! It also notes what can be meant: an `until` that holds for ever, and a fault that need not fire.

use crate::tree::{Item, Read};
use crate::{Topology, units};
use sim::NodeKind;
use sim::faults::{ExpectedCount, POWER_ON};
use sim::names::{nearest, normalise};
use std::collections::BTreeSet;

/// `nodes` and `faults` are the tables that `topology` was read from.
pub fn check(topology: &Topology, nodes: &[Item], faults: &[Item]) -> Read<()> {
    let spec = &topology.spec;
    let set: BTreeSet<_> = spec.faults.iter().filter_map(|fault| fault.mark.as_deref()).collect();
    let check_one = |mark: &str, table: &Item, key: &str| {
        let item = table.get(key).unwrap_or(table);
        units::mark(mark).map_err(|message| item.problem(message))?;
        if topology.is_live() || set.contains(mark) {
            return Ok(());
        }
        let mut message = format!(
            "nothing can set the mark `{mark}`: no fault has it as its `mark`, and no script runs"
        );
        if let Some(other) = nearest(mark, set.iter().copied()) {
            message += &format!("; did you mean `{other}`?");
        }
        Err(item.problem(message))
    };
    for (node, table) in spec.nodes.iter().zip(nodes) {
        if let NodeKind::Peer(peer) = &node.kind
            && let Some(mark) = &peer.after
        {
            check_one(mark, table, "after")?;
        }
    }
    for (fault, table) in spec.faults.iter().zip(faults) {
        if fault.expect_seen == Some(ExpectedCount::Any) {
            continue;
        }
        if let Some(mark) = &fault.after
            && mark != POWER_ON
        {
            check_one(mark, table, "after")?;
        }
        if let Some((point, mark)) = fault.on.split_once('.')
            && normalise(point) == "mark"
        {
            check_one(mark, table, "on")?;
        }
    }
    Ok(())
}
