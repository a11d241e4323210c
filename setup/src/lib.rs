//! Finds or makes what a guest needs: QEMU, a kernel, and a root file system. All of it is cached.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod agent;
mod bzimage;
pub mod cache;
mod cpio;
mod debian;
mod emulator;
mod guest;
mod image;
mod kernel;
mod modules;
pub mod process;
pub mod registry;
mod toolchain;
mod tree;

pub use debian::PREVIOUS;
pub use emulator::Emulator;
pub use guest::{GuestSpec, Nic};
pub use image::Image;
pub use kernel::{DEBIAN_KERNELS, Kernel, STOCK, module_name};

use cache::Cache;
use error::Result;
use std::path::PathBuf;

/// What the user can choose about the set-up.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub qemu: Option<PathBuf>,
    pub mirror: Option<String>,
    /// A folder to use as the guest's root file system, in place of Debian's packages.
    pub rootfs: Option<PathBuf>,
}

pub struct Setup {
    pub cache: Cache,
    options: Options,
    emulator: std::sync::OnceLock<Result<Emulator>>,
}

impl Setup {
    pub fn new(options: Options) -> Result<Setup> {
        Ok(Setup { cache: Cache::locate()?, options, emulator: Default::default() })
    }

    pub fn emulator(&self) -> Result<&Emulator> {
        self.emulator.get_or_init(|| Emulator::find(self)).as_ref().map_err(Clone::clone)
    }
}
