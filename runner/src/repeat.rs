//! What it takes to repeat a run in lock-step, and to tell whether it has been repeated.

use error::Result;
use live::files::{CAPTURE, RECORDING, TRACE};
use live::lockstep::TURNS;
use qemu::session::{Prepared, file_name};
use scenario::{Scenario, Topology};
use serde_json::{Map, Value, json};
use setup::agent::quote;
use setup::{Setup, digest};
use std::path::Path;

/// All that must be the same for a run in lock-step to repeat. Files are given by their SHA-256.
pub fn depends_on(scenario: &Scenario, prepared: &Prepared, setup: &Setup) -> Result<Value> {
    let names = scenario.topology.guests.iter().map(|guest| guest.name.clone());
    let guests: Map<_, _> =
        names.zip(prepared.ingredients().map(|made_of| json!(made_of))).collect();
    Ok(json!({
        "rnicsim": setup.cache.digest_of("/proc/self/exe".as_ref())?,
        "qemu": (!guests.is_empty()).then(|| setup.emulator()?.digest(&setup.cache)).transpose()?,
        "scenario": digest::of_bytes(scenario.source.own_text()?),
        "seed": scenario.topology.spec.seed,
        "audit": scenario.audit,
        "guests": guests,
    }))
}

/// The files that are the same in a repeat. A run may lack some.
pub fn repeating_files<'a>(guests: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut names: Vec<_> = [TURNS, TRACE, CAPTURE, RECORDING].map(String::from).into();
    names.extend(guests.flat_map(|guest| [file_name(guest, "console"), file_name(guest, "out")]));
    names
}

/// The SHA-256 of a finished run's files.
pub fn digest(topology: &Topology, folder: &Path) -> Result<String> {
    let names = repeating_files(topology.guests.iter().map(|guest| &guest.name[..]));
    digest::of_files(names.iter().map(|name| folder.join(name)).filter(|path| path.exists()))
}

/// A word as a shell must be given it.
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=,./:".contains(c);
    if word.chars().all(is_plain) { word.into() } else { quote(word) }
}
