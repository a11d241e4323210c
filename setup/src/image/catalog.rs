//! The kernel's modules that a running guest can ask for, by name or by alias.

use super::archive::Archive;
use super::modules::{self, Modules};
use crate::cache::{Cache, fingerprint};
use crate::kernel::Kernel;
use crate::tree;
use error::Result;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The folders whose modules' aliases are known. The rest drive hardware that no guest has, and are most of a kernel.
const INDEXED: &[&str] =
    &["crypto", "block", "fs", "lib", "net", "infiniband", "md", "nvme", "target", "vhost"];
/// Folders within those that are for hardware again.
const NOT_INDEXED: &[&str] = &[
    "drivers/crypto",
    "hw",
    "ethernet",
    "wireless",
    "usb",
    "can",
    "phy",
    "dsa",
    "bluetooth",
    "nfc",
];
/// What init adds to the tables of `modprobe`.
const MORE_DEPENDENCIES: &str = "rnicsim/more.dep";
const MORE_ALIASES: &str = "rnicsim/more.alias";

/// A kernel's modules.
pub struct Catalog {
    cache: Cache,
    kernel: Kernel,
    /// A line for each alias: it, a space, and its module.
    aliases: OnceLock<String>,
}

fn is_indexed(path: &Path) -> bool {
    let path = path.to_string_lossy();
    // Folders above the kernel's own tree are the user's, and say nothing.
    let inside = path.rsplit_once("/kernel/").map_or(&*path, |(_, inside)| inside);
    let has = |folder: &&str| format!("/{inside}").contains(&format!("/{folder}/"));
    INDEXED.iter().any(has) && !NOT_INDEXED.iter().any(has)
}

/// An alias may end with `*`. As in a module's name, `-` is `_`.
fn matches(alias: &str, request: &str) -> bool {
    let alias = alias.replace('-', "_");
    alias.strip_suffix('*').map_or(alias == request, |start| request.starts_with(start))
}

impl Catalog {
    /// Packed modules are indexed now: that takes seconds, in which no card would answer its guest.
    pub fn new(cache: &Cache, kernel: &Kernel) -> Result<Catalog> {
        let catalog =
            Catalog { cache: cache.clone(), kernel: kernel.clone(), aliases: OnceLock::new() };
        if kernel.modules.values().any(|path| modules::is_packed(path)) {
            let name =
                format!("aliases-{}-{}", fingerprint(&kernel.image)?, kernel.state_of_modules());
            let entry = cache.ensure_slow(&name, "listing the kernel's modules", |entry, _| {
                tree::write(&entry.join("aliases"), catalog.index())
            })?;
            let aliases = tree::read_text(&entry.join("aliases"))?;
            catalog.aliases.get_or_init(|| aliases);
        }
        Ok(catalog)
    }

    /// A module that cannot be read has no aliases.
    fn index(&self) -> String {
        let mut all: Vec<(&String, &PathBuf)> = self.kernel.modules.iter().collect();
        all.retain(|(_, path)| is_indexed(path));
        let lines = |part: &[(&String, &PathBuf)]| {
            let mut lines = String::new();
            for (name, path) in part {
                let aliases = modules::aliases(path).unwrap_or_default();
                lines.extend(aliases.iter().map(|alias| format!("{alias} {name}\n")));
            }
            lines
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| {
            let parts = all.chunks(all.len() / threads + 1);
            let parts: Vec<_> = parts.map(|part| scope.spawn(|| lines(part))).collect();
            parts.into_iter().map(|part| part.join().expect("set-up does not panic")).collect()
        })
    }

    /// An archive with what `modprobe REQUEST` needs beyond the modules that the guest `has`, which
    /// then has those too. `None` if the kernel has no such module.
    pub fn archive_for(
        &self,
        request: &str,
        has: &mut BTreeSet<String>,
    ) -> Result<Option<Vec<u8>>> {
        let request = request.replace('-', "_");
        let mut modules = Modules::new(&self.cache, &self.kernel);
        let mut aliases = String::new();
        if self.kernel.modules.contains_key(&request) {
            modules.add(&request)?;
        } else {
            let index = self.aliases.get_or_init(|| self.index());
            for (alias, name) in index.lines().filter_map(|line| line.rsplit_once(' ')) {
                if matches(alias, &request) {
                    modules.add(name)?;
                    aliases += &format!("alias {request} {name}\n");
                }
            }
        }
        if modules.gathered.is_empty() {
            return Ok(None);
        }
        modules.gathered.retain(|name, _| has.insert(name.clone()));
        let mut archive = Archive::default();
        let dependencies = modules.write(&mut archive);
        archive.file(MORE_DEPENDENCIES, 0o644, dependencies);
        archive.file(MORE_ALIASES, 0o644, aliases);
        Ok(Some(archive.finish()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_known_of_what_needs_no_hardware() {
        let is = |path: &str| is_indexed(&Path::new("/hw/lib/modules/6/kernel").join(path));
        assert!(is("crypto/crc32c_generic.ko.xz") && is("drivers/net/veth.ko"));
        assert!(!is("drivers/net/ethernet/intel/e100.ko") && !is("sound/core/snd.ko"));
        assert!(matches("crypto-crc32c", "crypto_crc32c") && !matches("fs-nfs", "fs_nfs4"));
        assert!(matches("block-major-7-*", "block_major_7_0"));
    }
}
