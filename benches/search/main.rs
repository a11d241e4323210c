//! What `explore` finds by itself, and how fast. `docs/internals/search.md` says how to run each group.

mod aimed;
mod losses;
#[path = "../../tests/mends/mod.rs"]
#[allow(dead_code, reason = "the proofs use the rest")]
mod mends;
#[path = "../../tests/mistakes/mod.rs"]
#[allow(dead_code, reason = "the audit's tests use the rest")]
mod mistakes;
mod planted;
mod reach;
#[path = "../../tests/support/mod.rs"]
mod support;
mod wrong_answers;

use clap::{Parser, Subcommand};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use support::{Said, rnicsim, said};

/// With this `explore` refuses a scenario.
const FAILS_BY_ITSELF: &str = "only a scenario that passes can be explored";
const FAILS_WITH_NO_FAULT: &str = "the scenario fails with no fault";

/// When a search first saw a mistake.
struct Found {
    seconds: f64,
    trial: usize,
    signature: String,
}

impl Found {
    fn print(name: &str, found: Option<Found>) {
        match found {
            Some(Found { seconds, trial, signature }) => {
                println!("{name:<34} {seconds:>7.0} {trial:>6}  {signature}")
            }
            None => println!("{name:<34} {:>7}", "missed"),
        }
    }
}

#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    group: Option<Group>,
    #[arg(long, global = true, default_value = "stock")]
    kernel: String,
    /// For each search, in place of the group's own
    #[arg(long, global = true, value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    #[arg(long, global = true)]
    jobs: Option<String>,
    /// Where the searches are kept
    #[arg(long, global = true, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/search"))]
    out: PathBuf,
    /// Cargo passes it
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Group {
    /// Search for each planted mistake, or for those that are named (the default)
    Mistakes { names: Vec<String> },
    /// What the triage makes of each mistake that needs a death, removal or reset, or of those that are named
    Losses { names: Vec<String> },
    /// The trials that `verify --budget` needs for each of these planted mistakes
    Aimed { names: Vec<String> },
    /// Trials an hour, beside those of another build of rnicsim
    Rate { baseline: PathBuf },
    /// Search the stock driver, and say when each defect first showed
    Stock,
    /// Search with generated programs for each mistake that gives only a wrong answer, or for those that are named
    WrongAnswers { names: Vec<String> },
    /// The lines of the drivers and the connection managers that generated programs reach, on all cards or those that are named
    Reach {
        cards: Vec<String>,
        /// Only count the lines of the searches that `--out` has
        #[arg(long)]
        earlier: bool,
    },
}

impl Options {
    fn budget_or(&self, minutes: u64) -> Duration {
        self.budget.unwrap_or(Duration::from_secs(60 * minutes))
    }

    /// An empty folder for one search.
    fn folder(&self, name: &str) -> PathBuf {
        let folder = self.out.join(name);
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        folder
    }

    fn jobs(&self) -> impl Iterator<Item = &str> {
        self.jobs.iter().flat_map(|jobs| ["--jobs", jobs])
    }

    fn explore(&self, folder: &Path, budget: Duration, more: &[&str]) -> Said {
        let mut command = rnicsim();
        command.args(["explore", "--kernel", &self.kernel, "--out"]).arg(folder);
        command.arg(format!("--budget={}ms", budget.as_millis())).args(more);
        let said = said(command.args(self.jobs()));
        assert!(said.status <= 1 || said.err.contains(FAILS_BY_ITSELF), "{said:?}");
        said
    }

    /// Searches until a finding `is_it`. Any other ends a command too, and the next goes on.
    fn search_for(
        &self,
        folder: &Path,
        budget: Duration,
        arguments: &[&str],
        is_it: impl Fn(&Value) -> bool,
    ) -> Option<Found> {
        // For each trial, when it ended.
        let (mut ends, mut judged): (Vec<f64>, Vec<Value>) = Default::default();
        loop {
            let spent = ends.last().copied().unwrap_or(0.0);
            let left = budget.checked_sub(Duration::from_secs_f64(spent))?;
            let said = self.explore(folder, left, &[arguments, &["--first"]].concat());
            if said.err.contains(FAILS_BY_ITSELF) {
                return Some(Found {
                    seconds: 0.0,
                    trial: 0,
                    signature: FAILS_WITH_NO_FAULT.into(),
                });
            }
            let trials = lines(&folder.join("trials.jsonl"));
            let new =
                trials[ends.len()..].iter().map(|trial| spent + trial["seconds"].as_f64().unwrap());
            ends.extend(Vec::from_iter(new));
            let mut findings = lines(&folder.join("findings.jsonl"));
            findings.retain(|finding| {
                finding["file"].is_string() && !judged.contains(&finding["file"])
            });
            if let Some(finding) = findings.iter().find(|finding| is_it(finding)) {
                let trial = trials_until(finding);
                let seconds = ends[..trial].last().copied().unwrap_or(0.0);
                return Some(Found {
                    seconds,
                    trial,
                    signature: finding["signature"].as_str()?.into(),
                });
            }
            if findings.iter().all(|finding| finding["known"].is_string()) {
                return None;
            }
            judged.extend(findings.iter().map(|finding| finding["file"].clone()));
        }
    }
}

/// The lines of a search's `.jsonl` file.
fn lines(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// How many trials had ended when a finding first showed.
fn trials_until(finding: &Value) -> usize {
    finding["trial"].as_u64().unwrap() as usize
}

fn rate(options: &Options, baseline: &Path) {
    let budget = options.budget_or(5);
    let of = |said: Said| {
        let (before, _) = said.out.split_once(" an hour)").unwrap_or_else(|| panic!("{said:?}"));
        before.rsplit('(').next().unwrap().parse::<f64>().unwrap()
    };
    let ours = of(options.explore(&options.folder("rate"), budget, &["rping"]));
    let mut theirs = Command::new(baseline);
    theirs.args(["explore", "rping", &format!("--budget={}s", budget.as_secs()), "--out"]);
    theirs.arg(options.folder("rate-baseline"));
    let theirs = of(said(theirs.args(options.jobs())));
    println!("trials an hour: {ours:.0}, and the baseline {theirs:.0}: {:.2} times", ours / theirs);
}

fn stock(options: &Options) {
    let folder = options.folder("stock");
    options.explore(&folder, options.budget_or(20), &["rping"]);
    let trials = lines(&folder.join("trials.jsonl"));
    println!("{:>7} {:>6}  {:<32} signature", "seconds", "trial", "known as");
    for finding in lines(&folder.join("findings.jsonl")) {
        let number = trials_until(&finding);
        let trial = trials[..number].last().unwrap_or(&Value::Null);
        let (seconds, known) =
            (trial["seconds"].as_f64().unwrap_or(0.0), finding["known"].as_str());
        println!(
            "{seconds:>7.0} {number:>6}  {:<32} {}",
            known.unwrap_or("new"),
            finding["signature"]
        );
    }
}

fn main() {
    let options = Options::parse();
    match &options.group {
        None => planted::table(&options, &[]),
        Some(Group::Mistakes { names }) => planted::table(&options, names),
        Some(Group::Losses { names }) => losses::table(&options, names),
        Some(Group::Aimed { names }) => aimed::table(&options, names),
        Some(Group::Rate { baseline }) => rate(&options, baseline),
        Some(Group::Stock) => stock(&options),
        Some(Group::WrongAnswers { names }) => wrong_answers::table(&options, names),
        Some(Group::Reach { cards, earlier }) => reach::measure(&options, cards, *earlier),
    }
}
