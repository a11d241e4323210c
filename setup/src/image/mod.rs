//! Makes a guest's files: Debian's packages, our agent, the modules and the user's own.

mod archive;
mod catalog;
mod drivers;
mod layers;
mod modules;
mod oci;
mod programs;
mod provider;
mod user_space;
mod user_tree;
mod verbs;

use crate::agent::{self, reseed, shared_buffer};
use crate::guest::GuestSpec;
use crate::kernel::Kernel;
use crate::{Setup, tree};
use archive::Archive;
use catalog::Catalog;
use error::{Context, Result};
use std::fs::File;
use std::io::{self, Write};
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

/// The folders that a driver's load reads. A user's files there go with the modules.
const READ_AT_LOAD: &[&str] = &["firmware", "modules", "modprobe.d"];

/// A guest's files, as archives in the order in which it needs them. A snapshot holds all before its stage.
pub struct Image {
    /// The initramfs has this, the `layers`, and the `agent`.
    pub root: Vec<u8>,
    /// Files in the cache.
    pub layers: Vec<PathBuf>,
    pub agent: Vec<u8>,
    /// The modules, and what init is to do with them.
    pub drivers: Vec<u8>,
    /// The script, with its programs and files.
    pub scenario: Vec<u8>,
    /// Of all of those, in bytes.
    pub size: u64,
    /// The name of each kernel module in it, with its file on the host.
    pub modules: Vec<(String, PathBuf)>,
    /// The kernel's other modules.
    pub catalog: Catalog,
}

impl Image {
    /// Writes the initramfs of a guest that gets the rest from the host.
    pub fn write_initramfs(&self, to: &mut File) -> io::Result<()> {
        // At the start, where its pages are out of line with those of the initramfs.
        let mut buffer = Archive::default();
        buffer.file(shared_buffer::PATH, 0o600, shared_buffer::blank());
        to.write_all(&buffer.finish())?;
        self.write_system(to)
    }

    /// Writes the initramfs of a guest that has no host to talk to.
    pub fn write_all(&self, to: &mut File) -> io::Result<()> {
        self.write_system(to)?;
        to.write_all(&self.drivers)?;
        to.write_all(&self.scenario)
    }

    fn write_system(&self, to: &mut File) -> io::Result<()> {
        to.write_all(&self.root)?;
        for layer in &self.layers {
            io::copy(&mut File::open(layer)?, to)?;
        }
        to.write_all(&self.agent)
    }
}

/// Fetches the packages that [`make`] will need.
pub fn fetch(setup: &Setup, guest: &GuestSpec) -> Result<()> {
    layers::all(setup, &guest.packages).map(drop)
}

/// Fetches the kernel that [`make`] will need, and lists its modules.
pub fn fetch_kernel(setup: &Setup, guest: &GuestSpec) -> Result<()> {
    Catalog::new(&setup.cache, &setup.kernel(&guest.kernel, &guest.base)?).map(drop)
}

/// Why the guest's kernel has not its drivers, if it has not.
pub fn lack(setup: &Setup, guest: &GuestSpec) -> Result<Option<String>> {
    drivers::lack(setup, guest, &setup.kernel(&guest.kernel, &guest.base)?)
}

/// Whether the module in `path` has anything to do in `guest`.
pub fn has_use_for(setup: &Setup, guest: &GuestSpec, path: &Path) -> Result<bool> {
    drivers::has_use_for(setup, guest, &setup.kernel(&guest.kernel, &guest.base)?, path)
}

pub fn make(setup: &Setup, guest: &GuestSpec, kernel: &Kernel, mtu: u16) -> Result<Image> {
    let [mut root, mut agent, mut drivers, mut scenario] =
        std::array::from_fn(|_| Archive::default());
    root.skeleton();
    if let Some(folder) = &setup.options.rootfs {
        if !["bin/busybox", "usr/bin/busybox"]
            .iter()
            .any(|path| folder.join(path).symlink_metadata().is_ok())
        {
            let why = "it has no /bin/busybox, which a guest's init needs. A node's `image` needs nothing of ours";
            return Err(why).input(format_args!("use {} as --rootfs", folder.display()));
        }
        root.copy(folder, Path::new(""), layers::is_wanted)?;
    }
    let mut layers = layers::all(setup, &guest.packages)?;
    if let Some(image) = &guest.image {
        layers.push(user_space::layer(&setup.cache, image)?);
        let mut files = Archive::for_image();
        files.file("etc/hosts", 0o644, agent::hosts(guest));
        guest.files.iter().try_for_each(|(to, from)| files.copy(from, Path::new(to), |_| true))?;
        scenario.file("rnicsim/files", 0o644, files.finish());
    }
    agent::install(guest, &mut |path, mode, text| agent.file(path, mode, text));
    agent.file(reseed::PATH, 0o755, reseed::program());

    let modules = drivers::add(setup, &mut drivers, guest, kernel)?;
    for (path, make) in guest.models().flat_map(|model| model.linux.firmware) {
        drivers.file(format!("usr/lib/firmware/{path}"), 0o644, make());
    }
    let put = &mut |path: &str, mode, text: &str| drivers.file(path, mode, text);
    agent::describe_cards(guest, &modules.load, mtu, put);

    agent::describe_node(guest, &mut |path, mode, text| scenario.file(path, mode, text));
    programs::add(setup, &mut scenario, guest)?;
    if verbs::is_used(verbs::KERNEL_NAME, guest) {
        scenario.file(verbs::MODULE_PATH, 0o644, verbs::module(setup, kernel)?);
    }
    guest.models().try_for_each(|model| provider::add(setup, &mut scenario, model))?;
    for (to, from) in &guest.files {
        if is_read_at_load(Path::new(to), from) {
            drivers.copy(from, Path::new(to), |_| true)?;
        } else if guest.image.is_none() {
            scenario.copy(from, Path::new(to), |_| true)?;
        }
    }

    let archives = [root, agent, drivers, scenario].map(Archive::finish);
    let mut size = archives.iter().map(|archive| archive.len() as u64).sum();
    for layer in &layers {
        size += layer.metadata().machine(format_args!("read {}", layer.display()))?.len();
    }
    let [root, agent, drivers, scenario] = archives;
    let catalog = Catalog::new(&setup.cache, kernel)?;
    Ok(Image { catalog, root, layers, agent, drivers, scenario, size, modules: modules.files })
}

/// Whether a driver's load could read the user's file at `to`, or one in that folder.
fn is_read_at_load(to: &Path, from: &Path) -> bool {
    let is_read = |path: &Path| path.iter().any(|name| READ_AT_LOAD.iter().any(|of| name == *of));
    is_read(to) || tree::walk(from).iter().any(|path| is_read(path))
}
