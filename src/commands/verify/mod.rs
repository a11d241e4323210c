//! `rnicsim verify`: what a change of a driver mends, and what it breaks.

mod account;
mod aimed;
mod compare;
mod pick;
mod sides;
mod source;

use crate::Status;
use crate::cli::Verify;
use account::{Account, ScenarioResult, SearchResult};
use compare::{Comparer, Comparison, Effect};
use error::{Context, Error, Result};
use live::is_interrupted;
use qemu::abilities::{Ability, flaw};
use qemu::coverage::Coverage;
use runner::report::folder::{FUNCTIONS, LINES};
use runner::report::junit::JunitFile;
use runner::report::row::Row;
use runner::report::text::{details, one_line};
use runner::report::{Folder, coverage, write};
use runner::verdict::{RunReport, Verdict};
use scenario::{Language, Scenario};
use setup::Setup;
use sides::Sides;
use source::Changes;
use std::path::Path;
use std::sync::Mutex;

const RESULT: &str = "verify.json";
const PAGE: &str = "verify.html";

/// Takes the folder, and leaves nothing in it that tells of an earlier success.
fn begin(path: &Path, account: &Account) -> Result<Folder> {
    let folder = Folder::lock(path)?;
    let earlier: serde_json::Value =
        serde_json::from_slice(&std::fs::read(path.join(RESULT)).unwrap_or_default())
            .unwrap_or_default();
    for file in [PAGE, FUNCTIONS, LINES, RESULT].map(|name| path.join(name)) {
        if file.symlink_metadata().is_ok() && !earlier["rnicsim"].is_string() {
            return Err(Error::Input(format!(
                "{} would be overwritten, and `verify` is not known to have left it: move it, or choose another --out",
                file.display()
            )));
        } else if file.exists() {
            std::fs::remove_file(&file).machine(format_args!("remove {}", file.display()))?;
        }
    }
    save(account, path).map(|()| folder)
}

fn save(account: &Account, folder: &Path) -> Result<()> {
    write(&folder.join(RESULT), format!("{:#}\n", serde_json::json!(account)))
}

fn show(name: &str, Comparison { effect, report, .. }: &Comparison) {
    let mut text = format!("{:<12}  {}", effect.name(), one_line(name));
    if *effect == Effect::NewlyBroken {
        text.extend(details(report, true).iter().map(|line| format!("\n  {line}")));
    }
    say!("{text}");
}

