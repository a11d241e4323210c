//! What a run's faults came to.

use super::rule::{NoEffect, Rule, Trigger};
use crate::spec::{Action, End, ExpectedCount};
use firmware::intervention::Intervention;
use std::collections::BTreeSet;

/// Sentences about a world's faults, for its verdict.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// Each fails a run that has come to its end.
    pub failures: Vec<String>,
    /// What is worth knowing, and fails nothing.
    pub notes: Vec<String>,
}

impl Review {
    /// `holding` has the index of each `hold` whose `for` has not run out, and `lasting` that of each
    /// other rule that has yet to end.
    pub(crate) fn of(
        rules: &[Rule],
        marks: &BTreeSet<String>,
        holding: &BTreeSet<usize>,
        lasting: &BTreeSet<usize>,
    ) -> Review {
        let mut review = Review::default();
        for (rule, number) in rules.iter().zip(1..) {
            let title =
                format!("fault {number} (`{}` on `{}`)", rule.spec.action.name(), rule.spec.on);
            let complaint = rule.complaint(marks);
            if let Some(complaint) = &complaint {
                review.failures.push(format!("{title} {complaint}"));
            }
            if rule.breaks_contract && rule.fired > 0 {
                review.notes.push(format!(
                    "fault {number} breaks the card's own contract: no real card does this to its driver"
                ));
            }
            if holding.contains(&(number - 1)) {
                review.notes.push(format!("{title} still held a message when the run ended"));
            }
            if lasting.contains(&(number - 1)) {
                review.notes.push(match &rule.spec.end {
                    Some(End::Until(mark)) => {
                        format!("{title} lasts until the mark `{mark}`, which nobody set")
                    }
                    _ => format!("{title} had not ended when the run did"),
                });
            }
            for note in rule.shortfalls().into_iter().chain(rule.unset_marks(marks)) {
                if complaint.as_ref() != Some(&note) {
                    review.notes.push(format!("{title} {note}"));
                }
            }
        }
        review
    }
}

impl Rule {
    /// What about its counts fails the run.
    fn complaint(&self, marks: &BTreeSet<String>) -> Option<String> {
        let unset_mark = self.spec.awaited_mark().filter(|mark| !marks.contains(*mark));
        match self.spec.expect_seen {
            _ if self.cleared => None,
            Some(ExpectedCount::Any) => None,
            Some(ExpectedCount::Exactly(wanted)) if wanted != self.seen => {
                Some(format!("saw {} messages, and `expect.seen` is {wanted}", self.seen))
            }
            Some(ExpectedCount::Exactly(_)) if let Some(mark) = unset_mark => {
                Some(format!("has counted nothing: nobody set the mark `{mark}`"))
            }
            Some(ExpectedCount::Exactly(wanted)) if wanted < self.spec.nth => None,
            _ if let Some(why) = self.why_in_vain() => Some(format!("changed nothing: {why}")),
            _ if self.fired > 0 => None,
            _ if self.triggered > 0 => Some(format!(
                "never fired: the run ended before its `delay` of {:?} had passed",
                self.spec.delay.unwrap_or_default()
            )),
            _ => Some(self.why_never_fired(marks)),
        }
    }

    /// Why what the fault is to bring about never came, though it has fired.
    fn why_in_vain(&self) -> Option<&NoEffect> {
        let (count, why) = self.without_effect.as_ref()?;
        (*count == self.fired && !self.takes_its_message() && !why.is_as_wanted()).then_some(why)
    }

    fn why_never_fired(&self, marks: &BTreeSet<String>) -> String {
        let mut why = format!("never fired: {} messages matched", self.seen);
        if self.unconnected > 0 {
            why += &format!(", and {} were about no connection", self.unconnected);
        } else if self.seen == 0
            && self.spec.after.is_none()
            && ["command.", "reply."].iter().any(|start| self.spec.on.starts_with(start))
        {
            why += "; those of the probe count only with `after = \"power-on\"`";
        }
        if let Some(mark) = self.spec.last_mark().filter(|mark| marks.contains(*mark)) {
            why += &format!("; the mark `{mark}` has ended it");
        }
        why
    }

    /// Where it did less than it says.
    fn shortfalls(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some((count, why)) = &self.without_effect {
            let what = if self.takes_its_message() {
                "did no more than take its message"
            } else {
                "changed nothing"
            };
            if *count == self.fired {
                notes.push(format!("{what}: {why}"));
            } else {
                notes.push(format!("{what} {count} of {} times: {why}", self.fired));
            }
        }
        match &self.skipped_field {
            Some(NoEffect::NoSuchField(field)) => {
                notes.push(format!("could not set `{field}`: the message has no such field"))
            }
            Some(why) => notes.push(format!("could not set all of its fields: {why}")),
            None => {}
        }
        if self.spec.expect_seen.is_some() && self.seen == 0 && self.unconnected > 0 {
            let count = self.unconnected;
            notes.push(format!("picks connections, and {count} messages were about none"));
        }
        if self.fired > 0 && self.fired < self.triggered {
            notes.push(format!(
                "fired {} of {} times: the run ended before the last `delay` had passed",
                self.fired, self.triggered
            ));
        }
        if self.spec.action == Action::Pass && self.spec.wait().is_some() {
            notes.push(
                "has no action for its `delay`: a mark is set when the fault triggers".into(),
            );
        }
        notes
    }

    /// Whether its action comes in place of a message, which is then lost or kept whatever else happens.
    fn takes_its_message(&self) -> bool {
        let replaces = matches!(
            self.spec.action,
            Action::Connection(Intervention::Mute | Intervention::Fin | Intervention::Rst)
                | Action::Die
                | Action::Reboot
                | Action::LinkDown
                | Action::Stall
        );
        replaces && self.trigger.point().is_some() && self.spec.delay.is_none()
    }

    /// The marks that it has waited for in vain.
    fn unset_marks(&self, marks: &BTreeSet<String>) -> Vec<String> {
        let mut awaited = Vec::new();
        if let Trigger::Mark(mark) = &self.trigger {
            awaited.push(("waits for", mark.as_str()));
        }
        if let Some(mark) = self.spec.awaited_mark() {
            awaited.push(("counts only after", mark));
        }
        if let Action::HoldUntil(mark) = &self.spec.action
            && self.fired > 0
        {
            awaited.push(("holds its message until", mark));
        }
        awaited.retain(|(_, mark)| !self.cleared && !marks.contains(*mark));
        let sentence = |(how, mark)| format!("{how} the mark `{mark}`, which nobody set");
        awaited.into_iter().map(sentence).collect()
    }
}
