//! Writes scenarios as TOML. Defaults are left out, and paths are absolute.

use crate::{DEFAULT_RECORD_LIMIT, Scenario, keys};

pub use crate::keys::fault::write as fault;

/// All of the scenario.
pub fn whole(scenario: &Scenario) -> String {
    keys::write(scenario)
}

/// The scenario as it runs, but recorded, and asking for no output and no status. What it forbids still fails it, and
/// the reports, hangs and violations that it expects are still excused.
pub fn finding(scenario: &Scenario) -> String {
    let mut scenario = scenario.clone();
    scenario.record = Some(DEFAULT_RECORD_LIMIT);
    scenario.expected_trace.clear();
    scenario.defect = None;
    for expect in &mut scenario.expectations {
        // The finding's faults may keep such a report from coming, and that must not fail it.
        expect.known_reports.splice(..0, std::mem::take(&mut expect.kernel_log));
        expect.output.clear();
        (expect.exit, expect.exit_is_written) = (None, false);
    }
    whole(&scenario)
}
