//! Turns what a guest is to be into QEMU's command.

use super::{Launch, Machine};
use crate::arguments::{self, escape};
use crate::digest;
use error::{Context, Error, Result};
use live::Live;
use scenario::{Clock, Topology};
use serde::Serialize;
use setup::{GuestSpec, Kernel, Setup};
use std::path::PathBuf;

const DEFAULT_MEMORY: u64 = 512;
/// An initramfs is in memory twice while it is unpacked, and may fill half of what is left.
const MEMORY_PER_IMAGE: u64 = 4;
/// Without the last, KASAN prints only its first report, and an expected one would hide the rest.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=7 panic=-1 mitigations=off no_timer_check rootfstype=ramfs printk.time=1 \
                                kasan_multi_shot";

/// A guest that is ready to start: all that can fail for its input's sake is done.
pub struct Plan {
    launch: Launch,
    pub kernel: Kernel,
    pub accelerator: &'static str,
    pub symbol_files: SymbolFiles,
    /// Of a guest in lock-step.
    pub ingredients: Option<Ingredients>,
}

/// The files on the host that a debugger can take a guest's symbols from.
#[derive(Clone)]
pub struct SymbolFiles {
    /// A build tree's `vmlinux`.
    pub kernel: Option<PathBuf>,
    /// Each with its name.
    pub modules: Vec<(String, PathBuf)>,
}

/// What a guest is made of. Files are given by their SHA-256.
#[derive(Clone, Debug, Serialize)]
pub struct Ingredients {
    kernel: String,
    initramfs: String,
    command_line: String,
    cpus: u32,
    /// In MiB.
    memory: u64,
}

/// In MiB, for an initramfs of `image` MiB.
fn memory(guest: &GuestSpec, image: u64) -> Result<u64> {
    let least = image * MEMORY_PER_IMAGE / 2 + 96;
    let ample = DEFAULT_MEMORY.max(DEFAULT_MEMORY / 2 + image * MEMORY_PER_IMAGE);
    let memory = guest.memory.unwrap_or(ample);
    if memory < least {
        return Err(Error::Input(format!(
            "node `{}` has {memory} MiB of `memory`, and its files need {least} MiB",
            guest.name
        )));
    }
    Ok(memory)
}

fn vmlinux(kernel: &Kernel) -> Option<PathBuf> {
    const IMAGE: &str = "arch/x86/boot/bzImage";
    let file = kernel.image.ancestors().nth(IMAGE.split('/').count())?.join("vmlinux");
    (kernel.image.ends_with(IMAGE) && file.is_file()).then_some(file)
}

fn command_line(guest: &GuestSpec, clock: Clock) -> String {
    let mut line = KERNEL_ARGUMENTS.to_owned();
    // busybox's modprobe reads these too, so they reach modules as they reach what is built in.
    for (module, parameters) in &guest.module_args {
        for parameter in parameters.split_whitespace() {
            line += &format!(" {}.{parameter}", module.replace('-', "_"));
        }
    }
    if guest.iommu {
        line += " intel_iommu=on";
    }
    // Any run in lock-step may be repeated for a debugger.
    if guest.debugger.is_some() || clock == Clock::Lockstep {
        line += " nokaslr";
    }
    if guest.debugger.is_some() {
        line += " rcupdate.rcu_cpu_stall_suppress=1 nowatchdog";
    }
    line
}

/// What a guest has beside its card.
fn add_devices(launch: &mut Launch, guest: &GuestSpec) -> Result<()> {
    if guest.iommu {
        launch.command.args(["-machine", "kernel-irqchip=split"]);
        launch.command.args(["-device", "intel-iommu,caching-mode=on"]);
    }
    if let Some(folder) = &guest.share {
        let folder = escape(&folder.to_string_lossy());
        let share =
            format!("local,path={folder},mount_tag=share,security_model=none,multidevs=remap");
        launch.command.args(["-virtfs", &share]);
    }
    if let Some(listener) = &guest.debugger {
        let socket = listener.try_clone().machine("pass on the debugger's socket")?;
        let chardev = format!("socket,id=gdb,fd={},server=on,wait=off", launch.pass(socket.into()));
        launch.command.args(["-chardev", &chardev, "-gdb", "chardev:gdb"]);
    }
    Ok(())
}

impl Plan {
    pub fn new(setup: &Setup, guest: &GuestSpec, topology: &Topology) -> Result<Plan> {
        let kernel = setup.kernel(&guest.kernel, &guest.base)?;
        let image = setup.image(guest, &kernel, topology.spec.mtu)?;
        let memory = memory(guest, image.size >> 20)?;
        let bootable = setup.bootable(&kernel);
        let command_line = command_line(guest, topology.clock);
        let accelerator = match topology.clock {
            Clock::Real => setup.accelerator(&kernel)?,
            Clock::Lockstep => "tcg",
        };
        let mut launch = Launch::new(setup.emulator()?.bare(accelerator));
        launch.command.args(arguments::memory(memory));
        launch.command.args(["-machine", "sata=off,smbus=off,i8042=off"]);
        launch.command.args(["-smp", &guest.cpus.to_string()]);
        add_devices(&mut launch, guest)?;
        let initramfs = launch.pass_as_file(image.file.into());
        launch.command.arg("-kernel").arg(&bootable);
        launch.command.args(["-initrd", &initramfs, "-append", &command_line]);
        let ingredients = match topology.clock {
            Clock::Real => None,
            Clock::Lockstep => Some(Ingredients {
                kernel: digest::of_files([bootable])?,
                initramfs: digest::of_files([initramfs])?,
                command_line,
                cpus: guest.cpus,
                memory,
            }),
        };
        let symbol_files = SymbolFiles { kernel: vmlinux(&kernel), modules: image.modules };
        Ok(Plan { launch, kernel, accelerator, symbol_files, ingredients })
    }

    /// Starts the guest, plugged into `live`.
    pub fn start(mut self, guest: &GuestSpec, live: &mut Live) -> Result<Machine> {
        if guest.own_link.is_empty() {
            self.launch.connect(guest.node, guest.nic, live)?;
        } else {
            self.launch.command.args(&guest.own_link);
        }
        self.launch.start(guest.node, live)
    }
}
