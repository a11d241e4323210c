//! Tells whether all that is wrong with a run is its scenario's known defect.

use super::signature::{Settle, Signature, classify};
use super::{Symptom, SymptomKind};
use crate::outcome::Outcome;
use qemu::session::BreakdownCause;
use scenario::defect::{Defect, Sign, SignatureClass};
use serde::{Deserialize, Serialize};
use sim::NodeSpec;

/// What has become of a scenario's defect. A run in which something else is wrong has neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DefectState {
    Shows,
    Gone,
}

impl DefectState {
    pub fn words(self) -> &'static str {
        match self {
            DefectState::Shows => "the defect shows",
            DefectState::Gone => "the defect is gone",
        }
    }
}

/// Whether a sign that has no signature is there, and accounts for `symptom`.
fn accounts_for(sign: &Sign, symptom: &Symptom, outcome: &Outcome) -> bool {
    let mut nodes = outcome.nodes.iter();
    match (sign, &symptom.kind) {
        (Sign::Output(pattern), SymptomKind::Forbidden { found, .. }) => pattern.is_match(found),
        (Sign::Output(pattern), SymptomKind::Exit { .. } | SymptomKind::Missing { .. }) => {
            nodes.any(|node| pattern.is_match(&String::from_utf8_lossy(&node.output)))
        }
        (Sign::KernelLog(pattern), SymptomKind::Exit { .. } | SymptomKind::Missing { .. }) => {
            nodes.any(|node| pattern.is_match(&node.kernel_log.messages()))
        }
        (Sign::Fault(number), SymptomKind::Fault(text)) => {
            text.starts_with(&format!("fault {number} "))
        }
        _ => false,
    }
}

/// Whether it may come of any task that has died or is stuck: the scripts then do not get to their end.
fn is_unfinished_work(symptom: &Symptom) -> bool {
    match &symptom.kind {
        SymptomKind::Breakdown(breakdown) => matches!(breakdown.cause, BreakdownCause::Panic(_)),
        SymptomKind::Exit { .. }
        | SymptomKind::Missing { .. }
        | SymptomKind::MissingTrace(..)
        | SymptomKind::TimeOut(..)
        | SymptomKind::RoundsLeft { .. }
        | SymptomKind::UnloadStuck { .. }
        | SymptomKind::Fault(_) => true,
        _ => false,
    }
}

/// `symptoms` are all those of `outcome`.
pub fn state(
    defect: &Defect,
    symptoms: &[Symptom],
    outcome: &Outcome,
    nodes: &[NodeSpec],
) -> Option<DefectState> {
    if symptoms.is_empty() {
        return Some(DefectState::Gone);
    }
    let listed = || defect.signs.iter().chain(&defect.along);
    let (answers, rest): (Vec<_>, Vec<_>) = symptoms
        .iter()
        .cloned()
        .partition(|symptom| listed().any(|sign| accounts_for(sign, symptom, outcome)));
    let signatures = Signature::of_run(&rest, nodes, Settle::Long);
    let is_listed = |signature: &Signature| listed().any(|sign| signature.is_a(sign));
    let has_sign = defect.signs.iter().any(|sign| {
        signatures.iter().any(|signature| signature.is_a(sign))
            || answers.iter().any(|answer| accounts_for(sign, answer, outcome))
    });

    let stops = |one: &Signature| {
        is_listed(one) && (one.is_fatal() || one.blocks() || one.class == SignatureClass::Unload)
    };
    let follows = |index: usize, own: &Signature| {
        let mut earlier =
            signatures[..index].iter().filter(|one| one.node == own.node && stops(one));
        earlier.any(|one| own.waits_for_others() || one.is_fatal() && !own.speaks_for_itself())
    };
    let has_stopped = signatures.iter().any(stops);
    let mut unsigned =
        rest.iter().filter(|symptom| classify(symptom, nodes, Settle::Long).is_none());
    let is_all =
        signatures.iter().enumerate().all(|(index, one)| is_listed(one) || follows(index, one))
            && unsigned.all(|symptom| has_stopped && is_unfinished_work(symptom));
    (has_sign && is_all).then_some(DefectState::Shows)
}
