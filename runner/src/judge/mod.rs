//! The one judge: from a scenario and the outcome of its run to the symptoms that fail it.
//!
//! The reasons of a verdict and the signatures of a search are both made from those.

mod answers;
mod audit;
mod defect;
mod expectations;
mod kernel;
mod races;
pub mod signature;
mod symptom;

pub use defect::DefectState;
pub use kernel::must_come;
pub use symptom::{StackFrame, Symptom, SymptomKind, Text};

use crate::outcome::{NodeAtEnd, Outcome};
use qemu::session::{BreakdownCause, Ending, NodeOutcome, Session, Unload};
use scenario::{Expectations, Scenario};
use sim::faults::{ExpectedCount, FaultSpec};
use sim::{NodeId, NodeKind, PeerKind, Spec, Violation};

/// Of the notes of one kind about one node. The rest are counted.
pub const MOST_NAMED: usize = 10;

/// A run passes if it has no symptom, or only those of its known defect.
#[derive(Debug, Default)]
pub struct Judgement {
    pub symptoms: Vec<Symptom>,
    /// What is worth knowing, and fails nothing.
    pub notes: Vec<String>,
    /// Whether each boot of each guest has had its whole audit.
    pub is_audited: bool,
    pub defect: Option<DefectState>,
}

/// One node, as it is being judged.
struct Node<'a> {
    index: NodeId,
    name: &'a str,
    expect: &'a Expectations,
    outcome: &'a NodeOutcome,
    card: &'a NodeAtEnd,
    /// What became of the unload in its guest.
    unload: Option<&'a Unload>,
    run: &'a Outcome,
    judgement: &'a mut Judgement,
}

impl Node<'_> {
    fn fail(&mut self, kind: SymptomKind) {
        self.fail_boot(self.outcome.reboots, kind);
    }

    /// For the boot that came after so many `reboots`.
    fn fail_boot(&mut self, reboots: u32, kind: SymptomKind) {
        let boot = (reboots < self.outcome.reboots).then_some(reboots + 1);
        self.judgement.symptoms.push(Symptom { boot, ..Symptom::new(Some(self.index), kind) });
    }

    fn note(&mut self, text: impl std::fmt::Display) {
        self.judgement.notes.push(format!("{}: {text}", self.name));
    }

    /// Notes the first few of `all`, and counts the rest as `what`.
    fn note_some(&mut self, all: impl Iterator<Item = String>, what: &str) {
        let all = Vec::from_iter(all);
        all.iter().take(MOST_NAMED).for_each(|text| self.note(text));
        if all.len() > MOST_NAMED {
            self.note(format_args!("and {} more {what}", all.len() - MOST_NAMED));
        }
    }

    fn check_violations(&mut self) {
        for violation in &self.run.violations {
            if violation.node == self.index && !self.expect.violations.contains(&violation.kind) {
                self.fail(SymptomKind::Violation(violation.clone()));
            }
        }
    }

    fn note_uncollected(&mut self) {
        let uncollected = self.outcome.complaints.iter().chain(&self.outcome.uncollected);
        let notes = uncollected.map(|what| format!("`collect` has left out {what}"));
        self.note_some(notes, "files that `collect` has left out");
    }

    /// A fault whose guest did nothing for it has tested nothing.
    fn check_orders(&mut self, spec: &Spec) {
        let mut not_done = self.outcome.orders_not_done.clone();
        not_done.dedup();
        for (action, why) in not_done {
            let text = format!("a fault's `{action}` changed nothing: {why}");
            let must_act = |fault: &FaultSpec| {
                (spec.guest_of(fault.node), fault.action.name()) == (self.index, &action)
                    && fault.expect_seen != Some(ExpectedCount::Any)
                    && fault.times == Some(1)
            };
            if spec.faults.iter().any(must_act) {
                self.fail(SymptomKind::Fault(text))
            } else {
                self.note(text)
            }
        }
    }
}

/// Whether a run that is under way already has a kernel's report or a violation that will fail it.
pub fn has_failed(scenario: &Scenario, session: &mut Session) -> bool {
    let is_new = |violation: &Violation| {
        !scenario.expectations[violation.node].violations.contains(&violation.kind)
    };
    session.live().world.violations().iter().any(is_new)
        || NodeId::each(&scenario.expectations).any(|(node, expect)| {
            session
                .node(node)
                .kernel_log
                .reports
                .iter()
                .any(|report| kernel::excuse(expect, report).is_none())
        })
}

