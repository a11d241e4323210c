//! Expectations that can never fail. They are noted and not refused, and excuse nothing.

use crate::Scenario;
use regex::Regex;

const ADVICE: &str = "look for a stray `|`, or write `+` for `*`";

/// Whether it matches any output or log. Such a text is empty, or ends with a line break.
fn matches_any_text(pattern: &Regex) -> bool {
    pattern.is_match("") && pattern.is_match_at("\n", 1)
}

impl Scenario {
    /// A sentence for each expectation that says nothing about the run.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for pattern in &self.expected_trace {
            if pattern.is_match("") && pattern.is_match("{}") {
                notes.push(format!("`expect.trace`: `{pattern}` matches any line: {ADVICE}"));
            }
        }
        let nodes = &self.topology.spec.nodes;
        for (node, expect) in nodes.iter().zip(&self.expectations) {
            for (key, patterns) in [("output", &expect.output), ("kernel-log", &expect.kernel_log)]
            {
                for pattern in patterns.iter().filter(|pattern| matches_any_text(pattern)) {
                    let name = &node.name;
                    notes.push(format!(
                        "{name}: `expect.{key}`: `{pattern}` matches whatever happens: {ADVICE}"
                    ));
                }
            }
        }
        for guest in &self.topology.guests {
            if guest.run.trim().is_empty() && !self.expectations[guest.node()].no_output.is_empty()
            {
                let name = &guest.name;
                notes.push(format!("{name}: `expect.no-output` can never fail: there is no `run`"));
            }
        }
        notes
    }
}
