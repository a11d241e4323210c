//! The part of a node's output or kernel log that is shown beside a failed expectation.

use serde::Serialize;

const LINES: usize = 40;
/// The characters that are kept of a line.
const LINE_LENGTH: usize = 500;

/// An entry of `excerpts` in `result.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Excerpt {
    /// Those of the run's reasons that it is about.
    pub reasons: Vec<String>,
    pub file: String,
    /// The number in that file of the first of `lines`, from 1.
    pub first_line: usize,
    pub lines: Vec<String>,
    /// The place in `lines` of the one to look at.
    pub at: usize,
}

impl Excerpt {
    /// The lines of `text` around the one with this index, or else its last.
    pub fn new(reason: String, file: String, text: &str, around: Option<usize>) -> Excerpt {
        let count = text.lines().count();
        let at = around.unwrap_or(count).min(count.saturating_sub(1));
        let first = at.saturating_sub(LINES / 2).min(count.saturating_sub(LINES));
        let shorten = |line: &str| match line.char_indices().nth(LINE_LENGTH) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line.into(),
        };
        let lines = text.lines().skip(first).take(LINES).map(shorten).collect();
        Excerpt { reasons: vec![reason], file, first_line: first + 1, lines, at: at - first }
    }

    /// Adds it to `all`, where one excerpt stands for all reasons that show the same.
    pub fn add_to(mut self, all: &mut Vec<Excerpt>) {
        let place = |each: &Excerpt| (each.file.clone(), each.first_line, each.at);
        match all.iter_mut().find(|other| place(other) == place(&self)) {
            Some(same) => same.reasons.append(&mut self.reasons),
            None => all.push(self),
        }
    }
}
