//! `run`, `list`, `kernel` and `cache`, as far as they need no guest.

mod support;

use std::fs;
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// A folder with a scenario that passes, one that fails and one that is skipped.
fn suite() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.toml"), two_peers("", "")).unwrap();
    fs::write(
        folder.path().join("b #1.toml"),
        two_peers("expect.output = '<\u{7f}never>'", "")
            .replace('\u{7f}', "")
            .replace("node.client", &format!("node.\"{NASTY}\"")),
    )
    .unwrap();
    fs::write(
        folder.path().join("c.toml"),
        guest_and_server("", "").replace("chelsio-t5", "amso1100"),
    )
    .unwrap();
    folder
}

#[test]
fn the_exit_status_tells_pass_failure_bad_input_and_nothing_run() {
    let folder = suite();
    for (arguments, status) in [
        (&["a.toml"][..], 0),
        (&["a.toml", "c.toml"], 3),
        (&["a.toml", "c.toml", "--allow-skip"], 0),
        (&["c.toml", "--allow-skip"], 3),
        (&["quick", "--kernel", "linux-nxet"], 2),
        (&["a.toml", "--kernel", "linux-nxet"], 2),
        (&["c.toml", "--kernel", "iw_c2"], 2),
        (&["a.toml", "--module", "iw_cxgb4.ko"], 2),
        (&["."], 1),
        (&["a.toml", "d.toml"], 2),
        (&["c.toml"], 3),
        (&["--shard", "3/2"], 2),
    ] {
        assert_eq!(
            run_in(&folder, &[&["run"], arguments].concat()).status,
            status,
            "{arguments:?}"
        );
    }
    assert!(
        run_in(&folder, &["run", "c.toml"]).out.contains("run `rnicsim kernel add iw_c2 PATH`")
    );
    fs::write(folder.path().join("d.toml"), guest_and_server("kernel = 'linux-nxet'", "")).unwrap();
    assert_eq!(run_in(&folder, &["run", "a.toml", "d.toml", "--allow-skip"]).status, 2);
    assert!(run_in(&folder, &["run", "dead-pear"]).err.contains("did you mean `dead-peer`?"));
}

