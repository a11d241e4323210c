//! Judges a run against what its scenario expects.

mod excerpt;
mod node;

pub use node::excuse;

use crate::expect_trace::TraceMatcher;
use excerpt::Excerpt;
use firmware::snapshot::{Allocation, Snapshot};
use live::files::CutFile;
use node::{Evidence, Findings, Unmet};
use qemu::coverage::{Coverage, ModuleTally};
use qemu::session::{Ending, Exit, Origin, Session, Task, file_name};
use scenario::Scenario;
use serde::Serialize;
use serde_json::{Value, json};
use sim::{NodeKind, PeerKind};
use std::path::{Path, PathBuf};

/// Of a kernel's reports, how many `result.json` has whole.
const MOST_REPORTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Skip,
}

/// The content of `result.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub scenario: String,
    pub description: String,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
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
    /// Whether an audit came to its end.
    pub audited: bool,
    pub versions: Versions,
    pub faults: Vec<Value>,
    pub violations: Vec<Value>,
    pub nodes: Vec<NodeReport>,
    /// Whether the run got as far as its scripts.
    #[serde(skip)]
    pub has_started: bool,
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
    pub kernel: Option<String>,
    pub accelerator: Option<&'static str>,
    /// Where its guest started from.
    pub started_from: Option<Origin>,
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

impl Report {
    pub fn new(scenario: &Scenario, folder: &Path) -> Report {
        Report {
            scenario: scenario.source.name.clone(),
            description: scenario.description.clone(),
            verdict: Verdict::Pass,
            reasons: Vec::new(),
            excerpts: Vec::new(),
            notes: Vec::new(),
            seed: scenario.topology.spec.seed,
            repeat: None,
            clock: crate::repeat::clock_name(&scenario.topology),
            digest: None,
            depends_on: Value::Null,
            command: None,
            seconds: 0.0,
            audited: false,
            versions: Versions { rnicsim: env!("CARGO_PKG_VERSION"), qemu: None },
            faults: Vec::new(),
            violations: Vec::new(),
            nodes: Vec::new(),
            has_started: false,
            coverage: Coverage::default(),
            tallies: Vec::new(),
            folder: folder.into(),
            unwritten: None,
        }
    }

    pub fn fail(&mut self, reason: String) {
        self.verdict = Verdict::Fail;
        self.reasons.push(reason);
    }

    pub fn note_cut_files(&mut self, files: Vec<CutFile>) {
        for file in files {
            if file.has_failed {
                self.unwritten.get_or_insert(file.text.clone());
            }
            self.notes.push(file.text);
        }
    }

    /// Takes down what the world has counted.
    pub fn note_world(&mut self, world: &sim::World) {
        self.faults = live::control::faults(world);
        for violation in world.violations() {
            self.violations.push(json!({
                "node": world.spec().nodes[violation.node].name,
                "kind": violation.kind,
                "seconds": violation.time.0 as f64 / 1e9,
                "text": violation.text,
            }));
        }
        self.notes.extend(world.review_faults().notes);
    }

    /// Judges a shell in the guest `node` by what fails any run, and by its status.
    pub fn judge_shell(
        &mut self,
        scenario: &Scenario,
        session: &mut Session,
        ending: &Ending,
        node: usize,
    ) {
        self.note_world(&session.live.world);
        self.judge_ending(scenario, session, ending);
        for index in 0..session.nodes.len() {
            self.judge_node(scenario, session, index, false, false);
        }
        if let Some(Exit::Status(status)) = session.nodes[node].exit
            && status != 0
        {
            self.fail(format!("the shell exited with {status}"));
        }
    }

    /// `started` says whether the scripts were started.
    pub fn judge(
        &mut self,
        scenario: &Scenario,
        session: &mut Session,
        ending: &Ending,
        started: bool,
        trace: &TraceMatcher,
    ) {
        self.note_world(&session.live.world);
        self.judge_ending(scenario, session, ending);
        self.has_started = started;
        // A run that has failed before its scripts did not get to what it expects.
        let is_complete =
            *ending != Ending::Interrupted && (started || self.verdict == Verdict::Pass);
        let has_rested = matches!(ending, Ending::Finished | Ending::TimedOut);
        for index in 0..session.nodes.len() {
            self.judge_node(scenario, session, index, is_complete, has_rested);
        }
        if is_complete {
            let of_faults = session.live.world.review_faults().failures;
            for failure in of_faults.into_iter().chain(trace.failure()) {
                self.fail(failure);
            }
        }
        self.note_what_was_not_done(scenario, ending);
    }

    fn judge_ending(&mut self, scenario: &Scenario, session: &Session, ending: &Ending) {
        let names = |nodes: &[usize]| {
            let name = |node: &usize| format!("`{}`", scenario.topology.spec.nodes[*node].name);
            nodes.iter().map(name).collect::<Vec<_>>().join(", ")
        };
        // Whatever has happened since.
        if !session.overdue().is_empty() {
            self.fail(format!(
                "the time-out of {} ran out before {} ended",
                humantime::format_duration(scenario.timeout),
                names(session.overdue())
            ));
        }
        match ending {
            Ending::Finished | Ending::TimedOut => {}
            Ending::Interrupted => self.fail("the run was interrupted".into()),
            Ending::Broken(why) if ended_by_expected_panic(scenario, session) => {
                self.notes.push(why.clone());
                let running = session.running_nodes();
                if !running.is_empty() {
                    self.notes.push(format!("that ended the run before {} ended", names(&running)));
                }
            }
            Ending::Broken(why) => self.fail(why.clone()),
        }
    }

