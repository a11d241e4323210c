//! The folder of a search, from which it can go on after an interruption.

use crate::report::write;
use error::{Context, Error, Result};
use scenario::write::is_same_document;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sim::faults::FaultSpec;
use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

const SUBJECT: &str = "subject.txt";
const PLAN: &str = "plan.jsonl";
const TRIALS: &str = "trials.jsonl";
const FINDINGS: &str = "findings.jsonl";

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub signature: String,
    pub faults: String,
    pub reproduced: u32,
    pub of: u32,
    /// Its scenario.
    pub file: String,
}

#[derive(Deserialize)]
struct Trial {
    faults: String,
}

pub struct Journal {
    folder: PathBuf,
    trials: BTreeSet<String>,
    pub findings: Vec<Finding>,
}

/// A line that a crash has cut short is passed over.
fn read<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

impl Journal {
    /// `subject` is the scenario's text: a folder holds the search of one scenario.
    pub fn open(folder: &Path, subject: &str) -> Result<Journal> {
        fs::create_dir_all(folder).input(format_args!("create the folder {}", folder.display()))?;
        match fs::read_to_string(folder.join(SUBJECT)) {
            Ok(earlier) if !is_same_document(&earlier, subject) && folder.join(PLAN).exists() => {
                return Err(Error::Input(format!(
                    "{} holds the search of another scenario or kernel: choose another --out",
                    folder.display()
                )));
            }
            _ => write(&folder.join(SUBJECT), subject)?,
        }
        let trials =
            read::<Trial>(&folder.join(TRIALS)).into_iter().map(|trial| trial.faults).collect();
        Ok(Journal { folder: folder.into(), trials, findings: read(&folder.join(FINDINGS)) })
    }

    fn append(&self, name: &str, line: serde_json::Value) -> Result<()> {
        let path = self.folder.join(name);
        let unfinished = fs::File::open(&path).is_ok_and(|file| {
            let (mut last, len) = ([b'\n'], file.metadata().map_or(0, |file| file.len()));
            std::os::unix::fs::FileExt::read_at(&file, &mut last, len.saturating_sub(1)).is_ok()
                && last != [b'\n']
        });
        let line = format!("{}{line}\n", if unfinished { "\n" } else { "" });
        fs::File::options()
            .append(true)
            .create(true)
            .open(&path)
            .and_then(|mut file| file.write_all(line.as_bytes()))
            .machine(format_args!("write {}", path.display()))
    }

    /// The single faults of the search: those that it began with, or else what `make` gives.
    pub fn plan(
        &mut self,
        make: impl FnOnce() -> Result<Vec<Vec<FaultSpec>>>,
    ) -> Result<Vec<Vec<FaultSpec>>> {
        if let Some(plan) = read(&self.folder.join(PLAN)).pop() {
            return Ok(plan);
        }
        let plan = make()?;
        self.append(PLAN, json!(plan)).map(|()| plan)
    }

    pub fn done(&self) -> usize {
        self.trials.len()
    }

    pub fn has(&self, faults: &str) -> bool {
        self.trials.contains(faults)
    }

    pub fn add_trial(&mut self, faults: String, signatures: &[String]) -> Result<()> {
        self.append(TRIALS, json!({ "faults": faults, "findings": signatures }))?;
        self.trials.insert(faults);
        Ok(())
    }

    pub fn add_finding(
        &mut self,
        finding: Finding,
        scenario: &str,
        evidence: &str,
    ) -> Result<&Finding> {
        let path = self.folder.join(format!("finding-{}.toml", self.findings.len() + 1));
        write(&path, scenario)?;
        write(&path.with_extension("txt"), evidence)?;
        let finding = Finding { file: path.display().to_string(), ..finding };
        self.append(FINDINGS, json!(finding))?;
        Ok(self.findings.push_mut(finding))
    }
}
