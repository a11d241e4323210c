//! SHA-256, in hexadecimal.

use error::{Context, Result};
use setup::Setup;
use setup::cache::Cache;
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The coarsest step of a file system's clock. A second change within one leaves the file's times as they were.
const TICK: Duration = Duration::from_secs(2);

/// Of the files, one behind the other.
pub fn of_files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<String> {
    let mut hasher = Sha256::new();
    for path in paths {
        let doing = format!("read {}", path.as_ref().display());
        let mut file = BufReader::with_capacity(1 << 20, File::open(path).machine(&doing)?);
        while let bytes @ [_, ..] = file.fill_buf().machine(&doing)? {
            hasher.update(bytes);
            let len = bytes.len();
            file.consume(len);
        }
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Of bytes in memory.
pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Of a large file that seldom changes. The cache remembers it for as long as the file is untouched.
pub fn of_large_file(cache: &Cache, path: &Path) -> Result<String> {
    let file = path.metadata().machine(format_args!("read {}", path.display()))?;
    let changed = UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    if SystemTime::now() < changed + TICK {
        return of_files([path]);
    }
    let state = (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    let name = format!("digest-{:.32}", of_bytes(format!("{state:?}")));
    let make =
        |entry: &Path| fs::write(entry.join("sha256"), of_files([path])?).machine("keep a digest");
    let kept = cache
        .ensure(&name, make)
        .ok()
        .and_then(|entry| fs::read_to_string(entry.join("sha256")).ok());
    kept.filter(|digest| digest.len() == 64).map_or_else(|| of_files([path]), Ok)
}

/// Of QEMU's program, which is the last file of its command if it has a loader of its own.
pub fn of_qemu(setup: &Setup) -> Result<String> {
    let mut words = setup.emulator()?.words.iter().map(Path::new);
    words
        .rfind(|word| word.is_file())
        .map_or(Ok(String::new()), |file| of_large_file(&setup.cache, file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_digest_of_a_file_that_has_come_to_rest_is_kept() {
        let folder = tempfile::TempDir::new().unwrap();
        let (cache, path) = (Cache { root: folder.path().into() }, folder.path().join("kernel"));
        let start = SystemTime::now();
        for content in ["old", "new"] {
            fs::write(&path, content).unwrap();
            assert_eq!(of_large_file(&cache, &path).unwrap(), of_bytes(content));
        }
        assert!(cache.entries().is_empty() || start.elapsed().unwrap() > TICK / 2);
        cache.clear().unwrap();
        of_large_file(&cache, "/bin/sh".as_ref()).unwrap();
        assert_eq!(cache.entries().len(), 1);
    }
}
