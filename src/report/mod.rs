//! Results, for people and for programs.

pub mod ci;
pub mod page;
pub mod tables;
pub mod text;

use crate::verdict::Report;
use error::{Context, Result};
use live::files::{CAPTURE, RECORDING, TRACE};
use std::path::Path;

pub const RESULT: &str = "result.json";
pub const PAGE: &str = "report.html";

/// Makes a run's folder, and takes an earlier run's files out of it, so that none is mistaken for this run's.
pub fn prepare_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .input(format_args!("create the folder {}", folder.display()))?;
    let earlier: serde_json::Value = std::fs::read(folder.join(RESULT))
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    let names =
        earlier["nodes"].as_array().into_iter().flatten().filter_map(|node| node["name"].as_str());
    let of_nodes = names
        .flat_map(|name| ["out", "console"].map(|ending| qemu::session::file_name(name, ending)));
    for name in
        [RESULT, PAGE, TRACE, CAPTURE, RECORDING].map(String::from).into_iter().chain(of_nodes)
    {
        let _ = std::fs::remove_file(folder.join(name));
    }
    Ok(())
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, content).machine(format_args!("write {}", path.display()))
}

/// Writes the files that come at a run's end.
pub fn save(report: &Report) -> Result<()> {
    let result = serde_json::json!(report);
    write(&report.folder.join(RESULT), format!("{result:#}\n"))?;
    write(
        &report.folder.join(PAGE),
        page::render(&result, page::Rows::read(&report.folder.join(TRACE)).unwrap_or_default()),
    )?;
    // Guests' output is written as it comes.
    for node in report.nodes.iter().filter(|node| node.kernel.is_none() && !node.output.is_empty())
    {
        write(&report.folder.join(qemu::session::file_name(&node.name, "out")), &node.output)?;
    }
    Ok(())
}
