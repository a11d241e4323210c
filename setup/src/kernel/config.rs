//! A kernel's `.config`: what guests need of it, and a fragment that gives them that.

use card::Model;
use error::{Context, Error, Result};
use sim::Models;
use std::collections::BTreeSet;
use std::path::Path;

const GUEST_FRAGMENT: &str = include_str!("../../guest/kernel/guest.config");
const DEBUG_FRAGMENT: &str = include_str!("../../guest/kernel/debug.config");
/// What every guest needs of its kernel.
pub(crate) const OPTIONS: &[&str] = &[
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
/// The modules that every guest loads, each with the option that builds it.
pub(crate) const RDMA_MODULES: &[(&str, &str)] =
    &[("ib_uverbs", "INFINIBAND_USER_ACCESS"), ("rdma_ucm", "INFINIBAND_ADDR_TRANS")];
pub(crate) const VIRTIO_NET_MODULES: &[(&str, &str)] =
    &[("virtio_pci", "VIRTIO_PCI"), ("virtio_net", "VIRTIO_NET")];
pub(crate) const SIW_MODULE: (&str, &str) = ("siw", "RDMA_SIW");
/// What the kernel's log, rdma-core and the guests' programs rest on. Only a tiny kernel lacks them.
const USER_SPACE: &[&str] = &["PRINTK", "BUG", "FUTEX", "EPOLL", "POSIX_TIMERS", "ADVISE_SYSCALLS"];
/// The checks that make a kernel a debug kernel.
const SANITIZERS: &[&str] = &[
    "KASAN",
    "PROVE_LOCKING",
    "DEBUG_ATOMIC_SLEEP",
    "DEBUG_OBJECTS",
    "DEBUG_KMEMLEAK",
    "FAILSLAB",
    "FAULT_INJECTION_DEBUG_FS",
];

/// What a kernel is built for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KernelKind {
    Plain,
    /// With sanitizers, lock checks and fault injection.
    Debug,
}

/// The options that are `y` or `m`, without their `CONFIG_`.
#[derive(Clone, Debug)]
pub struct KernelConfig(BTreeSet<String>);

/// Lines to merge into a `.config`, after which it has all that guests need.
pub fn fragment(models: Models, kind: KernelKind) -> String {
    let mut lines = GUEST_FRAGMENT.to_owned();
    for model in of_todays_linux(models) {
        lines += &format!("\n# {}\n{}", model.name, model.linux.config);
        lines.extend(model.linux.options().map(|option| format!("CONFIG_{option}=m\n")));
    }
    if kind == KernelKind::Debug {
        lines.extend(["\n", DEBUG_FRAGMENT]);
    }
    lines
}

fn of_todays_linux(models: Models) -> impl Iterator<Item = &'static Model> {
    models.iter().copied().filter(|model| model.linux.kernel.is_none())
}

/// What a card needs of a kernel, beside its modules.
pub(crate) fn options_of(model: &Model) -> &'static [&'static str] {
    if model.function.msix.is_some() || model.function.msi { &["PCI_MSI"] } else { &[] }
}

/// Options as a `.config` spells them.
pub(crate) fn spell(options: &[&str]) -> String {
    options.iter().map(|option| format!("CONFIG_{option}")).collect::<Vec<_>>().join(", ")
}

impl KernelConfig {
    /// Reads a `.config`, or that of a build tree.
    pub fn read(path: &Path) -> Result<KernelConfig> {
        let path = if path.is_dir() { path.join(".config") } else { path.into() };
        let bytes = std::fs::read(&path).input(format_args!("read {}", path.display()))?;
        let config = KernelConfig::parse(&String::from_utf8_lossy(&bytes));
        if config.0.is_empty() {
            return Err(Error::Input(format!(
                "{} is not a kernel's configuration in plain text: it has no line CONFIG_NAME=y",
                path.display()
            )));
        }
        Ok(config)
    }

