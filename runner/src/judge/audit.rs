//! Judges what is left on a card, and says what an audit has not looked at.

use super::symptom::origin;
use super::{Node, Symptom, SymptomKind};
use crate::outcome::Outcome;
use firmware::gate::ViolationKind;
use qemu::session::{Ending, Unload};
use scenario::Scenario;

/// What comes of an unload that is not done.
const STAYS: &str = "the driver stays loaded, and of the card only ended connections are checked";

impl Node<'_> {
    /// What an audit has found, or without one what is worth a note.
    pub(super) fn check_leftovers(&mut self) {
        let all = self.card.state.allocations.iter();
        let ended = all.clone().filter(|allocation| allocation.ended);
        let Some(unload) = self.unload else {
            let notes = ended.map(|ended| {
                format!("a connection has ended and was never released: {}", origin(ended))
            });
            return self.note_some(notes, "such connections");
        };
        // Only under the guest's own node, however many cards it has.
        match self.outcome.unload {
            None | Some(Unload::Done | Unload::TasksStuck) => {}
            Some(Unload::Failed(ref error)) => self.fail(SymptomKind::UnloadFailed(error.clone())),
            Some(Unload::Stuck(span)) => {
                self.fail(SymptomKind::UnloadStuck { span, has_gone_on: false })
            }
            Some(Unload::Late(span)) => {
                self.fail(SymptomKind::UnloadStuck { span, has_gone_on: true })
            }
        }
        let left: Vec<_> = match unload {
            Unload::Done => all.cloned().map(SymptomKind::Left).collect(),
            _ => ended.cloned().map(SymptomKind::Unreleased).collect(),
        };
        if !self.expect.violations.contains(&ViolationKind::Leak) {
            match &self.card.hindrance {
                Some(why) if !left.is_empty() => self
                    .note(format_args!("audit: the driver is not blamed for what is left: {why}")),
                _ => return left.into_iter().for_each(|kind| self.fail(kind)),
            }
        }
        let notes = left.into_iter().map(|kind| Symptom::new(None, kind).what(&[]));
        self.note_some(notes, "things on the card");
    }
}

/// A sentence for each part of the audit that was not made.
pub fn gaps(scenario: &Scenario, outcome: &Outcome) -> Vec<String> {
    if scenario.topology.guests.is_empty() {
        return vec!["there was no audit: the scenario has no guest".into()];
    }
    if outcome.ending != Ending::Finished {
        return vec!["the audit did not come to its end, as the run did not".into()];
    }
    let mut gaps = Vec::new();
    for guest in &scenario.topology.guests {
        let node = &outcome.nodes[guest.node()];
        let mut add = |gap: &str| gaps.push(format!("{}: audit: {gap}", guest.name));
        for boot in 1..=node.crashes.len() {
            add(&format!("boot {boot} has had none, as it ended in a crash"));
        }
        match node.unload {
            Some(Unload::TasksStuck) => add(&format!("tasks are stuck, so {STAYS}")),
            Some(Unload::Failed(_) | Unload::Stuck(_)) => add(STAYS),
            _ if node.stuck.iter().any(|task| !task.has_gone_on) => {
                add("tasks are stuck, so no memory is scanned for leaks")
            }
            _ => {}
        }
        node.audit_gaps.iter().for_each(|gap| add(gap));
    }
    gaps
}
