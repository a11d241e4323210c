//! A user's kernel in `.deb` or `.rpm` files. Distributions split one into its image and several sets of modules.

use super::files;
use crate::cache::{Cache, fingerprint};
use crate::{archives, digest, tree};
use error::{Error, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// Parts of the names of packages that come with a kernel, are large, and have nothing that a guest needs.
const NOT_NEEDED: [&str; 6] = ["-debuginfo", "-dbg", "-devel", "-headers", "-source", ".src.rpm"];

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own == ending)
}

/// `path` if it is a package, or those in it if it is a folder that has no kernel of its own.
pub fn at(path: &Path) -> Vec<PathBuf> {
    let is_package =
        |path: &Path| path.is_file() && (has_ending(path, "deb") || has_ending(path, "rpm"));
    if is_package(path) {
        return vec![path.into()];
    }
    let is_needed = |name: &str| !NOT_NEEDED.iter().any(|part| name.contains(part));
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let needed = entries.filter(|entry| is_needed(&entry.file_name().to_string_lossy()));
    let mut all: Vec<_> =
        needed.map(|entry| entry.path()).filter(|path| is_package(path)).collect();
    if !all.is_empty() && files::from_folder(path).is_ok() {
        all.clear();
    }
    all.sort();
    all
}

/// The folder with all their files.
pub fn unpack(cache: &Cache, packages: &[PathBuf]) -> Result<PathBuf> {
    let states = packages.iter().map(|package| fingerprint(package)).collect::<Result<Vec<_>>>()?;
    cache.ensure_slow(
        &format!("kernel-package-{}", digest::short(states)),
        "unpacking the kernel",
        |root, _| {
            for package in packages {
                let unpack = if has_ending(package, "deb") {
                    archives::unpack_deb
                } else {
                    archives::unpack_rpm
                };
                unpack(package, root).map_err(|error| Error::Input(error.to_string()))?;
            }
            let files = tree::walk(root);
            let releases = files.iter().filter(|path| {
                matches!(
                    path.parent().and_then(Path::to_str),
                    Some("lib/modules" | "usr/lib/modules")
                )
            });
            let mut releases: Vec<_> =
                releases.flat_map(|path| path.file_name()?.to_str()).collect();
            releases.sort();
            releases.dedup();
            if releases.len() > 1 {
                return Err(Error::Input(format!(
                    "these packages are of several kernels: {}",
                    releases.join(", ")
                )));
            }
            Ok(())
        },
    )
}
