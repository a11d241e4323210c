//! What can be wrong with a run, and how a verdict says it.

use firmware::gate::ViolationKind;
use firmware::state::Allocation;
use firmware::time::Time;
use qemu::kernel_log::{KernelReport, MAX_REPORTS, MAX_TEXT};
use qemu::session::{Breakdown, Exit, Task, WrongAnswer};
use regex::Regex;
use serde::Serialize;
use setup::agent::VerbsRule;
use sim::{NodeId, NodeSpec, Violation};
use std::sync::LazyLock;
use std::time::Duration;

/// One thing that fails a run.
#[derive(Clone, Debug)]
pub struct Symptom {
    pub node: Option<NodeId>,
    /// Which boot of its guest it is of, from 1, if that is not the last.
    pub boot: Option<u32>,
    pub kind: SymptomKind,
    /// The name of the task that it is about.
    pub task: Option<String>,
    /// That task's, from the innermost on.
    pub frames: Vec<StackFrame>,
}

/// A place in a kernel's code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StackFrame {
    /// Without what the compiler adds to the name of a part or a copy.
    pub function: String,
    pub offset: u64,
    pub module: Option<String>,
}

/// A text of a node's in which patterns are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text {
    Output,
    KernelLog,
}

#[derive(Clone, Debug)]
pub enum SymptomKind {
    /// The time-out ran out before these nodes had ended.
    TimeOut(Duration, Vec<NodeId>),
    Interrupted,
    Breakdown(Breakdown),
    /// A report of the kernel's that nothing excuses.
    KernelReport(KernelReport),
    /// So many reports that were not kept.
    FurtherReports(usize),
    /// A flag of the kernel's taint that no report explains.
    Taint {
        tainted: u64,
        letter: char,
        meaning: &'static str,
    },
    /// With the first thing that the card owed.
    Stuck(Task, Option<String>),
    Violation(Violation),
    WrongAnswer(WrongAnswer),
    /// No round was begun after the `last`.
    RoundsLeft {
        last: usize,
        why: String,
    },
    /// The kernel's line about a parameter of `module-args` that it has not taken.
    IgnoredParameter(String),
    ModuleNotLoaded(String),
    /// With what `rmmod` said.
    UnloadFailed(String),
    UnloadStuck {
        span: Duration,
        has_gone_on: bool,
    },
    /// The card holds it, though the driver has gone.
    Left(Allocation),
    /// A connection that has ended, and that a driver which is still there has not released.
    Unreleased(Allocation),
    /// `exit` is `None` if the node did not end.
    Exit {
        exit: Option<Exit>,
        wanted: i32,
    },
    ShellExit(i32),
    /// Nothing in `text` matches.
    Missing {
        text: Text,
        pattern: String,
        is_cut: bool,
    },
    /// `line` is the index of the line that matches, if that is known.
    Forbidden {
        text: Text,
        pattern: String,
        found: String,
        line: Option<usize>,
    },
    /// Nothing matches in as much of `text` as was kept.
    Unchecked {
        text: Text,
        pattern: String,
    },
    MissingHang(String),
    MissingViolation(ViolationKind),
    MissingWrongAnswer(VerbsRule),
    /// A pattern of `expect.trace`, and the one before it.
    MissingTrace(String, Option<String>),
    /// A fault has not done what it says, in the world's or the guest's words.
    Fault(String),
}

impl StackFrame {
    /// Those of `lines` that name a place.
    pub fn parse_all(lines: &[String]) -> Vec<StackFrame> {
        static FRAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(\w+)[\w.]*\+0x([0-9a-f]+)/0x[0-9a-f]+(?: \[(\w+))?")
                .expect("it is well formed")
        });
        let parse = |line: &String| {
            let found = FRAME.captures(line)?;
            Some(StackFrame {
                function: found[1].into(),
                offset: u64::from_str_radix(&found[2], 16).ok()?,
                module: found.get(3).map(|module| module.as_str().into()),
            })
        };
        lines.iter().filter_map(parse).collect()
    }
}