    /// Of two lines about one option the later counts, as it does for the kernel's build.
    pub(super) fn parse(text: &str) -> KernelConfig {
        let mut options = BTreeSet::new();
        for line in text.lines() {
            let line = line.trim_start_matches('\u{feff}').trim_end();
            if let Some(rest) = line.strip_prefix("# CONFIG_")
                && let Some(option) = rest.strip_suffix(" is not set")
            {
                options.remove(option);
            } else if let Some(rest) = line.strip_prefix("CONFIG_")
                && let Some((option, value)) = rest.split_once('=')
            {
                if value == "y" || value == "m" {
                    options.insert(option.to_owned());
                } else {
                    options.remove(option);
                }
            }
        }
        KernelConfig(options)
    }

    pub(super) fn options(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(crate) fn has(&self, option: &str) -> bool {
        self.0.contains(option)
    }

    /// Those of `options` that are off.
    pub(crate) fn lacking<'a>(&self, options: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        options.into_iter().filter(|option| !self.has(option)).collect()
    }

    fn lacking_for(&self, model: &Model) -> Vec<&'static str> {
        self.lacking(options_of(model).iter().copied().chain(model.linux.options()))
    }

    /// The names of the cards whose drivers it has, and `siw` if it has that.
    pub fn drivers(&self, models: Models) -> Vec<&'static str> {
        let driven = models.iter().filter(|model| self.lacking_for(model).is_empty());
        let mut names: Vec<_> = driven.map(|model| model.name).collect();
        if VIRTIO_NET_MODULES.iter().chain([&SIW_MODULE]).all(|(_, option)| self.has(option)) {
            names.push("siw");
        }
        names
    }

    /// What stands between this configuration and a working guest, a sentence each.
    pub fn problems(&self, models: Models, kind: KernelKind) -> Vec<String> {
        let mut problems = Vec::new();
        let rdma = RDMA_MODULES.iter().map(|(_, option)| option);
        let lacking = self.lacking(OPTIONS.iter().chain(USER_SPACE).chain(rdma).copied());
        if !lacking.is_empty() {
            problems.push(format!("every guest needs {}", spell(&lacking)));
        }
        if self.drivers(models).is_empty() {
            for model in of_todays_linux(models) {
                problems.push(format!("{} needs {}", model.name, spell(&self.lacking_for(model))));
            }
        }
        let lacking = self.lacking(SANITIZERS.iter().copied());
        if kind == KernelKind::Debug && !lacking.is_empty() {
            problems.push(format!("a debug kernel needs {}", spell(&lacking)));
        }
        problems
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problems(changes: &str, kind: KernelKind) -> Vec<String> {
        KernelConfig::parse(&(fragment(cards::ALL, KernelKind::Plain) + changes))
            .problems(cards::ALL, kind)
    }

    #[test]
    fn each_fragment_passes_its_check_and_has_every_card_of_todays_linux() {
        for kind in [KernelKind::Plain, KernelKind::Debug] {
            let config = KernelConfig::parse(&fragment(cards::ALL, kind).replace('\n', "\r\n"));
            assert_eq!(config.problems(cards::ALL, kind), [""; 0]);
            for model in of_todays_linux(cards::ALL) {
                assert!(config.drivers(cards::ALL).contains(&model.name), "{}", model.name);
            }
        }
    }

    #[test]
    fn each_kind_of_problem_is_named() {
        let found = problems("# CONFIG_FUTEX is not set\nCONFIG_PCI=n", KernelKind::Plain);
        assert_eq!(found, ["every guest needs CONFIG_PCI, CONFIG_FUTEX"]);
        assert_eq!(
            problems("CONFIG_RDMA_SIW=n\nCONFIG_PCI_MSI=n", KernelKind::Plain),
            [
                "chelsio-t5 needs CONFIG_PCI_MSI",
                "intel-x722 needs CONFIG_PCI_MSI",
                "intel-e810 needs CONFIG_PCI_MSI"
            ]
        );
        assert!(
            problems("", KernelKind::Debug)[0].starts_with("a debug kernel needs CONFIG_KASAN, ")
        );
    }
}
