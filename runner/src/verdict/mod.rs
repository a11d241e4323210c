//! A run's verdict, with all that explains it: the content of `result.json`.

mod excerpt;

use crate::judge::{DefectState, Judgement, MOST_NAMED, Symptom, SymptomKind, Text};
use crate::outcome::Outcome;
use excerpt::Excerpt;
use firmware::state::{Allocation, NodeState};
use qemu::coverage::{Coverage, ModuleTally};
use qemu::session::{Breakdown, BreakdownCause, Ending, Exit, StartedFrom, Task, file_name};
use scenario::Scenario;
use serde::Serialize;
use serde_json::{Value, json};
use setup::agent::Wait;
use sim::{NodeId, NodeKind, NodeSpec};
use std::path::{Path, PathBuf};

/// Of a kernel's reports, how many `result.json` has whole.
const MOST_REPORTS: usize = 3;
/// Of a run's symptoms, how many it has.
const MOST_SYMPTOMS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Skip,
}

/// The content of `result.json`.
#[derive(Clone, Debug, Serialize)]
pub struct RunReport {
    pub scenario: String,
    pub description: String,
    pub verdict: Verdict,
    /// For a scenario with a known defect, unless something else is wrong.
    pub defect: Option<DefectState>,
    pub reasons: Vec<String>,
    /// What the reasons are made from.
    pub symptoms: Vec<Value>,
    /// What nodes have printed or logged, beside the expectations that it does not meet.
    pub excerpts: Vec<Excerpt>,
    /// What is worth knowing, and fails nothing.
    pub notes: Vec<String>,
    pub seed: u64,
    /// With `--repeat` or `--seeds`, which run this is, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<usize>,
    /// "real", "lockstep", or "virtual" for a run that has only built-in peers.
    pub clock: &'static str,
    /// In lock-step, the SHA-256 of the run's files.
    pub digest: Option<String>,
    /// In lock-step, all that a repeat depends on.
    pub depends_on: Value,
    /// The command that repeats the run, if one does.
    pub command: Option<String>,
    /// Real time, from the guests' start.
    pub seconds: f64,
    /// Whether each boot of each guest has had its whole audit.
    pub audited: bool,
    pub versions: Versions,
    pub faults: Vec<Value>,
    pub violations: Vec<Value>,
    pub nodes: Vec<NodeReport>,
    /// Whether the run got as far as its scripts, and the host's memory did not end it.
    #[serde(skip)]
    pub was_a_test: bool,
    /// With `--coverage`, what has run: as instructions, and as functions and lines.
    #[serde(skip)]
    pub coverage: Coverage,
    #[serde(skip)]
    pub tallies: Vec<ModuleTally>,
    #[serde(skip)]
    pub folder: PathBuf,
    /// The first file that could not be written as the run went.
    #[serde(skip)]
    pub unwritten: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Versions {
    pub rnicsim: &'static str,
    pub qemu: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeReport {
    pub name: String,
    /// For a further card, its guest.
    pub guest: Option<String>,
    pub kernel: Option<String>,
    pub accelerator: Option<&'static str>,
    /// Where its guest started from.
    pub started_from: Option<StartedFrom>,
    /// How often its guest has started.
    pub boots: Option<u32>,
    /// A status, or "killed".
    pub exit: Value,
    /// It had not ended when the time-out ran out.
    pub overdue: bool,
    pub tainted: Option<u64>,
    /// The lines of the first reports of its kernel that were not expected.
    pub reports: Vec<Vec<String>>,
    pub stuck: Vec<Task>,
    /// What its script or client was waiting for, if it did not end.
    pub waits_for: Vec<String>,
    /// Its threads at a time-out.
    pub doing: Vec<Task>,
    /// What the card still owed its driver at the end, and why.
    pub owed: Vec<String>,
    /// How many of each kind of object the card still held.
    pub held: Value,
    /// After an audit, each of those with the command that made it.
    pub left: Vec<Allocation>,
    #[serde(skip)]
    pub output: String,
}

impl RunReport {
    pub fn new(scenario: &Scenario, folder: &Path) -> RunReport {
        RunReport {
            scenario: scenario.source.name.clone(),
            description: scenario.description.clone(),
            verdict: Verdict::Pass,
            defect: None,
            reasons: Vec::new(),
            symptoms: Vec::new(),
            excerpts: Vec::new(),
            notes: Vec::new(),
            seed: scenario.topology.spec.seed,
            repeat: None,
            clock: scenario.topology.clock_name(),
            digest: None,
            depends_on: Value::Null,
            command: None,
            seconds: 0.0,
            audited: false,
            versions: Versions { rnicsim: env!("CARGO_PKG_VERSION"), qemu: None },
            faults: Vec::new(),
            violations: Vec::new(),
            nodes: Vec::new(),
            was_a_test: false,
            coverage: Coverage::default(),
            tallies: Vec::new(),
            folder: folder.into(),
            unwritten: None,
        }
    }

    /// Lets a run pass that has only its known defect. What would be its reasons become notes.
    pub fn excuse_defect(&mut self) {
        if self.defect == Some(DefectState::Shows) {
            self.verdict = Verdict::Pass;
            self.excerpts.clear();
            let notes =
                self.reasons.drain(..).map(|reason| format!("of the known defect: {reason}"));
            self.notes.splice(..0, notes);
        }
    }

    /// Takes down a run, and what the judge has made of it.
    pub fn fill_in(&mut self, scenario: &Scenario, outcome: Outcome, judgement: &Judgement) {
        let nodes = &scenario.topology.spec.nodes;
        let symptoms = &judgement.symptoms;
        self.verdict = if symptoms.is_empty() { Verdict::Pass } else { Verdict::Fail };
        self.reasons = reasons(symptoms, nodes);
        for Symptom { node, boot, kind, task, frames } in symptoms.iter().take(MOST_SYMPTOMS) {
            let (node, kind) = (node.map(|node| &nodes[node].name), kind.name());
            self.symptoms.push(
                json!({ "node": node, "boot": boot, "kind": kind, "task": task, "frames": frames }),
            );
        }
        (self.audited, self.defect) = (judgement.is_audited, judgement.defect);
        self.seconds = outcome.real_time.as_secs_f64();
        self.was_a_test = outcome.has_started
            && !matches!(
                outcome.ending,
                Ending::Broken(Breakdown { cause: BreakdownCause::Memory, .. })
            );
        for file in &outcome.cut_files {
            if file.has_failed {
                self.unwritten.get_or_insert(file.text.clone());
            }
            self.notes.push(file.text.clone());
        }
        self.notes.extend(outcome.notes.iter().chain(&judgement.notes).cloned());
        for violation in &outcome.violations {
            self.violations.push(json!({
                "node": nodes[violation.node].name,
                "kind": violation.kind,
                "seconds": violation.time.0 as f64 / 1e9,
                "text": violation.text,
            }));
        }
        for excerpt in symptoms.iter().filter_map(|symptom| excerpt(symptom, nodes, &outcome)) {
            excerpt.add_to(&mut self.excerpts);
        }
        let report_of = |(index, _)| NodeReport::new(index, nodes, &outcome, symptoms);
        self.nodes = NodeId::each(nodes).map(report_of).collect();
        (self.faults, self.coverage) = (outcome.faults, outcome.coverage);
    }
}

/// Of a node's reports, and of the things on its card, the first few are named and the rest are counted.
fn reasons(symptoms: &[Symptom], nodes: &[NodeSpec]) -> Vec<String> {
    let many = |symptom: &Symptom| match symptom.kind {
        SymptomKind::KernelReport(_) => Some((symptom.node?, "reports of the kernel's")),
        SymptomKind::Left(_) | SymptomKind::Unreleased(_) => {
            Some((symptom.node?, "things on the card"))
        }
        _ => None,
    };
    let mut reasons = Vec::new();
    for row in symptoms.chunk_by(|one, next| many(one).is_some() && many(one) == many(next)) {
        reasons.extend(row.iter().take(MOST_NAMED).map(|symptom| symptom.reason(nodes)));
        if let Some((node, what)) = many(&row[0]).filter(|_| row.len() > MOST_NAMED) {
            reasons.push(format!(
                "{}: and {} more {what}",
                nodes[node].name,
                row.len() - MOST_NAMED
            ));
        }
    }
    reasons
}

/// The text that explains a failed expectation.
fn excerpt(symptom: &Symptom, nodes: &[NodeSpec], outcome: &Outcome) -> Option<Excerpt> {
    let (text, line) = match symptom.kind {
        SymptomKind::Exit { .. } => (Text::Output, None),
        SymptomKind::Missing { text, .. } | SymptomKind::Unchecked { text, .. } => (text, None),
        SymptomKind::Forbidden { text, line, .. } => (text, line),
        _ => return None,
    };
    let (name, node) = (&nodes[symptom.node?].name, &outcome.nodes[symptom.node?]);
    let (ending, content) = match text {
        Text::Output => ("out", String::from_utf8_lossy(&node.output)),
        Text::KernelLog => ("console", (&node.kernel_log.text).into()),
    };
    Some(Excerpt::new(symptom.reason(nodes), file_name(name, ending), &content, line))
}

impl NodeReport {
    fn new(index: NodeId, nodes: &[NodeSpec], run: &Outcome, symptoms: &[Symptom]) -> NodeReport {
        let spec = &nodes[index];
        let (outcome, card) = (&run.nodes[index], &run.cards[index].state);
        let own = symptoms.iter().filter(|symptom| symptom.node == Some(index));
        let reports = own.filter_map(|symptom| match &symptom.kind {
            SymptomKind::KernelReport(report) => {
                Some(report.text().lines().map(String::from).collect())
            }
            _ => None,
        });
        let stuck_earlier = outcome.crashes.iter().flat_map(|crash| &crash.stuck);
        let mut node = NodeReport {
            reports: reports.take(MOST_REPORTS).collect(),
            name: spec.name.clone(),
            guest: spec.guest.map(|guest| nodes[guest].name.clone()),
            kernel: outcome.kernel.clone(),
            accelerator: outcome.accelerator,
            started_from: outcome.origin,
            boots: outcome.kernel.as_ref().map(|_| outcome.reboots + 1),
            exit: match outcome.exit {
                Some(Exit::Status(status)) => status.into(),
                Some(Exit::Killed) => "killed".into(),
                None => Value::Null,
            },
            overdue: run.overdue.contains(&index),
            tainted: outcome.tainted.or(outcome.crashes.last().and_then(|crash| crash.tainted)),
            stuck: stuck_earlier.chain(&outcome.stuck).cloned().collect(),
            waits_for: waits_for(spec, &outcome.doing, &run.marks),
            doing: outcome.doing.clone(),
            held: holdings(card).into_iter().collect(),
            owed: card.owed.clone(),
            left: if run.nodes[spec.guest.unwrap_or(index)].unload.is_some() {
                card.allocations.clone()
            } else {
                Vec::new()
            },
            output: String::from_utf8_lossy(&outcome.output).into_owned(),
        };
        let stacks = node.stuck.iter_mut().chain(&mut node.doing).map(|task| &mut task.stack);
        run.sources.annotate(index, stacks.chain(&mut node.reports).flatten());
        node
    }
}

/// The marks and listeners that a node which has not ended is waiting for.
fn waits_for(spec: &NodeSpec, doing: &[Task], marks: &[String]) -> Vec<String> {
    let unset = |mark: &str| format!("the mark `{mark}`, which nobody has set");
    if let NodeKind::Peer(peer) = &spec.kind {
        return match &peer.after {
            Some(mark) if !marks.contains(mark) => vec![unset(mark)],
            _ => Vec::new(),
        };
    }
    let describe = |wait| match wait {
        Wait::Mark(mark) => unset(mark),
        Wait::Listener(port) => format!("a listener on port {port}"),
    };
    doing.iter().filter_map(|task| Wait::of_command(&task.name)).map(describe).collect()
}

/// How many of each kind of object a node has.
pub fn holdings(snapshot: &NodeState) -> [(&'static str, usize); 5] {
    let NodeState { connections, listeners, qps, cqs, regions, .. } = snapshot;
    [
        ("connections", connections.len()),
        ("listeners", listeners.len()),
        ("qps", qps.len()),
        ("cqs", cqs.len()),
        ("regions", regions.len()),
    ]
}
