//! What `verify` has come to: as `verify.json`, as a page, and as lines to paste under a patch.

use super::compare::Effect;
use super::source::Changes;
use qemu::coverage::{Code, Coverage};
use runner::report::html::{escape, page, row};
use serde::Serialize;
use std::collections::BTreeSet;

/// Of the names in one line.
const MOST_NAMED: usize = 8;

#[derive(Serialize)]
pub struct ScenarioResult {
    pub name: String,
    pub effect: Effect,
    /// What is wrong with the change.
    pub reasons: Vec<String>,
    /// That of its run with the change, below `--out`.
    pub folder: String,
}

#[derive(Serialize)]
pub struct FunctionResult {
    pub file: String,
    pub name: String,
    pub ran: bool,
    pub lines_that_ran: Vec<u32>,
    pub lines_that_never_ran: Vec<u32>,
}

#[derive(Serialize)]
pub struct SearchResult {
    pub trials: usize,
    /// Each one's symptom and scenario.
    pub findings: Vec<(String, String)>,
}

/// The content of `verify.json`.
#[derive(Default, Serialize)]
pub struct Account {
    /// The release. It tells that the folder is one of `verify`.
    pub rnicsim: &'static str,
    pub finished: bool,
    /// The kernels' releases, with the change and without it.
    pub kernels: [String; 2],
    pub cards: BTreeSet<String>,
    pub scenarios: Vec<ScenarioResult>,
    pub left_out: Vec<(String, String)>,
    pub functions: Vec<FunctionResult>,
    /// What is not known of the changed code.
    pub notes: Vec<String>,
    pub search: Option<SearchResult>,
}

fn some_of(names: impl Iterator<Item = String>) -> String {
    let mut names = Vec::from_iter(names);
    if names.len() > MOST_NAMED {
        let more = format!("and {} more", names.len() - MOST_NAMED);
        names.splice(MOST_NAMED.., [more]);
    }
    names.join(", ")
}

impl FunctionResult {
    /// For the terminal.
    pub fn line(&self) -> String {
        let FunctionResult { file, name, lines_that_ran: ran, lines_that_never_ran: never, .. } =
            self;
        match (self.ran, &never[..]) {
            (false, _) => format!("{file}: {name} never ran"),
            (true, []) => format!("{file}: {name} ran, with its {} changed lines", ran.len()),
            (true, never) => format!(
                "{file}: {name} ran, but not its lines {}",
                some_of(never.iter().map(u32::to_string))
            ),
        }
    }
}

impl Account {
    pub fn add_code(&mut self, changes: &Changes, coverage: &Coverage) {
        let has_run = |code: &Code| coverage.within(code).count() > 0;
        for function in &changes.functions {
            let lines = |wanted| {
                function
                    .lines
                    .iter()
                    .filter(|(_, code)| has_run(code) == wanted)
                    .map(|(line, _)| *line)
                    .collect()
            };
            self.functions.push(FunctionResult {
                file: function.file.clone(),
                name: function.name.clone(),
                ran: has_run(&function.code),
                lines_that_ran: lines(true),
                lines_that_never_ran: lines(false),
            });
        }
        if self.functions.iter().any(|function| !function.lines_that_never_ran.is_empty()) {
            self.notes.push("What runs only in the first probe, or as a module is loaded or unloaded, is not seen.".into());
        }
        if !changes.elsewhere.is_empty() {
            self.notes.push(format!(
                "Changes outside functions are not followed: {}.",
                some_of(changes.elsewhere.iter().cloned())
            ));
        }
        if !changes.unknown.is_empty() {
            let modules = some_of(changes.unknown.iter().cloned());
            self.notes.push(format!("The changed lines of {modules} are not known, for want of source or debug information."));
        }
    }

    fn with(&self, effect: Effect) -> impl Iterator<Item = &ScenarioResult> {
        self.scenarios.iter().filter(move |scenario| scenario.effect == effect)
    }

    pub fn is_newly_broken(&self) -> bool {
        self.with(Effect::NewlyBroken).next().is_some()
            || self.search.as_ref().is_some_and(|search| !search.findings.is_empty())
    }

