//! `summary.html`: a search's findings, what it has tried, and what it has reached.

use crate::triage::finding::{Listing, Way};
use firmware::transport::Phase;
use qemu::coverage::ModuleTally;
use runner::report::html::{escape, page, row};
use scenario::defect::Family;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub const PAGE: &str = "summary.html";

/// For each family at each phase, how many single mutations have been tried and how many have not.
pub type Progress = BTreeMap<(Family, Phase), (u32, usize)>;

/// The faults of one trigger, with links to those files of its scenario that have these endings.
fn way(way: &Way, links: &[(&str, &str)]) -> String {
    let mut text = format!("<code>{}</code> (trial {})", escape(&way.faults), way.trial);
    if let Some(stem) = way.file.as_ref().and_then(|file| Path::new(file).file_stem()) {
        for (ending, what) in links {
            text +=
                &format!(" <a href=\"./{}{ending}\">{what}</a>", escape(&stem.to_string_lossy()));
        }
    }
    text
}

/// `first`, with the `rest` below it. All are HTML.
fn with_list(first: String, rest: impl Iterator<Item = String>) -> String {
    match String::from_iter(rest.map(|item| format!("<li>{item}</li>"))) {
        items if items.is_empty() => first,
        items => format!("{first}<ul>{items}</ul>"),
    }
}

fn findings_table(findings: &[Listing]) -> String {
    if findings.is_empty() {
        return "<p>None.</p>\n".into();
    }
    let mut rows = row("th", ["Defect and its symptoms", "Known as", "Triggers", "Reproduced"]);
    let mut sorted: Vec<_> = findings.iter().collect();
    sorted.sort_by_key(|finding| finding.known.is_some());
    for finding in sorted {
        let links = [(".toml", "scenario"), (".txt", "text"), ("/report.html", "run")];
        let others = finding.other_triggers.iter().map(|other| way(other, &links[..1]));
        let repeats = match finding.is_suspect() {
            true => "A suspect: not triaged yet".into(),
            false => format!("{} of {}", finding.reproduced, finding.of),
        };
        let cells = [
            with_list(escape(&finding.signature), finding.also.iter().map(|also| escape(also))),
            finding.known.as_deref().map_or("<strong>new</strong>".into(), escape),
            with_list(way(&finding.first, &links), others),
            repeats,
        ];
        rows += &row("td", cells);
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

pub struct Summary<'a> {
    /// The scenario's.
    pub name: &'a str,
    pub account: &'a str,
    /// With the suspects.
    pub findings: &'a [Listing],
    /// The findings of the searches that were in the folder before.
    pub earlier: &'a [Listing],
    pub progress: &'a Progress,
    /// `None` while the search runs.
    pub tallies: Option<&'a [ModuleTally]>,
}

impl Summary<'_> {
    pub fn render(&self) -> String {
        let mut body = format!(
            "<h1>Search of {}</h1>\n<p>{}</p>\n<h2>Findings</h2>\n{}<h2>Trials</h2>\n{}",
            escape(self.name),
            escape(self.account),
            findings_table(self.findings),
            progress_table(self.progress),
        );
        if let Some(tallies) = self.tallies {
            body += &format!("<h2>Coverage</h2>\n{}", coverage_list(tallies));
        }
        if !self.earlier.is_empty() {
            body +=
                &format!("<h2>Findings of earlier searches</h2>\n{}", findings_table(self.earlier));
        }
        page(&body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_text_stays_text() {
        let nasty = || "\"><img src=x onerror=1>".to_owned();
        let way = Way { faults: nasty(), trial: 1, file: Some(nasty()) };
        let findings = &[Listing {
            signature: nasty(),
            also: vec![nasty()],
            first: way.clone(),
            known: Some(nasty()),
            other_triggers: vec![way],
            ..Listing::default()
        }];
        let (name, progress) = (&nasty(), &Progress::new());
        let summary =
            Summary { name, account: name, findings, earlier: findings, progress, tallies: None };
        let page = summary.render();
        assert!(page.contains("&lt;img") && !page.contains("<img"), "{page}");
    }
}
