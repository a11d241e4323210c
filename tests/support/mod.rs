//! Runs the program as its users do.
#![allow(dead_code, reason = "each test file uses a part")]

use serde_json::Value;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub fn rnicsim() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rnicsim"))
}

/// A path in the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Says that a test is skipped, past the test runner's capture.
pub fn skipped(why: &str) {
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or("a test"));
}

/// What a command did.
#[derive(Debug)]
pub struct Said {
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub fn said(command: &mut Command) -> Said {
    let output = command.output().expect("the command starts");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Said { status: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
}

/// A finished `rnicsim run` of one scenario.
pub struct Run {
    pub said: Said,
    pub result: Value,
    pub folder: PathBuf,
    _scratch: TempDir,
}

impl Run {
    /// `scenario` is a bundled name or a path.
    pub fn with(scenario: impl AsRef<OsStr>, arguments: &[&str]) -> Run {
        let scratch = TempDir::new().unwrap();
        let folder = scratch.path().join("out");
        let said = said(rnicsim().arg("run").arg(scenario).args(arguments).arg("--out").arg(&folder));
        let result = std::fs::read(folder.join("result.json")).unwrap_or_else(|_| panic!("there is no result: {said:#?}"));
        Run { said, result: serde_json::from_slice(&result).unwrap(), folder, _scratch: scratch }
    }

    pub fn new(scenario: impl AsRef<OsStr>) -> Run {
        Run::with(scenario, &[])
    }

    pub fn of_text(text: &str) -> Run {
        let scratch = TempDir::new().unwrap();
        std::fs::write(scratch.path().join("test.toml"), text).unwrap();
        Run::new(scratch.path().join("test.toml"))
    }

    /// `None`, and a line that says so, if the scenario was skipped for want of its kernel.
    pub fn unless_skipped(self) -> Option<Run> {
        if self.result["verdict"] == "skip" {
            skipped(&self.reasons());
            return None;
        }
        Some(self)
    }

    #[track_caller]
    pub fn passed(self) -> Run {
        if self.result["verdict"] != "pass" || self.said.status != 0 {
            let nodes = self.result["nodes"].as_array().into_iter().flatten().filter_map(|node| node["name"].as_str());
            let texts = nodes.flat_map(|node| ["out", "console"].map(|ending| self.tail(&format!("{node}.{ending}"))));
            panic!("{}{}{}", self.said.out, self.said.err, texts.collect::<String>());
        }
        self
    }

    /// Passed, and with no guest's kernel tainted.
    #[track_caller]
    pub fn passed_untainted(self) -> Run {
        let run = self.passed();
        for node in run.result["nodes"].as_array().unwrap().iter().filter(|node| !node["kernel"].is_null()) {
            assert_eq!(node["tainted"], 0, "{}", node["name"]);
        }
        run
    }

    /// The reasons of a run that failed.
    #[track_caller]
    pub fn failed(&self) -> String {
        assert_eq!((self.result["verdict"].as_str(), self.said.status), (Some("fail"), 1), "{:#?}", self.said);
        self.reasons()
    }

    fn reasons(&self) -> String {
        self.result["reasons"].as_array().unwrap().iter().map(|reason| format!("{}\n", reason.as_str().unwrap())).collect()
    }

    fn tail(&self, name: &str) -> String {
        let text = std::fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        format!("\n--- {name}\n{}", lines[lines.len().saturating_sub(60)..].iter().map(|line| format!("{line:.200}\n")).collect::<String>())
    }

    pub fn file(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join(name)).unwrap()).into_owned()
    }

    pub fn node(&self, name: &str) -> &Value {
        self.result["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()
    }

    pub fn trace(&self) -> Vec<Value> {
        self.file("trace.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The messages that crossed `point` of `node`.
    pub fn messages(&self, node: &str, point: &str) -> Vec<Value> {
        self.trace().into_iter().filter(|line| line["kind"] == "message" && line["node"] == node && line["point"] == point).collect()
    }
}
