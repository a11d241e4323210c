//! The lines and the functions that a change has touched, with their code.

use super::sides::{self, Sides};
use error::{Error, Result};
use qemu::coverage::{Code, CodeOfLines};
use setup::{Setup, module_name, tree};
use similar::{DiffOp, TextDiff};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

/// A file with less of its lines in common with another is not a version of that.
const LEAST_LIKENESS: f32 = 0.5;

pub struct ChangedFunction {
    pub file: String,
    pub name: String,
    pub code: Code,
    /// Its changed lines that have code. For lines that were taken out, the next one stands.
    pub lines: BTreeMap<u32, Code>,
}

#[derive(Default)]
pub struct Changes {
    pub functions: Vec<ChangedFunction>,
    /// The files with changed lines outside any function, as of a type or a macro.
    pub elsewhere: BTreeSet<String>,
    /// The modules whose source is not known, with or without the change.
    pub unknown: Vec<String>,
}

fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// The C files and the headers in the folders from which a module was built.
fn files_of(lines: &CodeOfLines) -> Vec<PathBuf> {
    let has_ending = |path: &Path, endings: &[&str]| {
        endings.iter().any(|end| path.extension() == Some(end.as_ref()))
    };
    let folders = BTreeSet::from_iter(
        lines.keys().filter(|path| has_ending(path, &["c"])).filter_map(|path| path.parent()),
    );
    let entries =
        folders.into_iter().flat_map(Path::read_dir).flatten().flatten().map(|entry| entry.path());
    let mut files =
        Vec::from_iter(entries.filter(|path| lines.contains_key(path) || has_ending(path, &["h"])));
    files.sort();
    files
}

/// The lines of `new`, from 1, that `old` has not. Each has whether it only follows some that were taken out.
fn changed_lines(old: &str, new: &str) -> Vec<(u32, bool)> {
    let mut lines = Vec::new();
    for step in TextDiff::from_lines(old, new).ops() {
        let Some(first) = u32::try_from(step.new_range().start + 1).ok() else { continue };
        match step {
            DiffOp::Equal { .. } => {}
            DiffOp::Delete { .. } => lines.push((first, true)),
            _ => lines.extend((first..).zip(step.new_range()).map(|(line, _)| (line, false))),
        }
    }
    lines
}

/// Each function's name and lines. A definition starts in the first column, and so does the brace that ends it.
fn functions(text: &str) -> Vec<(String, RangeInclusive<u32>)> {
    let (mut all, mut open, mut is_in_body) = (Vec::new(), None, false);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    for (line, number) in text.lines().map(str::trim_end).zip(1..) {
        if let Some((head, _)) =
            line.split_once('(').filter(|_| !is_in_body && line.starts_with(is_word))
        {
            open = head.rsplit(|c| !is_word(c)).next().map(|name| (name.to_owned(), number));
        }
        let is_outermost = !line.starts_with(char::is_whitespace);
        is_in_body |= open.is_some() && line.ends_with('{');
        if is_outermost && line.starts_with("};") {
            (open, is_in_body) = (None, false);
        } else if is_outermost && line.ends_with('}') {
            is_in_body = false;
            all.extend(open.take().map(|(name, first)| (name, first..=number)));
        } else if !is_in_body && line.ends_with(';') {
            open = None;
        }
    }
    all
}

impl Changes {
    fn add_file(&mut self, path: &Path, old: &str, code: &BTreeMap<u32, Code>) {
        let (new, file) =
            (text_of(path), path.file_name().unwrap_or_default().to_string_lossy().into_owned());
        let mut changed = changed_lines(old, &new);
        for (name, span) in functions(&new) {
            let own = Vec::from_iter(changed.extract_if(.., |(line, _)| span.contains(line)));
            if own.is_empty() {
                continue;
            }
            let mut function = ChangedFunction {
                file: file.clone(),
                name,
                code: Code::default(),
                lines: BTreeMap::new(),
            };
            code.range(span.clone()).for_each(|(_, code)| function.code.add(code));
            // A line with no code may have had some, as when a comment has taken a call's place.
            let has_code = own.iter().any(|(line, _)| code.contains_key(line));
            for (line, is_gap) in own {
                let last = if is_gap || !has_code { *span.end() } else { line };
                function.lines.extend(
                    code.range(line..=last).next().map(|(line, code)| (*line, code.clone())),
                );
            }
            self.functions.push(function);
        }
        if changed.iter().any(|(line, is_gap)| {
            *is_gap
                || new.lines().nth(*line as usize - 1).is_some_and(|text| !text.trim().is_empty())
        }) {
            self.elsewhere.insert(file);
        }
    }

