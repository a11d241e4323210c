//! Which code of the guests' modules has run.

mod code;
mod tally;

pub use code::{Code, CodeOfLines};
pub use tally::{FunctionTally, ModuleTally, lcov};

use serde::{Deserialize, Serialize};
use setup::agent::Section;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

/// The instructions that have run, in one run or in many.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// By their files.
    modules: BTreeMap<PathBuf, Module>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Module {
    name: String,
    /// For each section of code, the offsets that have run.
    reached: BTreeMap<String, BTreeSet<u64>>,
}

/// The addresses that the plugin has written to `log`, but for the first `skipped`.
pub(crate) fn addresses(log: &File, skipped: usize) -> std::io::Result<Vec<u64>> {
    let start = (skipped * size_of::<u64>()) as u64;
    let mut bytes = vec![0; log.metadata()?.len().saturating_sub(start) as usize];
    log.read_exact_at(&mut bytes, start)?;
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect())
}

/// The plugin's log of one guest, which is read a part at a time.
pub(crate) struct CoverageLog {
    file: Arc<File>,
    /// How many of its addresses have been read.
    read: usize,
    /// What those have come to, and nobody has taken.
    pub untaken: Coverage,
}

impl CoverageLog {
    pub fn new(file: Arc<File>) -> CoverageLog {
        CoverageLog { file, read: 0, untaken: Coverage::default() }
    }

    /// Reads what has come since the last time, while the modules in `files` were at `sections`.
    pub fn read_on(
        &mut self,
        sections: &[Section],
        files: &[(String, PathBuf)],
    ) -> std::io::Result<()> {
        let addresses = addresses(&self.file, self.read)?;
        self.read += addresses.len();
        self.untaken.add(&Coverage::of(&addresses, sections, files));
        Ok(())
    }
}

impl Coverage {
    /// Of a guest that has the modules in `files` at `sections`.
    pub(crate) fn of(
        addresses: &[u64],
        sections: &[Section],
        files: &[(String, PathBuf)],
    ) -> Coverage {
        let file_of = |section: &Section| files.iter().find(|file| file.0 == section.module);
        let is_code = |section: &Section| section.name.starts_with(".text");
        let mut coverage = Coverage::default();
        for section in sections.iter().filter(|section| is_code(section)) {
            let Some((name, path)) = file_of(section) else { continue };
            let next =
                sections.iter().map(|next| next.address).filter(|next| *next > section.address);
            let code = section.address..next.min().unwrap_or(u64::MAX);
            let inside = addresses.iter().filter(|address| code.contains(address));
            let module = coverage
                .modules
                .entry(path.clone())
                .or_insert_with(|| Module { name: name.clone(), reached: BTreeMap::new() });
            module
                .reached
                .insert(section.name.clone(), inside.map(|address| address - code.start).collect());
        }
        coverage
    }

    /// Takes in `other`, and returns how many of its instructions are new.
    pub fn add(&mut self, other: &Coverage) -> usize {
        let mut new = 0;
        for (path, theirs) in &other.modules {
            let blank = || Module { name: theirs.name.clone(), reached: BTreeMap::new() };
            let ours = self.modules.entry(path.clone()).or_insert_with(blank);
            for (section, offsets) in &theirs.reached {
                let known = ours.reached.entry(section.clone()).or_default();
                new += offsets.iter().filter(|offset| known.insert(**offset)).count();
            }
        }
        new
    }

    /// Each module's functions and lines, in the order of the modules' names.
    pub fn tally(&self) -> Vec<ModuleTally> {
        let tallies =
            self.modules.iter().filter_map(|(path, module)| ModuleTally::of(path, module));
        let mut tallies: Vec<_> = tallies.collect();
        tallies.sort_by(|a, b| a.module.cmp(&b.module));
        tallies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_is_new_once_wherever_its_module_is_loaded() {
        let files = [("driver".to_owned(), PathBuf::from("driver.ko"))];
        let loaded_at = |start: u64, offsets: &[u64]| {
            let section = |name: &str, address| Section {
                module: "driver".into(),
                name: name.into(),
                address,
            };
            let addresses: Vec<_> = offsets.iter().map(|offset| start + offset).collect();
            Coverage::of(
                &addresses,
                &[section(".text", start), section(".data", start + 0x100)],
                &files,
            )
        };
        let mut all = Coverage::default();
        assert_eq!(all.add(&loaded_at(0x1000, &[0, 5, 0x100])), 2);
        assert_eq!(all.add(&loaded_at(0x7000, &[5, 9])), 1);
        assert_eq!(all.add(&loaded_at(0x3000, &[0, 9])), 0);
    }
}
