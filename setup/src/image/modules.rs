//! Gathers kernel modules, with all that they depend on.

use super::archive::Archive;
use crate::cache::{Cache, fingerprint};
use crate::kernel::{Kernel, module_name};
use crate::{archives, tree};
use error::{Context, Error, Result};
use object::build::elf::{Builder, SectionData};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What a driver calls to get its devices, or to offer them.
const REGISTERS: [&str; 2] = ["__pci_register_driver", "ib_register_device"];

const SIGNED: &[u8] = b"~Module signature appended~\n";
/// Three words, and the name "GNU".
const NOTE_HEADER: usize = 16;

pub struct Module {
    /// Its file, unpacked.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// All that must be loaded before it, in order.
    pub needs: Vec<String>,
}

/// A module's `.modinfo`, which is NUL-separated `key=value`.
struct Info<'a>(&'a [u8]);

impl<'a> Info<'a> {
    /// It is empty for a file that is no module.
    fn of(module: &'a [u8]) -> Info<'a> {
        let elf = ElfFile64::<LittleEndian>::parse(module).ok();
        Info(elf.and_then(|elf| elf.section_by_name(".modinfo")?.data().ok()).unwrap_or_default())
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &'a str> {
        let texts = self.0.split(|byte| *byte == 0).filter_map(|bytes| str::from_utf8(bytes).ok());
        texts.filter_map(move |text| text.strip_prefix(key)?.strip_prefix('='))
    }
}

pub struct Modules<'a> {
    cache: &'a Cache,
    kernel: &'a Kernel,
    /// Files that take the place of the kernel's own.
    replacements: BTreeMap<String, PathBuf>,
    pub gathered: BTreeMap<String, Module>,
}

