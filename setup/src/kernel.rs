//! Kernels: Debian's by short name, and the user's as a build tree, an image or a package.

use crate::bzimage::release_of;
use crate::cache::digest;
use crate::debian::{Apt, BACKPORTS, PREVIOUS, RELEASE, name_of};
use crate::{Setup, registry, tree};
use error::{Context, Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const STOCK: &str = "stock";
/// Each short name, with the suites to look in. The last has the kernel.
pub const DEBIAN_KERNELS: [(&str, &[&str]); 4] = [
    ("5.10", &["bullseye"]),
    ("6.1", &[PREVIOUS]),
    ("6.12", &[RELEASE]),
    ("backports", &[RELEASE, BACKPORTS]),
];
const STOCK_INDEX: usize = 2;
/// Where an entry of the cache notes the package that its kernel came from.
const ORIGIN: &str = "origin";

#[derive(Clone, Debug)]
pub struct Kernel {
    pub image: PathBuf,
    pub release: String,
    /// Module files by name, with `_` for `-`, and the modules that are built in.
    pub(crate) modules: BTreeMap<String, PathBuf>,
    pub(crate) builtin: BTreeSet<String>,
    config: Option<String>,
    /// For one of Debian's: its suites, and its package's version.
    pub(crate) debian: Option<(&'static [&'static str], String)>,
}

pub fn module_name(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    let stem = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"]
        .into_iter()
        .find_map(|ending| name.strip_suffix(ending))?;
    Some(stem.replace('-', "_"))
}

impl Kernel {
    fn load(image: PathBuf, modules: Option<&Path>, config: &Path) -> Result<Kernel> {
        let folder = modules.unwrap_or(Path::new(""));
        let read = |name: &str| {
            modules
                .and_then(|folder| fs::read_to_string(folder.join(name)).ok())
                .unwrap_or_default()
        };
        // A build tree lists its modules, which spares a walk through all its objects.
        let listed = read("modules.order");
        let listed = listed
            .lines()
            .map(|line| folder.join(line.trim_start_matches("kernel/")).with_extension("ko"));
        let mut files: Vec<_> = listed.filter(|path| path.is_file()).collect();
        if files.is_empty() && modules.is_some() {
            files = tree::walk(folder).iter().map(|path| folder.join(path)).collect();
        }
        Ok(Kernel {
            release: release_of(&image)?,
            image,
            modules: files
                .into_iter()
                .filter_map(|path| Some((module_name(&path)?, path)))
                .collect(),
            builtin: read("modules.builtin")
                .lines()
                .filter_map(|line| module_name(Path::new(line)))
                .collect(),
            config: fs::read_to_string(config).ok(),
            debian: None,
        })
    }

    /// Its modules are where `make modules_install` puts them, counted from the image's folder or the one above.
    fn from_image(image: &Path) -> Result<Kernel> {
        if let Some(tree) = image
            .ancestors()
            .nth(4)
            .filter(|tree| tree.join(".config").is_file() && tree.join("arch").is_dir())
        {
            return Kernel::load(image.into(), Some(tree), &tree.join(".config"));
        }
        let (release, beside) = (release_of(image)?, image.parent().unwrap_or(Path::new("")));
        let places = ["lib/modules", "modules", "../lib/modules", "../usr/lib/modules"]
            .map(|place| beside.join(place).join(&release));
        let modules = places.iter().find(|place| place.is_dir());
        Kernel::load(
            image.into(),
            modules.map(PathBuf::as_path),
            &beside.join(format!("config-{release}")),
        )
    }

    fn from_folder(folder: &Path) -> Result<Kernel> {
        let built = Some(folder.join("arch/x86/boot/bzImage")).filter(|image| image.is_file());
        let image = built
            .or_else(|| tree::find(&folder.join("boot"), "vmlinuz"))
            .or_else(|| tree::find(folder, "vmlinuz"));
        if let Some(image) = image.or_else(|| tree::find(folder, "bzImage")) {
            return Kernel::from_image(&image);
        }
        // Newer packages keep the image with the modules.
        let modules = tree::find(&folder.join("usr/lib/modules"), "")
            .filter(|modules| modules.join("vmlinuz").is_file());
        let missing = || {
            Error::Input(format!(
                "{} has no kernel image: neither arch/x86/boot/bzImage nor boot/vmlinuz-*. Is it built?",
                folder.display()
            ))
        };
        modules.ok_or_else(missing).and_then(|modules| {
            Kernel::load(modules.join("vmlinuz"), Some(&modules), &modules.join("config"))
        })
    }

