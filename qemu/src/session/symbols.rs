//! Where a guest's modules are, for a debugger.

use super::Session;
use std::path::Path;

fn add_symbol_file(path: &Path) -> String {
    format!("add-symbol-file {:?}", std::path::absolute(path).unwrap_or(path.into()))
}

impl Session {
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
