//! Results, for people and for programs.

pub mod folder;
pub mod junit;
pub mod ktap;
pub mod page;
pub mod row;
pub mod tables;
pub mod text;

pub use folder::{Folder, PAGE, RESULT};

use crate::verdict::Report;
use error::{Context, Result};
use live::Live;
use page::Rows;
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
    let rows = Rc::new(RefCell::new(Rows::default()));
    live.observe(rows.clone());
    rows
}

/// Writes the files that come at a run's end.
pub fn save(report: &Report, rows: Rows) -> Result<()> {
    let result = serde_json::json!(report);
    write(&report.folder.join(RESULT), format!("{result:#}\n"))?;
    folder::finish(&report.folder);
    write(&report.folder.join(PAGE), page::render(&result, rows))?;
    // Guests' output is written as it comes.
    for node in report.nodes.iter().filter(|node| node.kernel.is_none() && !node.output.is_empty())
    {
        write(&report.folder.join(qemu::session::file_name(&node.name, "out")), &node.output)?;
    }
    Ok(())
}
