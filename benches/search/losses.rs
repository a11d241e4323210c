//! What a search's triage makes of each mistake that needs the loss of the card.

use crate::mistakes::losses::{CXGB4, IRDMA, LOSSES, Loss};
use crate::{Options, lines, trials_until};
use serde_json::Value;
use std::time::Duration;

/// What a search has made of a mistake, and in which trial it showed.
enum Fate {
    New(usize),
    MarkedAsKnown(usize),
    /// A trial had it, and no finding is named after it.
    Lost(usize),
    NotReached,
}

fn fate(loss: &Loss, trials: &[Value], findings: &[Value]) -> Fate {
    let is_it = |signature: &Value| signature.as_str().is_some_and(|text| loss.is_named_in(text));
    let own: Vec<_> = findings.iter().filter(|finding| is_it(&finding["signature"])).collect();
    if let Some(new) = own.iter().find(|finding| finding["known"].is_null()) {
        return Fate::New(trials_until(new));
    }
    if let Some(known) = own.first() {
        return Fate::MarkedAsKnown(trials_until(known));
    }
    let has_it =
        |trial: &Value| trial["findings"].as_array().is_some_and(|all| all.iter().any(is_it));
    trials.iter().position(has_it).map_or(Fate::NotReached, |index| Fate::Lost(index + 1))
}

/// Also gives the seconds at which each trial ended.
fn search(options: &Options, loss: &Loss, module: &str, budget: Duration) -> (Fate, Vec<f64>) {
    let folder = options.folder(loss.name);
    let scenario = folder.join("armed.toml");
    std::fs::write(&scenario, loss.driver.armed(loss.number())).unwrap();
    let (mut ends, mut judged) = (Vec::new(), 0);
    loop {
        let spent = ends.last().copied().unwrap_or(0.0);
        let left = budget.saturating_sub(Duration::from_secs_f64(spent));
        let said = options.explore(
            &folder,
            left,
            &[scenario.to_str().unwrap(), "--first", "--module", module],
        );
        assert!(said.status <= 1, "{said:?}");
        let trials = lines(&folder.join("trials.jsonl"));
        let findings = lines(&folder.join("findings.jsonl"));
        for trial in &trials[ends.len()..] {
            ends.push(spent + trial["seconds"].as_f64().unwrap());
        }
        // Another new finding has ended the command, and the next goes on.
        let was_stopped = findings.iter().skip(judged).any(|finding| finding["known"].is_null());
        let has_time = ends.last().is_none_or(|end| end + 0.001 < budget.as_secs_f64());
        let fate = fate(loss, &trials, &findings);
        if matches!(fate, Fate::New(_)) || !was_stopped || !has_time {
            return (fate, ends);
        }
        judged = findings.len();
    }
}

/// With `names`, only for those mistakes.
pub fn table(options: &Options, names: &[String]) {
    let all: Vec<_> = LOSSES.iter().map(|loss| loss.name).collect();
    for name in names {
        assert!(all.contains(&name.as_str()), "there is no mistake `{name}`, but: {all:?}");
    }
    let budget = options.budget_or(4);
    println!(
        "{:<34} {:>7} {:>6}  result",
        format!("kernel {}", options.kernel),
        "seconds",
        "trial"
    );
    let (mut new, mut sought) = (0, 0);
    for driver in [&CXGB4, &IRDMA] {
        let is_wanted =
            |loss: &&Loss| names.is_empty() || names.iter().any(|name| name == loss.name);
        let mut module = None;
        for loss in driver.losses().filter(is_wanted) {
            let module = module.get_or_insert_with(|| {
                driver.build(&options.kernel, &options.folder(driver.module))
            });
            let (fate, ends) = search(options, loss, module, budget);
            sought += 1;
            new += usize::from(matches!(fate, Fate::New(_)));
            let (trial, words) = match fate {
                Fate::New(trial) => (trial, "new"),
                Fate::MarkedAsKnown(trial) => (trial, "marked as known"),
                Fate::Lost(trial) => (trial, "lost"),
                Fate::NotReached => (ends.len(), "not reached"),
            };
            let seconds = ends.iter().take(trial).next_back().unwrap_or(&0.0);
            println!("{:<34} {seconds:>7.0} {trial:>6}  {words}", loss.name);
        }
    }
    println!(
        "{new} of {sought} are new findings within {} each",
        humantime::format_duration(budget)
    );
}
