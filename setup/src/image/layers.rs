//! Debian's packages as archives: the base that all guests have, and a layer for a guest's `packages`.

use super::BASE_PACKAGES;
use super::archive::Archive;
use crate::debian::{Choice, PREVIOUS, Package, RELEASE};
use crate::{Setup, archives, digest, tree};
use error::{Context, Error, Result};
use std::fs::File;
use std::path::{Path, PathBuf};

/// What no guest needs, and each would unpack at every boot.
const LEFT_OUT: &[&str] = &[
    "usr/share/doc",
    "usr/share/man",
    "usr/share/info",
    "usr/share/locale",
    "usr/share/lintian",
    "usr/share/bash-completion",
    "usr/lib/x86_64-linux-gnu/gconv",
    "usr/include",
    // Init mounts these, and a user's tree may have special files there.
    "dev",
    "proc",
    "sys",
    "run",
];
/// The archive in an entry of the cache.
pub const LAYER: &str = "layer";

/// Whether a file of a root file system goes into guests. rdma-core keeps its tests with its documentation.
pub fn is_wanted(path: &Path) -> bool {
    path.starts_with("usr/share/doc/rdma-core/tests")
        || !LEFT_OUT.iter().any(|folder| path.starts_with(folder))
}

/// The archives that a guest with `packages` needs, in order.
pub fn all(setup: &Setup, packages: &[String]) -> Result<Vec<PathBuf>> {
    let mut layers = Vec::new();
    if setup.options.rootfs.is_none() {
        layers.push(base(setup)?);
    }
    if !packages.is_empty() {
        layers.push(extra(setup, packages)?);
    }
    Ok(layers)
}

fn entry_name(packages: &[String]) -> String {
    let names = BASE_PACKAGES.iter().copied().chain(packages.iter().map(String::as_str));
    // The first name is for the user, who may want to clear it.
    let first = packages.first().map_or("base".into(), |name| name.replace(['/', '_'], "-"));
    format!("guest-{first}-{}", digest::short(names))
}

fn base(setup: &Setup) -> Result<PathBuf> {
    let choice =
        setup.debian.choose(&entry_name(&[]), &[RELEASE], |lists| lists.closure(BASE_PACKAGES))?;
    join(setup, &choice, "making the guest's file system")
}

/// `packages`, and what they need beyond the base.
fn extra(setup: &Setup, packages: &[String]) -> Result<PathBuf> {
    let choice = setup.debian.choose(&entry_name(packages), &[RELEASE, PREVIOUS], |lists| {
        let base = lists.closure(BASE_PACKAGES)?;
        let requests: Vec<_> = packages.iter().map(String::as_str).collect();
        let mut wanted =
            lists.closure(&requests).map_err(|error| Error::Input(error.to_string()))?;
        wanted.retain(|package| !base.contains(package));
        Ok(wanted)
    })?;
    join(setup, &choice, &format!("fetching {}", packages.join(", ")))
}

/// Joins the packages' archives into one. Each is cached by itself, so only new ones are fetched.
fn join(setup: &Setup, choice: &Choice, what: &str) -> Result<PathBuf> {
    let Setup { cache, debian, .. } = setup;
    let name = |package: &Package| {
        format!("package-{}", digest::short(LEFT_OUT.iter().chain([&package.sha256.as_str()])))
    };
    let entry = debian.entry(choice, what, |entry, step| {
        let mut new = choice.packages.clone();
        new.retain(|package| !cache.path(&name(package)).exists());
        debian.download(&new, entry, step, |package, file| {
            cache.ensure(&name(package), |part| repack(file, part)).map(drop)
        })?;
        let doing = "put the guest's packages together";
        let mut layer = File::create(entry.join(LAYER)).machine(doing)?;
        for package in &choice.packages {
            let mut archive = File::open(cache.path(&name(package)).join(LAYER)).machine(doing)?;
            std::io::copy(&mut archive, &mut layer).machine(doing)?;
        }
        Ok(())
    })?;
    Ok(entry.join(LAYER))
}

fn repack(package: &Path, entry: &Path) -> Result<()> {
    let root = entry.join("root");
    archives::unpack_deb(package, &root)?;
    let mut archive = Archive::default();
    archive.copy(&root, Path::new(""), is_wanted)?;
    tree::write(&entry.join(LAYER), archive.finish())?;
    tree::remove(&root)
}