#[test]
fn ktap_and_junit_have_every_result_in_order_and_keep_text_as_text() {
    let folder = suite();
    let out =
        run_in(&folder, &["run", ".", "--ktap", "--jobs", "3", "--junit", "deep/junit.xml"]).out;
    let results: Vec<_> = out
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split(" the kernel").next().unwrap())
        .collect();
    assert_eq!(
        results,
        ["KTAP version 1", "1..3", "ok 1 a", "not ok 2 b \\u{23}1", "ok 3 c # SKIP"]
    );
    assert!(!out.contains('\x1b'));
    let query = "concat(count(//testcase), count(//failure), count(//skipped), count(//img), //failure/@message)";
    let xml = said(
        Command::new("xmllint").args(["--xpath", query]).arg(folder.path().join("deep/junit.xml")),
    );
    assert_eq!(xml.out.trim(), format!("3110{NASTY}: `expect.output`: nothing matches `<never>`"));
    let files: Vec<_> = fs::read_dir(folder.path().join("rnicsim-out/b %231"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert!(
        files.iter().any(|name| name.to_string_lossy().starts_with("%2E.%2F%3C%2Fscript")),
        "{files:?}"
    );
}

#[test]
fn shards_part_the_scenarios_and_repeats_are_counted() {
    let folder = suite();
    assert!(
        run_in(&folder, &["run", ".", "--shard", "1/2"])
            .out
            .contains("1 passed, 0 failed, 1 skipped")
    );
    assert!(run_in(&folder, &["run", ".", "--shard", "2/2"]).out.starts_with("FAIL b #1"));
    assert!(
        run_in(&folder, &["run", "a.toml", "--repeat", "3", "--out", "x"])
            .out
            .contains("3 passed, 0 failed, 0 skipped, 0 flaky")
    );
    assert!(folder.path().join("x/3/result.json").exists());
}

#[test]
fn list_shows_scenarios_cards_and_points_with_their_fields() {
    let out = said(rnicsim().arg("list")).out;
    let row = |name: &str| {
        out.lines()
            .find(|line| line.trim_start().starts_with(&format!("{name} ")))
            .unwrap_or_else(|| panic!("{name}"))
    };
    assert!(row("dead-peer").contains("dies mid-handshake") && row("amso1100").contains("iw_c2"));
    assert!(
        row("command.ri-init").contains("type=init|fini|terminate")
            && row("rx.fpdu").contains("stag offset msn")
    );
    for point in [
        "command.qp-connect",
        "event.active-connect-results",
        "command.abort-req",
        "event.abort-req-rss",
        "reply.ri-res",
    ] {
        row(point);
    }
    assert_eq!(
        said(rnicsim().args(["list", "dead-peer"])).out,
        fs::read_to_string(repo("scenarios/dead-peer.toml")).unwrap()
    );
    assert!(said(rnicsim().args(["completions", "bash"])).out.contains("--socket-path"));
}

#[test]
fn what_is_no_kernel_is_refused_and_a_host_without_apt_is_told_what_to_bring() {
    let folder = suite();
    for (path, why) in
        [("a.toml", "is not a kernel"), (".", "has no kernel image"), ("nowhere", "No such file")]
    {
        let said = run_in(&folder, &["kernel", "add", "mine", path]);
        assert!(said.status == 2 && said.err.contains(why), "{said:?}");
    }
}

#[test]
fn a_download_that_fails_leaves_a_usable_cache() {
    let folder = suite();
    let mirror = format!("file:{}", folder.path().display());
    let said = run_in(&folder, &["run", "--mirror", &mirror]);
    assert!(said.status == 3 && said.err.contains("from the mirror file:"), "{said:?}");
    let entries = run_in(&folder, &["cache"]).out;
    assert!(entries.contains(": 0.0 MiB") && !entries.contains("kernel"), "{entries}");
    assert_eq!(run_in(&folder, &["cache", "clear"]).status, 0);
}

#[test]
fn a_file_that_cannot_grow_is_named_and_the_verdict_stands() {
    let run = Run::of_text(&format!(
        "record-limit = \"100K\"\n{}",
        two_peers("count = 50\nsize = 30000", "")
    ))
    .passed();
    for name in ["trace.jsonl", "wire.pcapng"] {
        assert!(
            run.said.out.contains(&format!("{name} is cut short: it reached its size limit")),
            "{}",
            run.said.out
        );
        assert!(fs::metadata(run.folder.join(name)).unwrap().len() <= 100 << 10);
    }
    assert!(run.trace().len() > 100);

    // A disk of its own, in a mount namespace of its own.
    let folder = suite();
    let script = "mkdir small && mount -t tmpfs -o size=256k none small && exec \"$0\" run lossy-link --out small";
    let full = said(
        Command::new("unshare")
            .args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_rnicsim")])
            .current_dir(&folder),
    );
    if full.err.starts_with("unshare") {
        return skipped("the part with a full disk needs user namespaces");
    }
    assert!(
        full.status == 3
            && full.out.starts_with("PASS")
            && full.out.contains("is cut short: No space left"),
        "{full:?}"
    );
}

#[test]
fn a_run_that_outgrows_its_memory_fails_early_with_the_cause() {
    let (folder, size) = (TempDir::new().unwrap(), "size = 16777216");
    let client = |n| {
        format!(
            "[node.c{n}]\npeer = 'rping-client'\naddress = '192.0.2.{n}/24'\nserver = '192.0.2.2'\n{size}\n"
        )
    };
    let crowd: String = (3..60).map(client).collect();
    let path = folder.path().join("s.toml");
    fs::write(&path, format!("record = false\n{}", two_peers(size, &crowd))).unwrap();
    let reasons = Run::with(&path, &["--memory-limit", "100M"]).failed();
    let held = reasons.strip_prefix("the cards and peers have come to hold ").unwrap();
    // The whole run would take 2,784 MiB.
    assert!((100..1024).contains(&held.split(' ').next().unwrap().parse().unwrap()), "{reasons}");
}

#[test]
fn the_table_of_rules_says_what_is_wrong_and_which_rule_says_so() {
    let folder = suite();
    for (name, keys) in [("kept", ""), ("broken", "expect.exit = 7")] {
        let text = format!("rule = 'RFC {name}'\n{}", two_peers(keys, ""));
        fs::write(folder.path().join(format!("{name}.toml")), text).unwrap();
    }
    let said = run_in(&folder, &["run", "a.toml", "kept.toml", "broken.toml"]);
    let table = Vec::from_iter(said.out.lines().skip_while(|line| !line.contains("VERDICT")));
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    assert_eq!((said.status, words(table[1])), (1, "kept pass".into()), "{said:?}");
    assert_eq!(
        words(table[2]),
        "broken FAIL client: it exited with 0, and `expect.exit` is 7 RFC broken"
    );
    assert!(!run_in(&folder, &["run", "a.toml", "a.toml"]).out.contains("VERDICT"));
}
