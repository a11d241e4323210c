//! A run's folder. One run has it at a time, and replaces only what an earlier run has put there.

use super::page;
use error::{Context, Error, Result};
use live::files::{CAPTURE, RECORDING, TRACE};
use live::lockstep::TURNS;
use qemu::session::{COLLECTED, file_name};
use scenario::Topology;
use serde_json::Value;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

pub const RESULT: &str = "result.json";
pub const PAGE: &str = "report.html";
/// What `shell --gdb` leaves.
pub const GDB_COMMANDS: &str = "gdb-commands";
/// Each module's functions, as those that were reached and those that never were.
pub const FUNCTIONS: &str = "coverage.json";
/// lcov's tracefile.
pub const LINES: &str = "coverage.info";
/// Names the nodes of a run that has no `result.json` yet, so that a crash leaves its files known as a run's.
const UNFINISHED: &str = ".unfinished.json";

/// A folder that no other run can have until this is dropped.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

/// The files that a run with these nodes may write.
fn files_of<'a>(nodes: impl IntoIterator<Item = &'a str>, has_coverage: bool) -> Vec<String> {
    let mut names: Vec<_> =
        [PAGE, TRACE, CAPTURE, RECORDING, TURNS, GDB_COMMANDS].map(String::from).into();
    // Other tools make files of these names too.
    if has_coverage {
        names.extend([FUNCTIONS, LINES].map(String::from));
    }
    for node in nodes {
        names.extend(["out", "console", COLLECTED].map(|ending| file_name(node, ending)));
    }
    // The witnesses come last, in case their removal is cut short.
    names.extend([RESULT, UNFINISHED].map(String::from));
    names
}

/// Null for a file that is missing or is not JSON.
fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default()
}

/// The files that a run may have written, by the word of its `result.json` or [`UNFINISHED`].
fn files_by(witness: &Path) -> Vec<String> {
    let run = read_json(witness);
    if !run["versions"]["rnicsim"].is_string() {
        return Vec::new();
    }
    let nodes = run["nodes"].as_array().into_iter().flatten();
    let has_coverage = run["coverage"] == true || run["files"].is_array();
    let mut names = files_of(nodes.filter_map(|node| node["name"].as_str()), has_coverage);
    if let Some(written) = run["files"].as_array() {
        names.retain(|name| written.iter().any(|file| file == name));
    }
    names
}

/// The files that earlier runs have left in `folder`.
fn earlier_files(folder: &Path) -> Vec<String> {
    let mut names = files_by(&folder.join(RESULT));
    names.extend(files_by(&folder.join(UNFINISHED)));
    if !names.is_empty() {
        // `replay` writes this page where the user has put one of their own in the place of ours.
        names.insert(0, format!("{RECORDING}.html"));
    }
    names.retain(|name| !name.ends_with(".html") || page::may_replace(&folder.join(name)));
    names
}

/// The files of the run that has begun in `folder`.
pub fn written_so_far(folder: &Path) -> Vec<String> {
    let mut names = files_by(&folder.join(UNFINISHED));
    names.retain(|name| name != UNFINISHED && folder.join(name).exists());
    names
}

fn is_green(result: &Value) -> bool {
    matches!(result["verdict"].as_str(), Some("pass" | "skip"))
}

/// Whether the run in a folder that is named with a number was one of a series. The user may have chosen that name too.
fn was_a_repeat(result: &Value) -> bool {
    result["repeat"].is_u64()
}

fn remove_earlier_files(folder: &Path) -> Result<()> {
    for name in earlier_files(folder) {
        let path = folder.join(name);
        let Ok(found) = path.symlink_metadata() else { continue };
        let is_collected = found.is_dir() && path.extension().is_some_and(|end| end == COLLECTED);
        let remove = if is_collected { std::fs::remove_dir_all } else { std::fs::remove_file };
        remove(&path).machine(format_args!("remove {}", path.display()))?;
    }
    Ok(())
}

impl Folder {
    /// Makes the folder if it is not there. Nothing in it changes.
    pub fn lock(path: &Path) -> Result<Folder> {
        let shown = path.display();
        match std::fs::create_dir_all(path) {
            Err(full) if full.kind() == std::io::ErrorKind::StorageFull => {
                return Err(full).machine(format_args!("create the folder {shown}"));
            }
            made => made.input(format_args!("create the folder {shown}"))?,
        }
        let lock = File::open(path).machine(format_args!("open the folder {shown}"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Folder { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Input(format!(
                "another rnicsim is writing to {shown}: give this one a folder of its own with --out"
            ))),
            Err(TryLockError::Error(error)) => {
                Err(error).machine(format_args!("lock the folder {shown}"))
            }
        }
    }

    /// Locks the folder, and makes it ready for a run of these nodes.
    pub fn for_run(path: &Path, topology: &Topology) -> Result<Folder> {
        let folder = Folder::lock(path)?;
        folder.begin(topology)?;
        Ok(folder)
    }

    /// Takes out earlier runs that did not fail, so that none can pass for one that then never starts.
    pub fn remove_green_runs(&self) -> Result<()> {
        self.remove_runs(is_green)
    }

    /// Removes the run in the folder and its repeats, if `picks` says so of their results.
    fn remove_runs(&self, picks: impl Fn(&Value) -> bool) -> Result<()> {
        if picks(&read_json(&self.path.join(RESULT))) {
            remove_earlier_files(&self.path)?;
        }
        let entries = self.path.read_dir().machine(format_args!("read {}", self.path.display()))?;
        for path in entries.flatten().map(|entry| entry.path()) {
            let is_number = |name: &str| name.parse::<u64>().is_ok();
            if !path.file_name().and_then(|name| name.to_str()).is_some_and(is_number) {
                continue;
            }
            let result = read_json(&path.join(RESULT));
            if was_a_repeat(&result) && picks(&result) {
                remove_earlier_files(&Folder::lock(&path)?.path)?;
                // It stays if anything else is in it.
                let _ = std::fs::remove_dir(path);
            }
        }
        Ok(())
    }

    /// Takes out all that earlier runs have left, so that none of it is mistaken for this run's.
    pub fn clear(&self) -> Result<()> {
        self.remove_runs(|_| true)
    }

    /// Clears the folder, and refuses it if a run of these nodes would overwrite a file that is no run's.
    pub fn begin(&self, topology: &Topology) -> Result<()> {
        self.clear()?;
        let nodes = || topology.spec.nodes.iter().map(|node| &node.name[..]);
        let has_coverage = topology.guests.iter().any(|guest| guest.coverage);
        for name in files_of(nodes(), has_coverage) {
            let path = self.path.join(name);
            if path.symlink_metadata().is_ok() {
                return Err(Error::Input(format!(
                    "{} would be overwritten, and no run is known to have left it: move it, or choose another --out",
                    path.display()
                )));
            }
        }
        let witness = serde_json::json!({
            "versions": { "rnicsim": env!("CARGO_PKG_VERSION") },
            "coverage": has_coverage,
            "nodes": nodes().map(|name| serde_json::json!({ "name": name })).collect::<Vec<_>>(),
        });
        super::write(&self.path.join(UNFINISHED), witness.to_string())
    }
}

/// The run's `result.json` is whole, and names its nodes from now on.
pub fn finish(folder: &Path) {
    let _ = std::fs::remove_file(folder.join(UNFINISHED));
}
