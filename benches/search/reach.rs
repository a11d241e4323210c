//! The functions of `iw_cxgb4`'s `cm.c` that the quick scenarios and a search reach together.

use crate::Options;
use crate::support::{rnicsim, said};
use regex::Regex;
use std::collections::BTreeSet;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

/// These are for connections that the firmware opens, which the driver uses only on a T4.
const NOT_FOR_A_T5: [&str; 6] = [
    "active_ofld_conn_reply",
    "build_cpl_pass_accept_req",
    "passive_ofld_conn_reply",
    "rx_pkt",
    "send_fw_act_open_req",
    "send_fw_pass_open_req",
];

/// Adds the lines of `cm.c` that have run, by the tracefile in `folder`.
fn add(lines: &mut BTreeSet<usize>, folder: &Path) {
    let text = fs::read_to_string(folder.join("coverage.info")).unwrap_or_default();
    for record in text.split("end_of_record").filter(|record| record.contains("/hw/cxgb4/cm.c\n")) {
        let ran = record.lines().filter_map(|line| line.strip_prefix("DA:")?.strip_suffix(",1"));
        lines.extend(ran.map(|number| number.parse::<usize>().unwrap()));
    }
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

pub fn measure(options: &Options) {
    // Debian's own module has no lines, and so cannot say which file a function is in.
    let module = crate::mistakes::build_for(&options.kernel, &options.folder("driver"));
    let (runs, search) = (options.folder("reach-runs"), options.folder("reach-search"));
    let listed =
        scenario::Scenario::load_all(&scenario::Language::new(cards::ALL), &["quick".into()])
            .unwrap();
    let is_chelsio =
        |guest: &setup::GuestSpec| guest.models().any(|model| model.name == "chelsio-t5");
    let suits = |scenario: &&scenario::Scenario| scenario.topology.guests.iter().all(is_chelsio);
    let mut run = rnicsim();
    run.args(["run", "--coverage", "--module", &module, "--kernel", &options.kernel, "--out"])
        .arg(&runs);
    run.args(options.jobs.iter().flat_map(|jobs| ["--jobs", jobs]));
    let ran = said(run.args(listed.iter().filter(suits).map(|scenario| &scenario.source.name)));
    assert!(ran.status <= 1, "{ran:?}");
    options.explore("rping".as_ref(), &search, options.budget_or(20), &["--module", &module]);

    let mut lines = BTreeSet::new();
    for folder in fs::read_dir(runs).unwrap().flatten().map(|entry| entry.path()).chain([search]) {
        add(&mut lines, &folder);
    }
    let source = fs::read_to_string(Path::new(&module).with_file_name("cm.c")).unwrap();
    let mut functions = functions(&source);
    functions.retain(|(name, _)| !NOT_FOR_A_T5.contains(name));
    let never = functions.iter().filter(|(_, own)| lines.range(own.clone()).next().is_none());
    let never: Vec<_> = never.map(|(name, _)| *name).collect();
    println!(
        "{} of {} functions reached; never: {}",
        functions.len() - never.len(),
        functions.len(),
        never.join(" ")
    );
}
