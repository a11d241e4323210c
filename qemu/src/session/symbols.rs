//! What follows from where a guest's modules are: a debugger's symbols, lines of source, and coverage.

use super::Session;
use crate::coverage::{self, Coverage};
use crate::source_lines;
use error::{Context, Result};
use std::path::Path;

fn add_symbol_file(path: &Path) -> String {
    format!("add-symbol-file {:?}", std::path::absolute(path).unwrap_or(path.into()))
}

impl Session {
    /// The code that has run in the guests that were to note it.
    pub fn coverage(&self) -> Result<Coverage> {
        let mut all = Coverage::default();
        for guest in &self.guests {
            let Some(log) = &guest.coverage else { continue };
            let addresses = coverage::addresses(log).machine("read the coverage")?;
            all.add(&Coverage::of(&addresses, &guest.sections, &guest.symbol_files.modules));
        }
        Ok(all)
    }

    /// Puts file and line behind those of `lines` that are frames of the kernel of `node`.
    pub fn add_source_lines<'a>(
        &self,
        node: usize,
        lines: impl IntoIterator<Item = &'a mut String>,
    ) {
        if let Some(guest) = self.guests.iter().find(|guest| guest.spec.node == node) {
            let files = &guest.symbol_files;
            source_lines::annotate(lines, files.kernel.as_deref(), &files.modules);
        }
    }

    /// A kernel prints bare addresses for a module that has been unloaded. This gives the reports their names.
    pub(super) fn name_unloaded_frames(&mut self) {
        for guest in &self.guests {
            let reports = &mut self.nodes[guest.spec.node].kernel_log.reports;
            for line in reports.iter_mut().flat_map(|report| report.lines_mut()) {
                source_lines::name_address(line, &guest.sections, &guest.symbol_files.modules);
            }
        }
    }

    /// For each guest's node, the commands that give gdb its symbols.
    pub fn symbols(&self) -> Vec<(usize, String)> {
        let mut all = Vec::new();
        for guest in &self.guests {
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
                    commands += &format!("{}{places}\n", add_symbol_file(path));
                }
            }
            all.push((guest.spec.node, commands));
        }
        all
    }
}
