//! The account of a run on the terminal.

use crate::verdict::{NodeReport, RunReport, Verdict};
use qemu::session::Task;
use std::io::IsTerminal;

/// How much of a node's output is shown, at its start and at its end.
const FIRST_LINES: usize = 3;
const LAST_LINES: usize = 5;
const LINE_WIDTH: usize = 110;
const STACK_FRAMES: usize = 16;
/// Enough to tell what an ordinary sleep is for.
const SLEEP_FRAMES: usize = 3;
const SHOWN_TASKS: usize = 12;
const SHOWN_NODES: usize = 8;

/// Text with whatever a terminal would obey written out, but for line breaks and tabs.
pub fn printable(text: &str) -> String {
    let obeyed = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|c| if obeyed(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The same, on one line.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

pub fn label(verdict: Verdict) -> String {
    let (word, colour) = match verdict {
        Verdict::Pass => ("PASS", 32),
        Verdict::Fail => ("FAIL", 31),
        Verdict::Skip => ("SKIP", 33),
    };
    let coloured = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if coloured { format!("\x1b[1;{colour}m{word}\x1b[0m") } else { word.into() }
}

fn excerpt(output: &str) -> Vec<String> {
    let mut lines: Vec<_> = output
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| format!("{line:.LINE_WIDTH$}"))
        .collect();
    if let Some(skipped) =
        lines.len().checked_sub(FIRST_LINES + LAST_LINES).filter(|&skipped| skipped > 1)
    {
        lines.splice(FIRST_LINES..FIRST_LINES + skipped, [format!("... {skipped} more lines")]);
    }
    lines
}

fn stack(task: &Task, frames: usize) -> impl Iterator<Item = String> {
    task.stack.iter().take(frames).map(|frame| format!("      {frame}"))
}

/// All of the account but its first line. `brief` leaves out what only explains a pass.
pub fn details(report: &RunReport, brief: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if !brief || report.verdict == Verdict::Fail {
        lines.extend(report.description.lines().map(String::from));
        for fault in &report.faults {
            let [action, point, node] =
                ["do", "on", "node"].map(|key| fault[key].as_str().unwrap_or_default());
            lines.push(format!(
                "fault {}: {action} on {point} at {node}: fired {} of {} seen",
                fault["fault"], fault["fired"], fault["seen"]
            ));
        }
        let has_story =
            |node: &&NodeReport| !node.exit.is_null() || node.kernel.is_some() || node.overdue;
        for node in report.nodes.iter().filter(has_story).take(SHOWN_NODES) {
            let kernel =
                node.kernel.as_ref().map(|kernel| format!(" (Linux {kernel})")).unwrap_or_default();
            let end = match (node.exit.as_i64(), node.exit.as_str()) {
                (Some(status), _) => format!("exited with {status}"),
                (_, Some(_)) => "was killed".into(),
                _ => "did not end".into(),
            };
            lines.push(format!("{}{kernel} {end}", node.name));
            lines.extend(excerpt(&node.output).into_iter().map(|line| format!("  | {line}")));
            if let Some(first) = node.reports.first() {
                let is_frame = |line: &&String| line.contains("+0x") && !line.contains("? ");
                let frames = first.iter().filter(is_frame).take(STACK_FRAMES);
                let frames: Vec<_> =
                    frames.map(|frame| format!("      {}", frame.trim())).collect();
                if !frames.is_empty() {
                    lines.push("  the kernel's first report has this stack:".into());
                    lines.extend(frames);
                }
            }
            let is_stuck = |task: &Task| node.stuck.iter().any(|stuck| stuck.thread == task.thread);
            for task in &node.stuck {
                let state = match task.state {
                    'R' => "runs without end, and cannot be killed",
                    _ if task.has_gone_on => "is stuck for longer than `settle`, and then goes on",
                    _ => "is stuck, and cannot be killed",
                };
                let (name, thread) = (&task.name, task.thread);
                lines.push(format!("  task {name} ({thread}) {state}:"));
                lines.extend(stack(task, STACK_FRAMES));
            }
            lines.extend(node.waits_for.iter().map(|what| format!("  it waits for {what}")));
            for task in node.doing.iter().filter(|task| !is_stuck(task)).take(SHOWN_TASKS) {
                let state = match task.state {
                    'R' => "is running",
                    'D' => "sleeps, and cannot be interrupted",
                    'T' | 't' => "is stopped",
                    _ => "sleeps",
                };
                lines.push(format!("  task {:.LINE_WIDTH$} ({}) {state}", task.name, task.thread));
                lines.extend(stack(
                    task,
                    if task.state == 'S' { SLEEP_FRAMES } else { STACK_FRAMES },
                ));
            }
            if !node.stuck.is_empty() || !node.doing.is_empty() || node.exit.is_null() {
                let owed = node.owed.iter().take(STACK_FRAMES);
                lines.extend(owed.map(|owed| format!("  the card: {owed}")));
                for card in
                    report.nodes.iter().filter(|card| card.guest.as_ref() == Some(&node.name))
                {
                    let owed = card.owed.iter().take(STACK_FRAMES);
                    lines.extend(owed.map(|owed| format!("  the card {}: {owed}", card.name)));
                }
            }
        }
    }
    if !brief {
        lines.extend(super::coverage::lines(&report.tallies));
    }
    lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    let why = if report.verdict == Verdict::Skip { "skipped" } else { "failed" };
    lines.extend(report.reasons.iter().flat_map(|reason| {
        format!("{why}: {reason}").lines().map(String::from).collect::<Vec<_>>()
    }));
    if report.verdict == Verdict::Fail || !brief && report.verdict == Verdict::Pass {
        lines.push(format!("files: {}", report.folder.display()));
    }
    // A single run of built-in peers is repeated by the command that was just typed.
    if let Some(command) = &report.command
        && report.verdict == Verdict::Fail
        && (report.digest.is_some() || report.repeat.is_some())
    {
        lines.push(format!("to repeat it: {command}"));
    }
    lines.iter().map(|line| one_line(line)).collect()
}

pub fn account(report: &RunReport, title: &str, brief: bool) -> String {
    let mut head =
        format!("{} {} ({:.1} s)", label(report.verdict), one_line(title), report.seconds);
    head.extend(report.defect.map(|state| format!(": {}", state.words())));
    details(report, brief).iter().fold(head, |text, line| text + "\n  " + line)
}
