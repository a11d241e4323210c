//! The stock drivers' defects that `docs/reference/defects.md` describes still show.

mod support;

use support::*;

#[test]
fn each_quick_defect_shows() {
    let folder = tempfile::TempDir::new().unwrap();
    let quick =
        scenario::Scenario::load_all(&scenario::Language::new(cards::ALL), &["quick".into()])
            .unwrap();
    let names = quick
        .iter()
        .map(|scenario| &scenario.source.name)
        .filter(|name| name.starts_with("defect-"));
    let said = said(rnicsim().arg("run").args(names).arg("--out").arg(folder.path()));
    assert!(said.status == 0 && said.out.contains("PASS defect-fatal-with-half-open"), "{said:#?}");
}
