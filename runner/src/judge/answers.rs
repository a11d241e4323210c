//! Judges the wrong answers that a guest's `verbs` has seen. None counts that a fault has brought about.

use super::{Node, SymptomKind};
use firmware::intervention::Intervention;
use setup::agent::VerbsRule;
use sim::Spec;
use sim::faults::{Action, FaultSpec, Order, Rule};
use std::time::Duration;

/// `verbs` waits 3 s for what is due at once. A few shorter holds in a row stay below that.
const LONG_HOLD: Duration = Duration::from_secs(1);

/// Whether a right driver on a right card may break `rule` once `fault` has fired.
fn excuses(fault: &FaultSpec, rule: VerbsRule, spec: &Spec) -> bool {
    let points = sim::faults::points(&spec.nodes[fault.node]);
    let is_inside =
        points.iter().any(|point| point.to_string() == fault.on && point.boundary.is_inside_host());
    match fault.action {
        _ if Rule::compile(fault, &spec.nodes).is_ok_and(|rule| rule.breaks_contract) => true,
        Action::Edit(_) | Action::Connection(Intervention::Inject(_)) => rule == VerbsRule::Data,
        Action::HoldFor(span) => is_inside && span >= LONG_HOLD && rule.is_of_a_wait(),
        Action::HoldUntil(_) => is_inside && rule.is_of_a_wait(),
        // A program learns of these from the device's removal, and is owed nothing more.
        Action::Stall
        | Action::Fatal
        | Action::Vanish
        | Action::Unplug
        | Action::Guest(Order::Reset) => rule.is_of_a_wait(),
        Action::Refuse { .. } | Action::Raise { .. } | Action::Guest(Order::FailAllocation(_)) => {
            rule.is_of_a_wait()
        }
        _ => false,
    }
}

impl Node<'_> {
    pub(super) fn check_answers(&mut self, spec: &Spec) {
        let (outcome, run) = (self.outcome, self.run);
        for answer in outcome
            .wrong_answers
            .iter()
            .filter(|one| !self.expect.wrong_answers.contains(&one.rule))
        {
            let cause = spec.faults.iter().zip(&run.faults).position(|(fault, counts)| {
                counts["fired"] != 0
                    && fault.round.is_none_or(|round| round == answer.round)
                    && excuses(fault, answer.rule, spec)
            });
            match cause {
                Some(index) => self.note(format_args!(
                    "{}, for which fault {} may be to blame",
                    answer.text,
                    index + 1
                )),
                None => self.fail(SymptomKind::WrongAnswer(answer.clone())),
            }
        }
    }
}
