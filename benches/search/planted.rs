//! A search for each planted mistake, given only the bundled `rping`.

use crate::mistakes::{self, LATER, MADE, MISTAKES, Plant};
use crate::support::{Run, repo};
use crate::{FAILS_WITH_NO_FAULT, Found, Options};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::time::Duration;

/// A run's reasons to fail, without the numbers and addresses in them.
fn reasons(result: &Value) -> Vec<String> {
    let number = regex::Regex::new(r"\w*[0-9]\w*").unwrap();
    let all = result["reasons"].as_array().into_iter().flatten();
    all.map(|reason| number.replace_all(reason.as_str().unwrap(), "").into()).collect()
}

/// Whether the mistake was made in a finding's run, and its scenario does not fail so without.
/// It may fail otherwise, for a defect of the stock driver's on the same path.
fn is_of(plant: &Plant, finding: &Value, module: &str) -> bool {
    let file = Path::new(finding["file"].as_str().unwrap());
    let run = |name| fs::read_to_string(file.with_extension("").join(name)).unwrap_or_default();
    if finding["reproduced"] == 0 || !run("guest.console").contains(MADE) {
        return false;
    }
    let text = fs::read_to_string(file).unwrap().replace(&plant.switch(), ":");
    let control = Run::of_text_with(&text, &["--module", module]);
    let with = reasons(&serde_json::from_str(&run("result.json")).unwrap());
    let without = reasons(&control.result);
    let count = |all: &[String], reason| all.iter().filter(|other| *other == reason).count();
    with.iter().any(|reason| count(&without, reason) < count(&with, reason))
}

fn search(options: &Options, plant: &Plant, module: &str, budget: Duration) -> Option<Found> {
    let folder = options.folder(plant.name);
    // In the script, and not in `module-args`, so that all searches start from the same snapshots.
    let script = "run = '''\n";
    let armed = format!("{script}{}\n", plant.switch());
    let scenario = folder.join("rping.toml");
    let text = fs::read_to_string(repo("scenarios/rping.toml")).unwrap().replace(script, &armed);
    // Some mistakes hang it with no fault, which would take minutes to see.
    fs::write(&scenario, format!("timeout = '25s'\n{text}")).unwrap();
    let arguments = [scenario.to_str().unwrap(), "--module", module];
    let found =
        options.search_for(&folder, budget, &arguments, |finding| is_of(plant, finding, module));
    if found
        .as_ref()
        .is_some_and(|found| found.trial == 0 && found.signature == FAILS_WITH_NO_FAULT)
    {
        assert!(fs::read_to_string(folder.join("baseline/guest.console")).unwrap().contains(MADE));
    }
    found
}

/// With `names`, only for those mistakes.
pub fn table(options: &Options, names: &[String]) {
    let is_debug = options.kernel.starts_with("debug");
    let budget = options.budget_or(if is_debug { 10 } else { 3 });
    let module = mistakes::build_for(&options.kernel, &options.folder("driver"));
    let first = MISTAKES.iter().map(|mistake| (&mistake.plant, mistake.trace.is_some()));
    let later = LATER.iter().map(|(plant, shows_on_stock)| (plant, *shows_on_stock));
    println!(
        "{:<34} {:>7} {:>6}  signature",
        format!("kernel {}", options.kernel),
        "seconds",
        "trial"
    );
    for (set, plants) in
        [("first set", Vec::from_iter(first)), ("later set", Vec::from_iter(later))]
    {
        let (mut found, mut sought) = (0, 0);
        for (plant, shows_on_stock) in plants {
            if !(is_debug || shows_on_stock)
                || !(names.is_empty() || names.iter().any(|name| name == plant.name))
            {
                continue;
            }
            sought += 1;
            let result = search(options, plant, &module, budget);
            found += usize::from(result.is_some());
            Found::print(plant.name, result);
        }
        if sought > 0 {
            println!(
                "{set}: {found} of {sought} found in {} each",
                humantime::format_duration(budget)
            );
        }
    }
}