impl<'a> Modules<'a> {
    pub fn new(cache: &'a Cache, kernel: &'a Kernel) -> Modules<'a> {
        Modules { cache, kernel, replacements: BTreeMap::new(), gathered: BTreeMap::new() }
    }

    /// Lets a file take the place of the kernel's own module, and returns that module's name.
    pub fn replace(&mut self, path: &Path) -> Result<String> {
        let bytes = read(&self.unpacked(path)?)?;
        let info = Info::of(&bytes);
        let shown = path.display();
        let Some(magic) = info.values("vermagic").next() else {
            return Err(Error::Input(format!("{shown} is not a kernel module")));
        };
        let built_for = magic.split(' ').next().unwrap_or(magic);
        let release = &self.kernel.release;
        if built_for != release {
            return Err(Error::Input(format!(
                "{shown} was built for kernel {built_for}, and the guest runs {release}. Boot the kernel that it was built for with \
                 --kernel, or build it for one of Debian's with `rnicsim kernel make`"
            )));
        }
        let name = match info.values("name").next() {
            Some(name) => name.to_owned(),
            None => module_name(path).unwrap_or_default(),
        };
        if self.kernel.builtin.contains(&name) {
            return Err(Error::Input(format!(
                "{shown} cannot replace `{name}`, which is built into kernel {release}"
            )));
        }
        self.replacements.insert(name.clone(), path.into());
        Ok(name)
    }

    /// Whether the module in a file is the driver of a PCI function, or brings an RDMA device.
    pub fn is_driver(&self, path: &Path) -> Result<bool> {
        let bytes = read(&self.unpacked(path)?)?;
        let Ok(elf) = ElfFile64::<LittleEndian>::parse(&bytes[..]) else { return Ok(false) };
        let mut imports = elf.symbols().filter(ObjectSymbol::is_undefined);
        Ok(imports.any(|symbol| symbol.name().is_ok_and(|name| REGISTERS.contains(&name))))
    }

    pub fn has(&self, name: &str) -> bool {
        self.replacements.contains_key(name)
            || self.kernel.modules.contains_key(name)
            || self.kernel.builtin.contains(name)
    }

    /// Gathers a module and what it depends on. One that is built in has no file to gather.
    pub fn add(&mut self, name: &str) -> Result<()> {
        if self.gathered.contains_key(name) {
            return Ok(());
        }
        let Some(path) = self.replacements.get(name).or(self.kernel.modules.get(name)) else {
            if self.kernel.builtin.contains(name) {
                return Ok(());
            }
            let known: Vec<_> = self.kernel.modules.keys().collect();
            let hint = sim::names::choose("module", name, &known).err().unwrap_or_default();
            return Err(Error::Input(format!("kernel {}: {hint}", self.kernel.release)));
        };
        let path = self.unpacked(path)?;
        let bytes = read(&path)?;
        let dependencies = self.dependencies(&Info::of(&bytes));
        // It is entered first, so that modules which depend on each other come to an end.
        self.gathered.insert(name.into(), Module { path, bytes, needs: Vec::new() });
        let mut needs = Vec::new();
        for dependency in dependencies {
            self.add(&dependency)?;
            let Some(module) = self.gathered.get(&dependency) else { continue };
            for needed in module.needs.iter().chain([&dependency]) {
                if !needs.contains(needed) {
                    needs.push(needed.clone());
                }
            }
        }
        self.gathered.entry(name.into()).and_modify(|module| module.needs = needs);
        Ok(())
    }

    /// Where the guest has them.
    pub fn folder(&self) -> PathBuf {
        Path::new("usr/lib/modules").join(&self.kernel.release)
    }

    /// Puts those that are gathered into `archive`, and gives their lines of `modules.dep`.
    pub fn write(&self, archive: &mut Archive) -> String {
        let mut lines = String::new();
        for (name, module) in &self.gathered {
            let stripped = without_debug_information(&module.bytes);
            archive.file(
                self.folder().join(format!("{name}.ko")),
                0o644,
                stripped.as_ref().unwrap_or(&module.bytes),
            );
            let needs: String =
                module.needs.iter().rev().map(|name| format!(" {name}.ko")).collect();
            lines += &format!("{name}.ko:{needs}\n");
        }
        lines
    }

    /// The modules that one needs directly.
    fn dependencies(&self, info: &Info) -> Vec<String> {
        let listed = info.values("depends").flat_map(|list| list.split_terminator(','));
        let mut names: Vec<_> = listed.map(|name| name.replace('-', "_")).collect();
        // Older kernels ask for the CRC32C algorithm by an alias, which a guest cannot while its drivers load.
        if info.values("softdep").any(|wish| wish.contains("crc32c")) && self.has("crc32c_generic")
        {
            names.push("crc32c_generic".into());
        }
        names
    }

    /// Unpacking is slow in an emulated guest, so it is done here, once.
    fn unpacked(&self, path: &Path) -> Result<PathBuf> {
        if !is_packed(path) {
            return Ok(path.into());
        }
        let unpack = |entry: &Path| tree::write(&entry.join("module"), archives::read(path)?);
        Ok(self.cache.ensure(&format!("module-{}", fingerprint(path)?), unpack)?.join("module"))
    }
}

pub fn is_packed(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "xz" || ending == "zst" || ending == "gz")
}

/// The other names of the module in a file.
pub fn aliases(path: &Path) -> Result<Vec<String>> {
    Ok(Info::of(&archives::read(path)?).values("alias").map(String::from).collect())
}

/// Debug information names the folder of the build, and its size would change the guest's timing in lock-step.
/// `None` if the module has none, or has a signature that must stay valid.
fn without_debug_information(module: &[u8]) -> Option<Vec<u8>> {
    let elf = ElfFile64::<LittleEndian>::parse(module).ok()?;
    if elf.section_by_name(".debug_info").is_none() || module.ends_with(SIGNED) {
        return None;
    }
    let mut builder = Builder::read(module).ok()?;
    for section in builder.sections.iter_mut() {
        section.delete =
            section.name.starts_with(b".debug_") || section.name.starts_with(b".rela.debug_");
        // The build's id is a hash of that information.
        if &section.name[..] == b".note.gnu.build-id"
            && let SectionData::Note(note) = &mut section.data
        {
            note.to_mut().iter_mut().skip(NOTE_HEADER).for_each(|byte| *byte = 0);
        }
    }
    builder.delete_orphans();
    let mut stripped = Vec::new();
    builder.write(&mut stripped).ok().map(|()| stripped)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).input(format_args!("read {}", path.display()))
}
