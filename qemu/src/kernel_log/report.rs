//! One report of the kernel's: which lines belong to it, and what it says.

use super::line::Line;
use super::openings::{Opening, Role, taint};
use regex::Regex;
use std::sync::LazyLock;

const MAX_LINES: usize = 400;
/// A report is printed in one go, so a line that comes so many seconds later is not part of it.
const MAX_PAUSE: f64 = 2.0;
/// Of the lines between a report's start and its heading.
const MAX_MESSAGE_LINES: usize = 8;

/// What a stack trace is made of: frames, and the registers of an interrupted context.
static STACK_LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\s|\[<|</?[A-Z#]+>|(R[A-Z0-9]{2}|Code|[CDFG]S|[CD]R[0-9]): )")
        .expect("it is well formed")
});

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
    InLastStack,
    Ended,
}

/// A fault that the kernel has reported of itself.
#[derive(Clone, Debug)]
pub struct Report {
    /// The lines that say what happened, with the message first.
    summary: Vec<String>,
    lines: Vec<String>,
    stage: Stage,
    last_seconds: Option<f64>,
    is_in_module_list: bool,
    /// The taint that it accounts for.
    pub(super) taints: u64,
    /// It is the hung task detector's.
    pub is_hung_task: bool,
    /// The kernel did not survive it.
    pub is_fatal: bool,
}

impl Report {
    pub(super) fn begin(line: Line, opening: Opening) -> Report {
        let stage = match opening.role {
            Role::Preface => Stage::Prefaced,
            Role::Cut => Stage::Cut,
            Role::Trap => Stage::Trapped,
            Role::Death => Stage::UntilEndTrace,
            Role::Sanitizer => Stage::UntilRow,
            Role::Single => Stage::Ended,
            // With no `cut here`, a warning is lockdep's, which has no `end trace` either.
            Role::Warning | Role::Heading | Role::HungTask => Stage::UntilStack,
            Role::Panic | Role::Consequence => Stage::UntilStack,
        };
        let mut report = Report {
            summary: Vec::new(),
            lines: Vec::new(),
            stage,
            last_seconds: line.seconds,
            is_in_module_list: false,
            taints: opening.taints,
            is_hung_task: opening.role == Role::HungTask,
            is_fatal: matches!(opening.role, Role::Panic | Role::Consequence),
        };
        if opening.role != Role::Cut {
            report.add_to_summary(line.message);
        }
        report
    }

    /// Takes the next line of its caller, unless the report has ended or the line begins another.
    pub(super) fn take(&mut self, line: Line, opening: Option<Opening>) -> bool {
        let pause = line.seconds.zip(self.last_seconds).map(|(now, last)| now - last);
        let is_late = pause.is_some_and(|pause| pause > MAX_PAUSE);
        let is_taken = !is_late
            && self.lines.len() < MAX_LINES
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
            (Stage::Prefaced, Role::Cut) => self.stage = Stage::Cut,
            (Stage::Cut, Role::Warning) => {
                let has_message = !self.summary.is_empty() || message.starts_with("UBSAN");
                self.stage = if has_message { Stage::UntilEndTrace } else { Stage::Warned };
                self.add_to_summary(message);
            }
            (Stage::Cut | Stage::Trapped, Role::Trap) => {
                self.stage = Stage::Trapped;
                self.add_to_summary(message);
            }
            (Stage::Trapped, Role::Death) => {
                self.stage = Stage::UntilEndTrace;
                self.lines.push(message.into());
            }
            // The message of a `WARN()`.
            (Stage::Cut, Role::Preface | Role::Single | Role::Heading)
                if self.summary.is_empty() =>
            {
                self.add_to_summary(message)
            }
            (Stage::Warned, Role::Preface | Role::Single) => return self.take_plain(message),
            _ => return false,
        }
        self.taints |= opening.taints;
        true
    }

    fn take_plain(&mut self, message: &str) -> bool {
        let is_early = self.lines.len() < MAX_MESSAGE_LINES;
        match self.stage {
            Stage::Ended => return false,
            Stage::InLastStack if !STACK_LINE.is_match(message) => return false,
            Stage::Prefaced if !is_early && !STACK_LINE.is_match(message) => return false,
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
            Stage::UntilStack if message.starts_with("Call Trace:") => {
                self.stage = Stage::InLastStack
            }
            Stage::UntilRow if message.starts_with("=====") => self.stage = Stage::Ended,
            _ if message.starts_with("---[ end") => self.stage = Stage::Ended,
            _ => {}
        }
        self.is_in_module_list = self.is_module_list(message);
        if !self.is_in_module_list {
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

    pub(crate) fn lines_mut(&mut self) -> &mut [String] {
        &mut self.lines
    }

    /// Whether a task has died of it. What the kernel does after that proves nothing.
    pub fn is_oops(&self) -> bool {
        self.taints & taint::OOPS != 0
    }

    /// Whether it is kmemleak's, of one object.
    pub fn is_leak(&self) -> bool {
        self.heading().trim_start_matches("kmemleak: ").starts_with("unreferenced object ")
    }

    /// The functions of its stacks that the unwinder is sure of.
    pub fn frames(&self) -> Vec<String> {
        let is_frame = |line: &&String| line.contains("+0x") && !line.contains("? ");
        self.lines.iter().filter(is_frame).map(|line| line.trim().to_owned()).collect()
    }
}
