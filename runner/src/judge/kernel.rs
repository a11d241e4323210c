//! Judges a guest's kernel, in each of its boots: its reports, its taint and its stuck tasks.

use super::{Node, SymptomKind};
use qemu::kernel_log::{Class, KernelReport};
use qemu::session::Task;
use regex::Regex;
use scenario::Expectations;

/// The first of `patterns` that matches some of `text`. One that matches nothing at all, as `a|` does, excuses nothing.
fn first_match<'a>(patterns: &'a [Regex], text: &str) -> Option<&'a Regex> {
    patterns.iter().find(|pattern| pattern.find_iter(text).any(|found| !found.is_empty()))
}

/// Whether `expect.kernel-log` asks for this report. Only such a one may take its guest with it.
pub fn must_come(expect: &Expectations, report: &KernelReport) -> bool {
    first_match(&expect.kernel_log, &report.own_text()).is_some()
}

/// Whether the scenario expects this report, and by which key and pattern.
pub(super) fn excuse<'a>(
    expect: &'a Expectations,
    report: &KernelReport,
) -> Option<(&'static str, &'a Regex)> {
    let text = report.own_text();
    for (key, patterns) in
        [("kernel-log", &expect.kernel_log), ("known-reports", &expect.known_reports)]
    {
        if let Some(pattern) = first_match(patterns, &text) {
            return Some((key, pattern));
        }
    }
    // A task that is expected to hang is reported by the kernel too, if the run is long enough.
    let pattern = first_match(expect.hang.as_slice(), &report.frames().join("\n"))?;
    (report.class() == Class::HungTask).then_some(("hang", pattern))
}

impl Node<'_> {
    pub(super) fn check_kernel(&mut self) {
        self.check_reports();
        let outcome = self.outcome;
        for (crash, reboots) in outcome.crashes.iter().zip(0..) {
            self.check_boot(reboots, crash.tainted, &crash.stuck, None);
        }
        let owed = self.card.state.owed.first();
        self.check_boot(outcome.reboots, outcome.tainted, &outcome.stuck, owed);
    }

    fn check_reports(&mut self) {
        let log = &self.outcome.kernel_log;
        for report in &log.reports {
            match excuse(self.expect, report) {
                Some((key, pattern)) => self.note(format_args!(
                    "the kernel reports, and `{pattern}` of `expect.{key}` excuses it: {}",
                    report.summary()
                )),
                None => self.fail_boot(report.reboots, SymptomKind::KernelReport(report.clone())),
            }
        }
        if log.further_reports > 0 {
            self.fail(SymptomKind::FurtherReports(log.further_reports));
        }
        if log.fatal_report().is_some() && !self.outcome.crashes.is_empty() {
            self.note("its kernel panicked, and the run went on without it");
        }
    }

    fn check_boot(
        &mut self,
        reboots: u32,
        tainted: Option<u64>,
        stuck: &[Task],
        owed: Option<&String>,
    ) {
        let tainted = tainted.unwrap_or(0);
        for (letter, meaning) in self.outcome.kernel_log.unexplained_taints(reboots, tainted) {
            self.fail_boot(reboots, SymptomKind::Taint { tainted, letter, meaning });
        }
        for task in stuck {
            if !self.is_expected_to_hang(task) {
                self.fail_boot(reboots, SymptomKind::Stuck(task.clone(), owed.cloned()));
            }
        }
    }

    pub(super) fn is_expected_to_hang(&self, task: &Task) -> bool {
        first_match(self.expect.hang.as_slice(), &task.stack.join("\n")).is_some()
    }

    /// Whether the guest has come up as the scenario says. `wait-for-device = false` excuses only what a card can cause.
    pub(super) fn check_bring_up(&mut self) {
        let outcome = self.outcome;
        for name in &outcome.modules_not_loaded {
            self.fail(SymptomKind::ModuleNotLoaded(name.clone()));
        }
        for line in &outcome.kernel_log.ignored_parameters {
            if first_match(&self.expect.kernel_log, line).is_none() {
                self.fail(SymptomKind::IgnoredParameter(line.clone()));
            }
        }
        for name in &outcome.unknown_parameters {
            self.note(format_args!(
                "the kernel shows no parameter `{name}`, and has ignored it unless it is a hidden one"
            ));
        }
        for text in &outcome.problems {
            self.note(format_args!("at boot: {text}"));
        }
    }
}
