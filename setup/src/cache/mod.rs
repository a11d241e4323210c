//! The cache: folders that are whole or absent, however a run ends and however many run at once.
//!
//! An entry is named `PART` or `PART_VERSION`. Users see and clear a part with all its versions.

mod transfer;
mod upkeep;

pub use upkeep::DEFAULT_LIMIT;

use crate::progress::{self, Activity};
use crate::{digest, tree};
use error::{Context, Error, Result};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Entries are in this subfolder, so that clearing never touches what is not ours. Its number
/// goes up when their layout changes.
const ENTRIES: &str = "entries-1";
const LOCKS: &str = "locks";
/// The ending of an entry's name while it is made or removed.
const PARTIAL: &str = ".partial";
/// The ending of the entry that says which packages a part is made of.
pub(crate) const CHOICE: &str = "_choice";

/// The coarsest step of a file system's clock. A second change within one leaves the file's times as they were.
const TICK: Duration = Duration::from_secs(2);

/// Where set-up keeps what it has fetched or built.
#[derive(Clone)]
pub struct Cache {
    pub root: PathBuf,
}

/// Our folder below the XDG base directory in `variable`, which defaults to `fallback` in the home folder.
pub(crate) fn xdg(variable: &str, fallback: &str) -> Result<PathBuf> {
    let base = match std::env::var_os(variable).map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::env::home_dir()
            .ok_or_else(|| Error::Machine(format!("there is no home folder: set {variable}")))?
            .join(fallback),
    };
    Ok(base.join("rnicsim"))
}

/// A short name that changes when the file does.
pub(crate) fn fingerprint(path: &Path) -> Result<String> {
    let doing = format!("read {}", path.display());
    let state = if path.iter().any(|folder| folder == ENTRIES) {
        // An entry is never changed, though it may be made again.
        let file = path.metadata().input(&doing)?;
        format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec())
    } else {
        // A reproducible build or `cp -p` gives new content the old time.
        digest::of_files([path]).map_err(|error| Error::Input(error.to_string()))?
    };
    Ok(digest::short([path.as_os_str().as_encoded_bytes(), state.as_bytes()]))
}

impl Cache {
    /// The SHA-256 of a large file that seldom changes. The cache remembers it for as long as the file is untouched.
    pub fn digest_of(&self, path: &Path) -> Result<String> {
        let file = path.metadata().machine(format_args!("read {}", path.display()))?;
        let changed =
            UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        if SystemTime::now() < changed + TICK {
            return digest::of_files([path]);
        }
        let state = (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let name = format!("digest-{:.32}", digest::of_bytes(format!("{state:?}")));
        let make = |entry: &Path| {
            fs::write(entry.join("sha256"), digest::of_files([path])?).machine("keep a digest")
        };
        // Threads of one command want the same digests, and are not to take each other for another rnicsim.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let kept = self
            .ensure(&name, make)
            .ok()
            .and_then(|entry| fs::read_to_string(entry.join("sha256")).ok());
        kept.filter(|digest| digest.len() == 64).map_or_else(|| digest::of_files([path]), Ok)
    }

    /// The cache that the environment names. It need not exist yet.
    pub fn locate() -> Result<Cache> {
        let root = match std::env::var_os("RNICSIM_CACHE") {
            Some(path) if !path.is_empty() => {
                std::path::absolute(path).machine("find the cache")?
            }
            _ => xdg("XDG_CACHE_HOME", ".cache")?,
        };
        Ok(Cache { root })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(ENTRIES).join(name)
    }

    /// The file behind the lock `name`.
    pub(crate) fn lock_file(&self, name: &str) -> io::Result<File> {
        for folder in [LOCKS, ENTRIES] {
            fs::create_dir_all(self.root.join(folder))?;
        }
        File::create(self.root.join(LOCKS).join(name))
    }

    /// Held until the file is dropped, or the process ends.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let doing = format!("use the cache {} (RNICSIM_CACHE names another)", self.root.display());
        let file = self.lock_file(name).machine(&doing)?;
        if file.try_lock().is_err() {
            progress::note(format_args!("waiting for another rnicsim that is setting up {name}"));
            file.lock().machine(&doing)?;
        }
        Ok(file)
    }

    /// The entry `name`. If it is absent, `make` fills an empty folder, which then becomes the entry.
    pub fn ensure(&self, name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let entry = self.path(name);
        self.note_use(name);
        if entry.is_dir() {
            return Ok(entry);
        }
        let _lock = self.lock(name)?;
        if entry.is_dir() {
            return Ok(entry);
        }
        let partial = self.begin(name)?;
        let made = make(&partial)
            .and_then(|()| fs::rename(&partial, &entry).machine("finish a cache entry"));
        if made.is_err() {
            let _ = fs::remove_dir_all(&partial);
        }
        made.map(|()| entry)
    }

