//! `rnicsim explore`.

mod support;

use serde_json::Value;
use std::fs;
use std::path::Path;
use support::*;
use tempfile::TempDir;

fn explore(scenario: &Path, out: &Path, arguments: &[&str]) -> Said {
    said(rnicsim().arg("explore").arg(scenario).arg("--out").arg(out).args(arguments))
}

fn lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

#[test]
fn it_finds_the_2006_hang_and_shrinks_it_to_one_fault_that_fixed_firmware_survives() {
    let (out, scenario) =
        (TempDir::new().unwrap(), repo("tests/scenarios/explore/ucmatose-2006.toml"));
    let said = explore(&scenario, out.path(), &["--budget", "5m", "--first", "--jobs", "1"]);
    if said.status == 3 && said.err.contains("rnicsim kernel add") {
        return skipped(&said.err);
    }
    assert_eq!(said.status, 1, "{said:?}");
    let finding = &lines(&out.path().join("findings.jsonl"))[0];
    assert!(
        ["client: stuck in destroy_cm_id [iw_cm]", "client: stuck in c2_free_qp [iw_c2]"]
            .contains(&finding["signature"].as_str().unwrap()),
        "{finding}"
    );
    assert_eq!(finding["reproduced"], 3);
    let text = fs::read_to_string(finding["file"].as_str().unwrap()).unwrap();
    assert_eq!(text.matches("[[fault]]").count(), 1, "{text}");
    assert!(Run::of_text(&text).failed().contains("task `ucmatose` is stuck"));
    Run::of_text(
        &text
            .replace("firmware = \"2006\"", "firmware = \"fixed\"\ntimers.mpa-reply = \"2s\"")
            .replace("\ntimers = ", "\n# "),
    )
    .passed();
}

