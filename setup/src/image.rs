//! Makes a guest's initramfs: Debian's packages, the modules, our agent and the user's files.

use crate::cache::digest;
use crate::cpio::Archive;
use crate::debian::{Apt, PREVIOUS, RELEASE, name_of};
use crate::modules::Modules;
use crate::{GuestSpec, Nic, agent};
use crate::{Kernel, Setup, tree};
use error::{Context, Error, Result};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

const BASE: &[&str] = &[
    "busybox-static",
    "dash",
    "iproute2",
    "rdmacm-utils",
    "ibverbs-utils",
    "ibverbs-providers",
    "perftest",
    "netbase",
];
/// What no guest needs, and each would unpack at every boot.
const LEFT_OUT: &[&str] = &[
    "usr/share/doc",
    "usr/share/man",
    "usr/share/info",
    "usr/share/locale",
    "usr/share/lintian",
    "usr/share/bash-completion",
    "usr/lib/x86_64-linux-gnu/gconv",
    "usr/include",
    // Init mounts these, and a user's tree may have special files there.
    "dev",
    "proc",
    "sys",
    "run",
];
/// What every guest needs of its kernel.
const OPTIONS: &[&str] = &[
    "64BIT",
    "BLK_DEV_INITRD",
    "BINFMT_ELF",
    "BINFMT_SCRIPT",
    "DEVTMPFS",
    "PROC_FS",
    "SYSFS",
    "PCI",
    "INET",
    "SERIAL_8250_CONSOLE",
    "KALLSYMS",
    "STACKTRACE",
];
const RDMA_MODULES: &[(&str, &str)] =
    &[("ib_uverbs", "INFINIBAND_USER_ACCESS"), ("rdma_ucm", "INFINIBAND_ADDR_TRANS")];
const VIRTIO_NET: &[(&str, &str)] = &[("virtio_pci", "VIRTIO_PCI"), ("virtio_net", "VIRTIO_NET")];
const SHARED_FOLDER: &[(&str, &str)] =
    &[("virtio_pci", "VIRTIO_PCI"), ("9pnet_virtio", "NET_9P_VIRTIO"), ("9p", "9P_FS")];

pub struct Image {
    /// It lives in memory, so that nothing is left of it.
    pub file: File,
    pub size: u64,
}

/// rdma-core keeps its tests with its documentation.
fn is_wanted(path: &Path) -> bool {
    path.starts_with("usr/share/doc/rdma-core/tests")
        || !LEFT_OUT.iter().any(|folder| path.starts_with(folder))
}

impl Setup {
    /// An archive of `packages` and what they need beyond the base; of the base itself if there are none.
    fn layer(&self, packages: &[String]) -> Result<PathBuf> {
        let name = format!(
            "guest-{}",
            digest(BASE.iter().copied().chain(packages.iter().map(String::as_str)))
        );
        let what = if packages.is_empty() {
            "making the guest's file system".into()
        } else {
            format!("fetching {}", packages.join(", "))
        };
        let entry = self.cache.ensure(&name, &what, |entry| {
            let (root, mut archive) = (entry.join("root"), Archive::default());
            let apt = Apt::new(
                self,
                if packages.is_empty() { &[RELEASE] } else { &[RELEASE, PREVIOUS] },
            )?;
            let mut wanted = apt.closure(RELEASE, BASE)?;
            if !packages.is_empty() {
                // An older package gets what the current one needs: the base must stay as it is.
                let plain =
                    |package| str::split_once(package, '/').map_or(package, |(name, _)| name);
                let names: Vec<_> = packages.iter().map(|package| plain(package)).collect();
                let all = apt
                    .closure(RELEASE, &names)
                    .map_err(|error| Error::Input(error.to_string()))?;
                let older = packages.iter().filter(|package| package.contains('/'));
                let base = std::mem::replace(&mut wanted, all);
                wanted.retain(|package| {
                    !base.contains(package)
                        && older.clone().all(|old| plain(old) != name_of(package))
                });
                wanted.extend(older.cloned());
            }
            apt.unpack(&wanted, &root)?;
            archive.copy(&root, Path::new(""), is_wanted)?;
            tree::write(&entry.join("layer"), archive.finish())?;
            std::fs::remove_dir_all(root).machine("remove the unpacked packages")
        })?;
        Ok(entry.join("layer"))
    }

    pub fn image(&self, guest: &GuestSpec, kernel: &Kernel, mtu: u16) -> Result<Image> {
        let (mut own, mut first) = (Archive::default(), Archive::default());
        let modules = self.add_modules(&mut own, guest, kernel)?;
        agent::install(guest, &modules, mtu, |path, permissions, content| {
            own.file(path, permissions, content)
        });
        self.add_programs(&mut own, guest)?;
        for (to, from) in &guest.files {
            own.copy(from, Path::new(to), |_| true)?;
        }
        first.skeleton();
        let mut layers = Vec::new();
        match &self.options.rootfs {
            Some(root) => first.copy(root, Path::new(""), is_wanted)?,
            None => layers.push(self.layer(&[])?),
        }
        if !guest.packages.is_empty() {
            layers.push(self.layer(&guest.packages)?);
        }
        let write = || -> std::io::Result<Image> {
            let mut file =
                File::from(rustix::fs::memfd_create("initramfs", rustix::fs::MemfdFlags::CLOEXEC)?);
            file.write_all(&first.finish())?;
            layers.iter().try_for_each(|layer| {
                std::io::copy(&mut File::open(layer)?, &mut file).map(|_| ())
            })?;
            file.write_all(&own.finish())?;
            Ok(Image { size: file.metadata()?.len(), file })
        };
        write().machine("put the guest's initramfs together")
    }