impl SymptomKind {
    /// Its word in `result.json`.
    pub fn name(&self) -> &'static str {
        match self {
            SymptomKind::TimeOut(..) => "time-out",
            SymptomKind::Interrupted => "interrupted",
            SymptomKind::Breakdown(_) => "breakdown",
            SymptomKind::KernelReport(_) | SymptomKind::FurtherReports(_) => "report",
            SymptomKind::Taint { .. } => "taint",
            SymptomKind::Stuck(..) => "stuck",
            SymptomKind::Violation(_) => "violation",
            SymptomKind::WrongAnswer(_) => "wrong-answer",
            SymptomKind::RoundsLeft { .. } => "round",
            SymptomKind::MissingWrongAnswer(_) => "missing",
            SymptomKind::IgnoredParameter(_) | SymptomKind::ModuleNotLoaded(_) => "module",
            SymptomKind::UnloadFailed(_) | SymptomKind::UnloadStuck { .. } => "unload",
            SymptomKind::Left(_) | SymptomKind::Unreleased(_) => "left",
            SymptomKind::Exit { .. } | SymptomKind::ShellExit(_) => "exit",
            SymptomKind::Missing { .. } | SymptomKind::MissingHang(_) => "missing",
            SymptomKind::MissingViolation(_) | SymptomKind::MissingTrace(..) => "missing",
            SymptomKind::Forbidden { .. } | SymptomKind::Unchecked { .. } => "forbidden",
            SymptomKind::Fault(_) => "fault",
        }
    }
}

impl Text {
    /// Its key in `expect`.
    pub fn key(self) -> &'static str {
        match self {
            Text::Output => "output",
            Text::KernelLog => "kernel-log",
        }
    }
}

/// The nodes' names, for a sentence.
fn names(which: &[NodeId], nodes: &[NodeSpec]) -> String {
    Vec::from_iter(which.iter().map(|node| format!("`{}`", nodes[*node].name))).join(", ")
}

/// What something on a card is, and where it came from.
pub(super) fn origin(allocation: &Allocation) -> String {
    format!("{}, made by `{}` at {}", allocation.what, allocation.made_by, Time(allocation.ns))
}

impl Symptom {
    pub fn new(node: Option<NodeId>, kind: SymptomKind) -> Symptom {
        let (task, frames) = match &kind {
            SymptomKind::KernelReport(report) => {
                (report.task(), StackFrame::parse_all(&report.frames()))
            }
            SymptomKind::Stuck(task, _) => {
                (Some(&task.name[..]), StackFrame::parse_all(&task.stack))
            }
            _ => (None, Vec::new()),
        };
        Symptom { node, boot: None, task: task.map(String::from), frames, kind }
    }

    /// Its line among a verdict's reasons.
    pub fn reason(&self, nodes: &[NodeSpec]) -> String {
        let what = self.what(nodes);
        match (self.node, self.boot) {
            // These name their guest themselves.
            _ if matches!(self.kind, SymptomKind::Breakdown(_)) => what,
            (Some(node), Some(boot)) => format!("{}: in boot {boot}, {what}", nodes[node].name),
            (Some(node), None) => format!("{}: {what}", nodes[node].name),
            (None, _) => what,
        }
    }

