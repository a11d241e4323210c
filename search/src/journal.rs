//! The folder of a search, from which it can go on after an interruption. It overwrites only what a search has put there.

use crate::corpus::{CorpusEntry, Feedback};
use crate::summary::PAGE;
use crate::triage::Triage;
use crate::triage::finding::Listing;
use crate::trial::Trial;
use error::{Context, Error, Result};
use qemu::coverage::Coverage;
use runner::report::folder::{FUNCTIONS, LINES};
use scenario::Language;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Of the files from which a search goes on.
const VERSION: u32 = 4;
const LABEL: &str = "search.json";
const TRIALS: &str = "trials.jsonl";
const CORPUS: &str = "corpus.jsonl";
/// Trials of other searches, which are tried first.
const SEEDS: &str = "seeds.jsonl";
const REACHED: &str = "reached.json";
const TRIAGE: &str = "triage.json";
const FINDINGS: &str = "findings.jsonl";
const EARLIER_FINDINGS: &str = "earlier-findings.jsonl";
/// A file is written under this name and then renamed, so that a kill leaves it whole.
const UNFINISHED: &str = ".unfinished-search";
/// The folder of the scenario's own run.
pub const BASELINE: &str = "baseline";
/// What is of one search, and goes when another begins.
const OF_A_SEARCH: [&str; 6] = [TRIALS, CORPUS, REACHED, TRIAGE, FINDINGS, PAGE];
/// The scenario, which is what release 0.2.0 has in place of a label.
const SUBJECT: &str = "subject.txt";

/// What makes a folder a search's.
#[derive(Default, Serialize, Deserialize)]
struct Label {
    #[serde(rename = "rnicsim-search")]
    version: u32,
    /// The names that searches have taken.
    files: BTreeSet<String>,
    /// All that the trials in it depend on.
    depends_on: Value,
}

/// A line of `trials.jsonl`.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The trial's title.
    pub faults: String,
    /// Its signatures.
    pub findings: Vec<String>,
    #[serde(rename = "news")]
    pub feedback: Feedback,
    /// When it ended, from the first trial of that command.
    pub seconds: f64,
    pub too_slow: bool,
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
    label: Label,
}

impl Journal {
    /// Takes the folder for a search, which writes its coverage if it `has_guests`. An earlier search in it stays as it is.
    pub fn open(folder: &Path, has_guests: bool, language: &Language) -> Result<Journal> {
        let mut journal = Journal { folder: folder.into(), label: Label::default() };
        journal.label = journal
            .read(LABEL)
            .pop()
            .or_else(|| journal.label_for_0_2(language))
            .unwrap_or_default();
        let mut wanted =
            [&OF_A_SEARCH[..], &[LABEL, EARLIER_FINDINGS, SEEDS, UNFINISHED, BASELINE]].concat();
        wanted.extend([FUNCTIONS, LINES].into_iter().filter(|_| has_guests));
        for name in wanted {
            if journal.label.files.insert(name.into()) && journal.has(name) {
                return Err(Error::Input(format!(
                    "{} would be overwritten, and no search is known to have left it: move it, or choose another --out",
                    folder.join(name).display()
                )));
            }
        }
        journal.replace_json(LABEL, &journal.label)?;
        Ok(journal)
    }

    /// The folder of another search, which is only read.
    pub fn of_another(folder: &Path) -> Result<Journal> {
        let mut journal = Journal { folder: folder.into(), label: Label::default() };
        let why = || {
            Error::Input(format!(
                "{} is no folder of a search: it has no {LABEL}",
                folder.display()
            ))
        };
        journal.label = journal.read(LABEL).pop().ok_or_else(why)?;
        Ok(journal)
    }

    /// Whether a trial of the one is the same run in the other.
    pub fn is_of_same_search(&self, other: &Journal) -> bool {
        (self.label.version, &self.label.depends_on)
            == (other.label.version, &other.label.depends_on)
    }

    /// The findings of such a folder are kept, like those of any other version.
    fn label_for_0_2(&self, language: &Language) -> Option<Label> {
        let subject = fs::read(self.folder.join(SUBJECT)).ok()?;
        scenario::Source::new(language, "", "", "".as_ref(), &subject)
            .and_then(|source| source.parse())
            .ok()?;
        let files =
            [TRIALS, "kept.jsonl", REACHED, FINDINGS, PAGE, FUNCTIONS, LINES, BASELINE, SUBJECT];
        let label =
            Label { version: 1, files: files.map(String::from).into(), depends_on: Value::Null };
        self.has(BASELINE).then_some(label)
    }

    /// Goes on with the search in the folder if that `depends_on` the same. Any other makes way, but for its findings
    /// and its corpus: then this says what differs.
    pub fn begin(&mut self, depends_on: Value) -> Result<Option<String>> {
        let Label { version, depends_on: before, .. } = &self.label;
        if (*version, before) == (VERSION, &depends_on) {
            return Ok(None);
        }
        let why = (self.has(TRIALS) || self.has(FINDINGS)).then(|| match *version {
            VERSION => format!("it differs in {}", differences(before, &depends_on).join(", ")),
            _ => "another release has made it".into(),
        });
        let mut earlier = self.read::<Value>(EARLIER_FINDINGS);
        for finding in self.read::<Value>(FINDINGS) {
            // A kill may have come right behind this.
            if !earlier.contains(&finding) {
                earlier.push(finding);
            }
        }
        self.replace_lines(EARLIER_FINDINGS, &earlier)?;
        self.add_seeds(self.worth_trying())?;
        for name in OF_A_SEARCH.into_iter().chain([FUNCTIONS, LINES, SUBJECT]) {
            if self.label.files.contains(name) && self.has(name) {
                let path = self.folder.join(name);
                fs::remove_file(&path).machine(format_args!("remove {}", path.display()))?;
            }
        }
        self.label.files.remove(SUBJECT);
        (self.label.version, self.label.depends_on) = (VERSION, depends_on);
        self.replace_json(LABEL, &self.label).map(|()| why)
    }

