//! The functions of `iw_cxgb4`'s `cm.c` that the quick scenarios and a search reach together.

use crate::Options;
use crate::support::{rnicsim, said};
use std::collections::BTreeMap;
use std::fs;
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

/// Adds what the tracefile in `folder` says of each function of `cm.c`.
fn add(functions: &mut BTreeMap<String, bool>, folder: &Path) {
    let text = fs::read_to_string(folder.join("coverage.info")).unwrap_or_default();
    for record in text.split("end_of_record").filter(|record| record.contains("/hw/cxgb4/cm.c\n")) {
        for (count, name) in
            record.lines().filter_map(|line| line.strip_prefix("FNDA:")?.split_once(','))
        {
            *functions.entry(name.into()).or_default() |= count != "0";
        }
    }
}

pub fn measure(options: &Options) {
    // Debian's own module has no lines, and so cannot say which file a function is in.
    let module = crate::mistakes::build_for(&options.kernel, &options.folder("driver"));
    let (runs, search) = (options.folder("reach-runs"), options.folder("reach-search"));
    let listed = scenario::Scenario::load_all(&["quick".into()]).unwrap();
    let is_chelsio = |guest: &setup::GuestSpec| matches!(guest.nic, setup::Nic::Card(model) if model.name == "chelsio-t5");
    let suits = |scenario: &&scenario::Scenario| scenario.topology.guests.iter().all(is_chelsio);
    let mut run = rnicsim();
    run.args(["run", "--coverage", "--module", &module, "--kernel", &options.kernel, "--out"])
        .arg(&runs);
    run.args(options.jobs.iter().flat_map(|jobs| ["--jobs", jobs]));
    let ran = said(run.args(listed.iter().filter(suits).map(|scenario| &scenario.source.name)));
    assert!(ran.status <= 1, "{ran:?}");
    options.explore("rping".as_ref(), &search, options.budget_or(20), &["--module", &module]);

    let mut functions = BTreeMap::new();
    for folder in fs::read_dir(runs).unwrap().flatten().map(|entry| entry.path()).chain([search]) {
        add(&mut functions, &folder);
    }
    functions.retain(|name, _| name != "made" && !NOT_FOR_A_T5.contains(&name.as_str()));
    let never: Vec<_> =
        functions.iter().filter(|(_, reached)| !**reached).map(|(name, _)| name.as_str()).collect();
    println!(
        "{} of {} functions reached; never: {}",
        functions.len() - never.len(),
        functions.len(),
        never.join(" ")
    );
}