/// Judges a run by what fails any run, and by what its scenario expects.
pub fn judge(scenario: &Scenario, outcome: &Outcome) -> Judgement {
    let mut judgement = Judgement::default();
    check_ending(scenario, outcome, &mut judgement);
    // A run that has failed before its scripts did not get to what it expects.
    let is_complete = outcome.ending != Ending::Interrupted
        && (outcome.has_started || judgement.symptoms.is_empty());
    judge_nodes(scenario, outcome, &mut judgement, |node| {
        if matches!(outcome.ending, Ending::Finished | Ending::TimedOut) {
            node.check_leftovers();
        }
        if is_complete {
            node.check_expectations();
            node.check_orders(&scenario.topology.spec);
            node.check_bring_up();
        }
    });
    if is_complete {
        let of_faults = outcome.review.failures.iter().cloned().map(SymptomKind::Fault);
        for kind in of_faults.chain(missing_trace(scenario, outcome)) {
            judgement.symptoms.push(Symptom::new(None, kind));
        }
    }
    if !judgement.symptoms.is_empty() && scenario.defect.is_none() {
        judgement.notes.extend(races::notes(outcome, &scenario.topology.spec.nodes));
    }
    judgement.notes.extend(scenario.notes());
    judgement.notes.extend(nothing_runs(scenario));
    if scenario.audit {
        let gaps = audit::gaps(scenario, outcome);
        judgement.is_audited = gaps.is_empty();
        judgement.notes.extend(gaps);
    }
    if let Some(known) = &scenario.defect {
        judgement.defect =
            defect::state(known, &judgement.symptoms, outcome, &scenario.topology.spec.nodes);
    }
    judgement
}

/// Judges a run only by what fails any run, as that of a shell.
pub fn judge_unscripted(scenario: &Scenario, outcome: &Outcome) -> Judgement {
    let mut judgement = Judgement::default();
    check_ending(scenario, outcome, &mut judgement);
    judge_nodes(scenario, outcome, &mut judgement, |_| {});
    judgement
}

/// Looks at each node for what nothing expected, and then has `check` look at it.
fn judge_nodes(
    scenario: &Scenario,
    outcome: &Outcome,
    judgement: &mut Judgement,
    check: impl Fn(&mut Node),
) {
    judgement.notes.extend(outcome.review.notes.iter().cloned());
    for (index, spec) in NodeId::each(&scenario.topology.spec.nodes) {
        let mut node = Node {
            index,
            name: &spec.name,
            expect: &scenario.expectations[index],
            outcome: &outcome.nodes[index],
            card: &outcome.cards[index],
            unload: outcome.nodes[scenario.topology.spec.guest_of(index)].unload.as_ref(),
            run: outcome,
            judgement,
        };
        node.check_kernel();
        node.check_violations();
        node.check_answers(&scenario.topology.spec);
        node.note_uncollected();
        check(&mut node);
    }
}

fn check_ending(scenario: &Scenario, outcome: &Outcome, judgement: &mut Judgement) {
    // Whatever has happened since.
    if !outcome.overdue.is_empty() || outcome.ending == Ending::TimedOut {
        let kind = SymptomKind::TimeOut(scenario.timeout, outcome.overdue.clone());
        judgement.symptoms.push(Symptom::new(None, kind));
    }
    if let Some(why) = &outcome.unrest {
        let kind = SymptomKind::RoundsLeft { last: outcome.rounds.len(), why: why.clone() };
        judgement.symptoms.push(Symptom::new(None, kind));
    }
    match &outcome.ending {
        Ending::Finished | Ending::TimedOut => {}
        Ending::Interrupted => {
            judgement.symptoms.push(Symptom::new(None, SymptomKind::Interrupted))
        }
        Ending::Broken(breakdown)
            if is_all_that_was_expected(scenario, outcome, breakdown.cause) =>
        {
            judgement.notes.push(breakdown.text.clone())
        }
        Ending::Broken(breakdown) => {
            let mut symptom =
                Symptom::new(breakdown.cause.node(), SymptomKind::Breakdown(breakdown.clone()));
            if let BreakdownCause::Hang(node) = breakdown.cause
                && let Some(processor) = outcome.nodes[node].doing.first()
            {
                symptom.frames = StackFrame::parse_all(&processor.stack);
            }
            judgement.symptoms.push(symptom);
        }
    }
}

/// A panic that is expected before the scripts ends the run, which is right if no other node was to run.
fn is_all_that_was_expected(scenario: &Scenario, outcome: &Outcome, cause: BreakdownCause) -> bool {
    let BreakdownCause::Panic(node) = cause else { return false };
    let fatal = outcome.nodes[node].kernel_log.fatal_report();
    fatal.is_some_and(|report| must_come(&scenario.expectations[node], report))
        && outcome.running.iter().all(|other| *other == node)
}

fn missing_trace(scenario: &Scenario, outcome: &Outcome) -> Option<SymptomKind> {
    let (matched, rest) = scenario.expected_trace.split_at(outcome.trace_matched);
    Some(SymptomKind::MissingTrace(
        rest.first()?.to_string(),
        matched.last().map(ToString::to_string),
    ))
}

fn nothing_runs(scenario: &Scenario) -> Option<String> {
    let topology = &scenario.topology;
    let is_client = |kind: &NodeKind| matches!(kind, NodeKind::Peer(peer) if peer.kind == PeerKind::RpingClient);
    let has_client = topology.spec.nodes.iter().any(|node| is_client(&node.kind));
    let has_script = topology.guests.iter().any(|guest| !guest.run.trim().is_empty());
    (!has_client && !has_script)
        .then(|| "nothing runs: no guest has a script, and no peer is a client".into())
}
