//! The coverage of a run or a search, on the terminal and in files.

use super::folder::{FUNCTIONS, LINES};
use error::Result;
use qemu::coverage::{ModuleTally, lcov};
use serde_json::{Map, json};
use std::path::Path;

/// For each module that has run at all, how much of it has.
pub fn lines(tallies: &[ModuleTally]) -> Vec<String> {
    let reached = tallies.iter().map(|tally| (tally, tally.names(true).len()));
    let line = |(tally, reached): (&ModuleTally, usize)| {
        format!("coverage: {reached} of {} functions of {}", tally.functions.len(), tally.module)
    };
    reached.filter(|(_, reached)| *reached > 0).map(line).collect()
}

/// Writes no file that would be empty.
pub fn save(tallies: &[ModuleTally], folder: &Path) -> Result<()> {
    if tallies.is_empty() {
        return Ok(());
    }
    let mut modules = Map::new();
    for tally in tallies {
        // Guests with different kernels have modules of one name.
        let mut name = tally.module.clone();
        while modules.contains_key(&name) {
            name.push('\'');
        }
        modules.insert(name, json!({ "reached": tally.names(true), "never": tally.names(false) }));
    }
    super::write(&folder.join(FUNCTIONS), format!("{:#}\n", json!(modules)))?;
    let tracefile = lcov(tallies);
    if tracefile.is_empty() { Ok(()) } else { super::write(&folder.join(LINES), tracefile) }
}
