//! A search for each planted mistake, given only the bundled `rping`.

use crate::mistakes::{self, LATER, MADE, MISTAKES, Plant};
use crate::support::{Run, repo};
use crate::{FAILS_BY_ITSELF, Options, lines, trials_until};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::time::Duration;

/// When a search first saw a mistake.
struct Found {
    seconds: f64,
    trial: usize,
    signature: String,
}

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
    // For each trial, when it ended. A finding that is not the mistake's ends a command, and the next goes on.
    let (mut ends, mut judged): (Vec<f64>, _) = (Vec::new(), 0);
    loop {
        let spent = ends.last().copied().unwrap_or(0.0);
        let left = budget.checked_sub(Duration::from_secs_f64(spent))?;
        let said = options.explore(&scenario, &folder, left, &["--first", "--module", module]);
        if said.err.contains(FAILS_BY_ITSELF) {
            let log = fs::read_to_string(folder.join("baseline/guest.console")).unwrap();
            assert!(log.contains(MADE), "{said:?}");
            return Some(Found {
                seconds: 0.0,
                trial: 0,
                signature: "rping fails with no fault".into(),
            });
        }
        let trials = lines(&folder.join("trials.jsonl"));
        let findings = lines(&folder.join("findings.jsonl"));
        let new =
            trials[ends.len()..].iter().map(|trial| spent + trial["seconds"].as_f64().unwrap());
        ends.extend(new.collect::<Vec<_>>());
        if let Some(finding) =
            findings[judged..].iter().find(|finding| is_of(plant, finding, module))
        {
            let trial = trials_until(finding);
            let seconds = ends[..trial].last().copied().unwrap_or(0.0);
            return Some(Found {
                seconds,
                trial,
                signature: finding["signature"].as_str()?.into(),
            });
        }
        if findings[judged..].iter().all(|finding| finding["known"].is_string()) {
            return None;
        }
        judged = findings.len();
    }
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
            match search(options, plant, &module, budget) {
                Some(Found { seconds, trial, signature }) => {
                    found += 1;
                    println!("{:<34} {seconds:>7.0} {trial:>6}  {signature}", plant.name);
                }
                None => println!("{:<34} {:>7}", plant.name, "missed"),
            }
        }
        if sought > 0 {
            println!(
                "{set}: {found} of {sought} found in {} each",
                humantime::format_duration(budget)
            );
        }
    }
}
