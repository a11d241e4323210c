//! Coverage in the terms of the source: functions, and lines where they are known.

use super::Module;
use crate::binary::{Binary, SourceLine};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

/// What has run of one module.
#[derive(Clone, Debug)]
pub struct ModuleTally {
    pub module: String,
    /// By name. One that the compiler has inlined everywhere is not among them.
    pub functions: BTreeMap<String, FunctionTally>,
    lines: BTreeMap<SourceLine, bool>,
}

/// A function of a module.
#[derive(Clone, Debug, Default)]
pub struct FunctionTally {
    pub is_reached: bool,
    start: Option<SourceLine>,
    /// The last line of its own that has code.
    end: u32,
}

impl ModuleTally {
    pub(super) fn of(path: &Path, module: &Module) -> Option<ModuleTally> {
        let bytes = std::fs::read(path).ok()?;
        let binary = Binary::parse(&bytes)?;
        let table = binary.lines();
        let mut tally = ModuleTally {
            module: module.name.clone(),
            functions: BTreeMap::new(),
            lines: BTreeMap::new(),
        };
        for (name, offsets) in &module.reached {
            let Some(section) = binary.section(name) else { continue };
            let has_run = |code: &Range<u64>| {
                let offset = |address: u64| address.saturating_sub(section.start);
                offsets.range(offset(code.start)..offset(code.end)).next().is_some()
            };
            for symbol in binary.symbols().filter(|symbol| section.contains(&symbol.code.start)) {
                let function = tally.functions.entry(symbol.function().into()).or_default();
                function.is_reached |= has_run(&symbol.code);
                let Some(table) = &table else { continue };
                if function.start.is_none() || !symbol.name.contains(".cold") {
                    function.start = table.places(symbol.code.start).pop();
                }
                for (code, place) in table.stretches(symbol.code) {
                    let own = table.places(code.start).pop();
                    if let Some((own, start)) = own.zip(function.start.as_ref())
                        && own.file == start.file
                    {
                        function.end = function.end.max(own.line);
                    }
                    *tally.lines.entry(place).or_default() |= has_run(&code);
                }
            }
        }
        Some(tally)
    }

    /// The names of the functions that were reached, or of those that never were.
    pub fn names(&self, reached: bool) -> Vec<&str> {
        let picked = self.functions.iter().filter(|(_, function)| function.is_reached == reached);
        picked.map(|(name, _)| name.as_str()).collect()
    }
}

/// The modules whose lines are known, as lcov's tracefile. Every count is 0 or 1.
pub fn lcov(tallies: &[ModuleTally]) -> String {
    let mut text = String::new();
    for tally in tallies {
        let files: BTreeSet<_> = tally.lines.keys().map(|place| &place.file).collect();
        for file in files {
            text += &format!("TN:{}\nSF:{file}\n", tally.module);
            let at = |line| SourceLine { file: file.clone(), line };
            let starts = tally.functions.iter().filter_map(|(name, function)| {
                Some((
                    name,
                    function.start.as_ref().filter(|start| start.file == *file)?.line,
                    function.end,
                ))
            });
            let functions: Vec<_> = starts.collect();
            for &(name, start, _) in &functions {
                // Those that one macro defines share their lines.
                let end = functions
                    .iter()
                    .filter(|other| other.1 == start)
                    .fold(start, |end, other| end.max(other.2));
                // By its lines, as lcov insists: it may have run only where it was inlined.
                let has_run = tally.lines.range(at(start)..=at(end)).any(|(_, has_run)| *has_run);
                text += &format!("FN:{start},{end},{name}\nFNDA:{},{name}\n", u8::from(has_run));
            }
            let (mut found, mut hit) = (0, 0);
            for (place, has_run) in tally.lines.range(at(0)..=at(u32::MAX)) {
                text += &format!("DA:{},{}\n", place.line, u8::from(*has_run));
                found += 1;
                hit += u32::from(*has_run);
            }
            text += &format!("LF:{found}\nLH:{hit}\nend_of_record\n");
        }
    }
    text
}
