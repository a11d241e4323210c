//! Finds or makes what a guest needs: QEMU, a kernel, and a root file system. All of it is cached.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod agent;
mod archives;
pub mod cache;
mod compiler;
mod debian;
pub mod digest;
mod emulator;
mod guest;
mod image;
mod kernel;
mod kvm;
pub mod process;
mod progress;
mod snapshot_store;
mod tools;
pub mod tree;

pub use debian::PREVIOUS;
pub use emulator::Emulator;
pub use guest::{GuestCard, GuestPort, GuestSpec, Nic, SoftRdma};
pub use image::{BASE_PACKAGES, Image};
pub use kernel::{DEBIAN_KERNELS, DEBUG_KERNELS, Kernel, STOCK, config, module_name, registry};
pub use snapshot_store::SnapshotStore;

use cache::Cache;
use debian::Debian;
use error::{Error, Result};
use sim::Models;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub type QemuCheck = fn(&Emulator, &Setup) -> Result<()>;

/// What the user can choose about the set-up.
#[derive(Clone, Debug, Default)]
pub struct SetupOptions {
    pub qemu: Option<PathBuf>,
    /// In the order in which they are tried. Without any, those of the host's apt are.
    pub mirrors: Vec<String>,
    /// Whether lists count after the date that they give.
    pub allow_expired: bool,
    /// A lock file, whose packages are used and no others.
    pub locked: Option<PathBuf>,
    /// A lock file is to be written, so nothing of the host's is used.
    pub locks: bool,
    /// Says why a QEMU is to be passed over for another.
    pub qemu_check: Option<QemuCheck>,
    /// In bytes, for the whole cache.
    pub cache_limit: Option<u64>,
    /// A folder to use as the guest's root file system, in place of Debian's packages.
    pub rootfs: Option<PathBuf>,
    /// Guests boot, and no snapshot is used or kept.
    pub fresh: bool,
    /// In bytes, for all snapshots together.
    pub snapshot_limit: Option<u64>,
}

/// Hands out the parts of guests, and first fetches or builds those that the cache lacks.
pub struct Setup {
    /// The cards that the program has.
    pub models: Models,
    pub cache: Cache,
    debian: Debian,
    pub options: SetupOptions,
    emulator: OnceLock<Result<Emulator>>,
}

impl Setup {
    /// Finds the cache, and fetches nothing yet.
    pub fn new(models: Models, options: SetupOptions) -> Result<Setup> {
        let cache = Cache::locate()?;
        let debian = Debian::new(cache.clone(), options.clone())?;
        Ok(Setup { models, cache, debian, options, emulator: OnceLock::new() })
    }

    /// Fetches the large parts of `guests` side by side. Each would else be fetched when it is asked for.
    pub fn fetch(&self, guests: &[GuestSpec]) -> Result<()> {
        if guests.is_empty() {
            return Ok(());
        }
        // A kernel that has not been added skips the scenario, and nothing should be fetched for that.
        for guest in guests.iter().filter(|guest| kernel::of_debian(&guest.kernel).is_none()) {
            self.kernel(&guest.kernel, &guest.base)?;
        }
        std::thread::scope(|scope| {
            let parts = [
                scope.spawn(|| {
                    let mut of_debian =
                        guests.iter().filter(|guest| kernel::of_debian(&guest.kernel).is_some());
                    of_debian.try_for_each(|guest| image::fetch_kernel(self, guest))
                }),
                scope.spawn(|| guests.iter().try_for_each(|guest| image::fetch(self, guest))),
                scope.spawn(|| self.emulator().map(drop)),
            ];
            parts.into_iter().try_for_each(|part| part.join().expect("set-up does not panic"))
        })
    }

    /// The cache's snapshots.
    pub fn snapshot_store(&self) -> SnapshotStore {
        SnapshotStore::new(
            self.cache.clone(),
            self.options
                .snapshot_limit
                .unwrap_or(snapshot_store::DEFAULT_LIMIT)
                .min(self.options.cache_limit.unwrap_or(cache::DEFAULT_LIMIT)),
        )
    }

    /// The QEMU to use.
    pub fn emulator(&self) -> Result<&Emulator> {
        self.emulator.get_or_init(|| Emulator::find(self)).as_ref().map_err(Clone::clone)
    }

    /// Writes a lock file with all that has been set up so far.
    pub fn write_lock(&self, path: &Path) -> Result<()> {
        debian::lock::write(path, self.debian.used())
    }

    /// Has the lock file name what `kernel make` and `kernel source` would fetch for `kernel`, if Debian has that.
    pub fn choose_kernel_tools(&self, kernel: &Kernel) {
        kernel.choose_tools(self)
    }

    /// What runs `kernel` on this machine: `kvm` or `tcg`.
    pub fn accelerator(&self, kernel: &Kernel) -> Result<&'static str> {
        kvm::accelerator(self, kernel)
    }

    /// `choice` is a name, or else a path that starts at `base`.
    pub fn kernel(&self, choice: &str, base: &Path) -> Result<Kernel> {
        kernel::choose(self, choice, base)
    }

    /// Refuses a `--kernel` that does not exist. Nothing is fetched or built for that.
    pub fn check_kernel(&self, choice: &str) -> Result<()> {
        let is_ours = kernel::of_debian(choice).is_some()
            || DEBUG_KERNELS.iter().any(|kernel| kernel.name == choice);
        match (!is_ours).then(|| self.kernel(choice, "".as_ref())) {
            Some(Err(Error::NoKernel(why))) => Err(Error::Input(why)),
            Some(Err(error)) => Err(error),
            None | Some(Ok(_)) => Ok(()),
        }
    }

    /// Whether the module in `path` has anything to do in `guest`.
    pub fn has_use_for(&self, guest: &GuestSpec, path: &Path) -> Result<bool> {
        image::has_use_for(self, guest, path)
    }

    /// Why the guest's kernel has not its drivers, if it has not.
    pub fn lack_of(&self, guest: &GuestSpec) -> Result<Option<String>> {
        image::lack(self, guest)
    }

    /// The file for QEMU's `-kernel`.
    pub fn bootable(&self, kernel: &Kernel) -> PathBuf {
        kernel.bootable(&self.cache)
    }

    /// The files with which `kernel` becomes `guest`.
    pub fn image(&self, guest: &GuestSpec, kernel: &Kernel, mtu: u16) -> Result<Image> {
        image::make(self, guest, kernel, mtu)
    }

    /// `make`, ready to build the modules in `folder` for one of Debian's kernels.
    pub fn kernel_make(&self, kernel: &Kernel, folder: &Path) -> Result<Command> {
        kernel.make(self, folder)
    }

    /// A folder with the source of a kernel's RDMA drivers, if that can be had.
    pub fn kernel_source(&self, kernel: &Kernel) -> Result<Option<PathBuf>> {
        match &kernel.tree {
            _ if kernel.origin.is_some() => kernel.source(self).map(Some),
            // A build with `O=` has this link.
            Some(tree) if tree.join("source").is_dir() => Ok(Some(tree.join("source"))),
            tree => Ok(tree.clone()),
        }
    }

    /// Copies the RDMA drivers' part of the source of one of Debian's kernels.
    pub fn copy_kernel_source(&self, kernel: &Kernel, to: &Path) -> Result<()> {
        tree::copy(&kernel.source(self)?, to)
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        if let Err(error) = self.cache.trim(self.options.cache_limit) {
            log::warn!("the cache stays over its limit: {error}");
        }
    }
}
