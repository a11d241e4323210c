//! Kernels: Debian's by short name, and the user's as a build tree, an image or packages.

mod bzimage;
pub mod config;
mod debug;
mod files;
mod kbuild;
pub mod outside;
mod packages;
pub mod registry;

use crate::cache::Cache;
use crate::debian::{BACKPORTS, PREVIOUS, RELEASE, with_base};
use crate::{Setup, digest};
use config::KernelConfig;
use debug::DebugKernel;
use error::{Context, Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The name of the kernel that guests boot by default.
pub const STOCK: &str = "stock";
const STOCK_KERNEL: DebianKernel = DebianKernel { name: "6.12", suite: RELEASE };
const BACKPORTS_KERNEL: DebianKernel = DebianKernel { name: "backports", suite: BACKPORTS };
/// The kernels that have a name without being added.
pub const DEBIAN_KERNELS: [DebianKernel; 4] = [
    DebianKernel { name: "5.10", suite: "bullseye" },
    DebianKernel { name: "6.1", suite: PREVIOUS },
    STOCK_KERNEL,
    BACKPORTS_KERNEL,
];
/// The kernels that are built here, which need no adding either.
pub const DEBUG_KERNELS: [DebugKernel; 2] = [
    DebugKernel { name: "debug", base: STOCK_KERNEL },
    DebugKernel { name: "debug-backports", base: BACKPORTS_KERNEL },
];
const METAPACKAGE: &str = "linux-image-amd64";

/// The current kernel of one of Debian's suites.
#[derive(Clone, Copy, Debug)]
pub struct DebianKernel {
    pub name: &'static str,
    pub suite: &'static str,
}

/// The package that one of Debian's kernels came from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub kernel: DebianKernel,
    pub version: String,
}

/// A kernel's image and modules on this host.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub image: PathBuf,
    pub release: String,
    /// Module files by name, with `_` for `-`.
    pub(crate) modules: BTreeMap<String, PathBuf>,
    /// The modules that are built in.
    pub builtin: BTreeSet<String>,
    /// The file that describes those, from Linux 5.2 on.
    builtin_info: Option<PathBuf>,
    /// Its configuration, if that was found with it.
    pub(crate) config: Option<KernelConfig>,
    pub(crate) origin: Option<Origin>,
    /// The tree that it was built in, if it is still there.
    pub tree: Option<PathBuf>,
}

/// The name that the kernel knows a module's file by.
pub fn module_name(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    let stem = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"]
        .into_iter()
        .find_map(|ending| name.strip_suffix(ending))?;
    Some(stem.replace('-', "_"))
}

/// The one of Debian's kernels that has this name.
pub(crate) fn of_debian(name: &str) -> Option<DebianKernel> {
    if name == STOCK {
        return Some(STOCK_KERNEL);
    }
    DEBIAN_KERNELS.into_iter().find(|kernel| kernel.name == name)
}

/// `choice` is a name, or else a path that starts at `base`.
pub(crate) fn choose(setup: &Setup, choice: &str, base: &Path) -> Result<Kernel> {
    if let Some(kernel) = of_debian(choice) {
        return kernel.get(setup);
    }
    let added = registry::list()?;
    let advice = format!("Build it, then run `rnicsim kernel add {choice} PATH`");
    // Only the kernel that a card needs, and that set-up cannot fetch, may be missing.
    let is_a_cards = setup.models.iter().any(|model| model.linux.kernel == Some(choice));
    let missing = if is_a_cards { Error::NoKernel } else { Error::Input };
    if let Some((_, path)) = added.iter().find(|(name, _)| name == choice) {
        if !path.exists() {
            return Err(missing(format!(
                "the kernel `{choice}` was at {}, which is gone. {advice}",
                path.display()
            )));
        }
        return at(&setup.cache, path);
    }
    // A kernel that the user added, or keeps here, under such a name goes first.
    let path = base.join(choice);
    if let Some(kernel) = DEBUG_KERNELS.into_iter().find(|kernel| kernel.name == choice) {
        return at(&setup.cache, &path).or_else(|_| kernel.get(setup));
    }
    if path.exists() || !registry::is_name(choice) {
        return at(&setup.cache, &path);
    }
    let mut known = vec![STOCK];
    known.extend(DEBIAN_KERNELS.map(|kernel| kernel.name));
    known.extend(DEBUG_KERNELS.map(|kernel| kernel.name));
    known.extend(added.iter().map(|(name, _)| name.as_str()));
    Err(missing(format!(
        "the kernel `{choice}` has not been added. {advice}. Known kernels: {}",
        known.join(", ")
    )))
}

