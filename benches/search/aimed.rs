//! How many trials `verify --budget` needs for a planted mistake, which is then the only change of the driver.
//! It has the corpus of one search of the stock driver.

use crate::mistakes::{self, Plant};
use crate::support::{rnicsim, said};
use crate::{Options, lines, trials_until};
use std::path::Path;

fn search(options: &Options, plant: &Plant, module: &Path, corpus: &Path) -> Option<usize> {
    let folder = options.folder(&format!("aimed-{}", plant.name));
    let mut verify = rnicsim();
    verify
        .args(["verify", "--only", "rping", "--kernel", &options.kernel, "--module"])
        .arg(module)
        .arg("--out")
        .arg(&folder);
    verify.arg("--corpus").arg(corpus);
    verify.arg(format!("--budget={}s", options.budget_or(3).as_secs()));
    let said = said(verify.args(options.jobs.iter().flat_map(|jobs| ["--jobs", jobs])));
    assert!(said.status <= 1, "{said:?}");
    let first = lines(&folder.join("search/rping/findings.jsonl")).iter().map(trials_until).min();
    // With no finding, `rping` itself has failed.
    (said.status == 1).then(|| first.unwrap_or(0))
}

pub fn table(options: &Options, names: &[String]) {
    let driver = mistakes::Driver::fetch(&options.kernel, &options.folder("aimed-driver"));
    let corpus = options.folder("aimed-corpus");
    options.explore(&corpus, options.budget_or(3), &["rping"]);
    for name in names {
        let plant = mistakes::plants()
            .find(|plant| plant.name == name)
            .unwrap_or_else(|| panic!("there is no mistake `{name}`"));
        let trial = search(options, plant, driver.build_with_only(plant).as_ref(), &corpus);
        println!("{name:<34} {:>6}", trial.map_or("missed".into(), |trial| trial.to_string()));
    }
}
