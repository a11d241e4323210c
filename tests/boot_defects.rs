//! The listed defects of stock drivers show, and the cause of each is proved by an edit that mends it.

#[allow(dead_code, reason = "the tests of `verify` use the rest")]
mod mends;
mod support;

use mends::{Mend, Source};
use scenario::{Language, Scenario};
use std::collections::BTreeMap;
use support::*;
use tempfile::TempDir;

fn load(set: &str) -> Vec<Scenario> {
    Scenario::load_all(&Language::new(cards::ALL), &[set.into()]).unwrap()
}

#[test]
fn each_quick_defect_shows() {
    let folder = TempDir::new().unwrap();
    let mut names = Vec::from_iter(load("quick").into_iter().map(|scenario| scenario.source.name));
    names.retain(|name| name.starts_with("defect-"));
    let said = said(rnicsim().arg("run").args(&names).arg("--out").arg(folder.path()));
    assert_eq!(
        (said.status, said.out.matches(": the defect shows").count()),
        (0, names.len()),
        "{said:#?}"
    );
}

#[test]
fn the_page_has_each_defect_and_says_which_have_no_proof() {
    let page = std::fs::read_to_string(repo("docs/reference/defects.md")).unwrap();
    let unproved = page.split("\n\n").find(|paragraph| paragraph.contains("no proof")).unwrap();
    let mends = mends::all();
    for Scenario { source, defect, .. } in load("defects") {
        let name = format!("`{}`", defect.unwrap().name.unwrap_or(source.name.clone()));
        assert!(page.contains(&format!("- **{name}**")), "{name}");
        assert_eq!(
            mends.iter().any(|mend| mend.of.contains(&source.name)),
            !unproved.contains(&name),
            "{name}"
        );
    }
}

/// `RNICSIM_TEST_DEFECTS` is a pattern for the scenarios' names.
fn prove(kernel: &str) {
    let wanted =
        regex::Regex::new(&std::env::var("RNICSIM_TEST_DEFECTS").unwrap_or_default()).unwrap();
    let (all, folder) = (mends::all(), TempDir::new().unwrap());
    let needs = |scenario: &Scenario| -> Vec<&Mend> {
        let Some(own) = all.iter().find(|mend| mend.of.contains(&scenario.source.name)) else {
            return Vec::new();
        };
        let named = |name: &String| all.iter().find(|mend| mend.of[0] == *name).unwrap();
        own.with.iter().map(named).chain([own]).collect()
    };
    let mut scenarios = load("defects");
    scenarios.retain(|scenario| {
        scenario.topology.guests[0].kernel == kernel
            && !needs(scenario).is_empty()
            && wanted.is_match(&scenario.source.name)
    });
    assert!(!scenarios.is_empty());
    let used = BTreeMap::from_iter(
        scenarios.iter().flat_map(needs).map(|mend| ((&mend.module, mend.bit), mend)),
    );
    let modules =
        Source::new(kernel, &folder.path().join("src")).build(&Vec::from_iter(used.into_values()));

    let mut failures = Vec::new();
    for scenario in scenarios {
        let own = modules.iter().filter(|(name, _)| scenario.uses(name));
        let flags = Vec::from_iter(own.flat_map(|(_, path)| ["--module", path.to_str().unwrap()]));
        let run = |mends: &[&Mend], turn, audit| {
            let set = String::from_iter(modules.keys().map(|module| {
                let own = mends.iter().filter(|mend| mend.module == *module);
                let bits: u64 = own.map(|mend| mend.bit).sum();
                let file = format!("/sys/module/{module}/parameters/mended");
                format!("[ ! -e {file} ] || echo {bits} >{file}\n")
            }));
            let mut scenario = Scenario { audit, ..scenario.clone() };
            scenario.topology.spec.seed += turn;
            scenario.topology.guests.iter_mut().for_each(|guest| guest.run.insert_str(0, &set));
            let run = Run::of_text_with(&scenario::write::whole(&scenario), &flags);
            let name = &scenario.source.name;
            println!("{name} with {} edits: {}{}", mends.len(), run.said.out, run.said.err);
            run.result
        };
        // The same build must show the defect with no edit, which a race does only with some seeds.
        let turn = (0..5).find(|turn| run(&[], *turn, scenario.audit)["defect"] == "shows");
        let mended = turn.map(|turn| run(&needs(&scenario), turn, true));
        if !mended.is_some_and(|result| result["defect"] == "gone" && result["audited"] == true) {
            failures.push(scenario.source.name.clone());
        }
    }
    assert_eq!(failures, [""; 0]);
}

#[test]
#[ignore = "it builds six drivers"]
fn each_edit_mends_its_defect_on_the_stock_kernel() {
    prove("stock");
}

#[test]
#[ignore = "it needs another kernel's source"]
fn each_edit_mends_its_defect_on_backports() {
    prove("backports");
}

#[test]
#[ignore = "it needs the debug kernels"]
fn each_edit_mends_its_defect_on_the_debug_kernels() {
    prove("debug");
    prove("debug-backports");
}
