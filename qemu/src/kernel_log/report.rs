//! One report of the kernel's: which lines belong to it, and what it says.

use super::line::Line;
use super::openings::{Opening, OpeningKind, taint};
use super::shapes::{self, STACK_START, is_of_a_report, is_of_a_stack};

const MAX_LINES: usize = 400;
/// A report is printed in one go, so a line that comes so many seconds later is not part of it.
const MAX_PAUSE: f64 = 2.0;
/// Of the lines between a report's start and its heading.
const MAX_MESSAGE_LINES: usize = 8;

/// The heading of a stack that has none.
const STRAY_STACK: &str = "a stack trace that belongs to no known report";

/// What a report tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A task has died of it. What the kernel does after that proves nothing.
    Oops,
    /// A sanitizer has seen an access that would not always oops.
    BadAccess,
    /// The hung task detector has seen a task that has not run for long.
    HungTask,
    /// kmemleak has found an object to which nothing points.
    Leak,
    /// A `WARN()`, or any other.
    Warning,
}

/// How far a report has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// A reason has been given, and `cut here` may follow.
    Prefaced,
    /// Between `cut here` and the heading.
    Cut,
    /// Right behind the heading of a `WARN()` with no message so far: old kernels print that next.
    Warned,
    /// Before the line that numbers an oops.
    Trapped,
    UntilEndTrace,
    UntilRow,
    UntilStack,
    InStack,
    /// Behind a stack of a report that may have more.
    BetweenStacks,
    Ended,
}

/// A fault that the kernel has reported of itself.
#[derive(Clone, Debug)]
pub struct KernelReport {
    /// The lines that say what happened, with the message first.
    summary: Vec<String>,
    lines: Vec<String>,
    /// How many of those there were before a second task's stack, if it has one.
    first_task_lines: Option<usize>,
    role: OpeningKind,
    stage: Stage,
    last_seconds: Option<f64>,
    is_in_module_list: bool,
    /// The taint that it accounts for.
    pub(super) taints: u64,
    /// How often its guest had started again before it.
    pub reboots: u32,
    /// The kernel did not survive it.
    pub is_fatal: bool,
}

impl KernelReport {
    pub(super) fn begin(line: Line, opening: Opening) -> KernelReport {
        let stage = match opening.role {
            OpeningKind::Preface => Stage::Prefaced,
            OpeningKind::Cut => Stage::Cut,
            OpeningKind::Trap => Stage::Trapped,
            OpeningKind::Death => Stage::UntilEndTrace,
            OpeningKind::Sanitizer => Stage::UntilRow,
            OpeningKind::Single => Stage::Ended,
            // With no `cut here`, a warning is lockdep's, which has no `end trace` either.
            OpeningKind::Warning
            | OpeningKind::Heading
            | OpeningKind::Stall
            | OpeningKind::HungTask => Stage::UntilStack,
            OpeningKind::Unknown
            | OpeningKind::Harmless
            | OpeningKind::Panic
            | OpeningKind::Consequence => Stage::UntilStack,
        };
        let mut report = KernelReport {
            summary: Vec::new(),
            lines: Vec::new(),
            first_task_lines: None,
            role: opening.role,
            stage,
            last_seconds: line.seconds,
            is_in_module_list: false,
            taints: opening.taints,
            reboots: 0,
            is_fatal: matches!(opening.role, OpeningKind::Panic | OpeningKind::Consequence),
        };
        if opening.role != OpeningKind::Cut {
            report.add_to_summary(line.message);
        }
        report
    }

    /// For the `line` that starts a stack outside any report. `before` has the last ordinary line, and those behind it.
    pub(super) fn of_stray_stack(line: Line, before: &[String]) -> KernelReport {
        let opening = Opening { role: OpeningKind::Heading, taints: 0 };
        let mut report = KernelReport::begin(Line { message: STRAY_STACK, ..line }, opening);
        for message in before.iter().map(String::as_str).chain([line.message]) {
            report.take_plain(message);
        }
        report
    }

    /// Takes the next line of its caller, unless the report has ended or the line begins another.
    pub(super) fn take(&mut self, line: Line, opening: Option<Opening>) -> bool {
        let pause = line.seconds.zip(self.last_seconds).map(|(now, last)| now - last);
        let is_late = pause.is_some_and(|pause| pause > MAX_PAUSE);
        let is_taken = !is_late
            && match opening {
                Some(opening) => self.take_opening(line.message, opening),
                None => self.take_plain(line.message),
            };
        if is_taken {
            self.last_seconds = line.seconds;
        } else {
            self.stage = Stage::Ended;
        }
        is_taken
    }

    /// Some lines that could begin a report are also the second step of one.
    fn take_opening(&mut self, message: &str, opening: Opening) -> bool {
        match (self.stage, opening.role) {
            (Stage::Prefaced, OpeningKind::Cut) => self.stage = Stage::Cut,
            (Stage::Cut, OpeningKind::Warning) => {
                let has_message = !self.summary.is_empty() || message.starts_with("UBSAN");
                self.stage = if has_message { Stage::UntilEndTrace } else { Stage::Warned };
                self.add_to_summary(message);
            }
            (Stage::Cut | Stage::Trapped, OpeningKind::Trap) => {
                self.stage = Stage::Trapped;
                self.add_to_summary(message);
            }
            (Stage::Trapped, OpeningKind::Death) => {
                self.stage = Stage::UntilEndTrace;
                self.lines.push(message.into());
            }
            // The message of a `WARN()`.
            (
                Stage::Cut,
                OpeningKind::Preface
                | OpeningKind::Single
                | OpeningKind::Heading
                | OpeningKind::Unknown,
            ) if self.summary.is_empty() => self.add_to_summary(message),
            (Stage::Warned, OpeningKind::Preface | OpeningKind::Single) => {
                return self.take_plain(message);
            }
            _ => return false,
        }
        self.taints |= opening.taints;
        true
    }