    /// They have no path of this machine's.
    pub fn for_a_patch(&self) -> Vec<String> {
        let [with, without] = &self.kernels;
        let base = if with == without { String::new() } else { format!(" against {without}") };
        let counts =
            Effect::ALL.map(|effect| format!("{} {}", self.with(effect).count(), effect.name()));
        let mut lines = vec![
            format!(
                "Tested with rnicsim {} on Linux {with}{base}, with {}.",
                self.rnicsim,
                some_of(self.cards.iter().cloned())
            ),
            format!(
                "Of {} scenarios, each with and without this change: {}.",
                self.scenarios.len(),
                counts.join(", ")
            ),
        ];
        for (effect, title) in [(Effect::NewlyBroken, "Newly broken"), (Effect::Mended, "Mended")] {
            let names = some_of(self.with(effect).map(|scenario| scenario.name.clone()));
            lines.extend((!names.is_empty()).then(|| format!("{title}: {names}.")));
        }
        if !self.left_out.is_empty() {
            lines.push(format!("{} more could not run on this kernel.", self.left_out.len()));
        }
        if !self.functions.is_empty() {
            let ran: usize =
                self.functions.iter().map(|function| function.lines_that_ran.len()).sum();
            let never = self.functions.iter().flat_map(|function| {
                function.lines_that_never_ran.iter().map(|line| format!("{}:{line}", function.file))
            });
            let (count, never) = (never.clone().count(), some_of(never));
            let rest =
                if count == 0 { String::new() } else { format!(" These never did: {never}.") };
            lines
                .push(format!("Of {} changed lines with code, {ran} have run.{rest}", ran + count));
        }
        if let Some(SearchResult { trials, findings }) = &self.search {
            let found = some_of(findings.iter().map(|(symptom, _)| symptom.clone()));
            lines.push(format!(
                "In {trials} runs with injected faults, what only the change does: {}.",
                if found.is_empty() { "nothing" } else { &found }
            ));
        }
        lines
    }

    pub fn page(&self) -> String {
        let table = |title: &str, rows: String| {
            if rows.is_empty() {
                rows
            } else {
                format!("<h2>{title}</h2>\n<table>\n{rows}</table>\n")
            }
        };
        let scenario = |one: &ScenarioResult| {
            let link = format!(
                "<a href=\"./{}/report.html\">{}</a>",
                escape(&one.folder).replace('%', "%25").replace('#', "%23").replace('?', "%3F"),
                escape(&one.name)
            );
            row(
                "td",
                [
                    one.effect.name().into(),
                    link,
                    Vec::from_iter(one.reasons.iter().map(|why| escape(why))).join("<br>"),
                ],
            )
        };
        let pairs = |all: &[(String, String)]| {
            all.iter().map(|(first, second)| row("td", [escape(first), escape(second)])).collect()
        };
        let code =
            self.functions.iter().map(FunctionResult::line).chain(self.notes.iter().cloned());
        page(
            &[
                format!(
                    "<h1>What the change does</h1>\n<pre>{}</pre>\n",
                    escape(&self.for_a_patch().join("\n"))
                ),
                table(
                    "What the search has found",
                    self.search.as_ref().map(|search| pairs(&search.findings)).unwrap_or_default(),
                ),
                table("Changed code", code.map(|line| row("td", [escape(&line)])).collect()),
                table(
                    "Scenarios",
                    Effect::ALL
                        .into_iter()
                        .flat_map(|effect| self.with(effect))
                        .map(scenario)
                        .collect(),
                ),
                table("Left out", pairs(&self.left_out)),
            ]
            .concat(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_text_stays_text() {
        let nasty = || "\"><img src=x onerror=1>".to_owned();
        let account = Account {
            kernels: [nasty(), nasty()],
            scenarios: vec![ScenarioResult {
                name: nasty(),
                effect: Effect::Mended,
                reasons: vec![nasty()],
                folder: nasty(),
            }],
            left_out: vec![(nasty(), nasty())],
            notes: vec![nasty()],
            search: Some(SearchResult { trials: 1, findings: vec![(nasty(), nasty())] }),
            ..Account::default()
        };
        assert!(account.page().contains("&lt;img") && !account.page().contains("<img"));
        assert!(account.is_newly_broken(), "a finding of the search counts");
    }
}