    fn judge_node(
        &mut self,
        scenario: &Scenario,
        session: &mut Session,
        index: usize,
        is_complete: bool,
        has_rested: bool,
    ) {
        let name = &scenario.topology.spec.nodes[index].name;
        let card = session.live.world.snapshot(index);
        let hindrance = session.live.world.hindrance(index);
        let (outcome, world) = (&session.nodes[index], &session.live.world);
        let output = String::from_utf8_lossy(&outcome.output).into_owned();
        let evidence = Evidence {
            expect: &scenario.expectations[index],
            outcome,
            output: &output,
            violations: world.violations().iter().filter(|each| each.node == index).collect(),
            card: &card,
            hindrance,
        };
        let mut findings = Findings::default();
        evidence.find_surprises(&mut findings);
        if has_rested {
            evidence.find_leftovers(&mut findings);
        }
        if is_complete {
            evidence.find_unmet(&mut findings);
            findings.notes.extend(outcome.problems.iter().map(|text| format!("at boot: {text}")));
        }
        for Unmet { failure, in_kernel_log, line } in findings.unmet {
            let (ending, text) = if in_kernel_log {
                ("console", &outcome.kernel_log.text)
            } else {
                ("out", &output)
            };
            Excerpt::new(format!("{name}: {failure}"), file_name(name, ending), text, line)
                .add_to(&mut self.excerpts);
        }
        for failure in findings.failures {
            self.fail(format!("{name}: {failure}"));
        }
        self.notes.extend(findings.notes.iter().map(|note| format!("{name}: {note}")));
        self.notes.extend(outcome.notes.iter().map(|note| format!("{name}: {note}")));
        let reports = outcome
            .kernel_log
            .reports
            .iter()
            .filter(|report| excuse(evidence.expect, report).is_none());
        let reports = reports
            .take(MOST_REPORTS)
            .map(|report| report.text().lines().map(String::from).collect());
        let mut node = NodeReport {
            reports: reports.collect(),
            name: name.clone(),
            kernel: outcome.kernel.clone(),
            accelerator: outcome.accelerator,
            started_from: outcome.origin,
            boots: outcome.kernel.as_ref().map(|_| outcome.reboots + 1),
            exit: match outcome.exit {
                Some(Exit::Status(status)) => status.into(),
                Some(Exit::Killed) => "killed".into(),
                None => Value::Null,
            },
            overdue: session.overdue().contains(&index),
            tainted: outcome.tainted,
            stuck: outcome.stuck.clone(),
            waits_for: waits_for(session, index),
            doing: outcome.doing.clone(),
            held: holdings(&card).into_iter().collect(),
            owed: card.owed,
            left: if outcome.unload.is_some() { card.allocations } else { Vec::new() },
            output,
        };
        let stacks = node.stuck.iter_mut().chain(&mut node.doing).map(|task| &mut task.stack);
        session.add_source_lines(index, stacks.chain(&mut node.reports).flatten());
        self.nodes.push(node);
    }

    fn note_what_was_not_done(&mut self, scenario: &Scenario, ending: &Ending) {
        self.notes.extend(scenario.notes());
        let topology = &scenario.topology;
        let is_client = |kind: &NodeKind| matches!(kind, NodeKind::Peer(peer) if peer.kind == PeerKind::RpingClient);
        let has_client = topology.spec.nodes.iter().any(|node| is_client(&node.kind));
        if !has_client && topology.guests.iter().all(|guest| guest.run.trim().is_empty()) {
            self.notes.push("nothing runs: no guest has a script, and no peer is a client".into());
        }
        if !scenario.audit {
            return;
        }
        if topology.guests.is_empty() {
            self.notes.push("there was no audit: the scenario has no guest".into());
        } else if *ending != Ending::Finished {
            self.notes.push("the audit did not come to its end, as the run did not".into());
        } else {
            self.audited = true;
        }
    }
}

/// An expected oops may take its guest with it.
fn ended_by_expected_panic(scenario: &Scenario, session: &Session) -> bool {
    let Some(lost) = session.first_lost() else { return false };
    let fatal = session.nodes[lost].kernel_log.fatal_report();
    fatal.is_some_and(|report| node::excuse(&scenario.expectations[lost], report).is_some())
}

/// The marks and listeners that a node which has not ended is waiting for.
fn waits_for(session: &Session, node: usize) -> Vec<String> {
    let world = &session.live.world;
    let unset = |mark: &str| format!("the mark `{mark}`, which nobody has set");
    if let NodeKind::Peer(peer) = &world.spec().nodes[node].kind {
        return match &peer.after {
            Some(mark) if world.marks().all(|set| set != mark) => vec![unset(mark)],
            _ => Vec::new(),
        };
    }
    let mut waits = Vec::new();
    for task in &session.nodes[node].doing {
        match task.name.strip_prefix("/bin/sh /rnicsim/bin/").and_then(|call| call.split_once(' '))
        {
            Some(("wait-mark", mark)) => waits.push(unset(mark)),
            Some(("wait-listen", port)) => waits.push(format!("a listener on port {port}")),
            _ => {}
        }
    }
    waits
}

/// How many of each kind of object a node has.
pub fn holdings(snapshot: &Snapshot) -> [(&'static str, usize); 5] {
    let Snapshot { connections, listeners, qps, cqs, regions, .. } = snapshot;
    [
        ("connections", connections.len()),
        ("listeners", listeners.len()),
        ("qps", qps.len()),
        ("cqs", cqs.len()),
        ("regions", regions.len()),
    ]
}
