//! Judges one node: its script, its kernel, its driver's conduct and what is left on its card.

use firmware::gate::ViolationKind;
use firmware::snapshot::{Allocation, Snapshot};
use firmware::time::Time;
use qemu::kernel_log::{self, MAX_REPORTS, MAX_TEXT};
use qemu::session::{Exit, NodeOutcome, Task, Unload};
use regex::Regex;
use scenario::Expectations;
use sim::Violation;

/// Of the kernel's reports, and of the things that a card still holds. The rest are counted.
const MOST_NAMED: usize = 10;

/// What there is to say of a node.
#[derive(Debug, Default)]
pub struct Findings {
    pub failures: Vec<String>,
    pub notes: Vec<String>,
    /// Those of the failures that a text of the node's explains.
    pub unmet: Vec<Unmet>,
}

/// An expectation that has failed.
#[derive(Debug)]
pub struct Unmet {
    pub failure: String,
    /// It is about the kernel log, and not the output.
    pub in_kernel_log: bool,
    /// The index of the line that should not be there.
    pub line: Option<usize>,
}

impl Findings {
    fn fail_beside(&mut self, failure: String, in_kernel_log: bool, line: Option<usize>) {
        self.failures.push(failure.clone());
        self.unmet.push(Unmet { failure, in_kernel_log, line });
    }
}

/// All that is known of a node at the end of a run.
pub struct Evidence<'a> {
    pub expect: &'a Expectations,
    pub outcome: &'a NodeOutcome,
    pub output: &'a str,
    pub violations: Vec<&'a Violation>,
    pub card: &'a Snapshot,
    /// Why its card could not be told to free anything, if a fault has seen to that.
    pub hindrance: Option<String>,
}

/// Whether the scenario expects this report, and by which key and pattern.
pub fn excuse<'a>(
    expect: &'a Expectations,
    report: &kernel_log::Report,
) -> Option<(&'static str, &'a Regex)> {
    let text = report.text();
    for (key, patterns) in
        [("kernel-log", &expect.kernel_log), ("known-reports", &expect.known_reports)]
    {
        if let Some(regex) = patterns.iter().find(|regex| regex.is_match(&text)) {
            return Some((key, regex));
        }
    }
    // A task that is expected to hang is reported by the kernel too, if the run is long enough.
    match &expect.hang {
        Some(regex) if report.is_hung_task && regex.is_match(&report.frames().join("\n")) => {
            Some(("hang", regex))
        }
        _ => None,
    }
}

/// Appends the first few of `all`, and a line that counts the rest as `what`.
fn name_some(into: &mut Vec<String>, mut all: Vec<String>, what: &str) {
    let rest = all.len().saturating_sub(MOST_NAMED);
    all.truncate(MOST_NAMED);
    into.append(&mut all);
    if rest > 0 {
        into.push(format!("and {rest} more {what}"));
    }
}

fn origin(allocation: &Allocation) -> String {
    format!("{}, made by `{}` at {}", allocation.what, allocation.made_by, Time(allocation.ns))
}

/// What patterns are looked for in.
struct Text<'a> {
    /// Of `expect`.
    key: &'static str,
    /// A match in any of them counts.
    forms: Vec<&'a str>,
    /// Parts of it that say more than it does, and in which a match counts too.
    excerpts: Vec<String>,
    is_cut: bool,
}

