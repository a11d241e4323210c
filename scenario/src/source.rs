//! Where scenarios come from: files, folders and the bundle.

use crate::reader::Problem;
use error::{Context, Error, Result};
use sim::names::choose;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The folder `scenarios`: each file's path in it, and its content.
pub const BUNDLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));
const SLOW_FOLDER: &str = "slow/";
const MAX_SIZE: u64 = 4 << 20;
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    /// How messages name its file.
    pub shown: String,
    /// Where its relative paths start. For a bundled one, that is inside the bundle.
    pub base: PathBuf,
    pub is_bundled: bool,
    pub text: String,
}

/// Takes UTF-8 and UTF-16, with or without a byte-order mark, and any line ending.
fn decode(bytes: &[u8]) -> std::result::Result<String, String> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
            .ok()
            .filter(|_| odd.is_empty());
        text.ok_or("it starts as UTF-16, and is not: save it as UTF-8")
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => wide(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => wide(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.into()).map_err(|error| {
            let line = bytes[..error.utf8_error().valid_up_to()]
                .iter()
                .filter(|byte| **byte == b'\n')
                .count()
                + 1;
            format!("line {line} is not UTF-8: save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

impl Source {
    pub fn new(name: &str, shown: &str, base: &Path, bytes: &[u8]) -> Result<Source> {
        let text = decode(bytes).input(format_args!("read {shown}"))?;
        Ok(Source {
            name: name.into(),
            shown: shown.into(),
            base: base.into(),
            is_bundled: false,
            text,
        })
    }

    fn read(path: &Path) -> Result<Source> {
        let (shown, mut bytes) = (path.display().to_string(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
            .input(format_args!("read {shown}"))?;
        if bytes.len() as u64 > MAX_SIZE {
            return Err(Error::Input(format!(
                "{shown} is larger than 4 MiB, which no scenario is"
            )));
        }
        Source::new(&stem(path), &shown, path.parent().unwrap_or(Path::new("")), &bytes)
    }

    /// All bundled scenarios, each with whether it is in the slow set.
    pub fn bundled() -> Result<Vec<(Source, bool)>> {
        let load = |&(name, bytes): &(&str, &[u8])| {
            let path = Path::new(name);
            let source = Source::new(
                &stem(path),
                &format!("bundled {name}"),
                path.parent().unwrap_or(path),
                bytes,
            )?;
            Ok((Source { is_bundled: true, ..source }, name.starts_with(SLOW_FOLDER)))
        };
        BUNDLE.iter().filter(|file| is_toml(Path::new(file.0))).map(load).collect()
    }

    /// A file, the files in a folder, a bundled scenario, or a bundled set.
    pub fn find(argument: &Path) -> Result<Vec<Source>> {
        let mut found = Vec::new();
        if argument.is_dir() {
            Source::collect(argument, MAX_DEPTH, &mut found)?;
        } else if argument.exists() {
            found.push(Source::read(argument)?);
        }
        if !found.is_empty() {
            return Ok(found);
        }
        // A folder of results can have a bundled scenario's name.
        let (bundled, word) = (Source::bundled()?, argument.to_string_lossy());
        let names: Vec<_> =
            bundled.iter().map(|entry| &entry.0.name[..]).chain(["quick", "slow"]).collect();
        let index = choose("scenario", &word, &names).map_err(|hint| match () {
            _ if argument.is_dir() => Error::Input(format!("the folder {word} has no .toml file")),
            _ if word.contains(['/', '.']) => Error::Input(format!("there is no file {word}")),
            _ => Error::Input(format!(
                "there is no file {word}, and no such bundled scenario: {hint}"
            )),
        })?;
        let count = bundled.len();
        let picked = bundled
            .into_iter()
            .enumerate()
            .filter(|(place, (_, slow))| *place == index || index == count + usize::from(*slow));
        Ok(picked.map(|(_, (source, _))| source).collect())
    }

    pub fn find_one(argument: &Path) -> Result<Source> {
        let found = <[Source; 1]>::try_from(Source::find(argument)?);
        found.map(|[source]| source).map_err(|all| {
            Error::Input(format!(
                "{} is {} scenarios, and one is needed",
                argument.display(),
                all.len()
            ))
        })
    }

    fn collect(folder: &Path, depth: usize, into: &mut Vec<Source>) -> Result<()> {
        let entries = folder.read_dir().and_then(|entries| {
            entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
        });
        let mut paths = entries.input(format_args!("read {}", folder.display()))?;
        paths.sort();
        for path in paths.iter().filter(|path| !stem(path).starts_with('.')) {
            if path.is_dir() && !path.is_symlink() && depth > 0 {
                Source::collect(path, depth - 1, into)?;
            } else if is_toml(path) {
                into.push(Source::read(path)?);
            }
        }
        Ok(())
    }

    /// Where the start of the line that holds byte `at` is, and that line.
    fn line_at(&self, at: usize) -> (usize, &str) {
        let start = self.text[..self.text.floor_char_boundary(at)]
            .rfind('\n')
            .map_or(0, |newline| newline + 1);
        (start, self.text[start..].lines().next().unwrap_or_default())
    }

    /// Text from a web page or a word processor has characters that only look like TOML's.
    pub fn syntax_problem(&self, span: Range<usize>, message: &str) -> Problem {
        let (start, line) = self.line_at(span.start);
        let before_string = &line[..line.find(['"', '\'', '#']).unwrap_or(line.len())];
        let odd = before_string.char_indices().find_map(|(place, c)| {
            let what = match c {
                '`' => "a backquote, as of a Markdown fence: remove it",
                '‘'..='‟' => "a curly quote: write a straight one",
                '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => "invisible: remove it",
                _ if c.is_whitespace() && !c.is_ascii() => "a special space: write a plain one",
                _ => return None,
            };
            let span = start + place..start + place + c.len_utf8();
            Some(Problem { span, message: format!("U+{:04X} is {what}", c as u32) })
        });
        odd.unwrap_or(Problem { span, message: message.into() })
    }

    /// The problem with its file and line, and that line with the place marked.
    pub fn explain(&self, Problem { span, message }: Problem) -> Error {
        let at = self.text.floor_char_boundary(span.start);
        let (start, line) = self.line_at(at);
        let (number, column) =
            (self.text[..start].matches('\n').count() + 1, self.text[start..at].chars().count());
        let width = self.text
            [at..self.text.floor_char_boundary(span.end.min(start + line.len()).max(at))]
            .chars()
            .count()
            .max(1);
        let place = format!("{}:{number}:{}: {message}", self.shown, column + 1);
        if line.len() > 200 {
            return Error::Input(place);
        }
        Error::Input(format!(
            "{place}\n  | {}\n  | {}{}",
            line.replace('\t', " "),
            " ".repeat(column),
            "^".repeat(width)
        ))
    }
}
