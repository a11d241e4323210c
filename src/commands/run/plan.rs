//! Turns what `run` is asked for into jobs, each with a title and a folder.

use crate::cli::{Run, Shard};
use crate::runner::DEFAULT_FOLDER;
use error::{Error, Result};
use qemu::session::file_name;
use scenario::Scenario;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// A scenario of this shard.
pub struct Entry {
    /// The scenario's name, made unique.
    pub name: String,
    pub folder: PathBuf,
    /// Or why its file is refused.
    pub scenario: Result<Scenario>,
}

/// One run of an entry.
pub struct Job {
    pub entry: usize,
    /// With `--repeat` or `--seeds`, its number from 1.
    pub repeat: Option<usize>,
    /// With `--seeds`.
    pub seed: Option<u64>,
    pub title: String,
}

pub struct Plan {
    pub entries: Vec<Entry>,
    /// Each entry's are in a row.
    pub jobs: Vec<Job>,
    /// What is wrong with the files, in any shard.
    pub refusal: Option<Error>,
}

/// `name`, with a number behind it if it is taken.
fn unique(name: &str, taken: &mut BTreeSet<String>) -> String {
    let (mut candidate, mut number) = (name.to_owned(), 1);
    while !taken.insert(candidate.clone()) {
        number += 1;
        candidate = format!("{name}-{number}");
    }
    candidate
}

impl Plan {
    pub fn new(options: &Run) -> Plan {
        let loaded = load(&options.scenarios);
        let is_single = loaded.len() == 1;
        let (mut entries, mut taken, mut refusals) = (Vec::new(), BTreeSet::new(), Vec::new());
        for (index, loaded) in loaded.into_iter().enumerate() {
            let (name, scenario) = match loaded {
                Ok(scenario) => (scenario.source.name.clone(), Ok(with_options(scenario, options))),
                Err(refused) => {
                    refusals.push(refused.error.to_string());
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
                entries.push(Entry { name, folder, scenario });
            }
        }
        let mut jobs = Vec::new();
        for (entry, Entry { name, .. }) in entries.iter().enumerate() {
            match (options.seeds.clone(), options.repeat.get()) {
                (Some(seeds), _) => jobs.extend(seeds.zip(1..).map(|(seed, repeat)| Job {
                    entry,
                    repeat: Some(repeat),
                    seed: Some(seed),
                    title: format!("{name} (seed {seed})"),
                })),
                (None, 1) => {
                    jobs.push(Job { entry, repeat: None, seed: None, title: name.clone() })
                }
                (None, repeats) => jobs.extend((1..=repeats).map(|repeat| Job {
                    entry,
                    repeat: Some(repeat),
                    seed: None,
                    title: format!("{name} (run {repeat})"),
                })),
            }
        }
        let refusal = (!refusals.is_empty()).then(|| Error::Input(refusals.join("\nerror: ")));
        Plan { entries, jobs, refusal }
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
    scenario
}
struct Refused {
    name: String,
    error: Error,
}
fn load(a: &[PathBuf]) -> Vec<std::result::Result<Scenario, Refused>> {
    a.iter()
        .flat_map(|p| match Scenario::load_all(std::slice::from_ref(p)) {
            Ok(v) => v.into_iter().map(Ok).collect(),
            Err(error) => {
                vec![Err(Refused { name: p.file_stem().unwrap().to_string_lossy().into(), error })]
            }
        })
        .collect()
}
