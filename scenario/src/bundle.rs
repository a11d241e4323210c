//! The scenarios and programs that are inside `rnicsim`.

use crate::Source;
use error::{Error, Result};
use std::path::Path;

/// The folder `scenarios`: each file's path in it, and its content.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));
const SLOW_FOLDER: &str = "slow/";
/// Variants that are in the slow set, though their file is not.
const SLOW_VARIANTS: &[&str] = &["siw-lossy", "siw-no-crc", "siw-revision-1"];
/// Those that need the AMSO1100's kernel, which set-up cannot fetch.
const OF_AMSO1100: &[&str] = &[
    "destroy-while-connecting",
    "destroy-while-connecting-2006",
    "interrupt-while-connected-amso1100",
    "poll-after-destroy-amso1100",
    "server-dies-before-accept",
    "server-dies-before-accept-2006",
    "silent-address",
    "silent-address-2006",
    "siw-amso1100",
];
const PROGRAMS_FOLDER: &str = "programs/";
/// What a path begins with to name one of the bundled programs.
pub const PREFIX: &str = "bundled:";

/// The sets of bundled scenarios.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    Quick,
    Slow,
    Amso1100,
}

impl Set {
    pub const ALL: [Set; 3] = [Set::Quick, Set::Slow, Set::Amso1100];

    /// What `run` takes for it.
    pub fn name(self) -> &'static str {
        match self {
            Set::Quick => "quick",
            Set::Slow => "slow",
            Set::Amso1100 => "amso1100",
        }
    }
}

/// Every bundled scenario, with its set.
pub fn scenarios() -> Result<Vec<(Source, Set)>> {
    let mut all = Vec::new();
    for (path, bytes) in FILES {
        let Some(stem) = path.trim_start_matches(SLOW_FOLDER).strip_suffix(".toml") else {
            continue;
        };
        let file = Source::new(stem, &format!("bundled {path}"), Path::new(""), bytes)?;
        for source in (Source { is_bundled: true, ..file }).split()? {
            let set = if OF_AMSO1100.contains(&&source.name[..]) {
                Set::Amso1100
            } else if path.starts_with(SLOW_FOLDER) || SLOW_VARIANTS.contains(&&source.name[..]) {
                Set::Slow
            } else {
                Set::Quick
            };
            all.push((source, set));
        }
    }
    // As if each had a file: the order decides which shard runs it.
    all.sort_by_cached_key(|(source, _)| format!("{}.toml", source.name));
    Ok(all)
}

/// Each program's file name and content.
pub fn programs() -> Vec<(&'static str, &'static [u8])> {
    FILES
        .iter()
        .filter_map(|(path, content)| Some((path.strip_prefix(PROGRAMS_FOLDER)?, *content)))
        .collect()
}

/// The file name and content of the program that is called `name`.
pub fn program(name: &str) -> Result<(&'static str, &'static [u8])> {
    let programs = programs();
    let names: Vec<_> = programs.iter().map(|program| program.0).collect();
    Ok(programs[sim::names::choose("bundled program", name, &names).map_err(Error::Input)?])
}

/// The file name of the bundled program that `path` names, if it names one.
pub(crate) fn program_at(path: &Path) -> Option<&str> {
    let name = path.to_str()?.strip_prefix(PREFIX)?;
    program(name).is_ok().then_some(name)
}
