//! The functions of a module or a `vmlinux`, and their lines where it has debug information.

use addr2line::Context as Lines;
use addr2line::gimli::{self, Dwarf, EndianSlice, SectionId};
use object::elf::SectionHeader64;
use object::read::elf::{ElfFile64, ElfSection64, FileHeader};
use object::{LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol};
use object::{RelocationKind, RelocationTarget, SectionIndex, SymbolKind};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// A module's sections all start at 0. Here they lie this far apart, which DWARF's 32-bit offsets do not mind.
const SECTION_SPACE: u64 = 1 << 32;
/// The padding in front of a function.
const PADDING: &str = "__pfx_";

/// A file's content, parsed.
pub struct Binary<'a> {
    elf: Elf<'a>,
    /// With a module's relocations done.
    debug_sections: BTreeMap<&'a str, Cow<'a, [u8]>>,
}

/// A function, or a part of one that the compiler has split off.
pub struct Symbol<'a> {
    pub name: &'a str,
    pub code: Range<u64>,
}

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

/// Finds the lines of a [`Binary`]'s addresses.
pub struct LineTable<'a>(Lines<EndianSlice<'a, gimli::LittleEndian>>);

impl Symbol<'_> {
    /// The name in the source: without `.cold`, `.isra.0` and their like.
    pub fn function(&self) -> &str {
        self.name.split('.').next().unwrap_or(self.name)
    }
}

impl<'a> Binary<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Binary<'a>> {
        let mut binary = Binary { elf: Elf::parse(bytes).ok()?, debug_sections: BTreeMap::new() };
        for section in binary.elf.sections() {
            if let Ok(name) = section.name()
                && name.starts_with(".debug_")
                && let Some(data) = binary.relocated(&section)
            {
                binary.debug_sections.insert(name, data);
            }
        }
        Some(binary)
    }

    /// What is added to the addresses in a section.
    fn shift(&self, section: SectionIndex) -> u64 {
        if self.elf.kind() == ObjectKind::Relocatable {
            section.0 as u64 * SECTION_SPACE
        } else {
            0
        }
    }

    fn relocated(&self, section: &ElfSection64<'a, '_, LittleEndian>) -> Option<Cow<'a, [u8]>> {
        let mut data = section.uncompressed_data().ok()?;
        if self.elf.kind() != ObjectKind::Relocatable {
            return Some(data);
        }
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            if relocation.kind() != RelocationKind::Absolute {
                continue;
            }
            let symbol = self.elf.symbol_by_index(index).ok()?;
            let shift = symbol.section_index().map_or(0, |section| self.shift(section));
            let value =
                symbol.address().wrapping_add(shift).wrapping_add_signed(relocation.addend());
            let width = usize::from(relocation.size() / 8);
            let field = data.to_mut().get_mut(offset as usize..)?.get_mut(..width)?;
            field.copy_from_slice(value.to_le_bytes().get(..width)?);
        }
        Some(data)
    }

    /// The addresses of a section.
    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        let section = self.elf.section_by_name(name)?;
        let start = section.address() + self.shift(section.index());
        Some(start..start + section.size())
    }

    /// The name and the addresses of each section of code, those of a module's start and end included.
    pub fn code_sections(&self) -> impl Iterator<Item = (&'a str, Range<u64>)> {
        let names = self.elf.sections().filter_map(|section| section.name().ok());
        names
            .filter(|name| name.contains(".text") && !name.starts_with(".rel"))
            .filter_map(|name| Some((name, self.section(name)?)))
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'a>> {
        let functions = self.elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        functions.filter_map(|symbol| {
            let start = symbol.address().checked_add(self.shift(symbol.section_index()?))?;
            let name = symbol.name().ok().filter(|name| !name.starts_with(PADDING))?;
            Some(Symbol { name, code: start..start.checked_add(symbol.size())? })
        })
    }

    /// `None` without debug information.
    pub fn lines(&self) -> Option<LineTable<'_>> {
        self.debug_sections.get(SectionId::DebugLine.name())?;
        let load = |id: SectionId| {
            let data = self.debug_sections.get(id.name()).map_or(&[][..], |data| data);
            Ok::<_, gimli::Error>(EndianSlice::new(data, gimli::LittleEndian))
        };
        Lines::from_dwarf(Dwarf::load(load).ok()?).ok().map(LineTable)
    }
}

/// Sets the address of each of a module's sections to 0. Its symbols count from their sections, and stay right.
pub fn clear_section_addresses(module: &mut [u8]) -> Option<()> {
    let elf = Elf::parse(&*module).ok()?;
    let (start, count) = (elf.elf_header().e_shoff(LittleEndian), elf.elf_section_table().len());
    let table = module.get_mut(start as usize..)?;
    let (headers, _) =
        object::slice_from_bytes_mut::<SectionHeader64<LittleEndian>>(table, count).ok()?;
    headers.iter_mut().for_each(|header| header.sh_addr.set(LittleEndian, 0));
    Some(())
}

fn place(location: addr2line::Location) -> Option<SourceLine> {
    let file = location.file?.replace("/./", "/");
    Some(SourceLine { file, line: location.line.filter(|line| *line > 0)? })
}

impl LineTable<'_> {
    /// Each stretch of `code`, with the line that it was made of.
    pub fn stretches(&self, code: Range<u64>) -> impl Iterator<Item = (Range<u64>, SourceLine)> {
        let found = self.0.find_location_range(code.start, code.end).into_iter().flatten();
        found.filter_map(|(start, len, location)| Some((start..start + len, place(location)?)))
    }

    /// The line of an address, and then those that it was inlined into.
    pub fn places(&self, address: u64) -> Vec<SourceLine> {
        let mut places = Vec::new();
        if let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() {
            while let Ok(Some(frame)) = frames.next() {
                places.extend(frame.location.and_then(place));
            }
        }
        places
    }
}