/// The script plays a driver that warns when a connect fails, and once as the scenario expects.
const FRAGILE: &str = r#"run = '''
warn() {
    echo "------------[ cut here ]------------" >/dev/kmsg
    echo "WARNING: CPU: 0 PID: 1 at fragile.c:1 $1+0x1/0x2 [fragile]" >/dev/kmsg
    echo "---[ end trace 0 ]---" >/dev/kmsg
}
warn always
rping -c -a 192.0.2.2 -C 1 || warn failed
'''
expect.kernel-log = "always""#;

#[test]
fn a_search_that_boots_writes_a_finding_that_fails_again_with_its_text_and_its_coverage() {
    let folder = TempDir::new().unwrap();
    let (scenario, out) = (folder.path().join("fragile.toml"), folder.path().join("out"));
    let keys = format!("{FRAGILE}\nfiles = {{ '/built' = 'built' }}");
    fs::write(&scenario, guest_and_server(&keys, "")).unwrap();
    fs::write(folder.path().join("built"), "1").unwrap();
    let said = explore(&scenario, &out, &["--first", "--jobs", "1"]);
    assert!(said.status == 1 && !said.err.contains("no added fault"), "{said:?}");
    let [finding] = &lines(&out.join("findings.jsonl"))[..] else { panic!("{said:?}") };
    assert!(finding["signature"].as_str().unwrap().ends_with(" failed [fragile]"), "{finding}");
    assert_eq!(
        [&finding["reproduced"], &finding["of"], &finding["known"]],
        [&3.into(), &3.into(), &Value::Null]
    );

    let trials = lines(&out.join("trials.jsonl"));
    let first = trials.iter().position(|trial| trial["findings"][0] == finding["signature"]);
    assert_eq!(finding["trial"], first.unwrap() + 1);

    let read = |name| fs::read_to_string(out.join(name)).unwrap();
    let letter = read("finding-1.txt");
    assert!(
        letter.starts_with("Subject: [BUG] WARNING")
            && letter.contains("<<'END' && rnicsim run finding-1.toml"),
        "{letter}"
    );
    assert!(read("finding-1.toml").contains("known-reports"));
    assert!(read("finding-1/client.console").contains("slub_debug=FZP"));
    assert!(read("summary.html").contains("c4iw_connect"));
    let again = Run::new(out.join("finding-1.toml"));
    assert!(
        again.failed().contains("failed+0x1")
            && again.result["reasons"].as_array().unwrap().len() == 1
    );
    assert_eq!(again.result["audited"], true);

    fs::write(folder.path().join("built"), "2").unwrap();
    let rebuilt = explore(&scenario, &out, &["--budget", "0s"]);
    assert!(rebuilt.err.contains("starts anew, as it differs in `guests`"), "{rebuilt:?}");
}

#[test]
fn a_guest_that_boots_gets_the_memory_that_it_needs_and_a_script_that_fails_all_the_same_is_named()
{
    let folder = TempDir::new().unwrap();
    let (scenario, out) = (folder.path().join("s.toml"), folder.path().join("out"));
    // With `slub_debug` it has 1 GiB, and a search tries half of that first.
    let keys = r#"append = "slub_debug=FZP"
run = '''
awk '/MemTotal/ { exit $2 < 600000 }' /proc/meminfo || exit 5
[ "$(cat /sys/module/iw_cxgb4/parameters/ep_timeout_secs)" = 60 ] || exit 6
'''"#;
    fs::write(&scenario, guest_and_server(keys, "")).unwrap();
    let said = explore(&scenario, &out, &["--budget", "0s"]);
    assert!(said.err.contains("node `client` exits with 6 even with no added fault"), "{said:?}");
}

#[test]
fn a_search_that_made_no_trial_says_so() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("s.toml"), two_peers("", "")).unwrap();
    let said =
        explore(&folder.path().join("s.toml"), &folder.path().join("out"), &["--budget", "0s"]);
    assert!(said.status == 3 && said.out.contains("No trial was made"), "{said:?}");
}

#[test]
fn a_search_goes_on_after_an_interruption_and_shards_part_the_trials() {
    let folder = TempDir::new().unwrap();
    let scenario = folder.path().join("peers.toml");
    fs::write(&scenario, two_peers("", "")).unwrap();
    let trials = |out: &str| {
        lines(&folder.path().join(out).join("trials.jsonl"))
            .iter()
            .map(|trial| trial["faults"].to_string())
            .collect::<Vec<_>>()
    };
    let search_until = |out: &str, count: usize, arguments: &[&str]| {
        let _search = Child::start(
            rnicsim()
                .arg("explore")
                .arg(&scenario)
                .arg("--out")
                .arg(folder.path().join(out))
                .args(arguments),
        );
        eventually(|| (trials(out).len() >= count).then_some(()));
    };
    search_until("all", 50, &[]);
    search_until("all", trials("all").len() + 400, &[]);
    let mut all = trials("all");
    assert!(
        all.iter().any(|faults| faults.matches("do = ").count() == 2 && faults.contains("hold")),
        "no pair was tried"
    );
    let count = all.len();
    all.sort();
    all.dedup();
    assert_eq!(all.len(), count, "a trial was done twice");
    assert!(lines(&folder.path().join("all/findings.jsonl")).is_empty());

    search_until("one", 50, &["--shard", "1/2"]);
    search_until("two", 50, &["--shard", "2/2"]);
    let two = trials("two");
    assert!(trials("one").iter().all(|faults| !two.contains(faults)));
}

/// Built-in peers, for which any reset is a finding.
fn folder_with_a_touchy_server() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("s.toml"), two_peers("", "expect.no-output = 'reset'")).unwrap();
    folder
}

#[test]
fn what_a_scenario_forbids_is_a_finding_and_a_search_of_anything_else_starts_anew_and_keeps_it() {
    let folder = folder_with_a_touchy_server();
    let (scenario, out) = (folder.path().join("s.toml"), folder.path().join("out"));
    assert_eq!(explore(&scenario, &out, &["--first", "--jobs", "1"]).status, 1);
    let [finding] = &lines(&out.join("findings.jsonl"))[..] else { panic!("not one finding") };
    assert_eq!(finding["signature"], "server: `expect.no-output` matches `reset`");
    assert!(Run::new(out.join("finding-1.toml")).failed().contains("`reset` matches"));
    let text = fs::read_to_string(out.join("finding-1.toml")).unwrap();

    let again = explore(&scenario, &out, &["--budget", "0s"]);
    assert!(again.status == 1 && !again.err.contains("anew"), "{again:?}");
    fs::write(&scenario, two_peers("", "")).unwrap();
    let mended = explore(&scenario, &out, &["--budget", "100ms"]);
    assert!(mended.status == 0 && mended.err.contains("differs in `scenario`"), "{mended:?}");
    assert!(mended.err.contains("; 0 trials are done already"), "{mended:?}");
    assert_eq!(lines(&out.join("earlier-findings.jsonl")), std::slice::from_ref(finding));
    assert_eq!(fs::read_to_string(out.join("finding-1.toml")).unwrap(), text);
    assert!(fs::read_to_string(out.join("summary.html")).unwrap().contains("finding-1.toml"));
}

#[test]
fn the_findings_of_release_0_2_are_kept() {
    let folder = folder_with_a_touchy_server();
    let out = folder.path().join("out");
    fs::create_dir_all(out.join("baseline")).unwrap();
    let finding = r#"{"signature":"guest: stuck in f [m]","also":[],"causes":["death"],"is_ordinary":false,"faults":"do = \"fatal\"","trial":7,"reproduced":3,"of":3,"file":"out/finding-1.toml","known":null}"#;
    let trial = r#"{"faults":"do = \"fatal\"","findings":[]}"#;
    for (name, text) in [
        ("subject.txt", &two_peers("", "")[..]),
        ("trials.jsonl", trial),
        ("findings.jsonl", finding),
        ("finding-1.toml", "# as it was"),
        ("summary.html", ""),
    ] {
        fs::write(out.join(name), text).unwrap();
    }
    let said = explore(&folder.path().join("s.toml"), &out, &["--first", "--jobs", "1"]);
    assert!(
        said.err.contains("another release") && said.out.contains("finding-2.toml"),
        "{said:?}"
    );
    let read = |name| fs::read_to_string(out.join(name)).unwrap();
    assert_eq!(
        (read("earlier-findings.jsonl").trim(), &read("finding-1.toml")[..]),
        (finding, "# as it was")
    );
    assert!(read("summary.html").contains("stuck in f [m]"));
}

#[test]
fn a_search_overwrites_no_file_that_is_not_its_own() {
    let refused = [
        "summary.html",
        "reached.json",
        "trials.jsonl",
        "findings.jsonl",
        "search.json",
        "baseline",
    ];
    let passed_by =
        ["subject.txt", "finding-1.toml", "finding-1.txt", "finding-1", "coverage.json"];
    for name in refused.iter().chain(&passed_by) {
        let folder = folder_with_a_touchy_server();
        fs::write(folder.path().join(name), "my own").unwrap();
        let said =
            explore(&folder.path().join("s.toml"), folder.path(), &["--first", "--jobs", "1"]);
        assert_eq!(said.status, if refused.contains(name) { 2 } else { 1 }, "{name}: {said:?}");
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), "my own");
    }
}

#[test]
fn a_search_that_boots_shows_a_suspect_at_once_and_counts_only_repeats_of_its_symptom() {
    let folder = TempDir::new().unwrap();
    let (scenario, out) = (folder.path().join("fragile.toml"), folder.path().join("out"));
    // By the real clock no two runs have the same random numbers, and so none has another's warning.
    let fickle =
        FRAGILE.replace("warn failed", "warn failed_$(tr -dc g-z </dev/urandom | head -c 9)");
    fs::write(&scenario, guest_and_server(&fickle, "")).unwrap();
    let arguments = ["--clock", "real", "--first", "--jobs", "1"];
    let mut search = Child::start(
        rnicsim().arg("explore").arg(&scenario).arg("--out").arg(&out).args(arguments),
    );
    search.out_until("Suspect: client: WARNING");
    let summary = || fs::read_to_string(out.join("summary.html")).unwrap();
    eventually(|| summary().contains("1 suspects to triage").then_some(()));
    drop(search);
    assert!(summary().contains("failed_") && !summary().contains("0 findings"), "{}", summary());

    let said = explore(&scenario, &out, &arguments);
    assert!(said.status == 1 && said.out.contains("reproduced 0 of 3 times"), "{said:?}");
}

#[test]
fn a_scenario_that_fails_is_refused() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("s.toml"), two_peers("expect.exit = 9", "")).unwrap();
    let said = explore(&folder.path().join("s.toml"), &folder.path().join("out"), &[]);
    assert!(
        said.status == 2 && said.err.contains("only a scenario that passes can be explored"),
        "{said:?}"
    );
}

#[test]
fn the_folders_of_shards_merge_with_their_findings_and_a_second_merge_adds_nothing() {
    let folder = folder_with_a_touchy_server();
    let (scenario, path) = (folder.path().join("s.toml"), |name| folder.path().join(name));
    assert_eq!(explore(&scenario, &path("one"), &["--shard", "1/2", "--first"]).status, 1);
    explore(&scenario, &path("two"), &["--shard", "2/2", "--first"]);
    fs::rename(path("one"), path("moved")).unwrap();
    let sources = [path("moved"), path("two")].map(|path| format!("--merge={}", path.display()));
    let merge = |more| explore(&scenario, &path("all"), &[&sources[0], &sources[1], more]);
    let counts = || {
        ["earlier-findings.jsonl", "seeds.jsonl", "trials.jsonl"]
            .map(|name| lines(&path("all").join(name)).len())
    };
    merge("--budget=0s");
    let once = counts();
    merge("--budget=0s");
    assert!(counts() == once && once[0] > 0 && once[1] > 0, "{once:?}");
    for finding in lines(&path("all").join("earlier-findings.jsonl")) {
        let file = Path::new(finding["file"].as_str().unwrap());
        assert!(file.starts_with(path("all")) && !Run::new(file).failed().is_empty());
    }
    assert_eq!(merge("--first").status, 1, "the findings' trials are not run again");

    let said = explore(&scenario, &path("all"), &["--merge", "/"]);
    assert!(said.status == 2 && said.err.contains("is no folder of a search"), "{said:?}");
}

#[test]
#[ignore = "it bisects a batch"]
fn two_trials_that_fail_only_together_are_a_finding_of_two_rounds() {
    let folder = TempDir::new().unwrap();
    let (scenario, out) = (folder.path().join("fragile.toml"), folder.path().join("out"));
    let keys = FRAGILE.replace("|| warn failed", "|| { [ ! -e /once ] || warn failed; : >/once; }");
    fs::write(&scenario, guest_and_server(&keys, "")).unwrap();
    let said = explore(&scenario, &out, &["--first", "--jobs", "1"]);
    assert!(said.status == 1 && said.out.contains("reproduced 3 of 3"), "{said:?}");
    assert!(fs::read_to_string(out.join("finding-1.toml")).unwrap().contains("\nrounds = 2\n"));
    assert!(Run::new(out.join("finding-1.toml")).failed().contains("failed+0x1"));
}

#[test]
#[ignore = "it searches for a minute"]
fn generated_programs_reach_what_rping_does_not() {
    let folder = TempDir::new().unwrap();
    let said =
        run_in(&folder, &["explore", "--card", "chelsio-t5", "--budget", "1m", "--out", "out"]);
    assert!(said.status <= 1 && !said.err.contains("note:"), "{said:?}");
    let coverage: Value =
        serde_json::from_slice(&fs::read(folder.path().join("out/coverage.json")).unwrap())
            .unwrap();
    let reached = coverage["iw_cxgb4"]["reached"].as_array().unwrap();
    for function in ["c4iw_post_send", "c4iw_alloc_mr", "c4iw_query_qp"] {
        assert!(reached.contains(&function.into()), "{function}");
    }
}