impl Text<'_> {
    fn check(&self, wanted: &[Regex], forbidden: &[Regex], findings: &mut Findings) {
        let key = self.key;
        let mut fail = |failure, line| findings.fail_beside(failure, key == "kernel-log", line);
        let kept = format!("the first {} MiB, which is all that is kept", MAX_TEXT >> 20);
        // What matches, and the index of its line if that is known.
        let find = |regex: &Regex| {
            let mut in_forms = self.forms.iter().filter_map(|form| {
                let found = regex.find(form)?;
                Some((found.as_str(), Some(form[..found.start()].matches('\n').count())))
            });
            let mut in_excerpts =
                self.excerpts.iter().filter_map(|text| Some((regex.find(text)?.as_str(), None)));
            in_forms.next().or_else(|| in_excerpts.next())
        };
        for regex in wanted.iter().filter(|regex| find(regex).is_none()) {
            let place = if self.is_cut { format!(" in {kept}") } else { String::new() };
            fail(format!("`expect.{key}`: nothing matches `{regex}`{place}"), None);
        }
        for regex in forbidden {
            if let Some((found, line)) = find(regex) {
                fail(format!("`expect.no-{key}`: `{regex}` matches `{found:.200}`"), line);
            } else if self.is_cut {
                fail(format!("`expect.no-{key}`: `{regex}` was checked only in {kept}"), None);
            }
        }
    }
}

