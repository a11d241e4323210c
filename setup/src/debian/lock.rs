//! Lock files: the packages of each part of a set-up, with their versions and hashes.

use super::Package;
use error::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

const FORMAT: u32 = 1;
const HEADING: &str = "# Written by `rnicsim setup --lock`, for `--locked`.\n";

/// By the parts' names.
pub type Parts = BTreeMap<String, Vec<Package>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LockFile {
    format: u32,
    parts: Parts,
}

pub fn read(path: &Path) -> Result<Parts> {
    let doing = format!("read the lock file {}", path.display());
    let file: LockFile =
        toml::from_str(&std::fs::read_to_string(path).input(&doing)?).input(&doing)?;
    if file.format != FORMAT {
        return Err(format!("it has format {}, which needs a later rnicsim", file.format))
            .input(&doing);
    }
    match file.parts.values().flatten().find(|package| !package.is_well_formed()) {
        Some(package) => {
            Err(format!("the path or the hash of {} is malformed", package.name)).input(&doing)
        }
        None => Ok(file.parts),
    }
}

/// Replaces only an earlier lock file.
pub fn write(path: &Path, parts: Parts) -> Result<()> {
    let doing = format!("write the lock file {}", path.display());
    if std::fs::read(path)
        .is_ok_and(|old| !old.is_empty() && !String::from_utf8_lossy(&old).contains(HEADING.trim()))
    {
        return Err("that file exists, and is no lock file").input(&doing);
    }
    let text = toml::to_string(&LockFile { format: FORMAT, parts }).machine(&doing)?;
    std::fs::write(path, format!("{HEADING}{text}")).machine(&doing)
}
