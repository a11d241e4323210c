//! The lines of each card's driver, and of the connection managers, that generated programs reach.

use crate::Options;
use crate::mends::Source;
use crate::support::repo;
use regex::Regex;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

const CXGB4: &str = "infiniband/hw/cxgb4/iw_cxgb4.ko";
const IRDMA: &str = "infiniband/hw/irdma/irdma.ko";
const MANAGERS: [&str; 3] =
    ["infiniband/core/iw_cm.ko", "infiniband/core/ib_cm.ko", "infiniband/core/rdma_cm.ko"];
/// A card with its driver, and the transports that share its budget.
type Card = (&'static str, &'static str, &'static [&'static str]);
const CARDS: [Card; 3] = [
    ("chelsio-t5", CXGB4, &["iwarp"]),
    ("intel-e810", IRDMA, &["roce", "iwarp"]),
    ("intel-x722", IRDMA, &["iwarp"]),
];

/// Functions that no program and no fault can reach.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LeftOut {
    /// A card, or a connection manager's module.
    of: Vec<String>,
    why: String,
    /// Patterns for all of `FILE:FUNCTION`, or for all of `FUNCTION`.
    functions: Vec<String>,
}

/// Whether each line with code has run, by its module, its file and its number.
#[derive(Default)]
struct Lines(BTreeMap<String, BTreeMap<String, BTreeMap<usize, bool>>>);

impl Lines {
    /// Takes in the tracefile of a search, but for the lines of Linux's headers.
    fn add(&mut self, folder: &Path) {
        let text = fs::read_to_string(folder.join("coverage.info")).unwrap();
        for record in text.split_terminator("end_of_record\n") {
            let all = |key| record.lines().filter_map(move |line| line.strip_prefix(key));
            let Some(file) = all("SF:").find(|file| file.ends_with(".c")) else { continue };
            let module = self.0.entry(all("TN:").collect()).or_default();
            // Each command has had a copy of the source.
            let is_same =
                |known: &&String| Path::new(known).file_name() == Path::new(file).file_name();
            let file = module.keys().find(is_same).map_or(file, String::as_str).to_owned();
            let lines = module.entry(file).or_default();
            for (number, count) in all("DA:").filter_map(|line| line.split_once(',')) {
                *lines.entry(number.parse().unwrap()).or_default() |= count != "0";
            }
        }
    }

    /// Prints what has run of the module at `path`, as far as it counts for `subject`.
    fn print(&self, subject: &str, path: &str, left_out: &[LeftOut]) {
        let left_out = left_out.iter().filter(|one| one.of.iter().any(|of| of == subject));
        let mut left_out = Vec::from_iter(left_out.map(|one| {
            (Regex::new(&format!("(^|:)({})$", one.functions.join("|"))).unwrap(), &one.why, 0)
        }));
        let (mut run, mut all, mut never) = (0, 0, Vec::new());
        for (file, lines) in self.0.get(name_of(path)).into_iter().flatten() {
            let source = fs::read_to_string(file).unwrap();
            for (name, own) in functions(&source) {
                let count = lines.range(own.clone()).count();
                let has_run = lines.range(own).filter(|(_, has_run)| **has_run).count();
                let place = format!("{}:{name}", file.rsplit('/').next().unwrap());
                match left_out.iter_mut().find(|(pattern, ..)| pattern.is_match(&place)) {
                    // One that has run is within reach after all.
                    Some((.., sum)) if has_run == 0 => *sum += count,
                    _ => {
                        (run, all) = (run + has_run, all + count);
                        never.extend(
                            (has_run == 0 && count > 0).then(|| format!("{name} ({count})")),
                        );
                    }
                }
            }
        }
        println!(
            "{subject}: {run} of {all} lines of {}, {}%",
            name_of(path),
            100 * run / all.max(1)
        );
        left_out.iter().for_each(|(_, why, count)| println!("  left out, {count} lines: {why}"));
        println!("  never reached: {}", never.join(", "));
    }
}

fn name_of(module: &str) -> &str {
    module.rsplit('/').next().unwrap().trim_end_matches(".ko")
}

/// Each function of `source` with its lines, also one that the compiler has inlined everywhere.
fn functions(source: &str) -> Vec<(&str, RangeInclusive<usize>)> {
    let definition = Regex::new(r"(?ms)^\w[^\n;=(]*?\b(\w+)\([^;{]*\)\n\{.*?\n\}").unwrap();
    let line_of = |offset: usize| source[..offset].matches('\n').count() + 1;
    let found = definition.captures_iter(source).map(|found| {
        let (whole, name) = (found.get(0).unwrap(), found.get(1).unwrap());
        (name.as_str(), line_of(whole.start())..=line_of(whole.end()))
    });
    found.collect()
}

/// Searches on each transport of each of the `cards`.
fn search(options: &Options, cards: &[Card]) {
    // Debian's own modules have no lines.
    let source = Source::new(&options.kernel, &options.folder(&format!("drivers-{}", cards[0].0)));
    let flag = |module| format!("--module={}", source.make_module(module).display());
    let managers = MANAGERS.map(flag);
    for &(card, driver, transports) in cards {
        let driver = flag(driver);
        for transport in transports {
            let folder = options.folder(&format!("reach-{card}-{transport}"));
            let mut arguments = vec!["--card", card, "--transport", transport, &driver];
            arguments.extend(managers.iter().map(String::as_str));
            options.explore(&folder, options.budget_or(30) / transports.len() as u32, &arguments);
        }
    }
}

/// With `names`, only on those cards. The searches may have been made `earlier`.
pub fn measure(options: &Options, names: &[String], earlier: bool) {
    let text = fs::read_to_string(repo("benches/search/left-out.toml")).unwrap();
    let left_out = &toml::from_str::<BTreeMap<String, Vec<LeftOut>>>(&text).unwrap()["left-out"];
    let is_named = |card: &Card| names.is_empty() || names.iter().any(|name| name == card.0);
    let cards = Vec::from_iter(CARDS.into_iter().filter(is_named));
    assert!(cards.len() >= names.len(), "the cards are {:?}", CARDS.map(|card| card.0));
    if !earlier {
        search(options, &cards);
    }
    let mut on_any = Lines::default();
    for (card, driver, transports) in cards {
        let mut on_this = Lines::default();
        for transport in transports {
            let folder = options.out.join(format!("reach-{card}-{transport}"));
            on_this.add(&folder);
            on_any.add(&folder);
        }
        on_this.print(card, driver, left_out);
    }
    MANAGERS.iter().for_each(|module| on_any.print(name_of(module), module, left_out));
}
