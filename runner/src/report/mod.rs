//! Results, for people and for programs.

pub mod coverage;
pub mod folder;
pub mod html;
pub mod junit;
pub mod ktap;
pub mod page;
pub mod row;
pub mod tables;
pub mod text;

pub use folder::{Folder, PAGE, RESULT};

use crate::verdict::RunReport;
use error::{Context, Error, Result};
use live::Live;
use page::Rows;
use qemu::session::file_name;
use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

/// Writes a whole file, or leaves none.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let written = std::fs::write(path, content);
    if written.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::StorageFull) {
        let _ = std::fs::remove_file(path);
    }
    written.machine(format_args!("write {}", path.display()))
}

/// The rows of the page, which grow as the world runs.
pub fn gather_rows(live: &mut Live) -> Rc<RefCell<Rows>> {
    let rows = Rc::new(RefCell::new(Rows::new(live.world.spec())));
    live.observe(rows.clone());
    rows
}

/// Writes the files that come at a run's end.
pub fn save(report: &RunReport, rows: Rows) -> Result<()> {
    // Guests' output is written as it comes.
    let peers = report.nodes.iter().filter(|node| node.kernel.is_none() && !node.output.is_empty());
    let outputs: Vec<_> = peers.map(|node| (file_name(&node.name, "out"), &node.output)).collect();
    coverage::save(&report.tallies, &report.folder)?;
    let mut files = folder::written_so_far(&report.folder);
    files.extend(outputs.iter().map(|(name, _)| name.clone()));
    files.extend([PAGE, RESULT].map(String::from));
    let mut result = serde_json::json!(report);
    result["files"] = files.into();
    write(&report.folder.join(RESULT), format!("{result:#}\n"))?;
    folder::finish(&report.folder);
    write(&report.folder.join(PAGE), page::render(&result, rows))?;
    for (name, output) in outputs {
        write(&report.folder.join(name), output)?;
    }
    report.unwritten.clone().map_or(Ok(()), |why| Err(Error::Machine(why)))
}
