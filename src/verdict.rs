//! Judges a run against what its scenario expects.

use firmware::snapshot::Snapshot;
use qemu::kernel_log;
use qemu::session::{Ending, Exit, NodeOutcome, Session, Task};
use scenario::{Expectations, Scenario};
use serde::Serialize;
use serde_json::{Value, json};
use std::io::BufRead;
use std::path::{Path, PathBuf};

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
    /// What is worth knowing, and fails nothing.
    pub notes: Vec<String>,
    pub seed: u64,
    /// Real time, from the guests' start.
    pub seconds: f64,
    pub versions: Versions,
    pub faults: Vec<Value>,
    pub violations: Vec<Value>,
    pub nodes: Vec<NodeReport>,
    #[serde(skip)]
    pub folder: PathBuf,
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
    /// A status, or "killed".
    pub exit: Value,
    pub tainted: Option<u64>,
    pub stuck: Vec<Task>,
    /// What the card still owed its driver at the end, and why.
    pub owed: Vec<String>,
    /// How many of each kind of object the card still held.
    pub held: Value,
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
            notes: Vec::new(),
            seed: scenario.topology.spec.seed,
            seconds: 0.0,
            versions: Versions { rnicsim: env!("CARGO_PKG_VERSION"), qemu: None },
            faults: Vec::new(),
            violations: Vec::new(),
            nodes: Vec::new(),
            folder: folder.into(),
        }
    }

    pub fn fail(&mut self, reason: String) {
        self.verdict = Verdict::Fail;
        self.reasons.push(reason);
    }

    /// Takes down what the world has counted.
    pub fn note_world(&mut self, world: &sim::World) {
        let nodes = &world.spec().nodes;
        self.faults = live::control::faults(world);
        let describe = |violation: &sim::Violation| json!({ "node": nodes[violation.node].name, "kind": violation.kind, "seconds": violation.time.0 as f64 / 1e9, "text": violation.text });
        self.violations = world.violations().iter().map(describe).collect();
        let unreal = world
            .rules()
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.breaks_contract && rule.fired > 0);
        self.notes.extend(unreal.map(|(index, _)| {
            format!(
                "fault {} breaks the card's own contract: no real card does this to its driver",
                index + 1
            )
        }));
    }

    /// `started` says whether the scripts were started at all.
    pub fn judge(
        &mut self,
        scenario: &Scenario,
        session: &mut Session,
        ending: &Ending,
        started: bool,
    ) {
        self.note_world(&session.live.world);
        let unfinished: Vec<_> = (0..session.nodes.len())
            .filter(|&node| session.is_running(node))
            .map(|node| format!("`{}`", scenario.topology.spec.nodes[node].name))
            .collect();
        // An expected oops may take its guest with it.
        let excused = session.nodes.iter().zip(&scenario.expectations).any(|(node, expect)| {
            node.console.contains("Kernel panic")
                && kernel_log::reports(&node.console)
                    .iter()
                    .any(|report| expect.kernel_log.iter().any(|regex| regex.is_match(report)))
        });
        match ending {
            Ending::Finished => {}
            Ending::TimedOut => self.fail(format!(
                "the time-out of {} ran out before {} ended",
                humantime::format_duration(scenario.timeout),
                unfinished.join(", ")
            )),
            Ending::Interrupted => self.fail("the run was interrupted".into()),
            Ending::Broken(why) if excused => self.notes.push(why.clone()),
            Ending::Broken(why) => self.fail(why.clone()),
        }
        let complete = started && *ending != Ending::Interrupted;
        for (index, (node, expect)) in session.nodes.iter().zip(&scenario.expectations).enumerate()
        {
            let (name, snapshot) =
                (&scenario.topology.spec.nodes[index].name, session.live.world.snapshot(index));
            let output = String::from_utf8_lossy(&node.output).into_owned();
            let violations: Vec<_> = session
                .live
                .world
                .violations()
                .iter()
                .filter(|violation| violation.node == index)
                .collect();
            let unmet =
                if complete { unmet(expect, node, &output, &violations) } else { Vec::new() };
            for reason in
                unexpected(expect, node, &violations, &snapshot.owed).into_iter().chain(unmet)
            {
                self.fail(format!("{name}: {reason}"));
            }
            let exit = node.exit.map_or(Value::Null, |exit| {
                if let Exit::Status(status) = exit { status.into() } else { "killed".into() }
            });
            let held = holdings(&snapshot).into_iter().collect();
            let NodeOutcome { kernel, accelerator, tainted, stuck, .. } = node.clone();
            self.nodes.push(NodeReport {
                name: name.clone(),
                kernel,
                accelerator,
                exit,
                tainted,
                stuck,
                owed: snapshot.owed,
                held,
                output,
            });
        }
        for (index, rule) in session.live.world.rules().iter().enumerate().filter(|_| complete) {
            if let Some(complaint) = rule.complaint() {
                self.fail(format!(
                    "fault {} (`{}` on `{}`) {complaint}",
                    index + 1,
                    rule.spec.action.name(),
                    rule.spec.on
                ));
            }
        }
        if complete && !scenario.expected_trace.is_empty() {
            self.check_trace(scenario);
        }
    }

    fn check_trace(&mut self, scenario: &Scenario) {
        let trace =
            std::fs::File::open(self.folder.join(live::files::TRACE)).map(std::io::BufReader::new);
        let mut lines = trace.into_iter().flat_map(BufRead::lines).map_while(Result::ok);
        if let Some(missing) = scenario
            .expected_trace
            .iter()
            .position(|regex| !lines.any(|line| regex.is_match(&line)))
        {
            let after = missing
                .checked_sub(1)
                .map(|before| format!(" after the one for `{}`", scenario.expected_trace[before]));
            self.fail(format!(
                "`expect.trace`: no line matches `{}`{}",
                scenario.expected_trace[missing],
                after.unwrap_or_default()
            ));
        }
    }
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

