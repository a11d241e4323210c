//! Judges a node by its `expect` table: what was to happen and did not, and what was not to and did.

use super::{Node, SymptomKind, Text};
use qemu::kernel_log::KernelReport;
use qemu::session::Exit;
use regex::Regex;

/// What patterns are looked for in.
struct Searched<'a> {
    text: Text,
    /// A match in any of them counts.
    forms: Vec<&'a str>,
    /// Parts of it that say more than it does, and in which a match counts too.
    excerpts: Vec<String>,
    is_cut: bool,
}

impl Searched<'_> {
    /// What matches, and the index of its line if that is known.
    fn find(&self, pattern: &Regex) -> Option<(String, Option<usize>)> {
        for form in &self.forms {
            if let Some(found) = pattern.find(form) {
                let line = form[..found.start()].matches('\n').count();
                return Some((found.as_str().into(), Some(line)));
            }
        }
        self.excerpts.iter().find_map(|text| Some((pattern.find(text)?.as_str().into(), None)))
    }

    fn check(&self, wanted: &[Regex], forbidden: &[Regex], node: &mut Node) {
        let (text, is_cut) = (self.text, self.is_cut);
        for pattern in wanted.iter().filter(|pattern| self.find(pattern).is_none()) {
            node.fail(SymptomKind::Missing { text, pattern: pattern.to_string(), is_cut });
        }
        for regex in forbidden {
            let pattern = regex.to_string();
            if let Some((found, line)) = self.find(regex) {
                node.fail(SymptomKind::Forbidden { text, pattern, found, line });
            } else if is_cut {
                node.fail(SymptomKind::Unchecked { text, pattern });
            }
        }
    }
}

impl Node<'_> {
    pub(super) fn check_expectations(&mut self) {
        let (expect, outcome) = (self.expect, self.outcome);
        self.check_exits();
        self.check_texts();
        let earlier = outcome.crashes.iter().flat_map(|crash| &crash.stuck);
        if let Some(pattern) = &expect.hang
            && !earlier.chain(&outcome.stuck).any(|task| self.is_expected_to_hang(task))
        {
            self.fail(SymptomKind::MissingHang(pattern.to_string()));
        }
        for &rule in &expect.wrong_answers {
            if outcome.wrong_answers.iter().all(|answer| answer.rule != rule) {
                self.fail(SymptomKind::MissingWrongAnswer(rule));
            }
        }
        for &kind in &expect.violations {
            let mut violations = self.run.violations.iter();
            if !violations.any(|violation| (violation.node, violation.kind) == (self.index, kind)) {
                self.fail(SymptomKind::MissingViolation(kind));
            }
        }
    }

    /// The default of 0 is for a script that ends by itself. A status that was written must be seen, in the last boot.
    fn check_exits(&mut self) {
        let Some(wanted) = self.expect.exit else { return };
        let outcome = self.outcome;
        for (crash, reboots) in outcome.crashes.iter().zip(0..outcome.reboots) {
            if let Some(status) = crash.status.filter(|status| *status != wanted) {
                self.fail_boot(
                    reboots,
                    SymptomKind::Exit { exit: Some(Exit::Status(status)), wanted },
                );
            }
        }
        let mut exits =
            Vec::from_iter(outcome.earlier_exits.iter().copied().map(Some).chain([outcome.exit]));
        exits.retain(|exit| match exit {
            Some(Exit::Status(status)) => *status != wanted,
            Some(Exit::Killed) | None => self.expect.exit_is_written,
        });
        exits.dedup();
        exits.into_iter().for_each(|exit| self.fail(SymptomKind::Exit { exit, wanted }));
    }

    fn check_texts(&mut self) {
        let (expect, outcome) = (self.expect, self.outcome);
        if outcome.exit == Some(Exit::Killed) && !expect.no_output.is_empty() {
            self.note("it was killed, so `expect.no-output` covers only the time before");
        }
        let output = String::from_utf8_lossy(&outcome.output);
        let searched = Searched {
            text: Text::Output,
            forms: vec![&output],
            excerpts: Vec::new(),
            is_cut: outcome.is_output_cut,
        };
        searched.check(&expect.output, &expect.no_output, self);
        if expect.kernel_log.is_empty() && expect.no_kernel_log.is_empty() {
            return;
        }
        let log = &outcome.kernel_log;
        // `^WARNING` is to match behind a time stamp.
        let messages = log.messages();
        let searched = Searched {
            text: Text::KernelLog,
            forms: vec![&log.text, &messages],
            // Only the reports have the names of an unloaded module's functions.
            excerpts: log.reports.iter().map(KernelReport::text).collect(),
            is_cut: log.is_cut,
        };
        searched.check(&expect.kernel_log, &expect.no_kernel_log, self);
    }
}