    /// The same, without its node and its boot.
    pub fn what(&self, nodes: &[NodeSpec]) -> String {
        let is_a_peer = |node: NodeId| matches!(nodes[node].kind, sim::NodeKind::Peer(_));
        let kept = match self.node.is_some_and(is_a_peer) {
            true => "its first lines, which are all that a built-in peer prints".into(),
            false => format!("the first {} MiB, which is all that is kept", MAX_TEXT >> 20),
        };
        match &self.kind {
            SymptomKind::TimeOut(span, overdue) => format!(
                "the time-out of {} ran out before {} ended",
                humantime::format_duration(*span),
                if overdue.is_empty() {
                    "the steps of `ctl`".into()
                } else {
                    names(overdue, nodes)
                }
            ),
            SymptomKind::Interrupted => "the run was interrupted".into(),
            SymptomKind::Breakdown(breakdown) => breakdown.text.clone(),
            SymptomKind::KernelReport(report) => {
                format!("the kernel reports: {}", report.summary())
            }
            SymptomKind::FurtherReports(count) => format!(
                "the kernel made {count} reports past the first {MAX_REPORTS}, and those are not excused"
            ),
            SymptomKind::Taint { tainted, letter, meaning } => format!(
                "the kernel's taint is {tainted}: its flag {letter} tells of {meaning}, which its log does not have"
            ),
            SymptomKind::Stuck(task, owed) => stuck(task, owed.as_deref()),
            SymptomKind::Violation(Violation { kind, time, text, .. }) => {
                format!("the driver broke its contract at {time} ({}): {text}", kind.name())
            }
            SymptomKind::WrongAnswer(WrongAnswer { rule, text, .. }) => {
                format!("`verbs` got a wrong answer ({}): {text}", rule.name())
            }
            SymptomKind::RoundsLeft { last, why } => {
                format!("no round could follow round {last}: {why}")
            }
            SymptomKind::MissingWrongAnswer(rule) => {
                format!("`expect.wrong-answers`: the rule `{}` was not broken", rule.name())
            }
            SymptomKind::IgnoredParameter(line) => {
                format!("the kernel ignored a module's parameter: {line}")
            }
            SymptomKind::ModuleNotLoaded(name) => format!("the module `{name}` did not load"),
            SymptomKind::UnloadFailed(error) => {
                format!("audit: the driver's unload failed: {error}")
            }
            SymptomKind::UnloadStuck { span, .. } => {
                format!("audit: the driver's unload did not end within {} s", span.as_secs())
            }
            SymptomKind::Left(left) => format!("audit: the card still holds {}", origin(left)),
            SymptomKind::Unreleased(ended) => {
                format!("audit: a connection has ended and was never released: {}", origin(ended))
            }
            SymptomKind::Exit { exit, wanted } => {
                let fate = match exit {
                    Some(Exit::Status(status)) => format!("exited with {status}"),
                    Some(Exit::Killed) => "was killed".into(),
                    None => "did not end".into(),
                };
                format!("it {fate}, and `expect.exit` is {wanted}")
            }
            SymptomKind::ShellExit(status) => format!("the shell exited with {status}"),
            SymptomKind::Missing { text, pattern, is_cut } => {
                let place = if *is_cut { format!(" in {kept}") } else { String::new() };
                format!("`expect.{}`: nothing matches `{pattern}`{place}", text.key())
            }
            SymptomKind::Forbidden { text, pattern, found, .. } => {
                format!("`expect.no-{}`: `{pattern}` matches `{found:.200}`", text.key())
            }
            SymptomKind::Unchecked { text, pattern } => {
                format!("`expect.no-{}`: `{pattern}` was checked only in {kept}", text.key())
            }
            SymptomKind::MissingHang(pattern) => {
                format!("`expect.hang`: no task is stuck with `{pattern}` in its stack")
            }
            SymptomKind::MissingViolation(kind) => {
                format!("`expect.violations`: there was no `{}`", kind.name())
            }
            SymptomKind::MissingTrace(pattern, before) => {
                let after = before.as_ref().map(|before| format!(" after the one for `{before}`"));
                format!("`expect.trace`: no line matches `{pattern}`{}", after.unwrap_or_default())
            }
            SymptomKind::Fault(text) => text.clone(),
        }
    }
}

fn stuck(task: &Task, owed: Option<&str>) -> String {
    let place = task.stack.first().map_or("the kernel", String::as_str);
    let owed = owed.map(|owed| format!(" ({owed})")).unwrap_or_default();
    let name = &task.name;
    match task.state {
        'R' => format!("task `{name}` runs without end, in {place}{owed}"),
        _ if task.has_gone_on => {
            format!("task `{name}` is stuck in {place}{owed}, and goes on only after `settle`")
        }
        _ => format!("task `{name}` is stuck in {place}{owed}"),
    }
}
