//! Seeds, the comparison of runs, and the choice of a clock, as far as they need no QEMU.

mod support;

use std::fs;
use support::*;
use tempfile::TempDir;

/// It passes with the seeds for which its one chance comes up.
fn folder_with_a_gamble() -> TempDir {
    let folder = TempDir::new().unwrap();
    let gamble = fault("server", "rx.mpa-request", "pass", "chance = 0.5");
    fs::write(folder.path().join("my gamble.toml"), two_peers("", &gamble)).unwrap();
    folder
}

#[test]
fn each_failing_seed_is_named_with_a_command_that_fails_again() {
    let folder = folder_with_a_gamble();
    let hunt = run_in(&folder, &["run", "my gamble.toml", "--seeds", "3..14", "--out", "hunt"]);
    assert_eq!(hunt.status, 1, "{hunt:?}");
    let failing = |seed: &u64| hunt.out.contains(&format!("FAIL my gamble (seed {seed})"));
    let seeds: Vec<_> = (3..=14).filter(failing).map(|seed| seed.to_string()).collect();
    assert!((1..12).contains(&seeds.len()), "{hunt:?}");
    let summary = format!("failed with {} of 12 seeds: {}\n", seeds.len(), seeds.join(", "));
    assert!(hunt.out.contains(&summary), "{hunt:?}");

    let seed = &seeds[0];
    let command = format!("to repeat it: rnicsim run 'my gamble.toml' --seed {seed}\n");
    assert!(hunt.out.contains(&command), "{hunt:?}");
    assert_eq!(
        run_in(&folder, &["run", "my gamble.toml", "--seed", seed, "--out", "again"]).status,
        1
    );
    assert_eq!(run_in(&folder, &["diff", "again", &format!("hunt/{seed}")]).status, 0);

    run_in(&folder, &["run", "my gamble.toml", "--seeds", "1..2", "--out", "hunt"]);
    assert_eq!(fs::read_dir(folder.path().join("hunt")).unwrap().count(), 2);
}

#[test]
fn a_range_of_seeds_that_is_backwards_huge_or_misspelt_is_refused() {
    let folder = folder_with_a_gamble();
    for (range, why) in [("5..4", "no larger"), ("7", "A..B"), ("0..100000", "at most 100000")] {
        let refusal = run_in(&folder, &["run", "my gamble.toml", "--seeds", range]);
        assert!(refusal.status == 2 && refusal.err.contains(why), "{refusal:?}");
    }
}

#[test]
fn diff_names_the_first_event_that_differs_and_what_would_explain_it() {
    let folder = folder_with_a_gamble();
    run_in(&folder, &["run", "my gamble.toml", "--seeds", "1..2", "--out", "out"]);
    let seeds = run_in(&folder, &["diff", "out/1", "out/2"]);
    assert!(seeds.status == 1 && seeds.out.ends_with("result.json differs in seed\n"), "{seeds:?}");

    run_in(&folder, &["run", "my gamble.toml", "--seed", "1", "--out", "cut"]);
    let trace = folder.path().join("cut/trace.jsonl");
    let text = fs::read_to_string(&trace).unwrap();
    fs::write(&trace, text.split_inclusive('\n').take(2).collect::<String>()).unwrap();
    let cut = run_in(&folder, &["diff", "out/1", "cut"]);
    let third = text.lines().nth(2).unwrap();
    let wanted =
        format!("The traces part at event 3:\n  out/1: {third:.300}\n  cut: (it has ended)\n");
    assert!(cut.status == 1 && cut.out.starts_with(&wanted), "{cut:?}");

    let missing = run_in(&folder, &["diff", "out/1", "nowhere"]);
    assert!(missing.status == 2 && missing.err.contains("nowhere/result.json"), "{missing:?}");
}

#[test]
fn built_in_peers_run_in_virtual_time_by_either_clock() {
    for clock in ["real", "lockstep"] {
        let run = Run::of_text(&format!("clock = '{clock}'\n{}", two_peers("", ""))).passed();
        assert_eq!(run.result["clock"], "virtual");
    }
}

#[test]
fn gdb_is_refused_where_it_has_nothing_to_stop() {
    let folder = folder_with_a_gamble();
    let untraced = format!("record = false\n{}", guest_and_server("run = 'true'", ""));
    fs::write(folder.path().join("untraced.toml"), untraced).unwrap();
    for (arguments, why) in [
        (["my gamble.toml", "--gdb", "--seed=1"], "it has no guest"),
        (["untraced.toml", "--gdb=5", "--seed=1"], "it has no trace"),
        (["rping", "dead-peer", "--gdb"], "takes one scenario"),
        (["rping", "--gdb", "--clock=real"], "runs in lock-step"),
    ] {
        let refusal = run_in(&folder, &[&["run"], &arguments[..]].concat());
        assert!(refusal.status == 2 && refusal.err.contains(why), "{refusal:?}");
    }
}

#[test]
fn a_run_or_a_search_that_cannot_have_its_lock_step_names_the_cure() {
    let folder = TempDir::new().unwrap();
    let tap = two_peers("", "[node.uplink]\ntap = 'tap0'\n");
    fs::write(folder.path().join("asks.toml"), format!("clock = 'lockstep'\n{tap}")).unwrap();
    fs::write(folder.path().join("tap.toml"), tap).unwrap();
    for command in ["run", "explore"] {
        for arguments in [&["tap.toml", "--clock", "lockstep"][..], &["asks.toml"]] {
            let refusal = run_in(&folder, &[&[command], arguments].concat());
            assert_eq!(refusal.status, 3, "{refusal:?}");
            assert!(refusal.err.contains("cannot run in lock-step: a TAP port"), "{refusal:?}");
            assert!(refusal.err.contains("--clock real"), "{refusal:?}");
        }
    }
}

#[test]
fn each_repeat_of_a_run_that_would_come_out_the_same_has_the_next_seed() {
    let folder = folder_with_a_gamble();
    let arguments = ["run", "my gamble.toml", "--repeat", "12", "--seed", "3", "--out", "out"];
    assert!(run_in(&folder, &arguments).out.contains("flaky: my gamble failed"));
    let result = fs::read_to_string(folder.path().join("out/12/result.json")).unwrap();
    assert!(result.contains("\"seed\": 14,"), "{result}");
}
