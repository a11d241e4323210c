//! `report.html`: the verdict and the trace as a sequence diagram, in one file that needs no network.

mod rows;

pub use rows::Rows;

use serde_json::Value;
use std::io::{ErrorKind, Read};
use std::path::Path;

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// The pages of every release have these among their first bytes.
const SIGNATURE: &str = "script-src 'unsafe-inline'\">\n<title>rnicsim</title>\n<style>";
const SIGNED_BYTES: u64 = 1024;

/// The page for a run's `result.json` and its trace.
pub fn render(result: &Value, rows: Rows) -> String {
    // A line each, after the result. Only `<` could end the element that holds them.
    let mut data = result.to_string();
    for row in rows.finish() {
        data += &format!("\n{} {}", row.number, row.json);
    }
    TEMPLATE.replace("/* style */", STYLE).replace("/* script */", SCRIPT).replacen(
        "{data}",
        &data.replace('<', "\\u003c"),
        1,
    )
}

/// Whether nothing is lost by writing a page to `path`: there is no file, or an empty one, or a page of ours.
pub fn may_replace(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = match path.symlink_metadata() {
        Err(error) => return error.kind() == ErrorKind::NotFound,
        Ok(found) if !found.is_file() => return false,
        Ok(_) => std::fs::File::open(path)
            .and_then(|file| file.take(SIGNED_BYTES).read_to_end(&mut start)),
    };
    read.is_ok() && (start.is_empty() || String::from_utf8_lossy(&start).contains(SIGNATURE))
}
