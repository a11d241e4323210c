//! Turns what `run` is asked for into jobs, each with a title and a folder.

use crate::cli::Run;
use error::{Error, Result};
use qemu::session::file_name;
use runner::run::DEFAULT_FOLDER;
use scenario::{Language, Refused, Scenario};
use search::shard::Shard;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// What runs if none is named.
const FIRST_SCENARIO: &str = "dead-peer";

/// A scenario of this shard.
pub struct BatchEntry {
    /// The scenario's name, made unique.
    pub name: String,
    pub folder: PathBuf,
    /// Or why its file is refused.
    pub scenario: Result<Scenario>,
}

/// One run of an entry.
pub struct BatchJob {
    pub entry: usize,
    /// With `--repeat` or `--seeds`, its number from 1.
    pub repeat: Option<usize>,
    /// With `--seeds`.
    pub seed: Option<u64>,
    pub title: String,
}

pub struct Batch {
    pub entries: Vec<BatchEntry>,
    /// The scenarios of the other shards.
    pub elsewhere: Vec<Scenario>,
    /// How many scenarios of a set do not suit `--card`.
    pub left_out: usize,
    /// Each entry's are in a row.
    pub jobs: Vec<BatchJob>,
    /// What is wrong with the files, in any shard.
    pub refusal: Option<Error>,
}

/// `name`, with a number behind it if it is taken.
pub fn unique(name: &str, taken: &mut BTreeSet<String>) -> String {
    let (mut candidate, mut number) = (name.to_owned(), 1);
    while !taken.insert(candidate.clone()) {
        number += 1;
        candidate = format!("{name}-{number}");
    }
    candidate
}

impl Batch {
    pub fn new(options: &Run, language: &Language) -> Batch {
        let mut loaded = match (options.card.apply(language), &options.scenarios[..]) {
            (Err(error), _) => vec![Err(Refused::of_options(error))],
            (Ok(language), []) if options.driver.is_some() => {
                scenario::load(&language, &["quick".into(), "slow".into()])
            }
            (Ok(language), []) => scenario::load(&language, &[FIRST_SCENARIO.into()]),
            (Ok(language), named) => scenario::load(&language, named),
        };
        let count = loaded.len();
        if loaded.iter().any(|one| one.is_ok()) {
            loaded.retain(|one| !one.as_ref().is_err_and(|refused| refused.may_be_left_out));
        }
        let left_out = count - loaded.len();
        if let Some(driver) = &options.driver {
            let module = if driver == "rxe" { "rdma_rxe" } else { driver };
            loaded.retain(|one| !one.as_ref().is_ok_and(|scenario| !scenario.uses(module)));
            if loaded.is_empty() {
                loaded.push(Err(Refused::of_options(Error::Input(format!(
                    "--driver: none of the scenarios uses a module `{driver}`"
                )))));
            }
        }
        let mut elsewhere = Vec::new();
        let is_single = loaded.len() == 1;
        let (mut entries, mut taken, mut refusals) = (Vec::new(), BTreeSet::new(), Vec::new());
        for (index, loaded) in loaded.into_iter().enumerate() {
            let (name, scenario) = match loaded {
                Ok(scenario) => (scenario.source.name.clone(), Ok(with_options(scenario, options))),
                Err(refused) => {
                    refusals.push(refused.error.clone());
                    (refused.name, Err(refused.error))
                }
            };
            let name = unique(&name, &mut taken);
            let folder = match &options.out {
                Some(folder) if is_single => folder.clone(),
                Some(parent) => parent.join(file_name(&name, "")),
                None => PathBuf::from(DEFAULT_FOLDER).join(file_name(&name, "")),
            };
            if Shard::has(options.shard, index) {
                entries.push(BatchEntry { name, folder, scenario });
            } else {
                elsewhere.extend(scenario);
            }
        }
        let mut jobs = Vec::new();
        for (entry, BatchEntry { name, .. }) in entries.iter().enumerate() {
            match (options.seeds.clone(), options.repeat.get()) {
                (Some(seeds), _) => jobs.extend(seeds.zip(1..).map(|(seed, repeat)| BatchJob {
                    entry,
                    repeat: Some(repeat),
                    seed: Some(seed),
                    title: format!("{name} (seed {seed})"),
                })),
                (None, 1) => {
                    jobs.push(BatchJob { entry, repeat: None, seed: None, title: name.clone() })
                }
                (None, repeats) => jobs.extend((1..=repeats).map(|repeat| BatchJob {
                    entry,
                    repeat: Some(repeat),
                    seed: None,
                    title: format!("{name} (run {repeat})"),
                })),
            }
        }
        Batch { entries, elsewhere, left_out, jobs, refusal: scenario::as_one_error(&refusals) }
    }
}

fn with_options(mut scenario: Scenario, options: &Run) -> Scenario {
    options.guest.apply(&mut scenario);
    if let Some(seed) = options.seed {
        scenario.topology.spec.seed = seed;
    }
    if let Some(clock) = options.clock() {
        scenario.topology.clock = clock;
    }
    scenario.audit |= options.audit;
    for guest in &mut scenario.topology.guests {
        guest.coverage = options.coverage;
    }
    scenario
}
