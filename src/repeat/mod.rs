//! What it takes to repeat a run in lock-step, and to tell whether it has been repeated.

pub mod diff;

use crate::cli::Run;
use error::Result;
use live::files::{CAPTURE, RECORDING, TRACE};
use live::lockstep::TURNS;
use qemu::digest;
use qemu::session::{Prepared, file_name};
use scenario::{Clock, Scenario, Topology};
use serde_json::{Map, Value, json};
use setup::Setup;
use setup::agent::quote;
use std::path::Path;

/// All that must be the same for a run in lock-step to repeat. Files are given by their SHA-256.
pub fn depends_on(scenario: &Scenario, prepared: &Prepared, setup: &Setup) -> Result<Value> {
    let names = scenario.topology.guests.iter().map(|guest| guest.name.clone());
    let guests: Map<_, _> =
        names.zip(prepared.ingredients().map(|made_of| json!(made_of))).collect();
    Ok(json!({
        "rnicsim": digest::of_large_file(&setup.cache, "/proc/self/exe".as_ref())?,
        "qemu": (!guests.is_empty()).then(|| digest::of_qemu(setup)).transpose()?,
        "scenario": digest::of_bytes(scenario.source.own_text()?),
        "seed": scenario.topology.spec.seed,
        "audit": scenario.audit,
        "guests": guests,
    }))
}

/// The files that are the same in a repeat. A run may lack some.
fn repeating_files<'a>(guests: impl Iterator<Item = &'a str>) -> Vec<String> {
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

/// The command that repeats one of the runs that `options` asked for.
pub fn command(scenario: &Scenario, options: &Run, setup: &Setup) -> String {
    let source = &scenario.source;
    let argument = if source.is_bundled { &source.name } else { &source.shown };
    let mut words = vec!["rnicsim".into(), "run".into(), shell_word(argument)];
    let mut add = |flag: &str, value: &str| words.push(format!("{flag} {}", shell_word(value)));
    if scenario.topology.is_live() {
        add("--clock", Clock::Lockstep.name());
    }
    add("--seed", &scenario.topology.spec.seed.to_string());
    if let Some(kernel) = &options.guest.kernel {
        add("--kernel", kernel);
    }
    for module in &options.guest.modules {
        add("--module", &module.to_string_lossy());
    }
    for arguments in &options.guest.append {
        add("--append", arguments);
    }
    if let Some(bytes) = options.guest.memory {
        add("--memory", &format!("{}M", bytes >> 20));
    }
    if let Some(cpus) = options.guest.cpus {
        add("--cpus", &cpus.to_string());
    }
    for (flag, path) in [("--qemu", &setup.options.qemu), ("--rootfs", &setup.options.rootfs)] {
        if let Some(path) = path {
            add(flag, &path.to_string_lossy());
        }
    }
    if options.audit {
        words.push("--audit".into());
    }
    words.join(" ")
}