    /// Whether `CONFIG_<option>` is `y` or `m`, if the configuration is known.
    pub(crate) fn has_option(&self, option: &str) -> Option<bool> {
        let settings = ["y", "m"].map(|value| format!("CONFIG_{option}={value}"));
        Some(
            self.config
                .as_ref()?
                .lines()
                .any(|line| settings.iter().any(|setting| setting == line)),
        )
    }
}

/// What tells that a file has changed.
pub(crate) fn fingerprint(path: &Path) -> Result<String> {
    let file = path.metadata().input(format_args!("read {}", path.display()))?;
    Ok(digest([
        path.as_os_str().as_encoded_bytes(),
        format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()).as_bytes(),
    ]))
}

impl Setup {
    /// `choice` is a name, or else a path that starts at `base`.
    pub fn kernel(&self, choice: &str, base: &Path) -> Result<Kernel> {
        if let Some(index) = DEBIAN_KERNELS
            .iter()
            .position(|kernel| kernel.0 == choice)
            .or((choice == STOCK).then_some(STOCK_INDEX))
        {
            return self.debian_kernel(DEBIAN_KERNELS[index]);
        }
        let (added, path) = (registry::list()?, base.join(choice));
        let advice = format!("Build it, then run `rnicsim kernel add {choice} PATH`");
        match added.iter().find(|entry| entry.0 == choice) {
            Some((_, path)) if path.exists() => self.kernel_at(path),
            Some((_, path)) => Err(Error::NoKernel(format!(
                "the kernel `{choice}` was at {}, which is gone. {advice}",
                path.display()
            ))),
            None if path.exists() || !registry::is_name(choice) => self.kernel_at(&path),
            None => {
                let known: Vec<_> = [STOCK]
                    .into_iter()
                    .chain(DEBIAN_KERNELS.map(|kernel| kernel.0))
                    .chain(added.iter().map(|entry| &entry.0[..]))
                    .collect();
                Err(Error::NoKernel(format!(
                    "the kernel `{choice}` has not been added. {advice}. Known kernels: {}",
                    known.join(", ")
                )))
            }
        }
    }

    pub fn kernel_at(&self, path: &Path) -> Result<Kernel> {
        let path = path.canonicalize().input(format_args!("read the kernel {}", path.display()))?;
        if path.is_dir() {
            return Kernel::from_folder(&path);
        }
        if path.extension().is_none_or(|ending| ending != "deb") {
            return Kernel::from_image(&path);
        }
        let (entry, doing) = (
            format!("kernel-package-{}", fingerprint(&path)?),
            format!("unpack {}", path.display()),
        );
        let root = self.cache.ensure(&entry, "unpacking the kernel", |root| {
            tree::unpack(&path, root).input(&doing)
        })?;
        Kernel::from_folder(&root).input(format_args!("use {}", path.display()))
    }

    fn debian_kernel(&self, (name, suites): (&str, &'static [&'static str])) -> Result<Kernel> {
        let root = self.cache.ensure(
            &format!("kernel-{name}"),
            &format!("fetching Debian's kernel {name}"),
            |root| {
                let apt = Apt::new(self, suites)?;
                let mut packages = apt.closure(suites[suites.len() - 1], &["linux-image-amd64"])?;
                packages.retain(|package| package.starts_with("linux-"));
                let image = packages.iter().find(|package| name_of(package) == "linux-image-amd64");
                tree::write(
                    &root.join(ORIGIN),
                    image
                        .and_then(|package| package.split_once('='))
                        .map_or("", |(_, version)| version),
                )?;
                apt.unpack(&packages, root)
            },
        )?;
        let version = String::from_utf8_lossy(&tree::read(&root.join(ORIGIN))?).into_owned();
        Ok(Kernel { debian: Some((suites, version)), ..Kernel::from_folder(&root)? })
    }
}
