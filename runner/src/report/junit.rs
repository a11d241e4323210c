//! Results as JUnit XML, in a file that is never greener than the truth.

use super::row::Row;
use super::text::{details, printable};
use crate::verdict::{RunReport, Verdict};
use error::{Context, Error, Result};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

/// Of a node's output, from its end.
const MAX_OUTPUT: usize = 64 << 10;
/// How each file of ours begins.
const START: &str =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"rnicsim\" ";
/// What is set aside for each row before the runs, which may fill the disk.
const SPARE: usize = 1024;
/// Of a message in a row that must fit into that. An entity makes a character five bytes.
const SHORT_MESSAGE: usize = 180;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Whole,
    Short,
}

/// For content and attributes alike. XML cannot hold most control characters at all.
fn escape(text: &str) -> String {
    let entity = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", c as u32),
        '\u{fffe}' | '\u{ffff}' => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    printable(text).chars().map(entity).collect()
}

fn printed(report: &RunReport) -> String {
    let mut text = String::new();
    for node in report.nodes.iter().filter(|node| !node.output.is_empty()) {
        let start = node.output.floor_char_boundary(node.output.len().saturating_sub(MAX_OUTPUT));
        text += &format!("== {}\n{}", node.name, &node.output[start..]);
    }
    text
}

fn testcase(row: &Row, detail: Detail) -> String {
    let mut xml = format!(
        "<testcase classname=\"rnicsim\" name=\"{}\" time=\"{:.3}\">\n",
        escape(&row.title),
        row.seconds()
    );
    let (mut message, mut account, mut output) = (row.why(), String::new(), String::new());
    if detail == Detail::Short {
        message = escape(&format!("{:.SHORT_MESSAGE$}", printable(&message)));
    } else {
        message = escape(&message);
        if let Some(report) = &row.report {
            account = escape(&details(report, false).join("\n"));
            output = escape(&printed(report));
        }
    }
    if let Some(state) = row.report.as_ref().and_then(|report| report.defect) {
        let value = serde_json::json!(state);
        xml += &format!("<properties><property name=\"defect\" value={value}/></properties>\n");
    }
    match row.verdict() {
        Some(Verdict::Pass) => {}
        Some(Verdict::Fail) => {
            xml += &format!("<failure message=\"{message}\">{account}</failure>\n")
        }
        Some(Verdict::Skip) => xml += &format!("<skipped message=\"{message}\"/>\n"),
        None => xml += &format!("<error message=\"{message}\">{account}</error>\n"),
    }
    xml += &format!("<system-out>{output}</system-out>\n");
    // A failure has its notes in its account.
    let passed = row.report.iter().filter(|report| report.verdict == Verdict::Pass);
    let notes = String::from_iter(
        passed.flat_map(|report| &report.notes).flat_map(|note| ["note: ", note, "\n"]),
    );
    if detail == Detail::Whole && !notes.is_empty() {
        xml += &format!("<system-err>{}</system-err>\n", escape(&notes));
    }
    xml + "</testcase>\n"
}

fn document(rows: &[Row], detail: Detail) -> String {
    let count = |verdict| rows.iter().filter(|row| row.verdict() == verdict).count();
    let mut xml = format!(
        "{START}tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\" time=\"{:.3}\">\n",
        rows.len(),
        count(Some(Verdict::Fail)),
        count(None),
        count(Some(Verdict::Skip)),
        rows.iter().map(Row::seconds).sum::<f64>()
    );
    xml.extend(rows.iter().map(|row| testcase(row, detail)));
    xml + "</testsuite>\n</testsuites>\n"
}

/// The file that `--junit` names.
pub struct JunitFile {
    path: PathBuf,
    file: File,
    /// It is no pipe or terminal, and so can be written again.
    is_plain: bool,
}

impl JunitFile {
    /// Refuses a file that has anything but our own results in it, or that another run is writing.
    pub fn open(path: &Path) -> Result<JunitFile> {
        let shown = path.display();
        // Such as /dev/stdout, which may lead to a file that has other output.
        let is_stream = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|place| path.starts_with(place));
        if is_stream {
            let file =
                File::options().append(true).open(path).machine(format_args!("write {shown}"))?;
            return Ok(JunitFile { path: path.into(), file, is_plain: false });
        }
        if path.is_file() {
            let mut start = Vec::new();
            File::open(path)
                .and_then(|file| file.take(START.len() as u64).read_to_end(&mut start))
                .input(format_args!("read {shown}"))?;
            if !START.as_bytes().starts_with(&start) {
                return Err(Error::Input(format!(
                    "--junit would overwrite {shown}, which is not a JUnit file of rnicsim's. It takes the file to write, before the scenarios"
                )));
            }
        } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
            return Err(Error::Input(format!(
                "--junit takes the file to write, and {shown} is a scenario's name"
            )));
        }
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).machine(format_args!("write {shown}"))?;
        }
        let opened = File::options().write(true).create(true).truncate(false).open(path);
        let file = opened.machine(format_args!("write {shown}"))?;
        let is_plain = path.is_file();
        if is_plain && matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(Error::Input(format!("another rnicsim is writing to {shown}")));
        }
        Ok(JunitFile { path: path.into(), file, is_plain })
    }

    /// Puts rows that have not run in place of the last results, and takes the room for the real ones.
    pub fn begin(&mut self, rows: &[Row]) -> Result<()> {
        if !self.is_plain {
            return Ok(());
        }
        let xml = document(rows, Detail::Short);
        let padded = format!("{xml}{}", " ".repeat(SPARE * rows.len()));
        self.replace(&padded).or_else(|_| self.replace(&xml)).map_err(|error| self.give_up(error))
    }

    /// On a full disk the rows have short messages, and no output.
    pub fn finish(&mut self, rows: &[Row]) -> Result<()> {
        match self.replace(&document(rows, Detail::Whole)) {
            Ok(()) => Ok(()),
            Err(error) if self.is_plain && self.replace(&document(rows, Detail::Short)).is_ok() => {
                Err(error).machine(format_args!("write all of {}", self.path.display()))
            }
            Err(error) => Err(self.give_up(error)),
        }
    }

    /// Writes over the old content, whose blocks a full disk cannot take away.
    fn replace(&mut self, xml: &str) -> std::io::Result<()> {
        if !self.is_plain {
            return self.file.write_all(xml.as_bytes());
        }
        self.file.rewind()?;
        self.file.write_all(xml.as_bytes())?;
        self.file.set_len(xml.len() as u64)
    }

    fn give_up(&mut self, error: std::io::Error) -> Error {
        if self.is_plain {
            let _ = self.file.set_len(0);
        }
        Error::Machine(format!("cannot write {}: {error}", self.path.display()))
    }
}
