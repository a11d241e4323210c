//! A guest's kernel log, and the reports in it that the kernel has made of its own faults.

mod line;
mod openings;
mod report;
mod shapes;

pub use line::Line;
pub use report::{Class, KernelReport};

use openings::{OpeningKind, opening, taint};
use regex::Regex;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The most that is kept of a guest's output, and of its kernel log.
pub const MAX_TEXT: u64 = 32 << 20;
/// Of the reports that are kept, and of the ignored parameters.
pub const MAX_REPORTS: usize = 1000;
/// Of the lines before a stack that belongs to no report.
const MAX_LOOSE_LINES: usize = 32;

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
    pub reports: Vec<KernelReport>,
    /// How many reports came after the first [`MAX_REPORTS`].
    pub further_reports: usize,
    /// The lines that say that a module's parameter had no effect.
    pub ignored_parameters: Vec<String>,
    /// For each caller, its report that has not ended.
    open: BTreeMap<String, Open>,
    /// The last ordinary line that no report has taken, and those behind it.
    loose: Vec<String>,
    /// How often the guest has started again.
    reboots: u32,
    /// How many objects kmemleak has reported since it last gave their number.
    leaks_named: usize,
}

/// A report that has not ended.
#[derive(Clone, Debug)]
enum Open {
    /// By its place in [`KernelLog::reports`].
    Kept(usize),
    /// It is only followed to its end, so that its stack is not taken for a report.
    Dropped(KernelReport),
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

    /// The lines from here on are those of another boot.
    pub fn note_reboot(&mut self) {
        self.reboots += 1;
        self.open.clear();
        self.loose.clear();
        self.leaks_named = 0;
    }

    fn add_to_reports(&mut self, line: Line) {
        let opening = opening(line.message);
        if let Some(open) = self.open.get_mut(line.caller) {
            let report = match open {
                Open::Kept(index) => &mut self.reports[*index],
                Open::Dropped(report) => report,
            };
            let is_taken = report.take(line, opening);
            if report.has_ended() {
                self.open.remove(line.caller);
            }
            if is_taken {
                return;
            }
        }
        let Some(opening) = opening else { return self.add_loose(line) };
        self.loose.clear();
        // The number says no more than the objects' own reports, and could not be excused with them.
        if let Some(count) = leaks_counted(line.message)
            && count <= std::mem::take(&mut self.leaks_named)
        {
            return;
        }
        let report = KernelReport::begin(line, opening);
        let cause = self.reports.last_mut().filter(|cause| cause.reboots == self.reboots);
        match (opening.role, cause) {
            (OpeningKind::Consequence, Some(cause)) => cause.is_fatal = true,
            (OpeningKind::Harmless, _) => {}
            _ => return self.keep(line.caller, report),
        }
        self.open.insert(line.caller.into(), Open::Dropped(report));
    }

    /// For a line that neither begins a report nor belongs to one.
    fn add_loose(&mut self, line: Line) {
        if line.message.starts_with(shapes::STACK_START) {
            let report = KernelReport::of_stray_stack(line, &std::mem::take(&mut self.loose));
            return self.keep(line.caller, report);
        }
        if !shapes::is_of_a_report(line.message) {
            self.loose.clear();
        }
        if self.loose.len() < MAX_LOOSE_LINES {
            self.loose.push(line.message.into());
        }
    }

    fn keep(&mut self, caller: &str, mut report: KernelReport) {
        report.reboots = self.reboots;
        let open = if self.reports.len() < MAX_REPORTS {
            self.leaks_named += usize::from(report.class() == Class::Leak);
            self.reports.push(report);
            Open::Kept(self.reports.len() - 1)
        } else {
            self.further_reports += 1;
            Open::Dropped(report)
        };
        self.open.insert(caller.into(), open);
    }

    /// Takes out the panic with which the kernel has answered an NMI, and the text from `start` on.
    pub fn take_answer_to_nmi(&mut self, start: usize) -> Option<KernelReport> {
        self.open.clear();
        self.text.truncate(start);
        let is_answer = |report: &KernelReport| report.heading().contains("NMI: Not continuing");
        let first = self.reports.iter().position(is_answer)?;
        self.reports.drain(first..).next()
    }

    /// The text without what `printk` has put before each line.
    pub fn messages(&self) -> String {
        self.text.lines().flat_map(|line| [Line::parse(line).message, "\n"]).collect()
    }

    /// The report with which the kernel panicked.
    pub fn fatal_report(&self) -> Option<&KernelReport> {
        self.reports.iter().find(|report| report.is_fatal)
    }

    /// Whether the kernel has run out of memory.
    pub fn tells_of_no_memory(&self) -> bool {
        ["invoked oom-killer", "Out of memory", "deadlocked on memory", "Initramfs unp"]
            .iter()
            .any(|sign| self.text.contains(sign))
    }

    /// The letter and meaning of each flag in `tainted` that tells of a report which the log of that boot lacks.
    pub fn unexplained_taints(&self, reboots: u32, tainted: u64) -> Vec<(char, &'static str)> {
        let reports = self.reports.iter().filter(|report| report.reboots == reboots);
        let explained = reports.fold(0, |flags, report| flags | report.taints);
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
