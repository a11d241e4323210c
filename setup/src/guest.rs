//! What a guest is to be.

use devmodel::Model;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Nic {
    Card(&'static Model),
    VirtioNet { siw: bool },
}

#[derive(Clone)]
pub struct GuestSpec {
    /// Its place among the world's nodes.
    pub node: usize,
    pub name: String,
    pub nic: Nic,
    pub address: sim::Address,
    /// A name, or a path that starts at `base`.
    pub kernel: String,
    pub base: PathBuf,
    pub run: String,
    pub kill_after: Option<Duration>,
    pub wait_for_device: bool,
    pub programs: Vec<PathBuf>,
    /// For the compiler, with spaces between them.
    pub program_flags: String,
    pub packages: Vec<String>,
    pub modules: Vec<String>,
    pub module_args: Vec<(String, String)>,
    /// Modules that take the place of the kernel's own.
    pub module_files: Vec<PathBuf>,
    /// Each path in the guest, with the path on the host.
    pub files: Vec<(String, PathBuf)>,
    /// Paths in the guest, or patterns of a shell, whose files are brought back.
    pub collect: Vec<String>,
    /// Its script's `reboot` starts it again.
    pub may_reboot: bool,
    /// In MiB, of a disk that outlasts a reboot.
    pub disk: Option<u64>,
    /// The other nodes that have an address, each with its name.
    pub neighbours: Vec<(String, Ipv4Addr)>,
    pub cpus: u32,
    /// In MiB. Without it the guest gets 512, and more if its packages need that.
    pub memory: Option<u64>,
    pub iommu: bool,
    /// More for its kernel's command line.
    pub append: String,
    /// Whether to note which code of its modules runs.
    pub coverage: bool,
    /// It has no host to talk to: it runs its script on its console, and powers off.
    pub alone: bool,
    /// A folder of the host, to appear at `/mnt`.
    pub share: Option<PathBuf>,
    /// A socket on which QEMU is to serve a debugger.
    pub debugger: Option<Arc<UnixListener>>,
    /// More arguments for QEMU. A `virtio-net` guest that has some is not plugged into the world.
    pub own_link: Vec<String>,
}

impl GuestSpec {
    pub fn new(node: usize, name: &str, nic: Nic, address: sim::Address) -> GuestSpec {
        let linux = if let Nic::Card(model) = nic { Some(&model.linux) } else { None };
        let wanted = linux.and_then(|linux| linux.kernel);
        GuestSpec {
            node,
            name: name.into(),
            nic,
            address,
            kernel: wanted.unwrap_or(crate::STOCK).into(),
            base: PathBuf::new(),
            run: String::new(),
            kill_after: None,
            wait_for_device: true,
            programs: Vec::new(),
            program_flags: String::new(),
            packages: Vec::new(),
            modules: Vec::new(),
            module_args: Vec::new(),
            module_files: Vec::new(),
            files: Vec::new(),
            collect: Vec::new(),
            may_reboot: false,
            disk: None,
            neighbours: Vec::new(),
            cpus: linux.and_then(|linux| linux.least_cpus).map_or(1, |(least, _)| least),
            memory: None,
            iommu: false,
            append: String::new(),
            coverage: false,
            alone: false,
            share: None,
            debugger: None,
            own_link: Vec::new(),
        }
    }
}
