//! Actions that are in force until their `for` or `until` is over.

use super::{Gates, Job};
use crate::faults::{Action, End, FaultSpec};
use crate::ids::NodeId;
use firmware::ConnId;

/// One firing of a rule that has an end.
pub struct Lasting {
    pub rule: usize,
    /// The connections that it has made mute.
    pub muted: Vec<ConnId>,
}

impl Gates {
    /// A rule has acted. If it has an end, a [`Job::End`] will come.
    pub fn begin(&mut self, rule: usize, muted: Vec<ConnId>) {
        let Some(end) = self.rules[rule].spec.end.clone() else { return };
        self.serial += 1;
        let id = self.serial;
        self.lasting.insert(id, Lasting { rule, muted });
        match end {
            End::For(span) => self.schedule(self.now + span, Job::End(id)),
            End::Until(mark) if self.marks.contains(&mark) => self.jobs.push_back(Job::End(id)),
            End::Until(_) => {}
        }
    }

    /// Ends what the rules that `picks` takes, by their indices and faults, have in force.
    pub(super) fn end_all(&mut self, picks: impl Fn(usize, &FaultSpec) -> bool) {
        for (id, lasting) in &self.lasting {
            if picks(lasting.rule, &self.rules[lasting.rule].spec) {
                self.jobs.push_back(Job::End(*id));
            }
        }
    }

    /// Whether a rule with an end has `action` in force at `node`.
    pub fn is_lasting(&self, node: NodeId, action: &Action) -> bool {
        self.lasting.values().any(|lasting| {
            let spec = &self.rules[lasting.rule].spec;
            spec.node == node && spec.action == *action
        })
    }

    /// No end of `action` at `node` is to come: it was undone, or is now for good.
    pub fn cancel_ends(&mut self, node: NodeId, action: &Action) {
        self.lasting.retain(|_, lasting| {
            let spec = &self.rules[lasting.rule].spec;
            spec.node != node || spec.action != *action
        });
    }

    /// Whether the rule's time is over, so that it triggers no more.
    pub fn is_over(&self, rule: usize) -> bool {
        let rule = &self.rules[rule];
        rule.has_ended || rule.spec.last_mark().is_some_and(|mark| self.marks.contains(mark))
    }
}
