//! Writes scenarios as TOML. Defaults are left out, and paths are absolute.

use crate::{DEFAULT_RECORD_LIMIT, Expectations, Scenario, Source, keys};

pub use crate::keys::fault::write as fault;

/// All of the scenario.
pub fn whole(scenario: &Scenario) -> String {
    keys::write(scenario)
}

/// The scenario as it runs, but recorded, and expecting nothing: only what fails any run fails it.
pub fn document(scenario: &Scenario) -> String {
    let mut scenario = scenario.clone();
    scenario.record = Some(DEFAULT_RECORD_LIMIT);
    scenario.expectations.fill(Expectations::default());
    scenario.expected_trace.clear();
    whole(&scenario)
}

/// The same, but the reports, hangs and violations that it expects are still excused.
pub fn finding(scenario: &Scenario) -> String {
    let mut scenario = scenario.clone();
    scenario.record = Some(DEFAULT_RECORD_LIMIT);
    scenario.expected_trace.clear();
    for expect in &mut scenario.expectations {
        let Expectations { kernel_log, known_reports, hang, violations, .. } =
            std::mem::take(expect);
        // The finding's faults may keep such a report from coming, and that must not fail it.
        let known_reports = [kernel_log, known_reports].concat();
        *expect = Expectations { known_reports, hang, violations, ..Expectations::default() };
    }
    whole(&scenario)
}

/// Whether `earlier` is the same scenario as `document`, which any release may have written.
pub fn is_same_document(earlier: &str, document: &str) -> bool {
    let source = Source::new("", "", "".as_ref(), earlier.as_bytes());
    earlier == document
        || source
            .and_then(|source| source.parse())
            .is_ok_and(|read| self::document(&read) == document)
}