    fn take_plain(&mut self, message: &str) -> bool {
        let is_early = self.lines.len() < MAX_MESSAGE_LINES;
        match self.stage {
            Stage::Ended => return false,
            Stage::InStack if is_of_a_stack(message) => {}
            Stage::InStack | Stage::BetweenStacks => return self.take_behind_stack(message),
            Stage::UntilStack if self.role == OpeningKind::Unknown && !is_of_a_report(message) => {
                return false;
            }
            Stage::Prefaced if !is_early && !is_of_a_report(message) => return false,
            Stage::Cut if is_early && self.summary.is_empty() => {
                self.add_to_summary(message);
                return true;
            }
            Stage::Warned => {
                self.stage = Stage::UntilEndTrace;
                if !message.starts_with("Modules linked in:") && !message.starts_with("CPU: ") {
                    self.summary.insert(0, message.trim().into());
                    self.lines.insert(0, message.into());
                    return true;
                }
            }
            Stage::UntilStack | Stage::Prefaced if message.starts_with(STACK_START) => {
                self.stage = Stage::InStack
            }
            Stage::UntilRow if message.starts_with("=====") => self.stage = Stage::Ended,
            _ if message.starts_with("---[ end") => self.stage = Stage::Ended,
            _ => {}
        }
        self.is_in_module_list = self.is_module_list(message);
        if !self.is_in_module_list && self.lines.len() < MAX_LINES {
            self.lines.push(message.into());
        }
        true
    }

    fn take_behind_stack(&mut self, message: &str) -> bool {
        let may_have_more = matches!(
            self.role,
            OpeningKind::Stall
                | OpeningKind::HungTask
                | OpeningKind::Harmless
                | OpeningKind::Panic
                | OpeningKind::Consequence
        );
        if !may_have_more || !is_of_a_report(message) || message.starts_with(STACK_START) {
            return false;
        }
        self.first_task_lines.get_or_insert(self.lines.len());
        let has_another = shapes::is_before_another_stack(message);
        self.stage = if has_another { Stage::UntilStack } else { Stage::BetweenStacks };
        if self.lines.len() < MAX_LINES {
            self.lines.push(message.into());
        }
        true
    }

    /// A long list goes on in indented lines, which unlike frames have no offsets.
    fn is_module_list(&self, message: &str) -> bool {
        let is_name = |word: &str| {
            let name = word.split('(').next().unwrap_or_default();
            name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let names = message.split("[last unloaded:").next().unwrap_or_default();
        message.starts_with("Modules linked in:")
            || self.is_in_module_list
                && message.starts_with(' ')
                && names.split_whitespace().all(is_name)
    }

    fn add_to_summary(&mut self, message: &str) {
        self.summary.push(message.trim().into());
        self.lines.push(message.into());
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stage == Stage::Ended
    }

    /// Its message, and behind it the line that says where.
    pub fn summary(&self) -> String {
        match &self.summary[..] {
            [] => "a report that ends at its `cut here`".into(),
            [only] => only.clone(),
            [message, place @ ..] => format!("{message} ({})", place.join("; ")),
        }
    }

    /// The last line of its summary, which says where.
    pub fn heading(&self) -> &str {
        self.summary.last().map_or("", String::as_str)
    }

    /// Its lines from its message on. The list of modules is left out: it has every driver's name.
    pub fn text(&self) -> String {
        self.lines.iter().flat_map(|line| [line, "\n"]).collect()
    }

    /// The same, without the lines that others may have printed in between.
    pub fn own_text(&self) -> String {
        let is_own = |line: &&String| {
            self.summary.iter().any(|part| part == line.trim())
                || is_of_a_report(line)
                || super::opening(line).is_some()
        };
        self.lines.iter().filter(is_own).flat_map(|line| [line, "\n"]).collect()
    }

    pub(crate) fn lines_mut(&mut self) -> &mut [String] {
        &mut self.lines
    }

    pub fn class(&self) -> Class {
        if self.taints & taint::OOPS != 0 {
            Class::Oops
        } else if self.role == OpeningKind::Sanitizer {
            Class::BadAccess
        } else if self.role == OpeningKind::HungTask {
            Class::HungTask
        } else if self
            .heading()
            .trim_start_matches("kmemleak: ")
            .starts_with("unreferenced object ")
        {
            Class::Leak
        } else {
            Class::Warning
        }
    }

    /// The name of the task that it is about.
    pub fn task(&self) -> Option<&str> {
        if let Some(rest) = self.heading().strip_prefix("INFO: task ") {
            return Some(rest.rsplit_once(':')?.0);
        }
        let (_, rest) = self.lines.iter().find_map(|line| line.split_once(" Comm: "))?;
        rest.split(' ').next()
    }

    /// The lines of its first task's stacks that the unwinder is sure of.
    pub fn frames(&self) -> Vec<String> {
        let is_frame = |line: &&String| line.contains("+0x") && !line.contains("? ");
        let lines = &self.lines[..self.first_task_lines.unwrap_or(self.lines.len())];
        lines.iter().filter(is_frame).map(|line| line.trim().to_owned()).collect()
    }
}
