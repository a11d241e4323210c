//! What becomes of a message when a rule triggers on it.

use super::{Dropped, Gates, Hold, Job, Subject, Until};
use crate::faults::{Action, FaultSpec, NoEffect};
use crate::trace::EventKind;
use firmware::gate::{Decision, HoldId, Message};
use firmware::intervention::Intervention;
use firmware::point::{Boundary, Point};
use firmware::time::Time;

impl Gates {
    /// Does or queues a rule's action. Returns the decision if the rule consumes the message.
    pub(super) fn trigger(
        &mut self,
        index: usize,
        message: Option<(&'static Point, &mut dyn Message)>,
        subject: Subject,
    ) -> Option<Decision> {
        let spec = self.rules[index].spec.clone();
        let conn = message.as_ref().and_then(|(_, message)| message.conn());
        self.trace.add(self.now, Some(spec.node), conn, || EventKind::Fault {
            fault: index + 1,
            point: spec.on.clone(),
            action: spec.action.name(),
        });
        if spec.action.needs_world() {
            let job = Job::Act { rule: index, subject };
            if let Some(wait) = spec.wait() {
                self.schedule(self.now + wait, job);
            } else {
                self.watches[spec.node].acting += 1;
                self.jobs.push_back(job);
            }
        }
        let mut decision = None;
        let mut effect = Ok(());
        if let Some((point, message)) = message
            && spec.delay.is_none()
        {
            if let Some(code) = self.rules[index].error_code {
                message.refuse(code);
            }
            effect = match &spec.action {
                Action::Edit(_) => self.rules[index].edit(point, message),
                Action::HoldFor(span) if span.is_zero() => Err(NoEffect::NoTime),
                Action::HoldUntil(mark) if self.marks.contains(mark) => {
                    Err(NoEffect::MarkIsSet(mark.clone()))
                }
                _ => Ok(()),
            };
            decision = self.decide(index, &spec, point.boundary);
            if decision == Some(Decision::Drop) && point.boundary.is_inside_host() {
                let dropped = Dropped { rule: index, point, at: self.now };
                self.dropped.entry(spec.node).or_insert(dropped);
            }
        }
        if !spec.action.needs_world() {
            self.rules[index].has_fired(effect);
        }
        // One `drop` lasts from its first message.
        if spec.action == Action::Drop && self.rules[index].fired == 1 {
            self.begin(index, Vec::new());
        }
        if let Some(mark) = &spec.mark {
            self.set_mark(mark);
        }
        decision
    }

    /// The fate of a message that has triggered a rule without a delay. `None` lets it go on.
    fn decide(&mut self, index: usize, spec: &FaultSpec, boundary: Boundary) -> Option<Decision> {
        let on_wire = boundary.is_on_wire();
        let hold = match &spec.action {
            Action::HoldFor(span) => {
                let hold = self.hold(index, Until::Job);
                self.schedule(self.now + *span, Job::Release(hold));
                hold
            }
            Action::HoldUntil(mark) if self.marks.contains(mark) => return None,
            Action::HoldUntil(mark) => self.hold(index, Until::Mark(mark.clone())),
            Action::Connection(Intervention::Terminate(_) | Intervention::Inject(_)) => {
                let hold = self.hold(index, Until::Job);
                self.jobs.push_back(Job::Release(hold));
                hold
            }
            Action::Connection(Intervention::Mute) if spec.end.is_some() && !on_wire => {
                self.hold(index, Until::End)
            }
            Action::LinkDown if !on_wire => self.hold(index, Until::LinkUp),
            // The node goes on reading what it has, and must not place what lay behind this.
            Action::Die | Action::Reboot if boundary == Boundary::StreamRx => {
                self.hold(index, Until::Job)
            }
            Action::Duplicate | Action::Split => {
                let hold = self.hold(index, Until::Job);
                self.jobs.push_back(Job::Release(hold));
                let is_copy = spec.action == Action::Duplicate;
                if is_copy { &mut self.copies } else { &mut self.second_halves }.push(hold);
                return None;
            }
            Action::Stall => self.hold(index, Until::Resume),
            // The card gets the command, and answers it with the error.
            Action::Refuse { .. } => return Some(Decision::Pass),
            Action::Truncate(len) => return Some(Decision::Truncate(*len)),
            Action::Drop
            | Action::Connection(_)
            | Action::Die
            | Action::Reboot
            | Action::LinkDown => {
                return Some(Decision::Drop);
            }
            Action::Pass
            | Action::Edit(_)
            | Action::Raise { .. }
            | Action::LinkUp
            | Action::Resume
            | Action::Fatal
            | Action::Vanish
            | Action::Unplug
            | Action::Guest(_) => return None,
        };
        Some(Decision::Hold(hold))
    }

    pub(super) fn schedule(&mut self, at: Time, job: Job) {
        self.serial += 1;
        self.later.insert((at, self.serial), job);
    }

    fn hold(&mut self, rule: usize, until: Until) -> HoldId {
        self.serial += 1;
        let node = self.rules[rule].spec.node;
        let what = self.rules[rule].spec.on.clone();
        self.holds.insert(HoldId(self.serial), Hold { node, rule, until, what, since: self.now });
        HoldId(self.serial)
    }
}
