//! Shows and clears the cache's parts, and keeps it within its size.

use super::{Cache, PARTIAL};
use crate::{progress, tree};
use error::{Error, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

/// In bytes, unless the user says otherwise.
pub const DEFAULT_LIMIT: u64 = 20 << 30;
/// Every process that uses the cache shares this lock.
const IN_USE: &str = "in-use";
/// The start of the parts that only the user clears: Debian may no longer have a QEMU that works.
const KEPT: &str = "qemu";

/// When this process first used the cache, and its share of the lock.
static USE: OnceLock<(SystemTime, Option<File>)> = OnceLock::new();
static HAS_GROWN: AtomicBool = AtomicBool::new(false);

pub(super) fn note_growth() {
    HAS_GROWN.store(true, Ordering::Relaxed);
}

fn part_of(entry: &str) -> &str {
    let name = entry.trim_end_matches(PARTIAL);
    name.rsplit_once('_').map_or(name, |(part, _)| part)
}

impl Cache {
    /// Keeps the entry from being dropped while this process runs, and makes it the last to go afterwards.
    pub(crate) fn note_use(&self, name: &str) {
        USE.get_or_init(|| {
            let lock = self.lock_file(IN_USE).ok().filter(|file| file.lock_shared().is_ok());
            // A file system's clock lags.
            (SystemTime::now() - super::TICK, lock)
        });
        let _ = File::open(self.path(name)).and_then(|entry| entry.set_modified(SystemTime::now()));
    }

    /// Each part's name and size.
    pub fn parts(&self) -> Vec<(String, u64)> {
        let mut sizes = BTreeMap::new();
        for name in self.names() {
            *sizes.entry(part_of(&name).to_owned()).or_default() += tree::size(&self.path(&name));
        }
        sizes.into_iter().collect()
    }

    fn entries_of(&self, part: &str) -> Vec<String> {
        self.names().into_iter().filter(|name| part_of(name) == part).collect()
    }

    pub(crate) fn remove_other_versions(&self, entry: &str) -> Result<()> {
        let mut others = self.entries_of(part_of(entry));
        others.retain(|name| name != entry && !name.ends_with(PARTIAL));
        others.iter().try_for_each(|name| self.remove(name))
    }

    /// Removes every entry.
    pub fn clear(&self) -> Result<()> {
        self.names().iter().try_for_each(|name| self.remove(name))
    }

    /// Removes the part that the user has named.
    pub fn clear_part(&self, part: &str) -> Result<()> {
        let entries = self.entries_of(part);
        if entries.is_empty() {
            return Err(Error::Input(format!(
                "the cache has no `{part}`; `rnicsim cache` shows what it has"
            )));
        }
        entries.iter().try_for_each(|name| self.remove(name))
    }

    /// Drops the parts that were used longest ago, until the rest fits into `limit`. It is for the end of a command, and
    /// spares what that has used. While another process uses the cache, this is left to a later one.
    pub(crate) fn trim(&self, limit: Option<u64>) -> Result<()> {
        let Some((start, Some(lock))) = USE.get() else { return Ok(()) };
        // To measure the cache takes a second.
        if limit.is_none() && !HAS_GROWN.load(Ordering::Relaxed) || lock.try_lock().is_err() {
            return Ok(());
        }
        let trimmed = self.drop_oldest(limit.unwrap_or(DEFAULT_LIMIT), *start);
        let _ = lock.lock_shared();
        trimmed
    }

    fn drop_oldest(&self, limit: u64, spared_from: SystemTime) -> Result<()> {
        let mut last_uses = BTreeMap::new();
        for name in self.names() {
            let used = self.path(&name).metadata().and_then(|entry| entry.modified()).ok();
            let last = last_uses.entry(part_of(&name).to_owned()).or_insert(used);
            *last = used.max(*last);
        }
        let mut parts = self.parts();
        let mut total: u64 = parts.iter().map(|(_, size)| size).sum();
        parts.retain(|(part, _)| {
            !part.starts_with(KEPT) && last_uses.get(part) < Some(&Some(spared_from))
        });
        parts.sort_by_key(|(part, _)| last_uses.get(part));
        let mut dropped = 0;
        for (part, size) in parts {
            if total > limit {
                self.clear_part(&part)?;
                (total, dropped) = (total - size, dropped + size);
            }
        }
        if dropped > 0 {
            progress::note(format_args!(
                "the cache was over its limit, and has dropped {} MiB",
                dropped >> 20
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn the_oldest_parts_go_but_not_qemu_nor_what_is_in_use() {
        let folder = tempfile::TempDir::new().unwrap();
        let cache = Cache { root: folder.path().into() };
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        for (name, used) in
            [("qemu_1", 1), ("a_1", 2), ("b", 3), ("c", 4), ("a_choice", 5), ("new", 9)]
        {
            tree::write(&cache.path(name).join("file"), [0; 100]).unwrap();
            File::open(cache.path(name)).unwrap().set_modified(at(used)).unwrap();
        }
        cache.drop_oldest(500, at(8)).unwrap();
        assert_eq!(cache.names(), ["a_1", "a_choice", "c", "new", "qemu_1"]);
        cache.drop_oldest(0, at(8)).unwrap();
        assert_eq!(cache.names(), ["new", "qemu_1"]);
    }
}
