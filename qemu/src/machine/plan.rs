//! Turns what a guest is to be into QEMU's command.

use super::{Launch, Machine, Purpose};
use crate::arguments::escape;
use error::{Context, Error, Result};
use live::Live;
use scenario::{Clock, Topology};
use serde::Serialize;
use setup::process::memory_file;
use setup::{Emulator, GuestSpec, Image, Kernel, Setup, SnapshotStore, digest};
use sim::faults::{Action, Order};
use sim::{Models, NodeKind};
use std::fs::File;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// Linux on x86-64 has its modules above this, whatever its configuration.
const MODULES_START: u64 = 0xffff_ffff_a000_0000;
const DEFAULT_MEMORY: u64 = 512;
/// More for a kernel with KASAN or `slub_debug`, which put guards around all that it allocates.
const GUARD_MEMORY: u64 = 512;
/// An initramfs is in memory twice while it is unpacked, and may fill half of what is left.
const MEMORY_PER_IMAGE: u64 = 4;
/// Memory grows in such steps, in MiB, so that an edit of a file seldom makes another machine.
const MEMORY_STEP: u64 = 128;
/// In MiB. A disk is a part of the memory that the kernel is told to leave alone: above the kernel, and below its initramfs.
const DISK_START: u64 = 256;
/// Without the last, KASAN prints only its first report, and an expected one would hide the rest.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=7 panic=-1 mitigations=off no_timer_check rootfstype=ramfs printk.time=1 \
                                kasan_multi_shot";

/// A guest that is ready to start: all that can fail for its input's sake is done.
pub struct Plan {
    pub guest: GuestSpec,
    /// The cards that a snapshot's recording may name.
    pub models: Models,
    pub kernel: Kernel,
    pub image: Arc<Image>,
    pub accelerator: &'static str,
    pub symbol_files: SymbolFiles,
    pub ingredients: Ingredients,
    /// All that shapes its boot, but for its world. `None` if it is to boot in the run itself.
    pub machine_key: Option<String>,
    /// All that shapes the load of its drivers.
    pub drivers_digest: String,
    /// `None` if its snapshots are to serve one run only.
    pub store: Option<SnapshotStore>,
    /// Where its QEMU is to log the addresses that run.
    pub coverage: Option<Arc<File>>,
    /// Whether its QEMU can send it an NMI.
    pub takes_nmi: bool,
    emulator: Emulator,
    bootable: PathBuf,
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
    /// Of the digests of all its archives.
    initramfs: String,
    command_line: String,
    cpus: u32,
    /// In MiB.
    pub(crate) memory: u64,
}

impl Ingredients {
    /// Whether `other` is made of the same files.
    pub fn has_files_of(&self, other: &Ingredients) -> bool {
        (&self.kernel, &self.initramfs) == (&other.kernel, &other.initramfs)
    }
}

/// In MiB, for an initramfs of `image` MiB and a kernel with no guards.
fn usual_memory(image: u64) -> u64 {
    DEFAULT_MEMORY.max(DEFAULT_MEMORY / 2 + image * MEMORY_PER_IMAGE).next_multiple_of(MEMORY_STEP)
}

/// In MiB and with its disk, for an initramfs of `image` MiB.
fn memory(guest: &GuestSpec, kernel: &Kernel, image: u64) -> Result<u64> {
    let mut least = image * MEMORY_PER_IMAGE / 2 + 96;
    if guest.disk.is_some() {
        least = least.max(DISK_START + image + 32);
    }
    let has_guards = kernel.has("KASAN") || guest.append.contains("slub_debug");
    let ample = usual_memory(image) + if has_guards { GUARD_MEMORY } else { 0 };
    let memory = guest.memory.unwrap_or(ample);
    if memory < least {
        return Err(Error::Input(format!(
            "node `{}` has {memory} MiB of `memory`, and its files need {least} MiB",
            guest.name
        )));
    }
    Ok(memory + guest.disk.unwrap_or(0))
}

/// The other nodes that have an address, each with its name.
fn neighbours(guest: &GuestSpec, topology: &Topology) -> Vec<(String, Ipv4Addr)> {
    let cards = topology.guests.iter().flat_map(|other| &other.cards);
    let others = cards.filter(|card| card.node != guest.node());
    let mut all: Vec<_> = others
        .map(|card| (topology.spec.nodes[card.node].name.clone(), card.address().ip))
        .collect();
    for node in &topology.spec.nodes {
        if let NodeKind::Peer(peer) = &node.kind {
            all.push((node.name.clone(), peer.address.ip));
        }
    }
    all
}

