//! The code that some lines of a module's source were made into.

use super::{Coverage, Module};
use crate::binary::Binary;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default)]
pub struct Code {
    /// Of offsets, by their module's name and their section.
    ranges: BTreeMap<(String, String), Vec<Range<u64>>>,
    /// Those that it is in after inlining.
    pub functions: BTreeSet<String>,
}

/// For each file, the code of each of its lines that has any.
pub type CodeOfLines = BTreeMap<PathBuf, BTreeMap<u32, Code>>;

impl Code {
    pub fn add(&mut self, other: &Code) {
        for (place, ranges) in &other.ranges {
            self.ranges.entry(place.clone()).or_default().extend(ranges.iter().cloned());
        }
        self.functions.extend(other.functions.iter().cloned());
    }

    /// Of the `module` in the file at `path`. A line has the code that was inlined into it too. It is empty without debug information.
    pub fn of_lines(module: &str, path: &Path) -> CodeOfLines {
        let (bytes, mut lines) = (std::fs::read(path).unwrap_or_default(), CodeOfLines::new());
        let Some(binary) = Binary::parse(&bytes) else { return lines };
        let Some(table) = binary.lines() else { return lines };
        for (name, section) in binary.code_sections() {
            let symbols = binary.symbols().filter(|symbol| section.contains(&symbol.code.start));
            for symbol in symbols {
                let stretches = table.stretches(symbol.code.clone()).map(|(code, _)| code);
                for code in stretches {
                    for place in table.places(code.start) {
                        let own = lines
                            .entry(place.file.into())
                            .or_default()
                            .entry(place.line)
                            .or_default();
                        let offsets = code.start - section.start..code.end - section.start;
                        own.ranges.entry((module.into(), name.into())).or_default().push(offsets);
                        own.functions.insert(symbol.function().into());
                    }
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
        for ((name, section), ranges) in &code.ranges {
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

    /// The functions in which it has an instruction that `other` has not.
    pub fn functions_beyond(&self, other: &Coverage) -> BTreeSet<String> {
        let mut functions = BTreeSet::new();
        for (path, module) in &self.modules {
            for (section, offsets) in &module.reached {
                let known = other.modules.get(path).and_then(|module| module.reached.get(section));
                let new = known.map_or_else(|| offsets.clone(), |known| offsets - known);
                if !new.is_empty() {
                    functions.extend(functions_at(path, section, &new).into_iter().flatten());
                }
            }
        }
        functions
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

fn functions_at(module: &Path, section: &str, offsets: &BTreeSet<u64>) -> Option<Vec<String>> {
    let bytes = std::fs::read(module).ok()?;
    let binary = Binary::parse(&bytes)?;
    let section = binary.section(section)?;
    let has_one = |code: &Range<u64>| {
        section.contains(&code.start)
            && offsets.range(code.start - section.start..code.end - section.start).next().is_some()
    };
    let symbols = binary.symbols().filter(|symbol| has_one(&symbol.code));
    Some(symbols.map(|symbol| symbol.function().into()).collect())
}
