//! Debian's packages as archives: the base that all guests have, and a layer for a guest's `packages`.

use super::BASE_PACKAGES;
use super::archive::Archive;
use crate::cache::Cache;
use crate::debian::{Apt, PREVIOUS, Package, RELEASE};
use crate::progress::Activity;
use crate::{Setup, digest, tree};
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
const LAYER: &str = "layer";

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
    format!("guest-{}", digest::short(names))
}

fn base(setup: &Setup) -> Result<PathBuf> {
    let what = "making the guest's file system";
    let entry = setup.cache.ensure_slow(&entry_name(&[]), what, |entry, step| {
        let apt = setup.debian.apt(&[RELEASE])?;
        join(&setup.cache, &apt, apt.closure(RELEASE, BASE_PACKAGES)?, entry, step)
    })?;
    Ok(entry.join(LAYER))
}

/// `packages`, and what they need beyond the base.
fn extra(setup: &Setup, packages: &[String]) -> Result<PathBuf> {
    let what = format!("fetching {}", packages.join(", "));
    let entry = setup.cache.ensure_slow(&entry_name(packages), &what, |entry, step| {
        let apt = setup.debian.apt(&[RELEASE, PREVIOUS])?;
        let base = apt.closure(RELEASE, BASE_PACKAGES)?;
        let requests: Vec<_> = packages.iter().map(String::as_str).collect();
        let mut wanted = apt.resolve(&requests).map_err(|error| Error::Input(error.to_string()))?;
        wanted.retain(|package| !base.contains(package));
        join(&setup.cache, &apt, wanted, entry, step)
    })?;
    Ok(entry.join(LAYER))
}

/// Joins the packages' archives into that of `entry`. Each is cached by itself, so only new ones are fetched.
fn join(
    cache: &Cache,
    apt: &Apt,
    mut packages: Vec<Package>,
    entry: &Path,
    step: &Activity,
) -> Result<()> {
    let name = |package: &Package| {
        format!("package-{}", digest::short(LEFT_OUT.iter().chain([&package.file_name.as_str()])))
    };
    packages.sort();
    let mut new = packages.clone();
    new.retain(|package| !cache.path(&name(package)).exists());
    let downloads = entry.join("downloads");
    apt.download(&new, &downloads, step)?;
    let doing = "put the guest's packages together";
    let mut layer = File::create(entry.join(LAYER)).machine(doing)?;
    for package in &packages {
        let part = cache
            .ensure(&name(package), |part| repack(&downloads.join(&package.file_name), part))?;
        let mut archive = File::open(part.join(LAYER)).machine(doing)?;
        std::io::copy(&mut archive, &mut layer).machine(doing)?;
    }
    tree::remove(&downloads)
}

fn repack(package: &Path, entry: &Path) -> Result<()> {
    let root = entry.join("root");
    tree::unpack(package, &root)?;
    let mut archive = Archive::default();
    archive.copy(&root, Path::new(""), is_wanted)?;
    tree::write(&entry.join(LAYER), archive.finish())?;
    tree::remove(&root)
}
