//! The folder of a search, from which it can go on after an interruption.

use super::finding::Finding;
use super::strategy::{Kept, News};
use super::trial::Trial;
use crate::report::write;
use error::{Context, Error, Result};
use qemu::coverage::Coverage;
use scenario::write::is_same_document;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const SUBJECT: &str = "subject.txt";
const TRIALS: &str = "trials.jsonl";
const KEPT: &str = "kept.jsonl";
const FINDINGS: &str = "findings.jsonl";
const REACHED: &str = "reached.json";

/// A line of `trials.jsonl`.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The trial's title.
    pub faults: String,
    /// Its signatures.
    pub findings: Vec<String>,
    #[serde(default)]
    pub news: News,
    /// When it ended, from the first trial of that command.
    #[serde(default)]
    pub seconds: f64,
    #[serde(default)]
    pub too_slow: bool,
    #[serde(default)]
    pub happened: Trial,
}

/// All that the trials have reached.
#[derive(Default, Serialize, Deserialize)]
pub struct Reached {
    pub code: Coverage,
    pub orders: BTreeSet<String>,
}

pub struct Journal {
    pub folder: PathBuf,
}

impl Journal {
    /// `subject` is the scenario's text: a folder holds the search of one scenario.
    pub fn open(folder: &Path, subject: &str) -> Result<Journal> {
        match fs::read_to_string(folder.join(SUBJECT)) {
            Ok(earlier) if !is_same_document(&earlier, subject) && folder.join(TRIALS).exists() => {
                return Err(Error::Input(format!(
                    "{} holds the search of another scenario or kernel: choose another --out",
                    folder.display()
                )));
            }
            _ => write(&folder.join(SUBJECT), subject)?,
        }
        Ok(Journal { folder: folder.into() })
    }

    /// A line that a crash has cut short is passed over.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let text = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    fn append(&self, name: &str, line: impl Serialize) -> Result<()> {
        let path = self.folder.join(name);
        let append = || -> std::io::Result<()> {
            let mut file = fs::File::options().read(true).append(true).create(true).open(&path)?;
            let mut last = [b'\n'];
            file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
            let start = if last == [b'\n'] { "" } else { "\n" };
            file.write_all(format!("{start}{}\n", serde_json::to_string(&line)?).as_bytes())
        };
        append().machine(format_args!("write {}", path.display()))
    }

    pub fn trials(&self) -> Vec<Entry> {
        self.read(TRIALS)
    }

    pub fn add_trial(&self, entry: &Entry) -> Result<()> {
        self.append(TRIALS, entry)
    }

    pub fn kept(&self) -> Vec<Kept> {
        self.read(KEPT)
    }

    pub fn add_kept(&self, kept: &Kept) -> Result<()> {
        self.append(KEPT, kept)
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.read(FINDINGS)
    }

    pub fn add_finding(&self, finding: &Finding) -> Result<()> {
        self.append(FINDINGS, finding)
    }

    pub fn reached(&self) -> Reached {
        let mut reached: Reached = self.read(REACHED).pop().unwrap_or_default();
        reached.code.forget_rebuilt();
        reached
    }

    pub fn set_reached(&self, reached: &Reached) -> Result<()> {
        write(
            &self.folder.join(REACHED),
            serde_json::to_string(reached).machine("store the coverage")?,
        )
    }

    /// The scenario of the next finding. No file of an earlier one is overwritten.
    pub fn next_file(&self) -> PathBuf {
        let file = |number: u32| self.folder.join(format!("finding-{number}.toml"));
        let is_free =
            |number: &u32| fs::File::create_new(file(*number)).is_ok() || !file(*number).exists();
        file((1..).find(is_free).unwrap_or_default())
    }
}
