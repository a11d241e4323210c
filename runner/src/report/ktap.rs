//! Results as KTAP, which the kernel's own test tools read.

use super::row::Row;
use super::text::{details, one_line};
use crate::judge::DefectState;
use crate::verdict::Verdict;

pub fn plan(count: usize) -> String {
    format!("KTAP version 1\n1..{count}")
}

/// `number` counts from 1.
pub fn result(number: usize, row: &Row) -> String {
    let mut lines = row.report.as_ref().map(|report| details(report, true)).unwrap_or_default();
    if let Some(error) = &row.error {
        lines.extend(format!("error: {error}").lines().map(one_line));
    }
    let comments: String = lines.iter().map(|line| format!("# {line}\n")).collect();
    // A `#` in a description would start a directive.
    let title = one_line(&row.title).replace('#', "\\u{23}");
    match row.verdict() {
        Some(Verdict::Pass) => match row.report.as_ref().and_then(|report| report.defect) {
            Some(state @ DefectState::Shows) => {
                format!("{comments}ok {number} {title} # XFAIL {}", state.words())
            }
            Some(state @ DefectState::Gone) => {
                format!("{comments}ok {number} {title} # {}", state.words())
            }
            None => format!("{comments}ok {number} {title}"),
        },
        Some(Verdict::Skip) => format!("ok {number} {title} # SKIP {}", one_line(&row.why())),
        Some(Verdict::Fail) | None => format!("{comments}not ok {number} {title}"),
    }
}
