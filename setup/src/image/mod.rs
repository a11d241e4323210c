//! Makes a guest's initramfs: Debian's packages, the modules, our agent and the user's files.

mod archive;
mod drivers;
mod layers;
mod modules;

use crate::cache::digest;
use crate::guest::{GuestSpec, Nic};
use crate::kernel::Kernel;
use crate::{Setup, agent, compiler, process, tree};
use archive::Archive;
use error::{Context, Result};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// The Debian packages that every guest has.
pub const BASE_PACKAGES: &[&str] = &[
    "busybox-static",
    "dash",
    "iproute2",
    "rdmacm-utils",
    "ibverbs-utils",
    "ibverbs-providers",
    "perftest",
    "netbase",
];

/// An initramfs.
pub struct Image {
    /// It lives in memory, so that nothing is left of it.
    pub file: File,
    pub size: u64,
    /// The name of each kernel module in it, with its file on the host.
    pub modules: Vec<(String, PathBuf)>,
}

/// Fetches the packages that [`make`] will need.
pub fn fetch(setup: &Setup, guest: &GuestSpec) -> Result<()> {
    layers::all(setup, &guest.packages).map(drop)
}

pub fn make(setup: &Setup, guest: &GuestSpec, kernel: &Kernel, mtu: u16) -> Result<Image> {
    let mut own = Archive::default();
    let drivers = drivers::add(setup, &mut own, guest, kernel)?;
    agent::install(guest, &drivers.load, mtu, |path, permissions, content| {
        own.file(path, permissions, content)
    });
    add_programs(setup, &mut own, guest)?;
    for (to, from) in &guest.files {
        own.copy(from, Path::new(to), |_| true)?;
    }
    let mut first = Archive::default();
    first.skeleton();
    if let Some(root) = &setup.options.rootfs {
        first.copy(root, Path::new(""), layers::is_wanted)?;
    }
    let layers = layers::all(setup, &guest.packages)?;
    let (file, size) = join(first, &layers, own).machine("put the guest's initramfs together")?;
    Ok(Image { file, size, modules: drivers.files })
}

/// Gives the file and its size.
fn join(first: Archive, layers: &[PathBuf], last: Archive) -> std::io::Result<(File, u64)> {
    let mut file = process::memory_file("initramfs")?;
    file.write_all(&first.finish())?;
    for layer in layers {
        std::io::copy(&mut File::open(layer)?, &mut file)?;
    }
    file.write_all(&last.finish())?;
    let size = file.metadata()?.len();
    Ok((file, size))
}

/// The user's programs, and the card's provider if rdma-core has none.
fn add_programs(setup: &Setup, archive: &mut Archive, guest: &GuestSpec) -> Result<()> {
    for source in &guest.programs {
        let program = compiler::compile(setup, source, &["-lrdmacm", "-libverbs"])?;
        let name = source.file_stem().unwrap_or_default();
        archive.file(Path::new("usr/local/bin").join(name), 0o755, program);
    }
    if let Nic::Card(model) = guest.nic
        && let Some((name, source)) = model.linux.provider
    {
        let library = provider(setup, model.name, source)?;
        archive.file(
            format!("{}/libibverbs/lib{name}-rdmav34.so", tree::LIBRARIES),
            0o755,
            library,
        );
        archive.file(format!("etc/libibverbs.d/{name}.driver"), 0o644, format!("driver {name}\n"));
    }
    Ok(())
}

fn provider(setup: &Setup, card: &str, source: &str) -> Result<Vec<u8>> {
    let name = format!("provider-{}", digest([source]));
    let what = format!("building the provider for {card}");
    let entry = setup.cache.ensure_slow(&name, &what, |entry, _| {
        let path = entry.join("provider.c");
        tree::write(&path, source)?;
        let flags = ["-shared", "-fPIC", "-Wextra", "-Werror", "-libverbs"];
        tree::write(&entry.join("provider.so"), compiler::compile(setup, &path, &flags)?)
    })?;
    tree::read(&entry.join("provider.so"))
}
