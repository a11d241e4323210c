//! The kernels that the user has named. They are kept apart from the cache, which can be cleared.

use crate::cache::{Cache, xdg};
use error::{Context, Error, Result};
use std::fs;
use std::path::{Path, PathBuf};

fn folder() -> Result<PathBuf> {
    Ok(xdg("XDG_DATA_HOME", ".local/share")?.join("kernels"))
}

pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
}

/// Each name with its path. The kernel is read from there at every run, so a rebuild takes effect.
pub fn list() -> Result<Vec<(String, PathBuf)>> {
    let entries = fs::read_dir(folder()?).into_iter().flatten().flatten();
    let named = entries.filter_map(|entry| {
        Some((entry.file_name().into_string().ok()?, fs::read_link(entry.path()).ok()?))
    });
    let mut all: Vec<_> = named.filter(|(name, _)| is_name(name)).collect();
    all.sort();
    Ok(all)
}

/// Names the kernel at `path`, and returns its release.
pub fn add(cache: &Cache, name: &str, path: &Path) -> Result<String> {
    if !is_name(name) {
        return Err(Error::Input(format!(
            "`{}` cannot name a kernel: use letters, digits and ._+-",
            name.escape_debug()
        )));
    }
    if super::of_debian(name).is_some() {
        return Err(Error::Input(format!(
            "`{name}` is the name of one of Debian's kernels: choose another"
        )));
    }
    let path = path.canonicalize().input(format_args!("read {}", path.display()))?;
    let release = super::at(cache, &path)?.release;
    let folder = folder()?;
    let doing = "store the kernel's name";
    let fresh = folder.join(format!(".{name}.{}", std::process::id()));
    fs::create_dir_all(&folder).machine(doing)?;
    std::os::unix::fs::symlink(path, &fresh).machine(doing)?;
    fs::rename(fresh, folder.join(name)).machine(doing)?;
    Ok(release)
}

/// Forgets a name, and leaves its kernel alone.
pub fn remove(name: &str) -> Result<()> {
    let all = list()?;
    let names: Vec<_> = all.iter().map(|entry| &entry.0).collect();
    let index = sim::names::choose("kernel", name, &names).map_err(Error::Input)?;
    fs::remove_file(folder()?.join(names[index])).machine("remove the kernel's name")
}
