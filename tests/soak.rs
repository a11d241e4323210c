//! The bundled `soak`, watched from outside.

mod support;

use serde_json::Value;
use std::fs;
use support::*;

#[test]
#[ignore = "it takes minutes: cargo test --test soak -- --ignored"]
fn memory_and_descriptors_stay_flat_and_the_card_holds_nothing_at_the_end() {
    let out = tempfile::TempDir::new().unwrap();
    let mut run = Child::start(rnicsim().args(["run", "soak", "--out"]).arg(out.path()));
    let pid = run.id();
    let cost_after = |connections: u64| {
        eventually(|| {
            std::thread::sleep(std::time::Duration::from_secs(1));
            let state: Value = serde_json::from_str(
                &said(rnicsim().args(["ctl", "--pid", &pid, "show", "counters", "--json"])).out,
            )
            .ok()?;
            (state["nodes"]["client"]["counters"][0]["value"].as_u64()? >= connections)
                .then_some(())
        });
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let kibibytes: u64 = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok())
            .unwrap();
        (kibibytes, fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count())
    };
    let costs = [2000, 4000, 6000, 9000].map(cost_after);
    println!("KiB and descriptors: {costs:?}");
    // One descriptor can be that of the question just asked.
    assert!(
        costs.iter().all(|cost| cost.0 < costs[0].0 + 1024 && cost.1.abs_diff(costs[0].1) <= 1),
        "{costs:?}"
    );
    assert_eq!(run.status(), Some(0), "{}", run.out_until("files:"));
    let result: Value =
        serde_json::from_slice(&fs::read(out.path().join("result.json")).unwrap()).unwrap();
    assert!(
        result["nodes"][0]["held"].as_object().unwrap().values().all(|count| count == 0),
        "{result}"
    );
}
