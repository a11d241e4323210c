//! Folders of unpacked packages.

use error::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Folders that Debian has merged into `/usr`.
pub const MERGED: [&str; 4] = ["bin", "sbin", "lib", "lib64"];
pub const LOADER: &str = "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2";
pub const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Everything below `root`, relative to it, sorted so that a folder comes before its content. Links are not followed.
pub fn walk(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path.clone());
            }
            found.push(path);
        }
    }
    found.sort();
    found
}

/// Unpacks a Debian package into `root`. Its scripts are not run.
pub fn unpack(package: &Path, root: &Path) -> Result<()> {
    crate::process::output(Command::new("dpkg-deb").arg("-x").arg(package).arg(root)).map(|_| ())
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).machine(format_args!("read {}", path.display()))
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, content))
        .machine(format_args!("write {}", path.display()))
}

/// The one thing in `folder` whose name starts with `prefix`, or the last in order.
pub fn find(folder: &Path, prefix: &str) -> Option<PathBuf> {
    let entries = fs::read_dir(folder).ok()?.flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .max()
}

/// Copies the plain files below `from`.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    walk(from)
        .iter()
        .filter(|path| from.join(path).is_file())
        .try_for_each(|path| write(&to.join(path), read(&from.join(path))?))
}
