//! What a guest needs for a card.

type FirmwareFile = (&'static str, fn() -> Vec<u8>);

crate::builder! {
    /// What a guest needs for a card.
    #[derive(Debug)]
    pub struct Linux {
        /// For drivers that are in Debian's kernel, and need no more than to be loaded.
        new(
            /// Each module to load, with the option of Linux's that builds it, or "" if it is from `driver_folder`. The RDMA driver is the last.
            modules: &'static [(&'static str, &'static str)],
            /// The name of its provider in rdma-core.
            provider: &'static str,
        );
        /// The absolute path of a folder with a `Kbuild` or a `Makefile`, whose modules are built for each guest's kernel.
        driver_folder: Option<&'static str> = None,
        /// The absolute path of a folder whose C files are its provider, written as one in rdma-core's tree is.
        provider_folder: Option<&'static str> = None,
        /// The C source of a provider that needs only rdma-core's public headers.
        provider_source: Option<&'static str> = None,
        /// The name of the kernel to boot by default, if Debian's lacks the driver. Users build that.
        kernel: Option<&'static str> = None,
        /// Lines for a kernel's `.config`, beside those for `modules`.
        config: &'static str = "",
        /// The folders of Linux's source, outside `drivers/infiniband`, that belong to its drivers.
        source_folders: &'static [&'static str] = &[],
        /// The folders within those whose headers the RDMA driver includes.
        include_folders: &'static [&'static str] = &[],
        /// The module and parameter that give the driver's own time-outs in seconds.
        timeout_parameter: Option<(&'static str, &'static str)> = None,
        /// The fewest CPUs that its drivers work with, if that is more than one, and why.
        least_cpus: Option<(u32, &'static str)> = None,
        /// The files that its drivers load, by their paths in `/lib/firmware`, each with what makes it.
        firmware: &'static [FirmwareFile] = &[],
        /// Shell commands that a guest's init runs right before it loads the RDMA driver. `$PCI` is the card's folder in sysfs, and `$TRANSPORT` the scenario's choice.
        before_rdma: &'static str = "",
        /// Shell commands that a guest's init runs once `$ETHDEV` exists, before it brings that up.
        set_up: &'static str = "",
    }
}

impl Linux {
    /// The options of Linux's configuration that build its modules.
    #[doc(hidden)]
    pub fn options(&self) -> impl Iterator<Item = &'static str> {
        self.modules.iter().map(|module| module.1).filter(|option| !option.is_empty())
    }
}
