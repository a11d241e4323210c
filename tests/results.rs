//! Where results go: each run that was asked for has its row, nothing stale is green, and no other file is harmed.

mod support;

use std::fs::{self, File};
use std::process::{Command, Stdio};
use support::*;
use tempfile::TempDir;

fn with_files(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in ["a.toml", "b.toml"] {
        fs::write(folder.path().join(name), two_peers("", "")).unwrap();
    }
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// The numbers of rows, failures and errors, as an XML parser counts them.
fn junit_counts(folder: &TempDir) -> String {
    let query = "concat(count(//testcase), ' ', count(//failure), ' ', count(//error))";
    let mut xmllint = Command::new("xmllint");
    said(xmllint.args(["--xpath", query]).arg(folder.path().join("junit.xml"))).out.trim().into()
}

fn ktap_rows(said: &Said) -> Vec<&str> {
    said.out.lines().filter(|line| !line.starts_with('#')).skip(1).collect()
}

/// A run that lasts until it is ended: its client waits for ever, and its virtual time is slow.
fn endless() -> String {
    format!("timeout = '365d'\nrecord = false\n{}", two_peers("count = 1000000000000", ""))
}

#[test]
fn a_refused_file_has_its_row_and_leaves_no_pass_behind() {
    let folder = with_files(&[("c.toml", &two_peers("expect.exit = 9", ""))]);
    let command = ["run", "a.toml", "b.toml", "c.toml", "--junit", "junit.xml", "--ktap"];
    assert_eq!(run_in(&folder, &command).status, 1);
    assert_eq!(junit_counts(&folder), "3 1 0");
    fs::write(folder.path().join("b.toml"), "nonsense").unwrap();
    let refused = run_in(&folder, &command);
    assert!(refused.status == 2 && refused.err.contains("b.toml:1:"), "{refused:?}");
    assert_eq!(ktap_rows(&refused), ["1..3", "not ok 1 a", "not ok 2 b", "not ok 3 c"]);
    assert_eq!(junit_counts(&folder), "3 0 3");
    let has_result = |name| folder.path().join(format!("rnicsim-out/{name}/result.json")).exists();
    // A failure is evidence, and cannot be taken for a pass.
    assert_eq!(["a", "b", "c"].map(has_result), [false, false, true]);
}

#[test]
fn a_run_that_is_killed_or_interrupted_leaves_no_green_junit_and_a_folder_that_can_be_used_again() {
    for (signal, counts) in
        [(rustix::process::Signal::KILL, "3 0 3"), (rustix::process::Signal::INT, "3 1 1")]
    {
        let folder = with_files(&[("long.toml", &two_peers("", ""))]);
        let command = ["run", "a.toml", "long.toml", "b.toml", "--junit", "junit.xml"];
        assert_eq!(run_in(&folder, &command).status, 0);
        fs::write(
            folder.path().join("long.toml"),
            endless().replace("record = false", "record-limit = '1M'"),
        )
        .unwrap();
        let mut run = Child::start(rnicsim().args(command).current_dir(&folder));
        run.out_until("PASS a");
        let out = folder.path().join("rnicsim-out");
        eventually(|| {
            fs::metadata(out.join("long/trace.jsonl")).ok().filter(|file| file.len() > 0)
        });

        let second = run_in(&folder, &["run", "b.toml"]);
        assert!(
            second.status == 2 && second.err.contains("another rnicsim is writing to"),
            "{second:?}"
        );
        let second = run_in(&folder, &["run", "b.toml", "--out", "own", "--junit", "junit.xml"]);
        assert!(
            second.status == 2 && second.err.contains("another rnicsim is writing to junit.xml"),
            "{second:?}"
        );

        run.signal(signal);
        assert_ne!(run.status(), Some(0));
        assert_eq!(junit_counts(&folder), counts);
        assert!(!out.join("b/result.json").exists());
        assert_eq!(run_in(&folder, &["run", "a.toml", "--out", "rnicsim-out/long"]).status, 0);
    }
}

#[test]
fn a_full_disk_leaves_a_row_for_every_scenario() {
    let folder = with_files(&[]);
    let script = "mkdir small && mount -t tmpfs -o size=256k none small && \
                  { \"$0\" run a.toml lossy-link b.toml --ktap --out small --junit small/junit.xml; status=$?; \
                  cp small/junit.xml .; exit $status; }";
    let mut unshare = Command::new("unshare");
    unshare.args(["-rm", "sh", "-c", script, env!("CARGO_BIN_EXE_rnicsim")]);
    let full = said(unshare.current_dir(&folder));
    if full.err.starts_with("unshare") {
        return skipped("a full disk needs user namespaces");
    }
    assert!(full.status == 3 && full.err.contains("No space left"), "{full:?}");
    assert_eq!(ktap_rows(&full), ["1..3", "ok 1 a", "not ok 2 lossy-link", "not ok 3 b"]);
    assert_eq!(junit_counts(&folder), "3 0 2");
}

#[test]
fn no_file_that_is_not_a_runs_own_is_overwritten() {
    let scenario = two_peers("", "");
    for (file, content, arguments) in [
        ("a.toml", &scenario[..], &["--junit", "a.toml", "b.toml"][..]),
        ("other.xml", "<testsuites/>", &["--junit", "other.xml", "b.toml"]),
        ("report.html", "mine", &["a.toml", "--out", "."]),
        ("x/result.json", "{\"verdict\": \"pass\"}", &["a.toml", "--out", "x"]),
        ("x/client.out", "mine", &["a.toml", "--out", "x"]),
        ("x/b/wire.pcapng", "mine", &["a.toml", "b.toml", "--out", "x"]),
    ] {
        let folder = with_files(&[(file, content)]);
        let refused = run_in(&folder, &[&["run"], arguments].concat());
        assert!(refused.status == 2 && refused.err.contains(file), "{refused:?}");
        assert_eq!(fs::read_to_string(folder.path().join(file)).unwrap(), content);
    }
}

#[test]
fn a_new_run_replaces_the_last_one_and_its_repeats_and_nothing_else() {
    let folder = with_files(&[("x/notes", "mine")]);
    for arguments in [&["--out", "x/7"][..], &["--out", "x"], &["--out", "x", "--repeat", "3"]] {
        assert_eq!(run_in(&folder, &[&["run", "a.toml"], arguments].concat()).status, 0);
    }
    assert_eq!(run_in(&folder, &["run", "a.toml", "--out", "x", "--repeat", "2"]).status, 0);
    let entries = fs::read_dir(folder.path().join("x")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["1", "2", "7", "notes"]);
}

#[test]
fn a_users_file_beside_a_run_is_not_taken_for_the_runs() {
    for name in ["wire.pcapng", "report.html"] {
        let folder = with_files(&[("c.toml", &format!("record = false\n{}", two_peers("", "")))]);
        assert_eq!(run_in(&folder, &["run", "c.toml", "--out", "x"]).status, 0);
        let path = folder.path().join("x").join(name);
        fs::write(&path, "mine").unwrap();
        assert_eq!(run_in(&folder, &["run", "c.toml", "--out", "x"]).status, 2);
        assert_eq!(fs::read_to_string(path).unwrap(), "mine");
    }
}

#[test]
fn no_pass_stays_from_a_single_run_or_from_its_repeats() {
    let folder = with_files(&[]);
    assert_eq!(run_in(&folder, &["run", "a.toml", "--repeat", "2", "--out", "x"]).status, 0);
    assert_eq!(run_in(&folder, &["run", "a.toml", "--out", "x"]).status, 0);
    assert_eq!(run_in(&folder, &["run", "a.toml", "b.toml", "--out", "x"]).status, 0);
    assert_eq!(fs::read_dir(folder.path().join("x")).unwrap().count(), 2);
}

/// Runs `script` in `folder`, with the program as its `$0`.
fn in_shell(folder: &TempDir, script: &str) -> Said {
    said(Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_rnicsim")]).current_dir(folder))
}

#[test]
fn a_trace_that_could_not_be_written_is_no_success() {
    let folder = with_files(&[("c.toml", &two_peers("count = 20\nsize = 60000", ""))]);
    let cut =
        in_shell(&folder, "trap '' XFSZ; ulimit -f 2000; exec \"$0\" run c.toml --junit junit.xml");
    assert!(
        cut.status == 3 && cut.out.starts_with("PASS") && cut.err.contains("is cut short"),
        "{cut:?}"
    );
    assert_eq!(junit_counts(&folder), "1 0 1");
}

#[test]
fn junit_can_follow_the_account_on_stdout() {
    let folder = with_files(&[]);
    assert_eq!(
        in_shell(&folder, "exec \"$0\" run a.toml --ktap --junit /dev/stdout >log").status,
        0
    );
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert!(log.starts_with("KTAP") && log.ends_with("</testsuites>\n"), "{log}");
}

#[test]
fn a_closed_stream_is_no_panic_and_lost_output_is_no_success() {
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let folder = with_files(&[("c.toml", &two_peers("expect.exit = 9", ""))]);
    let status = |arguments: &[&str], out: Stdio, err: Stdio| {
        let mut command = rnicsim();
        command
            .args(arguments)
            .current_dir(&folder)
            .stdout(out)
            .stderr(err)
            .status()
            .unwrap()
            .code()
    };
    assert_eq!(
        status(&["run", "a.toml", "b.toml", "--junit", "junit.xml"], closed(), closed()),
        Some(3)
    );
    assert_eq!(junit_counts(&folder), "2 0 0");
    assert_eq!(status(&["run", "c.toml"], closed(), closed()), Some(1));
    assert_eq!(status(&["run", "missing.toml"], Stdio::null(), closed()), Some(2));
    assert_eq!(status(&["replay", "rnicsim-out/a"], Stdio::null(), closed()), Some(0));
    for arguments in [&["schema"][..], &["list"], &["--help"], &["check", "a.toml"]] {
        let full = File::create("/dev/full").unwrap();
        assert_eq!(status(arguments, full.into(), closed()), Some(3), "{arguments:?}");
    }
}

#[test]
fn with_bisect_a_run_that_could_not_test_exits_with_125() {
    let folder = TempDir::new().unwrap();
    let status = |scenario: String, more: &[&str]| {
        std::fs::write(folder.path().join("s.toml"), scenario).unwrap();
        run_in(&folder, &[&["run", "s.toml", "--bisect"], more].concat()).status
    };
    assert_eq!(status(two_peers("", ""), &[]), 0);
    assert_eq!(status(two_peers("expect.exit = 9", ""), &[]), 1);
    // A kernel that was never added, and a tree whose build has failed.
    assert_eq!(status(guest_and_server("", ""), &["--kernel", "next"]), 125);
    assert_eq!(status(guest_and_server("", ""), &["--kernel", "./"]), 125);
}
