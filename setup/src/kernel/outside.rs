//! Builds a driver that is not in Linux, from its folder. Nothing is written there.

use super::{Kernel, kbuild};
use crate::cache::fingerprint;
use crate::process::{compile, quote};
use crate::{Setup, digest, tree};
use error::{Context, Error, Result};
use std::path::{Path, PathBuf};

fn modules_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    tree::walk(folder)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|ending| ending == "ko"))
}

/// Makes the source in `copy` that of `folder`, and touches only what has changed, so that `make` builds no more.
fn update(copy: &Path, folder: &Path, files: &[PathBuf]) -> Result<()> {
    let old = tree::source_files(copy).machine("read the last build")?;
    for path in old.into_iter().filter(|path| !files.contains(path)).chain(modules_in(copy)) {
        std::fs::remove_file(copy.join(path)).machine("clean the last build")?;
    }
    for path in files {
        let content = tree::read(&folder.join(path))?;
        if std::fs::read(copy.join(path)).ok().as_ref() != Some(&content) {
            tree::write(&copy.join(path), content)?;
        }
    }
    Ok(())
}

/// The files of the modules that `folder` makes for `kernel`, as that folder is now.
pub fn modules(setup: &Setup, kernel: &Kernel, card: &str, folder: &Path) -> Result<Vec<PathBuf>> {
    let doing =
        format!("build the driver of {card} in {} for Linux {}", folder.display(), kernel.release);
    let files = tree::source_files(folder).input(&doing)?;
    let place = digest::short([folder.to_string_lossy().into_owned(), fingerprint(&kernel.image)?]);
    let name = format!("driver-{card}-{}", digest::short([&place, &tree::digest(folder, &files)?]));

    let entry = setup.cache.ensure_slow(
        &name,
        &format!("building the driver for {card}"),
        |entry, _| {
            let build = format!("build-{card}-{place}");
            let copy = setup.cache.ensure(&build, |_| Ok(()))?;
            let _lock = setup.cache.lock(&build)?;
            update(&copy, folder, &files)?;
            // Errors, stacks and coverage are to name the user's own files.
            let (ours, theirs) = (copy.display().to_string(), folder.display().to_string());
            let mut make = kbuild::make(setup, kernel, &copy)?;
            make.arg(format!("KCFLAGS=-fdebug-prefix-map={ours}={}", quote(&theirs)));
            compile(make.arg("modules")).map_err(|error| {
                Error::Input(format!(
                    "cannot {doing}: {}",
                    error.to_string().replace(&ours, &theirs)
                ))
            })?;
            modules_in(&copy).try_for_each(|path| {
                tree::write(&entry.join(&path), tree::read(&copy.join(&path))?)
            })
        },
    )?;
    Ok(modules_in(&entry).map(|path| entry.join(path)).collect())
}
