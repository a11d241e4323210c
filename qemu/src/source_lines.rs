//! Puts file and line behind the frames of a kernel's stacks, where there is debug information.

use crate::binary::{Binary, SourceLine};
use regex::Regex;
use setup::agent::Section;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// `function+0xOFFSET/0xSIZE [module]`.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([\w.]+)\+0x([0-9a-f]+)/0x([0-9a-f]+)(?: \[(\w+))?").expect("it is well formed")
});
/// The top folders of Linux's source. A file is named from there on.
const TOP_FOLDERS: [&str; 11] =
    ["arch", "block", "crypto", "drivers", "fs", "include", "init", "kernel", "lib", "mm", "net"];

/// A place in the code, as the kernel prints it.
struct Frame<'a> {
    symbol: &'a str,
    offset: u64,
    size: u64,
    module: Option<&'a str>,
}

impl Frame<'_> {
    fn parse(line: &str) -> Option<Frame<'_>> {
        let found = FRAME.captures(line)?;
        let number = |group| u64::from_str_radix(found.get(group)?.as_str(), 16).ok();
        let (offset, size) = (number(2)?, number(3)?);
        // A stack has return addresses, which lie behind their calls.
        let is_exact = line.contains("RIP: ") || line.contains("WARNING: ");
        Some(Frame {
            symbol: found.get(1)?.as_str(),
            offset: if is_exact { offset } else { offset.saturating_sub(1) },
            size,
            module: found.get(4).map(|module| module.as_str()),
        })
    }

    /// Its address. Of several symbols with its name, it has the one whose size comes nearest.
    fn address(&self, binary: &Binary) -> Option<u64> {
        let named = binary.symbols().filter(|symbol| symbol.name == self.symbol);
        let symbol =
            named.min_by_key(|symbol| self.size.abs_diff(symbol.code.end - symbol.code.start))?;
        Some(symbol.code.start + self.offset)
    }
}

fn spell(place: &SourceLine) -> String {
    let parts: Vec<_> = place.file.split('/').collect();
    // `net`, `include` and `kernel` are also folders of `drivers`, `include` and `arch`.
    let is_top = |part: &&str| TOP_FOLDERS.contains(part);
    let outer = parts.iter().position(|part| ["arch", "drivers", "include"].contains(part));
    let start = outer.or(parts.iter().rposition(is_top)).unwrap_or(parts.len() - 1);
    format!("{}:{}", parts[start..].join("/"), place.line)
}

/// If `line` ends with a bare address in one of `modules`, puts the frame in its place.
pub fn name_address(line: &mut String, sections: &[Section], modules: &[(String, PathBuf)]) {
    let named = || {
        let (before, digits) = line.rsplit_once(" 0x")?;
        let is_frame = matches!(before.trim(), "" | "kmemleak:") || before.ends_with(">]");
        let address = u64::from_str_radix(digits, 16).ok().filter(|_| is_frame)?;
        let below = sections.iter().filter(|section| section.address <= address);
        let section = below.max_by_key(|section| section.address)?;
        let (module, path) = modules.iter().find(|module| module.0 == section.module)?;
        let bytes = std::fs::read(path).ok()?;
        let binary = Binary::parse(&bytes)?;
        let code = binary.section(&section.name)?;
        let address =
            code.start.checked_add(address - section.address).filter(|at| *at <= code.end)?;
        // It is a return address, and may lie right behind its function.
        let symbol =
            binary.symbols().find(|symbol| symbol.code.contains(&address.wrapping_sub(1)))?;
        let (offset, size) = (address - symbol.code.start, symbol.code.end - symbol.code.start);
        Some(format!("{before} {}+{offset:#x}/{size:#x} [{module}]", symbol.name))
    };
    if let Some(named) = named() {
        *line = named;
    }
}

/// Appends to each of `lines` that names a place in `kernel` or one of `modules`.
pub fn annotate<'a>(
    lines: impl IntoIterator<Item = &'a mut String>,
    kernel: Option<&Path>,
    modules: &[(String, PathBuf)],
) {
    let mut by_file: BTreeMap<&Path, Vec<&mut String>> = BTreeMap::new();
    for line in lines {
        let file = Frame::parse(line).and_then(|frame| match frame.module {
            Some(name) => modules.iter().find(|module| module.0 == name).map(|module| &*module.1),
            None => kernel,
        });
        if let Some(file) = file {
            by_file.entry(file).or_default().push(line);
        }
    }
    for (file, lines) in by_file {
        let bytes = std::fs::read(file).unwrap_or_default();
        let Some(binary) = Binary::parse(&bytes) else { continue };
        let Some(table) = binary.lines() else { continue };
        let mut known = BTreeMap::new();
        for text in lines.iter().map(|line| line.to_string()).collect::<BTreeSet<_>>() {
            let address = Frame::parse(&text).and_then(|frame| frame.address(&binary));
            let places = address.map(|address| table.places(address)).unwrap_or_default();
            known.insert(text, places.iter().map(spell).collect::<Vec<_>>().join(" in "));
        }
        for line in lines {
            if let Some(places) = known.get(line).filter(|places| !places.is_empty()) {
                *line += &format!(" ({places})");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_named_from_the_top_of_its_tree() {
        for (file, spelled) in [
            ("/var/lib/linux/drivers/net/ethernet/a.c", "drivers/net/ethernet/a.c:7"),
            ("/src/kernel/linux/include/net/dst.h", "include/net/dst.h:7"),
            ("/var/lib/linux/kernel/sched/core.c", "kernel/sched/core.c:7"),
            ("/home/me/mine/provoke.c", "provoke.c:7"),
        ] {
            assert_eq!(spell(&SourceLine { file: file.into(), line: 7 }), spelled);
        }
    }
}