impl Evidence<'_> {
    /// What went wrong though nothing expected it.
    pub fn find_surprises(&self, findings: &mut Findings) {
        self.check_reports(findings);
        self.check_parameters(findings);
        let uncollected = self.outcome.complaints.iter().chain(&self.outcome.uncollected);
        let uncollected = uncollected.map(|what| format!("`collect` has left out {what}"));
        name_some(&mut findings.notes, uncollected.collect(), "files that `collect` has left out");
        for task in &self.outcome.stuck {
            if !self.is_expected_to_hang(task) {
                let place = task.stack.first().map_or("the kernel", String::as_str);
                let owed = self.card.owed.first().map(|owed| format!(" ({owed})"));
                let (name, owed) = (&task.name, owed.unwrap_or_default());
                findings.failures.push(format!("task `{name}` is stuck in {place}{owed}"));
            }
        }
        for Violation { kind, time, text, .. } in &self.violations {
            if !self.expect.violations.contains(kind) {
                let kind = kind.name();
                let failure = format!("the driver broke its contract at {time} ({kind}): {text}");
                findings.failures.push(failure);
            }
        }
    }

    fn is_expected_to_hang(&self, task: &Task) -> bool {
        self.expect.hang.as_ref().is_some_and(|regex| regex.is_match(&task.stack.join("\n")))
    }

    fn check_reports(&self, findings: &mut Findings) {
        let log = &self.outcome.kernel_log;
        let mut unexpected = Vec::new();
        for report in &log.reports {
            let summary = report.summary();
            match excuse(self.expect, report) {
                Some((key, regex)) => findings.notes.push(format!(
                    "the kernel reports, and `{regex}` of `expect.{key}` excuses it: {summary}"
                )),
                None => unexpected.push(format!("the kernel reports: {summary}")),
            }
        }
        name_some(&mut findings.failures, unexpected, "reports of the kernel's");
        if log.further_reports > 0 {
            findings.failures.push(format!(
                "the kernel made {} reports past the first {MAX_REPORTS}, and those are not excused",
                log.further_reports
            ));
        }
        let tainted = self.outcome.tainted.unwrap_or(0);
        for (letter, meaning) in log.unexplained_taints(tainted) {
            findings.failures.push(format!(
                "the kernel's taint is {tainted}: its flag {letter} tells of {meaning}, which its log does not have"
            ));
        }
    }

    fn check_parameters(&self, findings: &mut Findings) {
        for line in &self.outcome.kernel_log.ignored_parameters {
            findings.notes.push(format!("the kernel ignored a module's parameter: {line}"));
        }
        for name in &self.outcome.unknown_parameters {
            findings.notes.push(format!(
                "the kernel shows no parameter `{name}`, and has ignored it unless it is a hidden one"
            ));
        }
    }

    /// What was expected and did not happen, or cannot be known.
    pub fn find_unmet(&self, findings: &mut Findings) {
        let (expect, log) = (self.expect, &self.outcome.kernel_log);
        self.check_exit(findings);
        if self.outcome.exit == Some(Exit::Killed) && !expect.no_output.is_empty() {
            findings
                .notes
                .push("it was killed, so `expect.no-output` covers only the time before".into());
        }
        let output = Text {
            key: "output",
            forms: vec![self.output],
            excerpts: Vec::new(),
            is_cut: self.outcome.is_output_cut,
        };
        output.check(&expect.output, &expect.no_output, findings);
        if !expect.kernel_log.is_empty() || !expect.no_kernel_log.is_empty() {
            // `^WARNING` is to match behind a time stamp.
            let messages = log.messages();
            // Only the reports have the names of an unloaded module's functions.
            let excerpts = log.reports.iter().map(kernel_log::Report::text).collect();
            let text = Text {
                key: "kernel-log",
                forms: vec![&log.text, &messages],
                excerpts,
                is_cut: log.is_cut,
            };
            text.check(&expect.kernel_log, &expect.no_kernel_log, findings);
        }
        let failures = &mut findings.failures;
        if let Some(regex) = &expect.hang
            && !self.outcome.stuck.iter().any(|task| self.is_expected_to_hang(task))
        {
            failures.push(format!("`expect.hang`: no task is stuck with `{regex}` in its stack"));
        }
        for kind in &expect.violations {
            if self.violations.iter().all(|violation| violation.kind != *kind) {
                failures.push(format!("`expect.violations`: there was no `{}`", kind.name()));
            }
        }
    }

    /// The default of 0 is for a script that ends by itself. A status that was written must be seen.
    fn check_exit(&self, findings: &mut Findings) {
        let Some(wanted) = self.expect.exit else { return };
        let fate = match self.outcome.exit {
            Some(Exit::Status(status)) if status == wanted => return,
            Some(Exit::Status(status)) => format!("exited with {status}"),
            _ if !self.expect.exit_is_written => return,
            Some(Exit::Killed) => "was killed".into(),
            None => "did not end".into(),
        };
        findings.fail_beside(format!("it {fate}, and `expect.exit` is {wanted}"), false, None);
    }

    /// What an audit has found, or without one what is worth a note.
    pub fn find_leftovers(&self, findings: &mut Findings) {
        let ended = self.card.allocations.iter().filter(|allocation| allocation.ended);
        let unreleased = ended
            .map(|ended| {
                format!("a connection has ended and was never released: {}", origin(ended))
            })
            .collect();
        let left = match &self.outcome.unload {
            None => return name_some(&mut findings.notes, unreleased, "such connections"),
            Some(Unload::Done) => {
                let all = self.card.allocations.iter();
                all.map(|left| format!("audit: the card still holds {}", origin(left))).collect()
            }
            Some(unload) => {
                explain_unload(unload, findings);
                unreleased.iter().map(|line| format!("audit: {line}")).collect::<Vec<_>>()
            }
        };
        let mut into = &mut findings.failures;
        if self.expect.violations.contains(&ViolationKind::Leak) {
            into = &mut findings.notes;
        } else if let Some(why) = &self.hindrance
            && !left.is_empty()
        {
            findings.notes.push(format!("audit: the driver is not blamed for what is left: {why}"));
            into = &mut findings.notes;
        }
        name_some(into, left, "things on the card");
    }
}

fn explain_unload(unload: &Unload, findings: &mut Findings) {
    let partly = "so the driver stays loaded, and of the card only ended connections are checked";
    match unload {
        Unload::Done => {}
        Unload::Failed(error) => {
            findings.failures.push(format!("audit: the driver's unload failed: {error}"))
        }
        Unload::Stuck(span) => findings
            .failures
            .push(format!("audit: the driver's unload did not end within {} s", span.as_secs())),
        Unload::HeldBy(users) => findings.notes.push(format!(
            "audit: kernel users still hold the card ({}), {partly}",
            users.join(", ")
        )),
        Unload::TasksStuck => findings.notes.push(format!("audit: tasks are stuck, {partly}")),
    }
}
