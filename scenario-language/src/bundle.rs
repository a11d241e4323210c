//! The scenarios and programs that are inside `rnicsim`.

use crate::{Language, Source};
use error::{Error, Result};
use std::path::Path;

/// The folder `scenarios`: each file's path in it, and its content.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));
const SLOW_FOLDER: &str = "slow/";
/// Variants that are in the slow set, though their file is not.
const SLOW_VARIANTS: &[&str] = &["siw-lossy", "siw-no-crc", "siw-revision-1"];
const PROGRAMS_FOLDER: &str = "programs/";
/// What a path begins with to name one of the bundled programs.
pub const PREFIX: &str = "bundled:";

/// The sets of bundled scenarios.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    Quick,
    Slow,
    /// What every RDMA driver should pass.
    Conformance,
    /// Those of the other sets that have a known defect.
    Defects,
    /// Those with the card of this name, whose kernel set-up cannot fetch.
    OfCard(&'static str),
}

impl Set {
    pub fn all(language: &Language) -> Vec<Set> {
        let own = language.models.iter().filter(|model| model.linux.kernel.is_some());
        [Set::Quick, Set::Slow, Set::Conformance, Set::Defects]
            .into_iter()
            .chain(own.map(|model| Set::OfCard(model.name)))
            .collect()
    }

    /// What `run` takes for it.
    pub fn name(self) -> &'static str {
        match self {
            Set::Quick => "quick",
            Set::Slow => "slow",
            Set::Conformance => "conformance",
            Set::Defects => "defects",
            Set::OfCard(name) => name,
        }
    }

    pub fn has(self, source: &Source) -> bool {
        match self {
            Set::Defects => source.resolved().is_ok_and(|root| root.get("defect").is_some()),
            _ => Set::of(source) == self,
        }
    }

    /// That of a bundled scenario. It may be one of the defects too.
    pub fn of(source: &Source) -> Set {
        if source.file == "bundled conformance.toml" {
            return Set::Conformance;
        }
        let root = source.resolved().ok();
        let nodes = root.as_ref().and_then(|root| root.get("node")?.entries().ok());
        let cards = nodes.unwrap_or_default().iter().filter_map(|node| node.get("card"));
        let has = |name| cards.clone().any(|card| card.choice("card", &[name]).is_ok());
        let is_slow =
            source.file.contains(SLOW_FOLDER) || SLOW_VARIANTS.contains(&&source.name[..]);
        let mut all = Set::all(&source.language).into_iter();
        let own = all.find(|set| matches!(set, Set::OfCard(name) if has(*name)));
        own.unwrap_or(if is_slow { Set::Slow } else { Set::Quick })
    }
}

/// Every bundled scenario.
pub fn scenarios(language: &Language) -> Result<Vec<Source>> {
    let mut all = Vec::new();
    for (path, bytes) in FILES {
        if let Some(stem) = path.rsplit('/').next().and_then(|name| name.strip_suffix(".toml")) {
            let file =
                Source::new(language, stem, &format!("bundled {path}"), Path::new(""), bytes)?;
            all.extend(Source { is_bundled: true, ..file }.split()?);
        }
    }
    // As if each had a file: the order decides which shard runs it.
    all.sort_by_cached_key(|source| format!("{}.toml", source.name));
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
