//! Which modules a guest loads, and whether its kernel has all that it needs.

use super::archive::Archive;
use super::modules::Modules;
use crate::guest::{GuestSpec, Nic, SoftRdma};
use crate::kernel::config::{self, OPTIONS, RDMA_MODULES, SIW_MODULE, VIRTIO_NET_MODULES};
use crate::kernel::{Kernel, outside};
use crate::{Setup, agent};
use error::{Context, Error, Result};
use std::path::{Path, PathBuf};

/// A module, with the option that builds it.
type Need = (&'static str, &'static str);

/// siw and rxe ask for their CRCs by an alias.
const SIW_CRC: Need = ("crc32c_generic", "CRYPTO_CRC32C");
const RXE_CRC: Need = ("crc32_generic", "CRYPTO_CRC32");
const RXE_MODULE: Need = ("rdma_rxe", "RDMA_RXE");
const DISK: &[Need] = &[("nd_e820", "X86_PMEM_LEGACY"), ("nd_pmem", "BLK_DEV_PMEM")];
const SHARED_FOLDER: &[Need] =
    &[("virtio_pci", "VIRTIO_PCI"), ("9pnet_virtio", "NET_9P_VIRTIO"), ("9p", "9P_FS")];

/// A guest's modules.
pub struct Drivers {
    /// Those to load, in order.
    pub load: Vec<String>,
    /// The name of each one that it has, with its file on the host.
    pub files: Vec<(String, PathBuf)>,
}

/// The kernel's modules, and those of the guest's cards that are not in Linux.
fn with_outside_drivers<'a>(
    setup: &'a Setup,
    guest: &GuestSpec,
    kernel: &'a Kernel,
) -> Result<Modules<'a>> {
    let mut modules = Modules::new(&setup.cache, kernel);
    for model in guest.models() {
        let Some(folder) = model.linux.driver_folder else { continue };
        for path in outside::modules(setup, kernel, model.name, folder.as_ref())? {
            modules.replace(&path)?;
        }
        let is_lacking = |(name, option): &&Need| option.is_empty() && !modules.has(name);
        if let Some((name, _)) = model.linux.modules.iter().find(is_lacking) {
            return Err(Error::Input(format!(
                "the build in {folder} makes no {name}.ko, which {} needs",
                model.name
            )));
        }
    }
    Ok(modules)
}

/// Puts the guest's modules into `archive`.
pub fn add(
    setup: &Setup,
    archive: &mut Archive,
    guest: &GuestSpec,
    kernel: &Kernel,
) -> Result<Drivers> {
    let mut modules = with_outside_drivers(setup, guest, kernel)?;
    let mut asked_for = guest.modules.clone();
    for path in &guest.module_files {
        asked_for.push(modules.replace(path)?);
    }
    if guest.has_siw() && !modules.has("siw") && kernel.origin.is_some() {
        modules.replace(&kernel.siw(setup)?)?;
    }
    let needs = needs(guest, &modules);
    check(guest, kernel, &modules, &needs)?;
    check_firmware(guest, kernel)?;

    let mut load = Vec::new();
    for name in needs.iter().map(|(name, _)| *name).chain(asked_for.iter().map(String::as_str)) {
        let name = name.replace('-', "_");
        modules.add(&name)?;
        if modules.gathered.contains_key(&name) && !load.contains(&name) {
            load.push(name);
        }
    }
    let known: Vec<_> = modules.gathered.keys().chain(&kernel.builtin).collect();
    for (name, _) in &guest.module_args {
        sim::names::choose("module", name, &known)
            .input("apply `module-args`, which is for modules that the guest loads")?;
    }
    check_parameters(guest, kernel)?;
    write(archive, kernel, &modules);
    write_options(archive, guest, kernel);
    let files = modules.gathered.into_iter().map(|(name, module)| (name, module.path)).collect();
    Ok(Drivers { load, files })
}

/// Why `kernel` has not the drivers for `guest`, if it has not.
pub fn lack(setup: &Setup, guest: &GuestSpec, kernel: &Kernel) -> Result<Option<String>> {
    let mut modules = with_outside_drivers(setup, guest, kernel)?;
    guest.module_files.iter().try_for_each(|path| modules.replace(path).map(drop))?;
    let mut needs = needs(guest, &modules);
    needs.retain(|need| *need != SIW_MODULE || kernel.origin.is_none());
    let named = guest.modules.iter().find(|name| !modules.has(&name.replace('-', "_")));
    let of_cards = check(guest, kernel, &modules, &needs).err().map(|error| error.to_string());
    Ok(of_cards.or(named.map(|name| format!("kernel {} lacks the module {name}", kernel.release))))
}

