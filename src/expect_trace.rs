//! `expect.trace`: patterns that the lines of events must match, one after another.

use regex::Regex;
use sim::trace::{Event, Observer};

/// Matches events as they happen, so it also sees those that `trace.jsonl` has no room for.
pub struct TraceMatcher {
    patterns: Vec<Regex>,
    /// How many of them have had their line.
    matched: usize,
    line: String,
}

impl TraceMatcher {
    pub fn new(patterns: &[Regex]) -> TraceMatcher {
        TraceMatcher { patterns: patterns.to_vec(), matched: 0, line: String::new() }
    }

    /// Names the first pattern that no event has matched.
    pub fn failure(&self) -> Option<String> {
        let missing = self.patterns.get(self.matched)?;
        let mut failure = format!("`expect.trace`: no line matches `{missing}`");
        if let Some(before) = self.patterns[..self.matched].last() {
            failure += &format!(" after the one for `{before}`");
        }
        Some(failure)
    }
}

impl Observer for TraceMatcher {
    fn observe(&mut self, event: &Event) {
        let Some(pattern) = self.patterns.get(self.matched) else { return };
        self.line.clear();
        event.write_json(&mut self.line);
        if pattern.is_match(&self.line) {
            self.matched += 1;
        }
    }
}
