//! Compiles for guests, with the compiler of their own Debian release.

use crate::cache::digest;
use crate::debian::RELEASE;
use crate::process::{output, run};
use crate::{Setup, tools, tree};
use error::{Context, Result};
use std::path::Path;

const PACKAGES: &[&str] = &["gcc", "libc6-dev", "libibverbs-dev", "librdmacm-dev"];

/// Compiles one C file against the guest's rdma-core. `flags` follow the file.
pub fn compile(setup: &Setup, source: &Path, flags: &[&str]) -> Result<Vec<u8>> {
    let what = "fetching a C compiler for guests";
    let root = setup.cache.ensure_slow("compiler", what, |root, step| {
        let apt = setup.debian.apt(&[RELEASE])?;
        apt.unpack(&apt.closure(RELEASE, PACKAGES)?, root, step)?;
        tools::make_runnable(root).machine("prepare the compiler")
    })?;
    let gcc = || {
        let mut gcc = tools::command(&root, "gcc");
        gcc.arg("--sysroot").arg(&root).args(["-O2", "-g", "-Wall", "-pthread"]).arg(source);
        gcc
    };
    let doing = format!("compile {}", source.display());
    // Keyed by the preprocessed text, so that a changed header counts.
    let text = output(gcc().args(["-E", "-P"])).input(&doing)?;
    let name = format!("program-{}", digest([&text, flags.join(" ").as_bytes()]));
    let entry = setup.cache.ensure(&name, |entry| {
        run(gcc().args(flags).arg("-o").arg(entry.join("program"))).input(&doing)
    })?;
    tree::read(&entry.join("program"))
}
