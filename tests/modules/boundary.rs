//! A card's crate reaches nothing but the interface, and the program reaches no card but through its model.

use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

const INTERFACE: &str = "rnicsim-card";
const LIST: &str = "rnicsim-cards";

/// A crate of the workspace.
#[derive(Default)]
struct Crate {
    is_in_devmodel: bool,
    dependencies: BTreeSet<String>,
}

type Workspace = BTreeMap<String, Crate>;

/// What tests alone depend on is left out.
fn workspace() -> Workspace {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version", "1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let name = |value: &Value| value["name"].as_str().unwrap().to_owned();
    let read = |package: &Value| {
        let all = package["dependencies"].as_array().unwrap().iter();
        let dependencies = all.filter(|used| used["kind"] != "dev").map(name).collect();
        let is_in_devmodel = package["manifest_path"].as_str().unwrap().contains("/devmodel/");
        (name(package), Crate { is_in_devmodel, dependencies })
    };
    metadata["packages"].as_array().unwrap().iter().map(read).collect()
}

/// The crates that are a card, or a part that several cards share.
fn is_card(workspace: &Workspace, name: &str) -> bool {
    workspace.get(name).is_some_and(|it| it.is_in_devmodel) && ![INTERFACE, LIST].contains(&name)
}

fn breaches(workspace: &Workspace) -> Vec<String> {
    let is_allowed = |user: &str, used: &str| match user {
        _ if is_card(workspace, user) => used == INTERFACE || is_card(workspace, used),
        // It has the cards' test drivers.
        LIST | "rnicsim-testkit" => true,
        // The example has only what an outsider has.
        "tiny-card-in-workspace" => [INTERFACE, "rnicsim"].contains(&used),
        // Its `main` hands the list over.
        "rnicsim" => !is_card(workspace, used),
        _ => used != LIST && !is_card(workspace, used),
    };
    let edges = workspace
        .iter()
        .flat_map(|(user, it)| it.dependencies.iter().map(move |used| (user, used)));
    let breaches = edges.filter(|(user, used)| !is_allowed(user, used));
    breaches.map(|(user, used)| format!("{user} uses {used}")).collect()
}

#[test]
fn cards_and_the_program_meet_only_at_the_interface() {
    let mut workspace = workspace();
    assert_eq!(breaches(&workspace), [""; 0]);
    for (user, used) in [("rnicsim-amso1100", "rnicsim-firmware"), ("rnicsim-sim", "rnicsim-irdma")]
    {
        workspace.get_mut(user).unwrap().dependencies.insert(used.into());
        assert!(breaches(&workspace).contains(&format!("{user} uses {used}")));
    }
}

/// A module or a crate that is passed on would open all that is in it.
#[test]
fn the_interface_passes_on_single_items() {
    let source = std::fs::read_to_string("devmodel/card/src/lib.rs").unwrap();
    let opening =
        regex::Regex::new(r"pub (mod|extern) |pub use \w+( as \w+)?;|::\*|\bself[,} ]").unwrap();
    let passed_on: Vec<_> = source.split(';').filter(|item| item.contains("\npub ")).collect();
    assert!(passed_on.len() > 10);
    for item in passed_on {
        assert!(!opening.is_match(&format!("{item};")), "{item}");
    }
    for item in ["pub use firmware;", "pub use firmware::verbs::*;", "pub use pci::{self, Bar};"] {
        assert!(opening.is_match(item), "{item}");
    }
}
