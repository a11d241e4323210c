//! The cache's snapshots: a file each, whole or absent, up to a size in all.

use crate::cache::Cache;
use std::fs::{self, File, TryLockError};
use std::io::{self, Seek};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// The cache's entry that holds them.
const ENTRY: &str = "snapshots";
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

/// How many bytes of snapshots are kept, unless the user says otherwise.
pub const DEFAULT_LIMIT: u64 = 4 << 30;

/// Where snapshots are kept.
#[derive(Clone)]
pub struct SnapshotStore {
    cache: Cache,
    limit: u64,
}

impl SnapshotStore {
    pub(crate) fn new(cache: Cache, limit: u64) -> SnapshotStore {
        SnapshotStore { cache, limit }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.cache.path(ENTRY).join(name)
    }

    /// Opens a snapshot, which counts as its use. It stays readable if another run drops it.
    pub fn find(&self, name: &str) -> Option<File> {
        self.cache.note_use(ENTRY);
        let file = File::open(self.path(name)).ok()?;
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// Waits until nobody else has the lock `name`, or until `give_up`. `None` only costs a second boot.
    pub fn lock(&self, name: &str, give_up: impl Fn() -> bool) -> Option<File> {
        let file = self.cache.lock_file(&format!("snapshot-{name}")).ok()?;
        // Not by a blocking call, which Ctrl-C would not end.
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && !give_up() {
            std::thread::sleep(LOCK_INTERVAL);
        }
        Some(file)
    }

    /// Keeps a copy of `content`, in place of the snapshots that were used longest ago if need be.
    pub fn put(&self, name: &str, mut content: &File) -> io::Result<()> {
        let room = self.limit.checked_sub(content.metadata()?.len());
        fs::create_dir_all(self.cache.path(ENTRY))?;
        self.shrink_to(room.unwrap_or(self.limit))?;
        if room.is_none() {
            return Err(io::Error::other("it is larger than --snapshot-limit"));
        }
        // What a killed run leaves of this is the oldest file one day.
        let partial = self.path(&format!("{name}.{}.partial", std::process::id()));
        content.rewind()?;
        let written = File::create(&partial)
            .and_then(|mut file| io::copy(&mut content, &mut file))
            .and_then(|_| fs::rename(&partial, self.path(name)));
        if written.is_err() {
            let _ = fs::remove_file(&partial);
        }
        written
    }

    /// Drops a snapshot that is of no use.
    pub fn discard(&self, name: &str) {
        let _ = fs::remove_file(self.path(name));
    }

    fn shrink_to(&self, size: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.cache.path(ENTRY))?.flatten() {
            // Another run may have dropped it just now.
            if let Ok(file) = entry.metadata() {
                files.push((file.modified()?, file.len(), entry.path()));
            }
        }
        files.sort();
        let mut total = 0;
        for (_, len, path) in files.iter().rev() {
            total += len;
            if total > size {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};

    fn content(len: usize) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&vec![7; len]).unwrap();
        file
    }

    #[test]
    fn what_was_used_longest_ago_makes_room_and_stays_readable_for_who_has_it_open() {
        let folder = tempfile::TempDir::new().unwrap();
        let store = SnapshotStore::new(Cache { root: folder.path().into() }, 300);
        let names = || crate::tree::walk(&store.cache.path(ENTRY));
        let age = |name: &str, seconds| {
            let then = SystemTime::now() - Duration::from_secs(seconds);
            File::open(store.path(name)).unwrap().set_modified(then).unwrap();
        };
        for name in ["a", "b", "c"] {
            store.put(name, &content(100)).unwrap();
        }
        let mut open = store.find("b").unwrap();
        age("a", 30);
        age("b", 20);
        age("c", 10);
        assert!(store.find("a").is_some());
        store.put("d", &content(100)).unwrap();
        assert_eq!(names(), ["a", "c", "d"].map(PathBuf::from));
        assert_eq!(open.read(&mut [0; 200]).unwrap(), 100);

        assert!(store.put("huge", &content(301)).is_err());
        assert_eq!(names().len(), 3);

        fs::write(store.path("e.1.partial"), [0; 50]).unwrap();
        age("e.1.partial", 40);
        assert!(store.find("e").is_none());
        store.put("e", &content(300)).unwrap();
        assert_eq!(names(), [PathBuf::from("e")]);
    }
}
