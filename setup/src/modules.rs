//! Gathers the kernel modules that a guest loads, with all that they depend on.

use crate::kernel::{fingerprint, module_name};
use crate::process::output;
use crate::{Kernel, Setup, tree};
use error::{Context, Error, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Module {
    pub bytes: Vec<u8>,
    /// All that must be loaded before it, last first.
    pub needs: Vec<String>,
}

/// The values of `key` in a module's `.modinfo`, which is NUL-separated `key=value`.
fn info<'a>(bytes: &'a [u8], key: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("{key}=");
    let strings = section(bytes, b".modinfo").unwrap_or_default().split(|byte| *byte == 0);
    strings.filter_map(move |string| std::str::from_utf8(string).ok()?.strip_prefix(&prefix))
}

/// A section of a little-endian ELF64 file.
fn section<'a>(elf: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    use firmware::layout::Layout;
    firmware::layout! {
        struct FileHeader[64] { table: u64 = be(0x28, 8), count: u16 = be(0x3c, 2), names: u16 = be(0x3e, 2) }
        struct SectionHeader[64] { name: u32 = be(0, 4), offset: u64 = be(0x18, 8), size: u64 = be(0x20, 8) }
    }
    use firmware::layout::be;
    let file = FileHeader::parse(elf).filter(|_| elf.starts_with(b"\x7fELF\x02"))?;
    let sections = SectionHeader::array(
        elf.get(file.table.swap_bytes() as usize..)?,
        file.count.swap_bytes().into(),
    )?;
    let content = |header: &SectionHeader| {
        elf.get(header.offset.swap_bytes() as usize..)?.get(..header.size.swap_bytes() as usize)
    };
    let names = content(sections.get(usize::from(file.names.swap_bytes()))?)?;
    let is_named = |header: &&SectionHeader| {
        names
            .get(header.name.swap_bytes() as usize..)
            .and_then(|rest| rest.split(|byte| *byte == 0).next())
            == Some(name)
    };
    content(sections.iter().find(is_named)?)
}

pub struct Modules<'a> {
    setup: &'a Setup,
    kernel: &'a Kernel,
    /// Files that take the place of the kernel's own.
    replacements: BTreeMap<String, PathBuf>,
    pub gathered: BTreeMap<String, Module>,
}

impl<'a> Modules<'a> {
    pub fn new(setup: &'a Setup, kernel: &'a Kernel) -> Modules<'a> {
        Modules { setup, kernel, replacements: BTreeMap::new(), gathered: BTreeMap::new() }
    }

    /// Returns the module's name.
    pub fn replace(&mut self, path: &Path) -> Result<String> {
        let (bytes, shown) = (self.read(path)?, path.display());
        let built_for = info(&bytes, "vermagic").next().and_then(|magic| magic.split(' ').next());
        let built_for =
            built_for.ok_or_else(|| Error::Input(format!("{shown} is not a kernel module")))?;
        let (name, release) = (
            info(&bytes, "name")
                .next()
                .map(String::from)
                .or_else(|| module_name(path))
                .unwrap_or_default(),
            &self.kernel.release,
        );
        if built_for != release {
            return Err(Error::Input(format!(
                "{shown} was built for kernel {built_for}, and the guest runs {release}. Boot the kernel that it was built for with \
                 --kernel, or build it for one of Debian's with `rnicsim kernel make`"
            )));
        }
        if self.kernel.builtin.contains(&name) {
            return Err(Error::Input(format!(
                "{shown} cannot replace `{name}`, which is built into kernel {release}"
            )));
        }
        self.replacements.insert(name.clone(), path.into());
        Ok(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.replacements.contains_key(name)
            || self.kernel.modules.contains_key(name)
            || self.kernel.builtin.contains(name)
    }

    /// Returns whether there is a file to load: a built-in module has none.
    pub fn add(&mut self, name: &str) -> Result<bool> {
        if self.gathered.contains_key(name) {
            return Ok(true);
        }
        let Some(path) = self.replacements.get(name).or(self.kernel.modules.get(name)) else {
            if self.kernel.builtin.contains(name) {
                return Ok(false);
            }
            let known: Vec<_> = self.kernel.modules.keys().collect();
            let hint = sim::names::choose("module", name, &known).err().unwrap_or_default();
            return Err(Error::Input(format!("kernel {}: {hint}", self.kernel.release)));
        };
        let bytes = self.read(path)?;
        let mut direct: Vec<_> = info(&bytes, "depends")
            .flat_map(|list| list.split(','))
            .filter(|name| !name.is_empty())
            .map(|name| name.replace('-', "_"))
            .collect();
        // Older kernels ask for the CRC32C algorithm by an alias, and guests have no table of those.
        if info(&bytes, "softdep").any(|wish| wish.contains("crc32c")) && self.has("crc32c_generic")
        {
            direct.push("crc32c_generic".into());
        }
        self.gathered.insert(name.into(), Module { bytes, needs: Vec::new() });
        let mut order: Vec<String> = Vec::new();
        for dependency in direct {
            if self.add(&dependency)? {
                let before = self.gathered[&dependency].needs.iter().rev().chain([&dependency]);
                order.extend(
                    before.filter(|name| !order.contains(name)).cloned().collect::<Vec<_>>(),
                );
            }
        }
        order.reverse();
        self.gathered.entry(name.into()).and_modify(|module| module.needs = order);
        Ok(true)
    }

    /// Unpacking is slow in an emulated guest, so it is done here, once.
    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let unpacker = match path.extension().and_then(|ending| ending.to_str()) {
            Some("xz") => "xz",
            Some("zst") => "zstd",
            Some("gz") => "gzip",
            _ => return std::fs::read(path).input(format_args!("read {}", path.display())),
        };
        let unpack = |entry: &Path| {
            tree::write(&entry.join("module"), output(Command::new(unpacker).arg("-dc").arg(path))?)
        };
        tree::read(
            &self
                .setup
                .cache
                .ensure(&format!("module-{}", fingerprint(path)?), "", unpack)?
                .join("module"),
        )
    }
}