    /// Refuses a module that is older than its source, whose results would be taken for that source's.
    pub fn find(
        modules: &BTreeMap<String, PathBuf>,
        sides: &Sides,
        setup: &Setup,
    ) -> Result<Changes> {
        let root = setup.kernel_source(&sides::kernel(&sides.without, setup)?)?;
        let in_kernel = Vec::from_iter(root.iter().flat_map(|root| {
            let drivers = root.join("drivers");
            tree::walk(&drivers).into_iter().map(move |path| drivers.join(path))
        }));
        let date = |path: &Path| path.metadata().and_then(|about| about.modified()).ok();
        let mut changes = Changes::default();
        for (name, module) in modules {
            let code = Code::of_lines(name, module);
            let files = files_of(&code);
            if let Some(newer) =
                files.iter().find(|file| code.contains_key(*file) && date(file) > date(module))
            {
                return Err(Error::Input(format!(
                    "{} is older than {}: build it again",
                    module.display(),
                    newer.display()
                )));
            }
            let base =
                sides.without.modules.iter().find(|path| module_name(path).as_ref() == Some(name));
            let mut of_base =
                base.map(|path| files_of(&Code::of_lines(name, path))).unwrap_or_default();
            of_base.retain(|path| !files.contains(path));
            let olds = if of_base.is_empty() { &in_kernel } else { &of_base };
            let versions = Vec::from_iter(files.iter().map(|path| earlier_version(path, olds)));
            if versions.iter().all(Option::is_none) {
                changes.unknown.push(name.clone());
                continue;
            }
            for (path, old) in files.iter().zip(versions) {
                changes.add_file(
                    path,
                    &old.unwrap_or_default(),
                    code.get(path).unwrap_or(&BTreeMap::new()),
                );
            }
        }
        Ok(changes)
    }
}

/// The text of the one of `olds` that has the name of `path`, and is most like it. A driver may have been copied anywhere.
fn earlier_version(path: &Path, olds: &[PathBuf]) -> Option<String> {
    let new = text_of(path);
    let lines = BTreeSet::from_iter(new.lines());
    let likeness = |old: &String| {
        old.lines().filter(|line| lines.contains(line)).count() as f32
            / old.lines().count().max(new.lines().count()).max(1) as f32
    };
    let namesakes =
        olds.iter().filter(|old| old.file_name() == path.file_name()).map(|old| text_of(old));
    namesakes
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|old| likeness(old) >= LEAST_LIKENESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "MODULE_LICENSE(\"x\");\nstatic int\nfirst(int a,\n\tint b)\n{\n\tlock();\n\tunlock();\nout:\n\treturn 0;\n}\nstruct s {\n\tint a;\n};\nvoid *second(void) { go(); }\n";

    /// Each changed function with its lines, if every line that ends in a semicolon has code.
    fn changes_to(new: &str) -> (Vec<(String, Vec<u32>)>, bool) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, new).unwrap();
        let code = new
            .lines()
            .zip(1..)
            .filter(|(line, _)| line.contains(';'))
            .map(|(_, number)| (number, Code::default()));
        let mut changes = Changes::default();
        changes.add_file(file.path(), OLD, &code.collect());
        let named = changes
            .functions
            .into_iter()
            .map(|function| (function.name, function.lines.into_keys().collect()));
        (named.collect(), !changes.elsewhere.is_empty())
    }

    #[test]
    fn a_line_that_is_added_taken_out_or_outside_any_function_is_told() {
        assert_eq!(changes_to(OLD), (vec![], false));
        assert_eq!(
            changes_to(&OLD.replace("out:", "trace();\nout:")),
            (vec![("first".into(), vec![8])], false)
        );
        assert_eq!(
            changes_to(&OLD.replace("go()", "stop()")),
            (vec![("second".into(), vec![14])], false)
        );
        assert_eq!(
            changes_to(&OLD.replace("\tunlock();\n", "")),
            (vec![("first".into(), vec![8])], false)
        );
        assert_eq!(
            changes_to(&OLD.replace("\tunlock();", "\t/* no */")),
            (vec![("first".into(), vec![9])], false)
        );
        assert_eq!(changes_to(&OLD.replace("\tint a;", "\tlong a;")), (vec![], true));
    }
}
