//! A guest's kernel log, and the reports in it that the kernel has made of its own faults.

mod line;
mod openings;
mod report;

pub use line::Line;
pub use report::Report;

use openings::{Role, opening, taint};
use regex::Regex;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The most that is kept of a guest's output, and of its kernel log.
pub const MAX_TEXT: u64 = 32 << 20;
/// Of the reports that are kept, and of the ignored parameters.
pub const MAX_REPORTS: usize = 1000;

/// A module that was loaded with a parameter that it lacks, and a bad value for one that is built in.
static IGNORED_PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\S+: unknown parameter '.*' ignored|' (invalid|too large) for parameter `")
        .expect("it is well formed")
});

/// A kernel log, read a line at a time. Reports are found past the end of the text that is kept.
#[derive(Clone, Debug, Default)]
pub struct KernelLog {
    /// The first [`MAX_TEXT`] bytes.
    pub text: String,
    /// Whether there was more than that.
    pub is_cut: bool,
    pub reports: Vec<Report>,
    /// How many reports came after the first [`MAX_REPORTS`].
    pub further_reports: usize,
    /// The lines that say that a module's parameter had no effect.
    pub ignored_parameters: Vec<String>,
    /// For each caller, its report that has not ended.
    open: BTreeMap<String, usize>,
    /// How many objects kmemleak has reported since it last gave their number.
    leaks_named: usize,
}

/// The number with which kmemleak ends a scan.
fn leaks_counted(message: &str) -> Option<usize> {
    let (count, _) =
        message.strip_prefix("kmemleak: ")?.split_once(" new suspected memory leak")?;
    count.parse().ok()
}

impl KernelLog {
    pub fn add(&mut self, text: &str) {
        if (self.text.len() as u64) < MAX_TEXT {
            self.text.extend([text, "\n"]);
        } else {
            self.is_cut = true;
        }
        let line = Line::parse(text);
        if IGNORED_PARAMETER.is_match(line.message) && self.ignored_parameters.len() < MAX_REPORTS {
            self.ignored_parameters.push(line.message.into());
        }
        self.add_to_reports(line);
    }

    fn add_to_reports(&mut self, line: Line) {
        let opening = opening(line.message);
        if let Some(&index) = self.open.get(line.caller) {
            let is_taken = self.reports[index].take(line, opening);
            if self.reports[index].has_ended() {
                self.open.remove(line.caller);
            }
            if is_taken {
                return;
            }
        }
        let Some(opening) = opening else { return };
        // The number says no more than the objects' own reports, and could not be excused with them.
        if let Some(count) = leaks_counted(line.message)
            && count <= std::mem::take(&mut self.leaks_named)
        {
            return;
        }
        if self.reports.len() >= MAX_REPORTS {
            self.further_reports += 1;
        } else if opening.role == Role::Consequence
            && let Some(cause) = self.reports.last_mut()
        {
            cause.is_fatal = true;
        } else {
            let report = Report::begin(line, opening);
            self.leaks_named += usize::from(report.is_leak());
            self.open.insert(line.caller.into(), self.reports.len());
            self.reports.push(report);
        }
    }

    /// The text without what `printk` has put before each line.
    pub fn messages(&self) -> String {
        self.text.lines().flat_map(|line| [Line::parse(line).message, "\n"]).collect()
    }

    /// The report with which the kernel panicked.
    pub fn fatal_report(&self) -> Option<&Report> {
        self.reports.iter().find(|report| report.is_fatal)
    }

    /// Whether the kernel has run out of memory.
    pub fn tells_of_no_memory(&self) -> bool {
        ["invoked oom-killer", "Out of memory", "deadlocked on memory", "Initramfs unp"]
            .iter()
            .any(|sign| self.text.contains(sign))
    }

    /// The letter and meaning of each flag in `tainted` that tells of a report which the log lacks.
    pub fn unexplained_taints(&self, tainted: u64) -> Vec<(char, &'static str)> {
        let explained = self.reports.iter().fold(0, |flags, report| flags | report.taints);
        let unexplained = taint::ALL.into_iter().filter(|flag| tainted & !explained & flag.0 != 0);
        unexplained.map(|(_, letter, meaning)| (letter, meaning)).collect()
    }
}

impl<'a> FromIterator<&'a str> for KernelLog {
    fn from_iter<T: IntoIterator<Item = &'a str>>(lines: T) -> KernelLog {
        let mut log = KernelLog::default();
        for line in lines {
            log.add(line);
        }
        log
    }
}
