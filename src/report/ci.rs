//! Results in the formats that CI systems read: JUnit XML and KTAP.

use super::text::{details, one_line, printable};
use crate::verdict::{Report, Verdict};

/// Of a node's output, from its end.
const MAX_OUTPUT: usize = 64 << 10;

/// For content and attributes alike. XML cannot hold most control characters at all.
pub fn escape(text: &str) -> String {
    let entity = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", c as u32),
        '\u{fffe}' | '\u{ffff}' => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    printable(text).chars().map(entity).collect()
}

pub fn junit(runs: &[(String, Report)]) -> String {
    let count = |verdict| runs.iter().filter(|run| run.1.verdict == verdict).count();
    let seconds: f64 = runs.iter().map(|run| run.1.seconds).sum();
    let totals = format!(
        r#"name="rnicsim" tests="{}" failures="{}" errors="0" skipped="{}" time="{seconds:.3}""#,
        runs.len(),
        count(Verdict::Fail),
        count(Verdict::Skip)
    );
    let mut xml =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite {totals}>\n");
    for (title, report) in runs {
        xml += &format!(
            "<testcase classname=\"rnicsim\" name=\"{}\" time=\"{:.3}\">\n",
            escape(title),
            report.seconds
        );
        let message = escape(&report.reasons.join("; "));
        match report.verdict {
            Verdict::Pass => {}
            Verdict::Fail => {
                xml += &format!(
                    "<failure message=\"{message}\">{}</failure>\n",
                    escape(&details(report, false).join("\n"))
                )
            }
            Verdict::Skip => xml += &format!("<skipped message=\"{message}\"/>\n"),
        }
        let printed = report.nodes.iter().filter(|node| !node.output.is_empty());
        let tail = |output: &str| {
            output[output.floor_char_boundary(output.len().saturating_sub(MAX_OUTPUT))..].to_owned()
        };
        let output: String =
            printed.map(|node| format!("== {}\n{}", node.name, tail(&node.output))).collect();
        xml += &format!("<system-out>{}</system-out>\n</testcase>\n", escape(&output));
    }
    xml + "</testsuite>\n</testsuites>\n"
}

pub fn ktap_plan(count: usize) -> String {
    format!("KTAP version 1\n1..{count}")
}

/// `number` counts from 1.
pub fn ktap(number: usize, title: &str, report: &Report) -> String {
    let comments: String = details(report, true).iter().map(|line| format!("# {line}\n")).collect();
    // A `#` in a description would start a directive.
    let title = one_line(title).replace('#', "\\u{23}");
    match report.verdict {
        Verdict::Pass => format!("{comments}ok {number} {title}"),
        Verdict::Fail => format!("{comments}not ok {number} {title}"),
        Verdict::Skip => {
            format!("ok {number} {title} # SKIP {}", one_line(&report.reasons.join("; ")))
        }
    }
}
