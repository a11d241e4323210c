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

    /// How many of the patterns have had their line.
    pub fn matched(&self) -> usize {
        self.matched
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