    fn has(&self, name: &str) -> bool {
        self.folder.join(name).symlink_metadata().is_ok()
    }

    /// A line that a crash has cut short is passed over.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let text = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    fn append(&self, name: &str, line: impl Serialize) -> Result<()> {
        let path = self.folder.join(name);
        let append = || -> io::Result<()> {
            let mut file = fs::File::options().read(true).append(true).create(true).open(&path)?;
            let mut last = [b'\n'];
            file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
            let start = if last == [b'\n'] { "" } else { "\n" };
            file.write_all(format!("{start}{}\n", serde_json::to_string(&line)?).as_bytes())
        };
        append().machine(format_args!("write {}", path.display()))
    }

    fn replace(&self, name: &str, text: &str) -> Result<()> {
        let (unfinished, path) = (self.folder.join(UNFINISHED), self.folder.join(name));
        fs::write(&unfinished, text)
            .and_then(|()| fs::rename(&unfinished, &path))
            .machine(format_args!("write {}", path.display()))
    }

    /// Writes no file that would be empty.
    fn replace_lines(&self, name: &str, lines: &[impl Serialize]) -> Result<()> {
        let mut text = String::new();
        for line in lines {
            text += &(serde_json::to_string(line).machine(format_args!("write {name}"))? + "\n");
        }
        if text.is_empty() { Ok(()) } else { self.replace(name, &text) }
    }

    fn replace_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.replace_lines(name, &[value])
    }

    pub fn trials(&self) -> Vec<Entry> {
        self.read(TRIALS)
    }

    pub fn add_trial(&self, entry: &Entry) -> Result<()> {
        self.append(TRIALS, entry)
    }

    pub fn corpus(&self) -> Vec<CorpusEntry> {
        self.read(CORPUS)
    }

    /// The trials of its findings, and those of its corpus.
    pub fn worth_trying(&self) -> Vec<Trial> {
        let findings = self.read::<Triage>(TRIAGE).into_iter().flat_map(|triage| triage.findings);
        findings
            .map(|finding| finding.first.trial)
            .chain(self.corpus().into_iter().map(|kept| kept.trial))
            .collect()
    }

    pub fn seeds(&self) -> Vec<Trial> {
        self.read(SEEDS)
    }

    pub fn add_seeds(&self, trials: Vec<Trial>) -> Result<()> {
        let mut all = self.seeds();
        for trial in trials {
            if !all.contains(&trial) {
                all.push(trial);
            }
        }
        self.replace_lines(SEEDS, &all)
    }

    /// Those that are triaged.
    pub fn findings(&self) -> Vec<Listing> {
        self.read(FINDINGS)
    }

    pub fn add_earlier_finding(&self, finding: &Listing) -> Result<()> {
        self.append(EARLIER_FINDINGS, finding)
    }

    pub fn add_to_corpus(&self, kept: &CorpusEntry) -> Result<()> {
        self.append(CORPUS, kept)
    }

    /// Without it the trials that are done would seem to have found nothing.
    pub fn triage(&self) -> Result<Triage> {
        match self.read(TRIAGE).pop() {
            Some(triage) => Ok(triage),
            None if !self.has(TRIALS) => Ok(Triage::default()),
            None => Err(Error::Input(format!(
                "{} is missing or damaged, so this search cannot go on: choose another --out",
                self.folder.join(TRIAGE).display()
            ))),
        }
    }

    /// Stores the `triage`, with those of its `listings` that are triaged.
    pub fn set_triage(&self, triage: &Triage, listings: &[Listing]) -> Result<()> {
        self.replace_json(TRIAGE, triage)?;
        self.replace_lines(
            FINDINGS,
            &Vec::from_iter(listings.iter().filter(|one| !one.is_suspect())),
        )
    }

    /// Those of the searches that were in this folder before.
    pub fn earlier_findings(&self) -> Vec<Listing> {
        self.read(EARLIER_FINDINGS)
    }

    pub fn set_summary(&self, page: &str) -> Result<()> {
        self.replace(PAGE, page)
    }

    pub fn reached(&self) -> Reached {
        self.read(REACHED).pop().unwrap_or_default()
    }

    pub fn set_reached(&self, reached: &Reached) -> Result<()> {
        self.replace_json(REACHED, reached)
    }

    /// Makes an empty scenario for the next finding, and gives its name.
    pub fn claim_finding(&self) -> Result<String> {
        self.claim("finding", 1)
    }

    /// The same, for another trigger of the finding whose scenario is `file`.
    pub fn claim_trigger(&self, file: &str) -> Result<String> {
        self.claim(file.trim_end_matches(".toml"), 2)
    }

    /// No file or folder has the name yet, with any of a finding's endings.
    fn claim(&self, start: &str, mut number: u32) -> Result<String> {
        loop {
            let (stem, name) = (format!("{start}-{number}"), format!("{start}-{number}.toml"));
            number += 1;
            if self.has(&stem) || self.has(&format!("{stem}.txt")) {
                continue;
            }
            match fs::File::create_new(self.folder.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => return made.map(|_| name).machine("make a finding's file"),
            }
        }
    }
}

/// The keys whose values differ in two objects.
fn differences(before: &Value, now: &Value) -> Vec<String> {
    let differing =
        now.as_object().into_iter().flatten().filter(|(key, value)| before[key] != **value);
    differing.map(|(key, _)| format!("`{key}`")).collect()
}
