//! What became of one run that was asked for.

use crate::verdict::{RunReport, Verdict};

/// A row of JUnit or KTAP.
pub struct Row {
    pub title: String,
    /// If it has run.
    pub report: Option<RunReport>,
    /// Why it has not, or why its files are not whole.
    pub error: Option<String>,
}

impl Row {
    pub fn not_run(title: &str, why: &str) -> Row {
        Row { title: title.into(), report: None, error: Some(why.into()) }
    }

    /// `None` is an error.
    pub fn verdict(&self) -> Option<Verdict> {
        match (&self.report, &self.error) {
            (Some(report), None) => Some(report.verdict),
            _ => None,
        }
    }

    /// Why it has not passed.
    pub fn why(&self) -> String {
        let reasons = self.report.iter().flat_map(|report| &report.reasons);
        self.error.iter().chain(reasons).cloned().collect::<Vec<_>>().join("; ")
    }

    pub fn seconds(&self) -> f64 {
        self.report.as_ref().map_or(0.0, |report| report.seconds)
    }
}