fn vmlinux(kernel: &Kernel) -> Option<PathBuf> {
    Some(kernel.tree.as_ref()?.join("vmlinux")).filter(|file| file.is_file())
}

/// `--cpus` does not pass the scenario's reader.
fn check_cpus(guest: &GuestSpec) -> Result<()> {
    for model in guest.models() {
        if let Some((least, why)) = model.linux.least_cpus.filter(|(least, _)| guest.cpus < *least)
        {
            let name = model.name;
            return Err(Error::Input(format!("--cpus must be at least {least} for {name}: {why}")));
        }
    }
    Ok(())
}

/// Refuses a fault that the guest's kernel could not carry out.
fn check_faults(guest: &GuestSpec, kernel: &Kernel, topology: &Topology) -> Result<()> {
    let mut own = topology.spec.faults.iter().filter(|fault| guest.has(fault.node));
    if own.any(|fault| matches!(fault.action, Action::Guest(Order::FailAllocation(_))))
        && !kernel.can_fail_allocations()
    {
        return Err(Error::Input(format!(
            "`fail-allocation` at node `{}` needs a debug kernel, and {} is none: try --kernel debug",
            guest.name, kernel.release
        )));
    }
    Ok(())
}

/// Whether an argument of the kernel's would keep messages from the console.
fn quietens(argument: &str) -> bool {
    let level = argument.strip_prefix("loglevel=").and_then(|level| level.parse::<u32>().ok());
    argument == "quiet" || level.is_some_and(|level| level < 7)
}

fn command_line(guest: &GuestSpec, kernel: &Kernel, clock: Clock, accelerator: &str) -> String {
    let mut line = KERNEL_ARGUMENTS.to_owned();
    // A restore moves the TSC against kvmclock, for which the kernel would call it unstable.
    if accelerator == "kvm" {
        line += " clocksource=kvm-clock tsc=nowatchdog";
    }
    for (module, parameters) in &guest.module_args {
        let module = module.replace('-', "_");
        if kernel.builtin.contains(&module) {
            line.extend(parameters.split_whitespace().map(|one| format!(" {module}.{one}")));
        }
    }
    if let Some(size) = guest.disk {
        line += &format!(" memmap={size}M!{DISK_START}M");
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
    // The hot-plug driver would take the card's slot for empty, unless ACPI keeps the slot from it.
    if kernel.has("HOTPLUG_PCI_PCIE") && !kernel.has("ACPI") {
        line += " pcie_ports=compat";
    }
    // Emulated and with KASAN, to bring up a card's port can keep a processor for over the usual 20 s.
    if kernel.has("KASAN") && clock == Clock::Real {
        line += " watchdog_thresh=60 rcupdate.rcu_cpu_stall_timeout=120";
    }
    line.extend(guest.append.split_whitespace().flat_map(|argument| [" ", argument]));
    // The verdict is made from the console, so that gets every report. The last level counts.
    if guest.append.split_whitespace().any(quietens) {
        line += " loglevel=7";
    }
    line
}

/// What a guest has beside its cards.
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

/// Whether a guest has nothing that a snapshot would lose.
fn can_be_saved(guest: &GuestSpec) -> bool {
    guest.share.is_none() && guest.debugger.is_none() && guest.own_link.is_empty()
}

/// Under KVM a guest sees the host's processor, and what the host's kernel lets it use of that.
fn host_processor() -> Vec<String> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let processors = read("/proc/cpuinfo");
    let shows = |line: &&str| {
        ["vendor_id", "cpu family", "model", "stepping", "flags"]
            .iter()
            .any(|key| line.starts_with(key))
    };
    let first = processors.lines().take_while(|line| !line.is_empty());
    first.filter(shows).map(String::from).chain([read("/proc/sys/kernel/osrelease")]).collect()
}

/// In steps of 25 MHz. By the real clock a guest has measured the host's TSC, so its snapshot is stale on another host.
fn host_tsc_rate() -> Option<u64> {
    let processors = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = processors.lines().find(|line| line.starts_with("bogomips"))?;
    let bogomips: f64 = line.split_once(':')?.1.trim().parse().ok()?;
    Some((bogomips / 50.0).round() as u64)
}

