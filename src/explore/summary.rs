//! `summary.html`: a search's findings, what it has tried, and what it has reached.

use super::census::Phase;
use super::finding::Finding;
use super::mishaps::Family;
use qemu::coverage::ModuleTally;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub const PAGE: &str = "summary.html";
const TEMPLATE: &str = include_str!("summary.html");

/// For each family at each phase, how many single mishaps have been tried and how many have not.
pub type Progress = BTreeMap<(Family, Phase), (u32, usize)>;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// `cells` are HTML.
fn row(tag: &str, cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let cells: String =
        cells.into_iter().map(|cell| format!("<{tag}>{}</{tag}>", cell.as_ref())).collect();
    format!("<tr>{cells}</tr>\n")
}

fn findings_table(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "<p>None.</p>\n".into();
    }
    let mut rows = row("th", ["Defect", "Known as", "With", "Reproduced", "Files"]);
    let mut sorted: Vec<_> = findings.iter().collect();
    sorted.sort_by_key(|finding| finding.known.is_some());
    for finding in sorted {
        let name =
            escape(&Path::new(&finding.file).file_stem().unwrap_or_default().to_string_lossy());
        let links = [(".toml", "scenario"), (".txt", "text"), ("/report.html", "run")];
        let links = links.map(|(ending, what)| format!("<a href=\"./{name}{ending}\">{what}</a>"));
        rows += &row(
            "td",
            [
                escape(&finding.defect.signature),
                finding.known.as_deref().map_or("<strong>new</strong>".into(), escape),
                format!("<code>{}</code>", escape(&finding.faults)),
                format!("{} of {}", finding.reproduced, finding.of),
                links.join(" "),
            ],
        );
    }
    format!("<table>\n{rows}</table>\n")
}

fn progress_table(progress: &Progress) -> String {
    let mut rows =
        row("th", ["Tried singly, of all"].into_iter().chain(Phase::ALL.map(Phase::name)));
    for family in progress.keys().map(|(family, _)| *family).collect::<BTreeSet<_>>() {
        let cell = |phase| match progress.get(&(family, phase)) {
            Some(&(tried, left)) => format!("{tried} of {}", tried as usize + left),
            None => String::new(),
        };
        rows += &row("td", [escape(family.name())].into_iter().chain(Phase::ALL.map(cell)));
    }
    format!("<table>\n{rows}</table>\n")
}

fn coverage_list(tallies: &[ModuleTally]) -> String {
    if tallies.is_empty() {
        return "<p>No code was watched.</p>\n".into();
    }
    let module = |tally: &ModuleTally| {
        let [reached, never] = [true, false].map(|reached| tally.names(reached));
        format!(
            "<details><summary>{}: {} of {} functions</summary>\n\
             <p>Never reached: <code>{}</code></p>\n<p>Reached: <code>{}</code></p></details>\n",
            escape(&tally.module),
            reached.len(),
            tally.functions.len(),
            escape(&never.join(" ")),
            escape(&reached.join(" "))
        )
    };
    tallies.iter().map(module).collect()
}

pub fn render(
    name: &str,
    account: &str,
    findings: &[Finding],
    progress: &Progress,
    tallies: &[ModuleTally],
) -> String {
    let body = format!(
        "<h1>Search of {}</h1>\n<p>{}</p>\n<h2>Findings</h2>\n{}<h2>Trials</h2>\n{}<h2>Coverage</h2>\n{}",
        escape(name),
        escape(account),
        findings_table(findings),
        progress_table(progress),
        coverage_list(tallies)
    );
    TEMPLATE.replacen("{body}", &body, 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::finding::Defect;

    #[test]
    fn a_guests_text_stays_text() {
        let nasty = || "\"><img src=x onerror=1>".to_owned();
        let defect = Defect { signature: nasty(), ..Defect::default() };
        let finding = Finding {
            trial: 1,
            defect,
            faults: nasty(),
            reproduced: 1,
            of: 1,
            file: nasty(),
            known: Some(nasty()),
        };
        let page = render(&nasty(), &nasty(), &[finding], &Progress::new(), &[]);
        assert!(page.contains("&lt;img") && !page.contains("<img"), "{page}");
    }
}
