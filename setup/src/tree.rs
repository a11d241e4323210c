//! Folders of unpacked packages.

use error::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// Folders that Debian has merged into `/usr`.
pub const MERGED: [&str; 4] = ["bin", "sbin", "lib", "lib64"];
pub const LOADER: &str = "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2";
pub const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Everything below `root`, relative to it, sorted so that a folder comes before its content. Links are not followed.
pub fn walk(root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut folders = vec![PathBuf::new()];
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

/// The bytes in all that is below `root`.
pub fn size(root: &Path) -> u64 {
    let files = walk(root).into_iter().filter_map(|path| root.join(path).symlink_metadata().ok());
    files.map(|file| file.len()).sum()
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).machine(format_args!("read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).machine(format_args!("read {}", path.display()))
}

/// Makes the file's folder too.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let doing = format!("write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).machine(&doing)?;
    }
    fs::write(path, content).machine(&doing)
}

pub fn create(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).machine(format_args!("create {}", folder.display()))
}

pub fn remove(folder: &Path) -> Result<()> {
    fs::remove_dir_all(folder).machine(format_args!("remove {}", folder.display()))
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

/// The files of a user's folder of source, without hidden ones and what a build there has left.
pub fn source_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    const BUILT: [&str; 8] =
        [".o", ".ko", ".so", ".mod", ".mod.c", "~", "Module.symvers", "modules.order"];
    fs::read_dir(folder)?;
    let is_source = |path: &PathBuf| {
        let is_hidden = path.iter().any(|name| name.to_string_lossy().starts_with('.'));
        !is_hidden
            && !BUILT.iter().any(|end| path.to_string_lossy().ends_with(end))
            && folder.join(path).is_file()
    };
    Ok(walk(folder).into_iter().filter(is_source).collect())
}

/// A short name that changes with the names and the content of these `files` of a folder.
pub fn digest(folder: &Path, files: &[PathBuf]) -> Result<String> {
    let mut parts = Vec::new();
    for path in files {
        parts.extend([path.as_os_str().as_encoded_bytes().to_vec(), read(&folder.join(path))?]);
    }
    Ok(crate::digest::short(parts))
}