impl Plan {
    pub fn new(setup: &Setup, guest: &GuestSpec, topology: &Topology) -> Result<Plan> {
        check_cpus(guest)?;
        let guest = &GuestSpec { neighbours: neighbours(guest, topology), ..guest.clone() };
        let kernel = setup.kernel(&guest.kernel, &guest.base)?;
        check_faults(guest, &kernel, topology)?;
        let image = setup.image(guest, &kernel, topology.spec.mtu)?;
        let memory = memory(guest, &kernel, image.size >> 20)?;
        let bootable = setup.bootable(&kernel);
        let in_lockstep = topology.clock == Clock::Lockstep;
        let accelerator =
            if in_lockstep || guest.coverage { "tcg" } else { setup.accelerator(&kernel)? };
        let coverage = guest.coverage.then(|| memory_file("coverage").map(Arc::new));
        let emulator = setup.emulator()?.clone();

        let mut system = vec![digest::of_bytes(&image.root), digest::of_bytes(&image.agent)];
        for layer in &image.layers {
            system.push(setup.cache.digest_of(layer)?);
        }
        let (system, drivers_digest) = (system.concat(), digest::of_bytes(&image.drivers));
        let all = [&system[..], &drivers_digest, &digest::of_bytes(&image.scenario)].concat();
        let ingredients = Ingredients {
            kernel: setup.cache.digest_of(&bootable)?,
            initramfs: digest::of_bytes(all),
            command_line: command_line(guest, &kernel, topology.clock, accelerator),
            cpus: guest.cpus,
            memory,
        };
        let key = serde_json::json!([
            env!("CARGO_PKG_VERSION"),
            setup.emulator()?.digest(&setup.cache)?,
            format!("{emulator:?}"),
            in_lockstep.then(|| digest::of_bytes(plugin::IMAGE)),
            (!in_lockstep).then(host_tsc_rate),
            (accelerator == "kvm").then(host_processor),
            Ingredients { initramfs: system, ..ingredients.clone() },
        ]);
        // In lock-step even a fresh guest goes through a snapshot, so that its run is the same.
        let is_saved = can_be_saved(guest) && (in_lockstep || !setup.options.fresh);
        Ok(Plan {
            guest: guest.clone(),
            models: setup.models,
            symbol_files: SymbolFiles { kernel: vmlinux(&kernel), modules: image.modules.clone() },
            kernel,
            image: Arc::new(image),
            accelerator,
            ingredients,
            machine_key: is_saved.then(|| key.to_string()),
            drivers_digest,
            store: (!setup.options.fresh).then(|| setup.snapshot_store()),
            coverage: coverage.transpose().machine("make a file for the coverage")?,
            takes_nmi: true,
            emulator,
            bootable,
        })
    }

    /// Its `memory` in MiB, with none added for guards.
    pub fn lean_memory(&self) -> u64 {
        self.guest.memory.unwrap_or(usual_memory(self.image.size >> 20))
    }

    /// Where the guest's disk is in its memory.
    pub fn disk(&self) -> Range<u64> {
        DISK_START << 20..(DISK_START + self.guest.disk.unwrap_or(0)) << 20
    }

    /// Starts QEMU, plugged into `live`. It boots the guest, or else waits for its snapshot.
    pub fn start(&self, boots: bool, purpose: Purpose, live: &mut Live) -> Result<Machine> {
        let Plan { guest, ingredients, .. } = self;
        let command = self.emulator.bare(self.accelerator);
        let mut launch = Launch::new(command, ingredients.memory, purpose)?;
        launch.command.args(["-machine", "sata=off,smbus=off,i8042=off"]);
        launch.command.args(["-smp", &guest.cpus.to_string()]);
        add_devices(&mut launch, guest)?;
        if let Some(log) = self.coverage.as_ref().filter(|_| purpose == Purpose::Run) {
            launch.add_coverage(log, MODULES_START)?;
        }
        if boots {
            let initramfs = memory_file("initramfs")
                .and_then(|mut file| self.image.write_initramfs(&mut file).map(|()| file))
                .machine("put the guest's initramfs together")?;
            let initramfs = launch.pass_as_file(initramfs.into());
            launch.command.arg("-kernel").arg(&self.bootable);
            launch.command.args(["-initrd", &initramfs, "-append", &ingredients.command_line]);
        } else {
            launch.await_snapshot();
        }
        if guest.own_link.is_empty() {
            for (place, card) in guest.cards.iter().enumerate() {
                launch.connect(place, card, live)?;
            }
        } else {
            launch.command.args(&guest.own_link);
        }
        launch.start(&Vec::from_iter(guest.nodes()), live)
    }
}
