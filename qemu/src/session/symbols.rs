//! What follows from where a guest's modules are: a debugger's symbols, lines of source, and coverage.

use super::Session;
use super::guest::Guest;
use crate::coverage::Coverage;
use crate::kernel_log::KernelLog;
use crate::machine::SymbolFiles;
use crate::{binary, source_lines};
use error::{Context, Result};
use setup::process::memory_file;
use sim::NodeId;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

fn add_symbol_file(path: &Path) -> String {
    format!("add-symbol-file {:?}", std::path::absolute(path).unwrap_or(path.into()))
}

/// A copy of `module` for gdb, and the path that it has while it is open.
///
/// The linker gives some of a module's sections an address, which the kernel ignores. gdb then takes a static variable
/// for a part of another section, and looks for it in the wrong place.
fn copy_for_gdb(module: &Path) -> io::Result<(File, PathBuf)> {
    let mut bytes = fs::read(module)?;
    binary::clear_section_addresses(&mut bytes).ok_or(io::Error::other("it is no ELF file"))?;
    let mut copy = memory_file("module")?;
    copy.write_all(&bytes)?;
    let path = fs::canonicalize("/proc/self/fd")?.join(copy.as_raw_fd().to_string());
    Ok((copy, path))
}

/// For each guest's node, the files that have its debug information.
#[derive(Default)]
pub struct DebugInfo(Vec<(NodeId, SymbolFiles)>);

impl DebugInfo {
    /// Puts file and line behind those of `lines` that are frames of the kernel of `node`.
    pub fn annotate<'a>(&self, node: NodeId, lines: impl IntoIterator<Item = &'a mut String>) {
        if let Some((_, files)) = self.0.iter().find(|(own, _)| *own == node) {
            source_lines::annotate(lines, files.kernel.as_deref(), &files.modules);
        }
    }
}

impl Guest {
    /// A module has gone, and may come back at another place.
    pub(super) fn forget_place_of(&mut self, module: &str) {
        if let Some(log) = &mut self.coverage {
            // What cannot be read now fails the run at its end.
            _ = log.read_on(&self.sections, &self.symbol_files.modules);
        }
        self.sections.retain(|section| section.module != module);
    }

    /// A kernel prints bare addresses for a module that has been unloaded. This gives the reports their names.
    pub(super) fn name_unloaded_frames(&self, log: &mut KernelLog) {
        for line in log.reports.iter_mut().flat_map(|report| report.lines_mut()) {
            source_lines::name_address(line, &self.sections, &self.symbol_files.modules);
        }
    }
}

impl Session {
    /// The code that has run for the first time since this was last asked, in the guests that were to note it.
    pub fn take_coverage(&mut self) -> Result<Coverage> {
        let mut all = Coverage::default();
        for Guest { coverage, sections, symbol_files, .. } in &mut self.guests {
            let Some(log) = coverage else { continue };
            log.read_on(sections, &symbol_files.modules).machine("read the coverage")?;
            all.add(&std::mem::take(&mut log.untaken));
        }
        Ok(all)
    }

    /// What it takes to find the guests' frames in their source.
    pub fn sources(&self) -> DebugInfo {
        DebugInfo(
            self.guests.iter().map(|one| (one.spec.node(), one.symbol_files.clone())).collect(),
        )
    }

    /// For each guest's node, the commands that give gdb its symbols.
    pub fn symbols(&mut self) -> Result<Vec<(NodeId, String)>> {
        let mut all = Vec::new();
        for guest in &mut self.guests {
            let mut commands = String::new();
            if let Some(kernel) = &guest.symbol_files.kernel {
                commands += &(add_symbol_file(kernel) + "\n");
            }
            for (module, path) in &guest.symbol_files.modules {
                let sections = guest.sections.iter().filter(|section| section.module == *module);
                let places: String = sections
                    .map(|section| format!(" -s {} {:#x}", section.name, section.address))
                    .collect();
                if !places.is_empty() {
                    let (copy, path) = copy_for_gdb(path)
                        .machine(format_args!("copy {} for gdb", path.display()))?;
                    guest.modules_for_gdb.push(copy);
                    commands += &format!("# {module:?}\n{}{places}\n", add_symbol_file(&path));
                }
            }
            all.push((guest.spec.node(), commands));
        }
        Ok(all)
    }
}