    fn add_programs(&self, archive: &mut Archive, guest: &GuestSpec) -> Result<()> {
        for source in &guest.programs {
            let program = self.compile(source, &["-lrdmacm", "-libverbs"])?;
            archive.file(
                Path::new("usr/local/bin").join(source.file_stem().unwrap_or_default()),
                0o755,
                program,
            );
        }
        if let Nic::Card(model) = guest.nic
            && let Some((name, text)) = model.linux.provider
        {
            let entry = self.cache.ensure(
                &format!("provider-{}", digest([text])),
                &format!("building the provider for {}", model.name),
                |entry| {
                    tree::write(&entry.join("provider.c"), text)?;
                    let library = self.compile(
                        &entry.join("provider.c"),
                        &["-shared", "-fPIC", "-Wextra", "-Werror", "-libverbs"],
                    )?;
                    tree::write(&entry.join("provider.so"), library)
                },
            )?;
            archive.file(
                format!("{}/libibverbs/lib{name}-rdmav34.so", tree::LIBRARIES),
                0o755,
                tree::read(&entry.join("provider.so"))?,
            );
            archive.file(
                format!("etc/libibverbs.d/{name}.driver"),
                0o644,
                format!("driver {name}\n"),
            );
        }
        Ok(())
    }

    /// Returns the modules to load, in order.
    fn add_modules(
        &self,
        archive: &mut Archive,
        guest: &GuestSpec,
        kernel: &Kernel,
    ) -> Result<Vec<String>> {
        let mut modules = Modules::new(self, kernel);
        let replaced = guest
            .module_files
            .iter()
            .map(|path| modules.replace(path))
            .collect::<Result<Vec<_>>>()?;
        let (mut needed, mut options) = (RDMA_MODULES.to_vec(), OPTIONS.to_vec());
        match guest.nic {
            Nic::Card(model) => {
                needed.extend(model.linux.modules);
                options.extend(model.function.msix.map(|_| "PCI_MSI"));
            }
            Nic::VirtioNet { siw } => {
                if siw && !modules.has("siw") && kernel.debian.is_some() {
                    modules.replace(&self.siw(kernel)?)?;
                }
                // siw asks for its CRC by an alias.
                needed.extend(
                    [("crc32c_generic", "CRYPTO_CRC32C")]
                        .into_iter()
                        .filter(|(name, _)| siw && modules.has(name)),
                );
                needed.extend(VIRTIO_NET.iter().chain(siw.then_some(&("siw", "RDMA_SIW"))));
            }
        }
        needed.extend(
            SHARED_FOLDER.iter().filter(|(name, _)| guest.share.is_some() && modules.has(name)),
        );
        let lacking = options.into_iter().filter(|option| kernel.has_option(option) == Some(false));
        let lacking = lacking
            .chain(needed.iter().filter(|(name, _)| !modules.has(name)).map(|(_, option)| *option));
        let lacking: Vec<_> = lacking.map(|option| format!("CONFIG_{option}")).collect();
        if !lacking.is_empty() {
            let hint = if kernel.modules.is_empty() {
                ". No modules were found with it: they belong in lib/modules beside the image"
            } else {
                ""
            };
            return Err(Error::Input(format!(
                "kernel {} lacks what this guest needs: {}{hint}",
                kernel.release,
                lacking.join(", ")
            )));
        }
        let mut load = Vec::new();
        for name in needed
            .iter()
            .map(|entry| entry.0)
            .chain(guest.modules.iter().chain(&replaced).map(String::as_str))
        {
            let name = name.replace('-', "_");
            if modules.add(&name)? && !load.contains(&name) {
                load.push(name);
            }
        }
        let known: Vec<_> = modules.gathered.keys().chain(&kernel.builtin).collect();
        for (name, _) in &guest.module_args {
            sim::names::choose("module", name, &known)
                .input("apply `module-args`, which is for modules that the guest loads")?;
        }
        let (folder, mut table) =
            (Path::new("usr/lib/modules").join(&kernel.release), String::new());
        for (name, module) in &modules.gathered {
            archive.file(folder.join(format!("{name}.ko")), 0o644, &module.bytes);
            table += &format!(
                "{name}.ko:{}\n",
                module.needs.iter().map(|name| format!(" {name}.ko")).collect::<String>()
            );
        }
        archive.file(folder.join("modules.dep"), 0o644, table);
        archive.file(
            folder.join("modules.builtin"),
            0o644,
            kernel.builtin.iter().map(|name| format!("{name}.ko\n")).collect::<String>(),
        );
        Ok(load)
    }
}
