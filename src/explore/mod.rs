//! `rnicsim explore`: tries faults at each message of a passing scenario, and keeps those that break the driver.

mod bench;
mod candidates;
mod journal;
mod symptoms;

use crate::Status;
use crate::cli::{Explore, Shard};
use crate::report::Folder;
use crate::report::text::{self, one_line};
use crate::runner::{DEFAULT_FOLDER, run_one};
use crate::verdict::Verdict;
use bench::Bench;
use error::{Error, Result};
use journal::{Finding, Journal};
use live::is_interrupted;
use qemu::session::file_name;
use scenario::{DEFAULT_RECORD_LIMIT, Scenario, Source, write};
use setup::Setup;
use sim::faults::FaultSpec;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};
use symptoms::Symptom;

/// How often a finding is tried again to learn how often it reproduces.
const REPEATS: u32 = 3;
const QUIET_PROGRESS: Duration = Duration::from_secs(60);

/// The faults that a trial adds, in one line.
fn title(faults: &[FaultSpec], scenario: &Scenario) -> String {
    let one =
        |fault| write::fault(fault, &scenario.topology.spec.nodes).trim_end().replace('\n', ", ");
    faults.iter().map(one).collect::<Vec<_>>().join("; ")
}

/// Runs the scenario as it is, and lists the faults to try at what crossed.
fn survey(scenario: &Scenario, setup: &Setup, folder: &Path) -> Result<Vec<Vec<FaultSpec>>> {
    let recorded = Scenario { record: Some(DEFAULT_RECORD_LIMIT), ..scenario.clone() };
    let judged = run_one(&recorded, setup, &Folder::lock(folder)?, Default::default())?;
    let report = judged.saved.map(|()| judged.report)?;
    match report.verdict {
        Verdict::Pass => {
            Ok(candidates::singles(&candidates::Census::of(folder)?, &scenario.topology.spec.nodes))
        }
        Verdict::Skip => Err(Error::NoKernel(report.reasons.join("; "))),
        Verdict::Fail => Err(Error::Input(format!(
            "only a scenario that passes can be explored:\n{}",
            text::account(&report, &report.scenario, false)
        ))),
    }
}

/// The fewest and plainest faults that still give the symptom.
fn shrink(
    bench: &mut Bench,
    mut faults: Vec<FaultSpec>,
    signature: &str,
) -> Result<Vec<FaultSpec>> {
    loop {
        let removable = if faults.len() > 1 { faults.len() } else { 0 };
        let fewer = (0..removable).map(|place| [&faults[..place], &faults[place + 1..]].concat());
        let earlier = (0..faults.len()).filter(|&place| faults[place].nth > 1).map(|place| {
            let mut faults = faults.clone();
            faults[place].nth = 1;
            faults
        });
        let mut smaller = None;
        for candidate in fewer.chain(earlier) {
            if smaller.is_none() && bench.shows(&candidate, signature)? {
                smaller = Some(candidate);
            }
        }
        match smaller {
            Some(smaller) => faults = smaller,
            None => return Ok(faults),
        }
    }
}

fn investigate(
    bench: &mut Bench,
    journal: &mut Journal,
    faults: &[FaultSpec],
    symptom: Symptom,
) -> Result<()> {
    let faults = shrink(bench, faults.to_vec(), &symptom.signature)?;
    let reproduced = (0..REPEATS)
        .map(|_| bench.shows(&faults, &symptom.signature).map(u32::from))
        .sum::<Result<u32>>()?;
    if is_interrupted() {
        return Ok(());
    }
    let mut scenario = bench.as_scenario(&faults);
    scenario.description = format!(
        "{}\nFound by `rnicsim explore`; it reproduced in {reproduced} of {REPEATS} runs.",
        symptom.signature
    );
    let finding = Finding {
        signature: symptom.signature,
        faults: title(&faults, &scenario),
        reproduced,
        of: REPEATS,
        file: String::new(),
    };
    let finding = journal.add_finding(finding, &write::document(&scenario), &symptom.evidence)?;
    say!("Found: {}", describe(finding));
    Ok(())
}

fn describe(finding: &Finding) -> String {
    let Finding { signature, faults, reproduced, of, file } = finding;
    format!(
        "{}\n  with {}\n  reproduced {reproduced} of {of} times: {}",
        one_line(signature),
        one_line(faults),
        one_line(file)
    )
}

pub fn explore(options: &Explore, setup: &Setup) -> Result<Status> {
    let start = Instant::now();
    let mut scenario = Source::find_one(&options.scenario)?.parse()?;
    options.guest.apply(&mut scenario);
    if let Some(note) = crate::repeat::fall_back(&mut scenario, setup)? {
        tell!("note: {}", crate::report::text::one_line(&note));
    }
    scenario.topology = scenario.topology_on_disk(setup)?;
    let folder = options.out.clone().unwrap_or_else(|| {
        Path::new(DEFAULT_FOLDER).join(file_name(&format!("{}-explore", scenario.source.name), ""))
    });
    let _lock = Folder::lock(&folder)?;
    let mut journal = Journal::open(&folder, &write::document(&scenario))?;
    let singles = journal.plan(|| survey(&scenario, setup, &folder.join("baseline")))?;
    let mut bench = Bench::new(&scenario, setup)?;
    tell!(
        "{} single faults to try, and then pairs; {} trials are done already",
        singles.len(),
        journal.done()
    );
    let (mut tried, mut shown, known, first_trial) =
        (0u32, Instant::now(), journal.findings.len(), Instant::now());
    for faults in
        singles.iter().cloned().chain(candidates::pairs(&singles, scenario.topology.spec.seed))
    {
        if start.elapsed() >= options.budget
            || is_interrupted()
            || options.first && journal.findings.len() > known
        {
            break;
        }
        let title = title(&faults, &scenario);
        // By content, as the shards' lists can differ: each has watched a run of its own.
        if journal.has(&title)
            || !Shard::has(
                options.shard,
                title
                    .bytes()
                    .fold(0usize, |hash, byte| (hash * 31 + usize::from(byte)) % 1_000_003),
            )
        {
            continue;
        }
        let symptoms = bench.trial(&faults)?;
        let signatures: Vec<_> = symptoms.iter().map(|symptom| symptom.signature.clone()).collect();
        for symptom in symptoms {
            if journal.findings.iter().all(|finding| finding.signature != symptom.signature) {
                investigate(&mut bench, &mut journal, &faults, symptom)?;
            }
        }
        if !is_interrupted() {
            journal.add_trial(title, &signatures)?;
            tried += 1;
        }
        let progress = format!(
            "{tried} trials in {} s, {} findings",
            start.elapsed().as_secs(),
            journal.findings.len()
        );
        if std::io::stderr().is_terminal() {
            let _ = write!(std::io::stderr(), "{progress}\r");
        } else if shown.elapsed() >= QUIET_PROGRESS {
            tell!("{progress}");
            shown = Instant::now();
        }
    }
    let rate = f64::from(tried) * 3600.0 / first_trial.elapsed().as_secs_f64();
    say!(
        "{tried} trials ({rate:.0} an hour) with {} boots; {} in all, {} findings",
        bench.boots,
        journal.done(),
        journal.findings.len()
    );
    journal.findings.iter().for_each(|finding| say!("{}", describe(finding)));
    say!("The same command goes on from here. Files: {}", one_line(&folder.display().to_string()));
    Ok(if journal.findings.is_empty() && !is_interrupted() {
        Status::Passed
    } else {
        Status::Failed
    })
}