/// What went wrong though nothing expected it.
fn unexpected(
    expect: &Expectations,
    node: &NodeOutcome,
    violations: &[&sim::Violation],
    owed: &[String],
) -> Vec<String> {
    let reports = kernel_log::reports(&node.console)
        .into_iter()
        .filter(|report| !expect.kernel_log.iter().any(|regex| regex.is_match(report)));
    let mut reasons: Vec<_> = reports
        .take(10)
        .map(|report| format!("the kernel reports: {}", report.lines().next().unwrap_or_default()))
        .collect();
    for task in node.stuck.iter().filter(|task| {
        !expect.hang.as_ref().is_some_and(|regex| regex.is_match(&task.stack.join("\n")))
    }) {
        let why = owed.first().map(|owed| format!(" ({owed})")).unwrap_or_default();
        reasons.push(format!(
            "task `{}` is stuck in {}{why}",
            task.name,
            task.stack.first().map_or("the kernel", String::as_str)
        ));
    }
    let violations =
        violations.iter().filter(|violation| !expect.violations.contains(&violation.kind));
    reasons.extend(violations.map(|violation| {
        format!(
            "the driver broke its contract at {} ({}): {}",
            violation.time,
            violation.kind.name(),
            violation.text
        )
    }));
    reasons
}

/// What was expected and did not happen.
fn unmet(
    expect: &Expectations,
    node: &NodeOutcome,
    output: &str,
    violations: &[&sim::Violation],
) -> Vec<String> {
    let mut reasons = Vec::new();
    if let (Some(wanted), Some(Exit::Status(status))) = (expect.exit, node.exit) {
        reasons.extend(
            (wanted != status)
                .then(|| format!("it exited with {status}, and `expect.exit` is {wanted}")),
        );
    }
    for (key, regexes, text) in
        [("output", &expect.output, output), ("kernel-log", &expect.kernel_log, &node.console)]
    {
        reasons.extend(
            regexes
                .iter()
                .filter(|regex| !regex.is_match(text))
                .map(|regex| format!("`expect.{key}`: nothing matches `{regex}`")),
        );
    }
    let forbidden =
        expect.no_output.iter().filter_map(|regex| Some((regex, regex.find(output)?.as_str())));
    reasons.extend(
        forbidden
            .map(|(regex, text)| format!("`expect.no-output`: `{regex}` matches `{text:.200}`")),
    );
    let no_hang = expect
        .hang
        .as_ref()
        .filter(|regex| !node.stuck.iter().any(|task| regex.is_match(&task.stack.join("\n"))));
    reasons.extend(
        no_hang.map(|regex| format!("`expect.hang`: no task is stuck with `{regex}` in its stack")),
    );
    let absent = expect
        .violations
        .iter()
        .filter(|kind| violations.iter().all(|violation| violation.kind != **kind));
    reasons
        .extend(absent.map(|kind| format!("`expect.violations`: there was no `{}`", kind.name())));
    reasons
}
