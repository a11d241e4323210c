//! `verify` tells a right edit of a driver from a wrong one.

#[allow(dead_code, reason = "the proofs use the rest")]
mod mends;
mod support;

use mends::Source;
use serde_json::Value;
use std::fs;
use std::path::Path;
use support::*;
use tempfile::TempDir;

/// The status, and `verify.json`.
fn verify(module: &Path, scenarios: &[&str], folder: &TempDir) -> (Said, Value) {
    let said = said(
        rnicsim()
            .args(["verify", "--only", "--out", "out", "--module"])
            .arg(module)
            .args(scenarios)
            .current_dir(folder),
    );
    print!("{}{}", said.out, said.err);
    (
        said,
        serde_json::from_slice(&fs::read(folder.path().join("out/verify.json")).unwrap()).unwrap(),
    )
}

fn effects(result: &Value) -> Vec<&str> {
    result["scenarios"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["effect"].as_str().unwrap())
        .collect()
}

#[test]
fn a_right_edit_is_mended_and_one_that_breaks_a_sound_scenario_fails() {
    let folder = TempDir::new().unwrap();
    let mend = mends::all().into_iter().find(|mend| mend.of[0] == "defect-siw-no-rtr").unwrap();
    let source = Source::new("stock", &folder.path().join("src"));
    source.patch(&mend, true);
    let (module, scenarios) = (source.make(&mend), ["defect-siw-no-rtr", "rping-siw"]);
    let (said, result) = verify(&module, &scenarios, &folder);
    assert_eq!((said.status, effects(&result)), (0, vec!["mended", "unchanged"]));
    let for_a_patch = said.out.rsplit("\n\n").next().unwrap();
    assert!(
        for_a_patch
            .contains("Mended: defect-siw-no-rtr.\nOf 2 changed lines with code, 2 have run.")
            && !for_a_patch.contains('/')
    );
    assert_eq!(result["functions"][0]["name"], "siw_cm_work_handler");
    let read = |name| fs::read_to_string(folder.path().join("out").join(name)).unwrap();
    assert!(
        read("coverage.info").contains("/siw_cm.c\n")
            && read("junit.xml").contains("tests=\"2\" failures=\"0\"")
    );

    // No connect can now succeed.
    let file = module.with_file_name("siw_cm.c");
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&file, text.replacen("rv = sock_create(", "return -EIO;\nrv = sock_create(", 1))
        .unwrap();
    let (said, result) = verify(&module, &scenarios, &folder);
    assert!(said.status == 2 && said.err.contains("build it again") && result["finished"] == false);
    assert!(read("junit.xml").contains("errors=\"1\""));
    fs::remove_dir_all(folder.path().join("out/without")).ok();
    let (said, result) = verify(&source.make(&mend), &scenarios[1..], &folder);
    assert_eq!((said.status, effects(&result)), (1, vec!["newly-broken"]));
    assert!(read("junit.xml").contains("failures=\"1\""));
    assert!(!folder.path().join("out/without/rping-siw").exists(), "the base's result is not kept");
}

#[test]
#[ignore = "it builds drivers ten times"]
fn each_right_edit_is_mended_and_no_wrong_one() {
    let mut mends = mends::all();
    mends.retain(|mend| !mend.wrong.is_empty());
    assert!(mends.len() >= 5);
    let folder = TempDir::new().unwrap();
    let source = Source::new("stock", &folder.path().join("src"));
    for (mend, is_right) in mends.iter().flat_map(|mend| [(mend, true), (mend, false)]) {
        let originals = source.patch(mend, is_right);
        let (_, result) = verify(&source.make(mend), &[&mend.of[0]], &folder);
        let allowed: &[&str] =
            if is_right { &["mended"] } else { &["newly-broken", "still-broken"] };
        assert!(allowed.contains(&effects(&result)[0]), "{}, {is_right}", mend.of[0]);
        originals.into_iter().rev().for_each(|(path, text)| fs::write(path, text).unwrap());
    }
}
