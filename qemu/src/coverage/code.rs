//! The code that some lines of a module's source were made into.

use super::{Coverage, Module};
use crate::binary::Binary;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Ranges of offsets, by their module's name and their section.
#[derive(Clone, Debug, Default)]
pub struct Code(BTreeMap<(String, String), Vec<Range<u64>>>);

/// For each file, the code of each of its lines that has any.
pub type CodeOfLines = BTreeMap<PathBuf, BTreeMap<u32, Code>>;

impl Code {
    pub fn add(&mut self, other: &Code) {
        for (place, ranges) in &other.0 {
            self.0.entry(place.clone()).or_default().extend(ranges.iter().cloned());
        }
    }

    /// Of the `module` in the file at `path`. A line has the code that was inlined into it too. It is empty without debug information.
    pub fn of_lines(module: &str, path: &Path) -> CodeOfLines {
        let (bytes, mut lines) = (std::fs::read(path).unwrap_or_default(), CodeOfLines::new());
        let Some(binary) = Binary::parse(&bytes) else { return lines };
        let Some(table) = binary.lines() else { return lines };
        for (name, section) in binary.code_sections() {
            let symbols = binary.symbols().filter(|symbol| section.contains(&symbol.code.start));
            for (code, _) in symbols.flat_map(|symbol| table.stretches(symbol.code)) {
                for place in table.places(code.start) {
                    let own =
                        lines.entry(place.file.into()).or_default().entry(place.line).or_default();
                    let offsets = code.start - section.start..code.end - section.start;
                    own.0.entry((module.into(), name.into())).or_default().push(offsets);
                }
            }
        }
        lines
    }
}

impl Coverage {
    /// Its part that lies in `code`.
    pub fn within(&self, code: &Code) -> Coverage {
        let mut part = Coverage::default();
        for ((name, section), ranges) in &code.0 {
            for (path, module) in self.modules.iter().filter(|(_, module)| module.name == *name) {
                let Some(offsets) = module.reached.get(section) else { continue };
                let blank = || Module { name: name.clone(), reached: BTreeMap::new() };
                let inside = ranges.iter().flat_map(|range| offsets.range(range.clone())).copied();
                part.modules
                    .entry(path.clone())
                    .or_insert_with(blank)
                    .reached
                    .insert(section.clone(), inside.collect());
            }
        }
        part
    }

    /// How many instructions have run.
    pub fn count(&self) -> usize {
        self.modules
            .values()
            .flat_map(|module| module.reached.values())
            .map(|offsets| offsets.len())
            .sum()
    }
}
