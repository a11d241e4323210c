//! What a guest is to be.

use card::{IWARP, Model, PortId, Protocol, ROCE};
use sim::{Address, NodeId};
use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Nic {
    Card(&'static Model),
    VirtioNet { soft: Option<SoftRdma> },
}

/// One of Linux's RDMA drivers that need no card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoftRdma {
    Siw,
    Rxe,
}

impl SoftRdma {
    /// As scenarios and `rdma link` spell it.
    pub fn name(self) -> &'static str {
        ["siw", "rxe"][self as usize]
    }

    /// The transport that it speaks.
    pub fn transport(self) -> &'static Protocol {
        [&IWARP, &ROCE][self as usize]
    }
}

impl Nic {
    /// The module that makes it an RDMA device.
    pub fn rdma_driver(self) -> Option<&'static str> {
        match self {
            Nic::Card(model) => model.linux.modules.last().map(|module| module.0),
            Nic::VirtioNet { soft } => soft.map(|soft| ["siw", "rdma_rxe"][soft as usize]),
        }
    }

    /// Its driver, if that needs no card.
    pub fn soft(self) -> Option<SoftRdma> {
        if let Nic::VirtioNet { soft } = self { soft } else { None }
    }

    /// `None` unless it is emulated here.
    pub fn model(self) -> Option<&'static Model> {
        if let Nic::Card(model) = self { Some(model) } else { None }
    }
}

/// One of a guest's cards. Each is a node of the world.
#[derive(Clone)]
pub struct GuestCard {
    pub node: NodeId,
    pub nic: Nic,
    /// The one that its driver is to speak.
    pub transport: &'static Protocol,
    /// Those that get an address.
    pub ports: Vec<GuestPort>,
}

#[derive(Clone, Copy)]
pub struct GuestPort {
    pub id: PortId,
    pub address: Address,
}

impl GuestCard {
    /// One whose first port has `address`.
    pub fn new(node: NodeId, nic: Nic, address: Address) -> GuestCard {
        let transport = nic
            .model()
            .map_or(nic.soft().map_or(&IWARP, SoftRdma::transport), |model| model.transports[0]);
        GuestCard { node, nic, transport, ports: vec![GuestPort { id: PortId::FIRST, address }] }
    }

    /// That of its first port.
    pub fn address(&self) -> Address {
        self.ports[0].address
    }
}

#[derive(Clone)]
pub struct GuestSpec {
    pub name: String,
    /// It has at least one.
    pub cards: Vec<GuestCard>,
    /// A name, or a path that starts at `base`.
    pub kernel: String,
    pub base: PathBuf,
    pub run: String,
    /// The user space that its script runs in, if that is not ours.
    pub image: Option<PathBuf>,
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
    /// The modules of the RDMA core, of its cards and of its `modules`, and those that its script may load by name.
    pub fn named_modules(&self) -> BTreeSet<String> {
        const CORE: [&str; 6] = ["ib_core", "ib_uverbs", "ib_cm", "iw_cm", "rdma_cm", "rdma_ucm"];
        let of_models = self.models().flat_map(|model| model.linux.modules).map(|module| module.0);
        let drivers = self.cards.iter().filter_map(|card| card.nic.rdma_driver());
        let loads = self.run.lines().filter(|line| line.contains("modprobe"));
        let words = loads.flat_map(|line| line.split([' ', '\t', ';', '&', ')']));
        let all = CORE
            .into_iter()
            .chain(of_models)
            .chain(drivers)
            .chain(words)
            .chain(self.modules.iter().map(String::as_str));
        all.map(|name| name.replace('-', "_")).collect()
    }

    /// One with the defaults that its cards need.
    pub fn new(name: &str, cards: Vec<GuestCard>) -> GuestSpec {
        let models = || cards.iter().filter_map(|card| card.nic.model());
        let wanted = models().find_map(|model| model.linux.kernel);
        let cpus = models().filter_map(|model| Some(model.linux.least_cpus?.0)).fold(1, u32::max);
        GuestSpec {
            name: name.into(),
            cards,
            kernel: wanted.unwrap_or(crate::STOCK).into(),
            base: PathBuf::new(),
            run: String::new(),
            image: None,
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
            cpus,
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

    /// The node of its first card, under which its script, its kernel's log and its verdict go.
    pub fn node(&self) -> NodeId {
        self.cards[0].node
    }

    /// The address that its name stands for: that of its first port.
    pub fn address(&self) -> Address {
        self.cards[0].address()
    }

    /// The nodes of all its cards.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.cards.iter().map(|card| card.node)
    }

    /// Whether `node` is one of its cards.
    pub fn has(&self, node: NodeId) -> bool {
        self.nodes().any(|own| own == node)
    }

    /// Which of its cards `node` is, counted from 1.
    pub fn number_of(&self, node: NodeId) -> usize {
        self.nodes().take_while(|own| *own != node).count() + 1
    }

    /// The models of its emulated cards.
    pub fn models(&self) -> impl Iterator<Item = &'static Model> {
        self.cards.iter().filter_map(|card| card.nic.model())
    }

    /// Whether it runs `siw`.
    pub fn has_siw(&self) -> bool {
        self.cards.iter().any(|card| card.nic.soft() == Some(SoftRdma::Siw))
    }
}