    /// An empty folder in which to make `name`, whose lock the caller has.
    fn begin(&self, name: &str) -> Result<PathBuf> {
        let partial = self.path(&format!("{name}{PARTIAL}"));
        let _ = fs::remove_dir_all(&partial);
        fs::create_dir(&partial).machine(format_args!("create {}", partial.display()))?;
        Ok(partial)
    }

    /// Lends `work` an empty folder, and keeps nothing of it. The same `name` gets the same path.
    pub(crate) fn scratch<T>(
        &self,
        name: &str,
        work: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        let _lock = self.lock(name)?;
        let folder = self.begin(name)?;
        let result = work(&folder);
        let _ = fs::remove_dir_all(&folder);
        result
    }

    /// As [`Cache::ensure`], for an entry that takes so long to make that the user is told `what` goes on.
    pub(crate) fn ensure_slow(
        &self,
        name: &str,
        what: &str,
        make: impl FnOnce(&Path, &Activity) -> Result<()>,
    ) -> Result<PathBuf> {
        self.ensure(name, |folder| {
            upkeep::note_growth();
            progress::show(what, |step| make(folder, step))
        })
    }

    /// A folder that holds `files`, each given by its path and content.
    pub fn keep(&self, files: &[(&str, &[u8])]) -> Result<PathBuf> {
        let key =
            digest::short(files.iter().flat_map(|(path, content)| [path.as_bytes(), content]));
        self.ensure(&format!("files-{key}"), |folder| {
            files.iter().try_for_each(|(path, content)| tree::write(&folder.join(path), content))
        })
    }

    /// The entries' names, in order.
    pub(crate) fn names(&self) -> Vec<String> {
        let found = fs::read_dir(self.root.join(ENTRIES)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            found.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    /// Removes an entry, once nobody is making it.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let name = name.trim_end_matches(PARTIAL);
        let _lock = self.lock(name)?;
        // Renamed first, so that a removal cut short leaves no half entry.
        let doomed = self.path(&format!("{name}{PARTIAL}"));
        let _ = fs::remove_dir_all(&doomed);
        if fs::rename(self.path(name), &doomed).is_ok() {
            fs::remove_dir_all(&doomed).machine(format_args!("remove {}", doomed.display()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicU32, Ordering};

    #[test]
    fn a_users_file_goes_by_its_content_and_not_by_its_length_and_time() {
        let folder = tempfile::TempDir::new().unwrap();
        let path = folder.path().join("bzImage");
        let with = |content, seconds| {
            tree::write(&path, content).unwrap();
            let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
            File::open(&path).unwrap().set_modified(time).unwrap();
            fingerprint(&path).unwrap()
        };
        assert_ne!(with("old", 1), with("new", 1));
        assert_eq!(with("old", 1), with("old", 2));
    }

    #[test]
    fn first_runs_at_once_make_an_entry_once_and_a_failed_or_killed_one_leaves_none() {
        let folder = tempfile::TempDir::new().unwrap();
        let cache = Cache { root: folder.path().into() };
        let half = |entry: &Path| tree::write(&entry.join("half"), "");
        assert!(
            cache
                .ensure("entry", |entry| half(entry).and(Err(Error::Machine("cut short".into()))))
                .is_err()
        );
        assert_eq!(cache.parts(), []);

        half(&cache.path("entry.partial")).unwrap();
        let (made, start) = (AtomicU32::new(0), Barrier::new(4));
        let make = |entry: &Path| {
            tree::write(&entry.join("whole"), made.fetch_add(1, Ordering::Relaxed).to_string())
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    assert_eq!(
                        tree::walk(&cache.ensure("entry", make).unwrap()),
                        [Path::new("whole")]
                    );
                });
            }
        });
        assert_eq!(made.into_inner(), 1);
    }

    #[test]
    fn only_the_digest_of_a_file_that_has_come_to_rest_is_kept() {
        let folder = tempfile::TempDir::new().unwrap();
        let (cache, path) = (Cache { root: folder.path().into() }, folder.path().join("kernel"));
        let start = SystemTime::now();
        for content in ["old", "new"] {
            fs::write(&path, content).unwrap();
            assert_eq!(cache.digest_of(&path).unwrap(), digest::of_bytes(content));
        }
        assert!(cache.parts().is_empty() || start.elapsed().unwrap() > TICK / 2);
        cache.clear().unwrap();
        cache.digest_of("/bin/sh".as_ref()).unwrap();
        assert_eq!(cache.parts().len(), 1);
    }
}