/// Whether the module in `path` has anything to do in `guest`, which loads it in any case.
pub fn has_use_for(setup: &Setup, guest: &GuestSpec, kernel: &Kernel, path: &Path) -> Result<bool> {
    let mut modules = with_outside_drivers(setup, guest, kernel)?;
    let name = modules.replace(path)?;
    // One of the user's own making, such as a test, does its work as it is loaded.
    if !kernel.modules.contains_key(&name) && !modules.is_driver(path)? {
        return Ok(true);
    }
    let mut wanted = Vec::from_iter(guest.named_modules());
    wanted.extend(needs(guest, &modules).iter().map(|(name, _)| name.to_string()));
    for other in guest.module_files.iter().filter(|other| *other != path) {
        let other_name = modules.replace(other)?;
        if !kernel.modules.contains_key(&other_name) && !modules.is_driver(other)? {
            wanted.push(other_name);
        }
    }
    for other in wanted.iter().map(|name| name.replace('-', "_")) {
        if modules.has(&other) {
            modules.add(&other)?;
        }
    }
    Ok(modules.gathered.contains_key(&name))
}

/// The modules that the guest cannot do without.
fn needs(guest: &GuestSpec, modules: &Modules) -> Vec<Need> {
    let mut needs = RDMA_MODULES.to_vec();
    let mut rdma_drivers = Vec::new();
    for card in &guest.cards {
        let mut own = match card.nic {
            Nic::Card(model) => model.linux.modules.to_vec(),
            Nic::VirtioNet { soft: None } => VIRTIO_NET_MODULES.to_vec(),
            Nic::VirtioNet { soft: Some(soft) } => {
                let (crc, driver) = match soft {
                    SoftRdma::Siw => (SIW_CRC, SIW_MODULE),
                    SoftRdma::Rxe => (RXE_CRC, RXE_MODULE),
                };
                [modules.has(crc.0).then_some(crc).as_slice(), VIRTIO_NET_MODULES, &[driver]]
                    .concat()
            }
        };
        rdma_drivers.extend(card.nic.rdma_driver().and_then(|_| own.pop()));
        needs.extend(own);
    }
    // Each card is made ready for its RDMA driver before any is loaded, as two kinds may share one.
    needs.extend(rdma_drivers);
    if guest.disk.is_some() {
        needs.extend(DISK);
    }
    if guest.share.is_some() {
        needs.extend(SHARED_FOLDER.iter().filter(|(name, _)| modules.has(name)));
    }
    needs
}

fn check(guest: &GuestSpec, kernel: &Kernel, modules: &Modules, needs: &[Need]) -> Result<()> {
    let mut lacking = Vec::new();
    if let Some(config) = &kernel.config {
        let mut options = OPTIONS.to_vec();
        options.extend(guest.models().flat_map(config::options_of));
        lacking = config.lacking(options);
    }
    for (name, option) in needs {
        if !modules.has(name) {
            lacking.push(option);
        }
    }
    if lacking.is_empty() {
        return Ok(());
    }
    let mut problem = format!(
        "kernel {} lacks what this guest needs: {}",
        kernel.release,
        config::spell(&lacking)
    );
    if kernel.modules.is_empty() {
        problem += ". No modules were found with it: they belong in lib/modules beside the image";
    }
    if kernel.origin.is_none() && kernel.tree.is_none() {
        problem +=
            ". If the kernel comes in several packages, give --kernel a folder with all of them";
    }
    Err(Error::Input(problem))
}

/// A driver that is built in probes before the guest has the files that it loads.
fn check_firmware(guest: &GuestSpec, kernel: &Kernel) -> Result<()> {
    for model in guest.models() {
        if let ([(path, _), ..], [(driver, option), ..]) =
            (model.linux.firmware, model.linux.modules)
            && kernel.builtin.contains(*driver)
        {
            return Err(Error::Input(format!(
                "kernel {} has `{driver}` built in, where it cannot load {path}: build it with CONFIG_{option}=m",
                kernel.release
            )));
        }
    }
    Ok(())
}

/// A kernel says nothing of a parameter that a built-in module lacks.
fn check_parameters(guest: &GuestSpec, kernel: &Kernel) -> Result<()> {
    for parameter in agent::parameters(guest) {
        let (module, _) = parameter.split_once('.').unwrap_or_default();
        if let Some(known) = kernel.builtin_parameters()
            && kernel.builtin.contains(module)
        {
            let own = known.iter().filter(|name| name.starts_with(&format!("{module}.")));
            sim::names::choose("parameter", &parameter, &Vec::from_iter(own))
                .input("apply `module-args`")?;
        }
    }
    Ok(())
}

/// The modules, with the tables that `modprobe` reads.
fn write(archive: &mut Archive, kernel: &Kernel, modules: &Modules) {
    let folder = modules.folder();
    let dependencies = modules.write(archive);
    archive.file(folder.join("modules.dep"), 0o644, dependencies);
    let builtin: String = kernel.builtin.iter().map(|name| format!("{name}.ko\n")).collect();
    archive.file(folder.join("modules.builtin"), 0o644, builtin);
}

/// The parameters of loadable modules. Those of built-in ones are on the kernel's command line.
fn write_options(archive: &mut Archive, guest: &GuestSpec, kernel: &Kernel) {
    let mut options = String::new();
    for (module, parameters) in &guest.module_args {
        let module = module.replace('-', "_");
        if !kernel.builtin.contains(&module) {
            let parameters: Vec<_> = parameters.split_whitespace().collect();
            options += &format!("options {module} {}\n", parameters.join(" "));
        }
    }
    archive.file("etc/modprobe.d/rnicsim.conf", 0o644, options);
}