/// Each is shown as it ends. The first error stops those that have not started.
fn compare_all(
    scenarios: &[Scenario],
    comparer: &Comparer,
    threads: usize,
) -> Result<Vec<Comparison>> {
    let (waiting, done) = (Mutex::new(scenarios.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || waiting.lock().expect("no run panics").next();
    let work = || {
        while let Some((index, scenario)) = next() {
            let result = comparer.compare(scenario);
            match &result {
                Ok(comparison) => show(&scenario.source.name, comparison),
                Err(_) => while next().is_some() {},
            }
            done.lock().expect("no run panics").push((index, result));
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let mut done = done.into_inner().expect("no run panics");
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

/// What is wrong in a run, whether or not that is a known defect.
fn reasons(report: &RunReport) -> Vec<String> {
    report
        .defect
        .filter(|_| !report.symptoms.is_empty())
        .map(|state| state.words().into())
        .into_iter()
        .chain(report.reasons.clone())
        .collect()
}

/// It fails only for what is newly broken, as the command does.
fn junit_row(name: &str, Comparison { effect, report, .. }: &Comparison) -> Row {
    let said = [effect.name().to_owned()].into_iter().chain(reasons(report));
    let mut report = RunReport { verdict: Verdict::Pass, reasons: Vec::new(), ..report.clone() };
    match effect {
        Effect::NewlyBroken => (report.verdict, report.reasons) = (Verdict::Fail, said.collect()),
        _ => drop(report.notes.splice(..0, said)),
    }
    Row { title: name.into(), report: Some(report), error: None }
}

pub fn verify(options: &Verify, language: &Language, setup: &Setup) -> Result<Status> {
    let mut account = Account { rnicsim: env!("CARGO_PKG_VERSION"), ..Account::default() };
    let folder = begin(&options.out, &account)?;
    let mut junit =
        JunitFile::open(&options.junit.clone().unwrap_or(folder.path.join("junit.xml")))?;
    junit.begin(&[Row::not_run("verify", "rnicsim did not come to its end")])?;
    let sides = Sides::new(options, setup)?;
    let corpus = search::EarlierCorpus::read(&options.corpus)?;
    let picked = pick::pick(options, &sides, language, setup)?;
    let changes = Changes::find(&picked.changed, &sides, setup)?;
    let blind = flaw(setup, Ability::Coverage)?;

    let comparer =
        Comparer { sides: &sides, setup, folder: &folder.path, has_coverage: blind.is_none() };
    let threads = options.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
    let comparisons = match compare_all(&picked.scenarios, &comparer, threads) {
        Err(_) if is_interrupted() => return Ok(Status::Failed),
        comparisons => comparisons?,
    };
    let runs = Vec::from_iter(picked.scenarios.iter().zip(&comparisons));
    let (mut all, mut rows) = (Coverage::default(), Vec::new());
    for (scenario, comparison) in &runs {
        let (name, report) = (scenario.source.name.clone(), &comparison.report);
        let cards = scenario.topology.guests.iter().flat_map(|guest| &guest.cards);
        let of_models = cards
            .clone()
            .filter_map(|card| card.nic.model())
            .map(|model| format!("an emulated {}", model.name));
        account
            .cards
            .extend(of_models.chain(cards.filter_map(|card| Some(card.nic.soft()?.name().into()))));
        all.add(&comparison.coverage);
        rows.push(junit_row(&name, comparison));
        let folder = report
            .folder
            .strip_prefix(&folder.path)
            .unwrap_or(&report.folder)
            .display()
            .to_string();
        account.scenarios.push(ScenarioResult {
            name,
            effect: comparison.effect,
            reasons: reasons(report),
            folder,
        });
    }
    if let Some(budget) = options.budget {
        let found = aimed::search(&runs, &changes, (budget, &corpus), options, &sides, setup)?;
        all.add(&found.coverage);
        for (symptom, file) in &found.findings {
            let report = RunReport {
                verdict: Verdict::Fail,
                reasons: vec![format!("newly broken: {symptom}: {file}")],
                ..RunReport::new(runs[0].0, &folder.path)
            };
            rows.push(Row {
                title: "search".into(),
                report: Some(RunReport { description: String::new(), ..report }),
                error: None,
            });
        }
        account.search = Some(SearchResult { trials: found.trials, findings: found.findings });
    }
    if is_interrupted() {
        return Ok(Status::Failed);
    }

    match blind {
        None => account.add_code(&changes, &all),
        Some(why) => account.notes.push(format!("Which lines have run is not known: {why}.")),
    }
    account.kernels =
        [sides::kernel(&sides.with, setup)?.release, sides::kernel(&sides.without, setup)?.release];
    (account.left_out, account.finished) = (picked.left_out, true);
    coverage::save(&all.tally(), &folder.path)?;
    write(&folder.path.join(PAGE), account.page())?;
    save(&account, &folder.path)?;
    junit.finish(&rows)?;

    let left_out =
        account.left_out.iter().map(|(name, why)| format!("{:<12}  {name}: {why}", "left out"));
    let code = account
        .functions
        .iter()
        .map(|function| function.line())
        .chain(account.notes.iter().cloned());
    let files = [format!("Files in {}", folder.path.display()), String::new()];
    for line in left_out.chain(code).chain(files).chain(account.for_a_patch()) {
        say!("{}", one_line(&line));
    }
    Ok(match &account.search {
        _ if account.is_newly_broken() => Status::Failed,
        Some(SearchResult { trials: 0, .. }) => Status::Lacking,
        _ => Status::Passed,
    })
}