/// The kernel in a build tree, an image or packages.
fn at(cache: &Cache, path: &Path) -> Result<Kernel> {
    let path = path.canonicalize().input(format_args!("read the kernel {}", path.display()))?;
    match &packages::at(&path)[..] {
        [] if path.is_dir() => files::from_folder(&path),
        [] => files::from_image(&path),
        all => files::from_folder(&packages::unpack(cache, all)?)
            .input(format_args!("use {}", path.display())),
    }
}

impl DebianKernel {
    /// The suites that have it and all that it depends on.
    pub(crate) fn suites(self) -> Vec<&'static str> {
        with_base(self.suite)
    }

    /// Its name in the cache and in lock files.
    fn part(self) -> String {
        format!("kernel-{}", self.name)
    }

    fn get(self, setup: &Setup) -> Result<Kernel> {
        let choice = setup.debian.choose(&self.part(), &self.suites(), |lists| {
            let mut packages = lists.closure(&[METAPACKAGE])?;
            packages.retain(|package| package.name.starts_with("linux-"));
            Ok(packages)
        })?;
        let what = format!("fetching Debian's kernel {}", self.name);
        let root = setup.debian.entry(&choice, &what, |root, step| {
            setup.debian.unpack(&choice.packages, root, step)
        })?;
        let image = choice.packages.iter().find(|package| package.name == METAPACKAGE);
        let version = image.map(|package| package.version.clone()).unwrap_or_default();
        Ok(Kernel { origin: Some(Origin { kernel: self, version }), ..files::from_folder(&root)? })
    }
}

impl Kernel {
    /// Whether it is known to have been built with `CONFIG_` and this name.
    pub fn has(&self, option: &str) -> bool {
        self.config.as_ref().is_some_and(|config| config.has(option))
    }

    /// Whether its version is this one, such as `[5, 9]`, or a later one.
    pub fn is_at_least(&self, version: [u32; 2]) -> bool {
        let numbers = self.release.split(|c: char| !c.is_ascii_digit());
        numbers.map_while(|number| number.parse::<u32>().ok()).ge(version)
    }

    /// The parameters of the modules that are built in, as `MODULE.NAME`, if it has a list of them.
    pub(crate) fn builtin_parameters(&self) -> Option<Vec<String>> {
        let info = std::fs::read(self.builtin_info.as_ref()?).ok()?;
        let parameter = |entry: &str| {
            let (module, rest) = entry.split_once(".parmtype=").or(entry.split_once(".parm="))?;
            Some(format!("{module}.{}", rest.split(':').next()?).replace('-', "_"))
        };
        Some(String::from_utf8_lossy(&info).split('\0').filter_map(parameter).collect())
    }

    /// The files of its modules.
    pub fn module_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.modules.values()
    }

    /// A short name that changes when any of its modules is built again. They are too many to read.
    pub fn state_of_modules(&self) -> String {
        let state = |(name, path): (&String, &PathBuf)| {
            format!(
                "{name} {:?}",
                path.metadata().map(|file| (file.len(), file.modified().ok())).ok()
            )
        };
        digest::short(self.modules.iter().map(state))
    }

    /// Whether the action `fail-allocation` works with it.
    pub fn can_fail_allocations(&self) -> bool {
        ["FAILSLAB", "FAULT_INJECTION_DEBUG_FS", "FAULT_INJECTION_STACKTRACE_FILTER"]
            .iter()
            .all(|option| self.has(option))
    }

    /// `make`, ready to build the modules in `folder` for it.
    pub(crate) fn make(&self, setup: &Setup, folder: &Path) -> Result<Command> {
        kbuild::make(setup, self, folder)
    }

    /// The file of the module with this name.
    pub fn module(&self, name: &str) -> Option<&Path> {
        self.modules.get(name).map(PathBuf::as_path)
    }

    /// The folder with the RDMA drivers' part of its source.
    pub(crate) fn source(&self, setup: &Setup) -> Result<PathBuf> {
        kbuild::source(setup, self)
    }

    /// Chooses what builds modules for it, and fetches none of that.
    pub(crate) fn choose_tools(&self, setup: &Setup) {
        kbuild::choose_tools(setup, self)
    }

    /// The module `siw`, built for it.
    pub(crate) fn siw(&self, setup: &Setup) -> Result<PathBuf> {
        kbuild::siw(setup, self)
    }

    /// An emulated guest takes seconds to unpack itself, so Debian's kernels are unpacked once and
    /// started at their PVH entry. A user's own would leave a copy in the cache at every build.
    pub(crate) fn bootable(&self, cache: &Cache) -> PathBuf {
        if self.origin.is_some() && self.has("PVH") {
            match bzimage::unpacked(cache, &self.image) {
                Ok(path) => return path,
                Err(error) => log::debug!("the kernel will unpack itself: {error}"),
            }
        }
        self.image.clone()
    }
}
