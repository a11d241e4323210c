//! The kernels that the user has named. They are kept apart from the cache, which can be cleared.

use crate::{DEBIAN_KERNELS, STOCK, Setup, cache::xdg};
use error::{Context, Error, Result};
use std::fs;
use std::path::{Path, PathBuf};

fn folder() -> Result<PathBuf> {
    Ok(xdg("XDG_DATA_HOME", ".local/share")?.join("kernels"))
}

pub fn is_name(name: &str) -> bool {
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

/// Returns the kernel's release.
pub fn add(setup: &Setup, name: &str, path: &Path) -> Result<String> {
    if !is_name(name) {
        return Err(Error::Input(format!(
            "`{}` cannot name a kernel: use letters, digits and ._+-",
            name.escape_debug()
        )));
    }
    if name == STOCK || DEBIAN_KERNELS.iter().any(|kernel| kernel.0 == name) {
        return Err(Error::Input(format!(
            "`{name}` is the name of one of Debian's kernels: choose another"
        )));
    }
    let path = path.canonicalize().input(format_args!("read {}", path.display()))?;
    let release = setup.kernel_at(&path)?.release;
    let (folder, doing) = (folder()?, "store the kernel's name");
    let fresh = folder.join(format!(".{name}.{}", std::process::id()));
    fs::create_dir_all(&folder)
        .and_then(|()| std::os::unix::fs::symlink(path, &fresh))
        .machine(doing)?;
    fs::rename(fresh, folder.join(name)).machine(doing).map(|()| release)
}

pub fn remove(name: &str) -> Result<()> {
    let all = list()?;
    let names: Vec<_> = all.iter().map(|entry| &entry.0).collect();
    let index = sim::names::choose("kernel", name, &names).map_err(Error::Input)?;
    fs::remove_file(folder()?.join(names[index])).machine("remove the kernel's name")
}
