//! The table of the runs whose scenarios name a `rule`: what is wrong, and which rule says so.

use super::plan::Batch;
use runner::report::row::Row;
use runner::report::tables::align;
use runner::report::text::one_line;
use runner::verdict::Verdict;

/// Of the reason, in characters. The account above has all of it.
const WIDTH: usize = 100;

/// It has no lines if no scenario has a rule.
pub fn table(plan: &Batch, rows: &[Row]) -> Vec<String> {
    let mut cells =
        vec![["SCENARIO", "VERDICT", "WHAT IS WRONG", "RULE"].map(String::from).to_vec()];
    for (job, row) in plan.jobs.iter().zip(rows) {
        let Ok(scenario) = &plan.entries[job.entry].scenario else { continue };
        if scenario.rule.is_empty() {
            continue;
        }
        let mut line = vec![one_line(&row.title)];
        match row.verdict() {
            Some(Verdict::Pass) => line.push("pass".into()),
            Some(Verdict::Fail) => line.extend([
                "FAIL".into(),
                format!("{:.WIDTH$}", one_line(&row.why())),
                one_line(&scenario.rule),
            ]),
            Some(Verdict::Skip) | None => line.push("not run".into()),
        }
        cells.push(line);
    }
    if cells.len() == 1 { Vec::new() } else { align(&cells).lines().map(String::from).collect() }
}
