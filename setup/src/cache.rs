//! The cache: folders that are whole or absent, however a run ends and however many run at once.

use error::{Context, Error, Result};
use indicatif::ProgressBar;
use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Entries are in this subfolder, so that clearing never touches what is not ours. Its number
/// goes up when their layout changes.
const ENTRIES: &str = "entries-1";
const LOCKS: &str = "locks";

pub struct Cache {
    pub root: PathBuf,
}

/// Our folder below the XDG base directory in `variable`, which defaults to `fallback` in the home folder.
pub(crate) fn xdg(variable: &str, fallback: &str) -> Result<PathBuf> {
    let base = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(fallback)));
    base.map(|base| base.join("rnicsim"))
        .ok_or_else(|| Error::Machine(format!("there is no home folder: set {variable}")))
}

/// A short name for whatever `parts` are.
pub(crate) fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    // FNV-1a, which is the same in every release.
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    format!(
        "{:016x}",
        parts.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash, part| part
            .as_ref()
            .iter()
            .chain(&[0xff])
            .fold(hash, step))
    )
}

impl Cache {
    pub fn locate() -> Result<Cache> {
        let root = match std::env::var_os("RNICSIM_CACHE").filter(|path| !path.is_empty()) {
            Some(path) => std::path::absolute(path).machine("find the cache")?,
            None => xdg("XDG_CACHE_HOME", ".cache")?,
        };
        Ok(Cache { root })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(ENTRIES).join(name)
    }

    /// Held until the file is dropped, or the process ends.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let doing = format!("use the cache {} (RNICSIM_CACHE names another)", self.root.display());
        [LOCKS, ENTRIES]
            .into_iter()
            .try_for_each(|folder| fs::create_dir_all(self.root.join(folder)))
            .machine(&doing)?;
        let file = File::create(self.root.join(LOCKS).join(name)).machine(&doing)?;
        if file.try_lock().is_err() {
            eprintln!("Waiting for another rnicsim that is setting up {name}");
            file.lock().machine(&doing)?;
        }
        Ok(file)
    }

    /// The entry `name`. If it is absent, `make` fills an empty folder, which then becomes the entry.
    pub(crate) fn ensure(
        &self,
        name: &str,
        what: &str,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let (entry, partial) = (self.path(name), self.path(&format!("{name}.partial")));
        if entry.is_dir() {
            return Ok(entry);
        }
        let _lock = self.lock(name)?;
        if !entry.is_dir() {
            let _ = fs::remove_dir_all(&partial);
            fs::create_dir(&partial).machine(format_args!("create {}", partial.display()))?;
            let made = with_progress(what, || make(&partial))
                .and_then(|()| fs::rename(&partial, &entry).machine("finish a cache entry"));
            made.inspect_err(|_| _ = fs::remove_dir_all(&partial))?;
        }
        Ok(entry)
    }

    /// A folder that holds `files`, each given by its path and content.
    pub fn keep(&self, files: &[(&str, &[u8])]) -> Result<PathBuf> {
        let name = format!(
            "files-{}",
            digest(files.iter().flat_map(|(path, content)| [path.as_bytes(), content]))
        );
        self.ensure(&name, "", |folder| {
            files
                .iter()
                .try_for_each(|(path, content)| crate::tree::write(&folder.join(path), content))
        })
    }

    /// Each entry's name and size.
    pub fn entries(&self) -> Vec<(String, u64)> {
        let size = |path: &Path| {
            crate::tree::walk(path)
                .iter()
                .filter_map(|file| path.join(file).symlink_metadata().ok())
                .map(|file| file.len())
                .sum()
        };
        let found = fs::read_dir(self.root.join(ENTRIES)).into_iter().flatten().flatten();
        let mut entries: Vec<_> = found
            .map(|entry| (entry.file_name().to_string_lossy().into_owned(), size(&entry.path())))
            .collect();
        entries.sort();
        entries
    }

    pub fn clear(&self) -> Result<()> {
        for (name, _) in self.entries() {
            let _lock = self.lock(name.trim_end_matches(".partial"))?;
            // Renamed first, so that a removal cut short leaves no half entry.
            let doomed = self.path(&format!("{}.partial", name.trim_end_matches(".partial")));
            let _ = fs::remove_dir_all(&doomed);
            if fs::rename(self.path(&name), &doomed).is_ok() {
                fs::remove_dir_all(&doomed).machine(format_args!("remove {}", doomed.display()))?;
            }
        }
        Ok(())
    }
}

/// Quick steps pass in silence: an empty `what` shows nothing.
fn with_progress(what: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    if what.is_empty() {
        return work();
    }
    let (start, spinner) =
        (Instant::now(), ProgressBar::new_spinner().with_message(format!("Set-up: {what}")));
    spinner.enable_steady_tick(Duration::from_millis(120));
    if !std::io::stderr().is_terminal() {
        eprintln!("Set-up: {what} ...");
    }
    let result = work();
    spinner.finish_and_clear();
    result.inspect(|()| eprintln!("Set-up: {what}: done in {:.0} s", start.elapsed().as_secs_f64()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicU32, Ordering};

    #[test]
    fn first_runs_at_once_make_an_entry_once_and_a_failed_or_killed_one_leaves_none() {
        let folder = tempfile::TempDir::new().unwrap();
        let cache = Cache { root: folder.path().into() };
        let half = |entry: &Path| crate::tree::write(&entry.join("half"), "");
        assert!(
            cache
                .ensure("entry", "", |entry| half(entry)
                    .and(Err(Error::Machine("cut short".into()))))
                .is_err()
        );
        assert_eq!(cache.entries(), []);

        half(&cache.path("entry.partial")).unwrap();
        let (made, start) = (AtomicU32::new(0), Barrier::new(4));
        let make = |entry: &Path| {
            crate::tree::write(
                &entry.join("whole"),
                made.fetch_add(1, Ordering::Relaxed).to_string(),
            )
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    assert_eq!(
                        crate::tree::walk(&cache.ensure("entry", "", make).unwrap()),
                        [Path::new("whole")]
                    );
                });
            }
        });
        assert_eq!(made.into_inner(), 1);
    }
}
