//! The providers that rdma-core lacks.

mod headers;

use super::archive::Archive;
use crate::{Setup, compiler, digest, tree};
use card::Model;
use error::{Context, Result};
use std::path::{Path, PathBuf};

/// The part of rdma-core's helpers that providers use, and that needs no other library.
const HELPERS: [&str; 7] = [
    "ccan/ilog.c",
    "ccan/list.c",
    "util/bitmap.c",
    "util/cl_map.c",
    "util/interval_set.c",
    "util/mmio.c",
    "util/util.c",
];
const LIBRARY: &str = "provider.so";

/// Gives a guest the provider of `model`, unless that is one of rdma-core's.
pub fn add(setup: &Setup, archive: &mut Archive, model: &Model) -> Result<()> {
    let library = match (model.linux.provider_folder, model.linux.provider_source) {
        (Some(folder), _) => from_folder(setup, model.name, folder.as_ref())?,
        (None, Some(source)) => from_text(setup, model.name, source)?,
        (None, None) => return Ok(()),
    };
    let name = model.linux.provider;
    archive.file(format!("{}/libibverbs/lib{name}-rdmav34.so", tree::LIBRARIES), 0o755, library);
    archive.file(format!("etc/libibverbs.d/{name}.driver"), 0o644, format!("driver {name}\n"));
    Ok(())
}

fn from_text(setup: &Setup, card: &str, source: &str) -> Result<Vec<u8>> {
    let flags = ["-shared", "-fPIC", "-Wextra", "-Werror", "-libverbs"];
    let version = digest::short([source].iter().chain(&flags)) + &compiler::choose(setup)?.digest();
    let name = format!("provider-{card}_{version}");
    let what = format!("building the provider for {card}");
    let entry = setup.cache.ensure_slow(&name, &what, |entry, _| {
        let path = entry.join("provider.c");
        tree::write(&path, source)?;
        tree::write(&entry.join(LIBRARY), compiler::compile(setup, &path, &flags)?)
    })?;
    tree::read(&entry.join(LIBRARY))
}

fn from_folder(setup: &Setup, card: &str, folder: &Path) -> Result<Vec<u8>> {
    let doing = format!("build the provider of {card} in {}", folder.display());
    let files = tree::source_files(folder).input(&doing)?;
    let is_c = |path: &&PathBuf| path.extension().is_some_and(|ending| ending == "c");
    let mut sources = files.iter().filter(is_c).map(|path| folder.join(path));
    let first = sources.next().ok_or("it has no C file").input(&doing)?;
    let choice = headers::choose(setup)?;
    let version = digest::short([
        tree::digest(folder, &files)?,
        choice.digest(),
        compiler::choose(setup)?.digest(),
    ]);

    let what = format!("building the provider for {card}");
    let entry =
        setup.cache.ensure_slow(&format!("provider-{card}_{version}"), &what, |entry, _| {
            let core = headers::fetch(setup, &choice)?;
            for path in files.iter().filter(|path| path.starts_with("rdma")) {
                headers::describe_abi(&folder.join(path), entry)?;
            }
            let mut flags = ["-shared", "-fPIC", "-std=gnu11", "-Wl,--no-undefined", "-libverbs"]
                .map(String::from)
                .to_vec();
            flags.extend(
                [folder, entry, &core, &core.join("kernel-headers")]
                    .map(|path| format!("-I{}", path.display())),
            );
            flags.extend(
                [entry, &core].map(|path| format!("-ffile-prefix-map={}=", path.display())),
            );
            flags.extend(
                sources
                    .chain(HELPERS.map(|file| core.join(file)))
                    .map(|path| path.display().to_string()),
            );
            let flags: Vec<_> = flags.iter().map(String::as_str).collect();
            tree::write(&entry.join(LIBRARY), compiler::compile(setup, &first, &flags)?)
        })?;
    tree::read(&entry.join(LIBRARY))
}
