//! The scenario language, without running anything.

mod bundled;
mod faults;
mod finding;
mod further_cards;
mod keys;
mod links_and_peers;
mod other_card;
mod transports;
mod variants;
mod void;

use rnicsim_scenario::{Scenario, Source};
use std::path::Path;
use tempfile::TempDir;

const GUEST: &str = "[node.a]\ncard = 'chelsio-t5'\naddress = '192.0.2.1/24'\nrun = 'true'\n";
const CLIENT: &str =
    "[node.a]\npeer = 'rping-client'\naddress = '192.0.2.1/24'\nserver = '192.0.2.2'\n";

fn parse(text: &str) -> Result<Scenario, String> {
    let source = Source::new(&crate::language(), "s", "s.toml", Path::new(""), text.as_bytes());
    source.and_then(|source| source.parse()).map_err(|error| error.to_string())
}

#[track_caller]
fn accepted(text: &str) -> Scenario {
    parse(text).unwrap_or_else(|error| panic!("{text}\n{error}"))
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = parse(text).err().unwrap_or_else(|| panic!("this is accepted:\n{text}"));
    assert!(error.contains(cause), "{text}\n{error}\nlacks: {cause}");
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn language() -> rnicsim_scenario::Language {
    rnicsim_scenario::Language::new(cards::ALL)
}
