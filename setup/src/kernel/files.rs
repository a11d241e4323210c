//! Finds a kernel's image, modules and configuration where a build or a package has put them.

use super::bzimage::release_of;
use super::config::KernelConfig;
use super::{Kernel, module_name};
use crate::tree;
use error::{Error, Result};
use std::fs;
use std::path::{Path, PathBuf};

const BUILT_IMAGE: &str = "arch/x86/boot/bzImage";
/// Where `make modules_install` and packages put modules, counted from the image's folder.
const MODULE_PLACES: [&str; 4] = ["lib/modules", "modules", "../lib/modules", "../usr/lib/modules"];

pub fn from_image(image: &Path) -> Result<Kernel> {
    if let Some(tree) = image.ancestors().nth(Path::new(BUILT_IMAGE).components().count())
        && tree.join(".config").is_file()
        && tree.join("arch").is_dir()
    {
        let kernel = load(image, Some(tree), &tree.join(".config"))?;
        return Ok(Kernel { tree: Some(tree.into()), ..kernel });
    }
    let release = release_of(image)?;
    let beside = image.parent().unwrap_or(Path::new(""));
    let places = MODULE_PLACES.map(|place| beside.join(place).join(&release));
    let modules = places.iter().map(PathBuf::as_path).find(|place| place.is_dir());
    load(image, modules, &beside.join(format!("config-{release}")))
}

pub fn from_folder(folder: &Path) -> Result<Kernel> {
    if folder.join(BUILT_IMAGE).is_file() {
        return from_image(&folder.join(BUILT_IMAGE));
    }
    for (place, name) in [("boot", "vmlinuz"), ("", "vmlinuz"), ("", "bzImage")] {
        if let Some(image) = tree::find(&folder.join(place), name) {
            return from_image(&image);
        }
    }
    // Newer packages keep the image with the modules.
    for place in ["usr/lib/modules", "lib/modules"] {
        if let Some(modules) = tree::find(&folder.join(place), "")
            && modules.join("vmlinuz").is_file()
        {
            return load(&modules.join("vmlinuz"), Some(&modules), &modules.join("config"));
        }
    }
    let mut problem = format!(
        "{} has no kernel image: neither {BUILT_IMAGE} nor boot/vmlinuz-*. Is it built?",
        folder.display()
    );
    if folder.join(".config").is_file() {
        problem += " `rnicsim kernel config --check` tells beforehand whether its .config will do";
    }
    Err(Error::Input(problem))
}

fn load(image: &Path, modules: Option<&Path>, config: &Path) -> Result<Kernel> {
    let mut kernel = Kernel {
        image: image.into(),
        release: release_of(image)?,
        modules: Default::default(),
        builtin: Default::default(),
        builtin_info: modules.map(|folder| folder.join("modules.builtin.modinfo")),
        config: KernelConfig::read(config).ok(),
        origin: None,
        tree: None,
    };
    if let Some(folder) = modules {
        for path in module_files(folder) {
            if let Some(name) = module_name(&path) {
                kernel.modules.insert(name, path);
            }
        }
        let builtin = fs::read_to_string(folder.join("modules.builtin")).unwrap_or_default();
        kernel.builtin.extend(builtin.lines().filter_map(|line| module_name(Path::new(line))));
    }
    Ok(kernel)
}

/// The files below `folder` that may be modules.
fn module_files(folder: &Path) -> Vec<PathBuf> {
    // A build tree lists its modules, which spares a walk through all its objects.
    let order = fs::read_to_string(folder.join("modules.order")).unwrap_or_default();
    let listed: Vec<_> = order
        .lines()
        .map(|line| folder.join(line.trim_start_matches("kernel/")).with_extension("ko"))
        .filter(|path| path.is_file())
        .collect();
    if !listed.is_empty() {
        return listed;
    }
    tree::walk(folder).iter().map(|path| folder.join(path)).collect()
}
