//! The commands that need no guest.

mod support;

use rustix::process::Signal;
use serde_json::Value;
use std::fs;
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// Text that would do harm wherever it was taken for more than text.
const NASTY: &str = "../</script><img src=x onerror=document.title=1>]]>&,'";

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
    fs::write(folder.path().join("c.toml"), guest_and_server("kernel = \"not-added\"", ""))
        .unwrap();
    folder
}

fn run_in(folder: &TempDir, arguments: &[&str]) -> Said {
    said(
        rnicsim()
            .args(arguments)
            .current_dir(folder)
            .env("RNICSIM_CACHE", folder.path().join("cache"))
            .env("XDG_DATA_HOME", folder.path()),
    )
}

#[test]
fn the_exit_status_tells_pass_failure_bad_input_and_nothing_run() {
    let folder = suite();
    for (arguments, status) in [
        (&["a.toml", "c.toml"][..], 0),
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
        run_in(&folder, &["run", "c.toml"]).out.contains("run `rnicsim kernel add not-added PATH`")
    );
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
    let said = said(
        rnicsim()
            .arg("run")
            .current_dir(&folder)
            .env("PATH", "")
            .env("RNICSIM_CACHE", folder.path().join("cache")),
    );
    assert!(
        said.status == 3
            && said.err.contains("this host has no apt")
            && said.err.contains("--qemu"),
        "{said:?}"
    );
}

#[test]
fn a_download_that_fails_leaves_a_usable_cache() {
    let folder = suite();
    let mirror = format!("file:{}", folder.path().display());
    let said = run_in(&folder, &["run", "--mirror", &mirror]);
    assert!(
        said.status == 3
            && said.err.contains("cannot get the lists of Debian trixie from the mirror"),
        "{said:?}"
    );
    let entries = run_in(&folder, &["cache"]).out;
    assert!(entries.contains("apt-trixie") && !entries.contains("kernel"), "{entries}");
    assert_eq!(run_in(&folder, &["cache", "clear"]).status, 0);
    assert!(!run_in(&folder, &["cache"]).out.contains("apt-trixie"));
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

fn serve(folder: &TempDir, more: &[&str]) -> Child {
    let mut server = Child::start(
        rnicsim()
            .args(["serve", "--card", "chelsio-t5", "--socket-path", "card.sock"])
            .args(more)
            .current_dir(folder),
    );
    server.out_until("vfio-user-pci");
    server
}

#[test]
fn serve_replaces_a_stale_socket_spares_a_live_one_and_cleans_up_on_sigterm() {
    let (folder, arguments) = (suite(), ["serve", "--card", "chelsio-t5", "--socket-path"]);
    drop(serve(&folder, &[]));
    assert!(folder.path().join("card.sock").exists());
    let mut server = serve(&folder, &[]);
    server.err_until("Replacing the stale socket");
    assert!(
        run_in(&folder, &[&arguments[..], &["card.sock"]].concat())
            .err
            .contains("another program is listening")
    );
    assert!(
        run_in(&folder, &[&arguments[..], &["a.toml"]].concat()).err.contains("is not a socket")
    );
    assert!(
        run_in(&folder, &["serve", "--card", "chelsio-t5", "--fd", "99"])
            .err
            .contains("it is not open")
    );
    server.signal(Signal::TERM);
    assert_eq!(server.status(), Some(0));
    assert!(!folder.path().join("card.sock").exists());
}

#[test]
fn serve_takes_a_connected_socket_and_ends_with_it() {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    drop(ours);
    let said = said(
        rnicsim()
            .args(["serve", "--card", "amso1100", "--fd", "0"])
            .stdin(std::os::fd::OwnedFd::from(theirs)),
    );
    assert!(said.status == 0 && said.err.contains("the client has gone"), "{said:?}");
}

#[test]
fn ctl_shows_state_sets_marks_and_adds_and_clears_faults() {
    let folder = suite();
    let guest = "[node.guest]\ncard = \"chelsio-t5\"\naddress = \"192.0.2.9/24\"\n";
    fs::write(folder.path().join("s.toml"), two_peers("after = \"go\"", guest)).unwrap();
    let mut server = serve(&folder, &["s.toml"]);
    let pid = server.id();
    let ctl = |arguments: &[&str]| said(rnicsim().args(["ctl", "--pid", &pid]).args(arguments));
    let state = || serde_json::from_str::<Value>(&ctl(&["show", "--json"]).out).unwrap();
    assert!(said(rnicsim().args(["ctl", "list"])).out.lines().any(|line| line == pid));

    assert!(
        ctl(&["fault", "add", r#"node = "server", on = "rx.fpd", do = "drop""#])
            .err
            .contains("did you mean `rx.fpdu`?")
    );
    assert_eq!(
        ctl(&[
            "fault",
            "add",
            r#"node = "server", on = "rx.mpa-request", do = "hold", until = "never""#
        ])
        .out,
        "Added as fault 1\n"
    );
    assert_eq!(ctl(&["mark", "go"]).status, 0);
    let held = eventually(|| Some(state()).filter(|state| state["faults"][0]["fired"] == 1));
    assert_eq!(held["nodes"]["client"]["timers"][0]["name"], "mpa-reply");
    let table = ctl(&["show", "connections", "qps", "--node", "client"]).out;
    assert!(
        table.starts_with("client: connections\n  ID  LOCAL")
            && table.contains("streaming")
            && table.contains("client: qps"),
        "{table}"
    );

    assert_eq!(ctl(&["fault", "clear", "2"]).status, 2);
    assert_eq!(ctl(&["fault", "clear", "1"]).status, 0);
    server.err_until("client exited with 0");
}

#[test]
fn ctl_does_not_answer_another_user() {
    use std::os::unix::process::CommandExt;
    if !rustix::process::geteuid().is_root() {
        return skipped("only root can be another user");
    }
    let folder = suite();
    let server = serve(&folder, &[]);
    let ask = |uid| {
        let mut socat = Command::new("sh");
        socat.args([
            "-c",
            "echo '\"Show\"' | socat - \"ABSTRACT-CONNECT:rnicsim-ctl-0-$0\"",
            &server.id(),
        ]);
        said(socat.uid(uid).current_dir("/")).out
    };
    assert!(ask(0).contains("nodes"));
    assert_eq!(ask(65534), "");
}

/// The page after its script has run.
fn rendered(run: &Run) -> String {
    let profile = TempDir::new().unwrap();
    let mut chromium = Command::new("timeout");
    chromium.args([
        "120",
        "chromium",
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args([
        "--disable-component-update",
        "--disable-sync",
        "--window-size=1200,1400",
        "--dump-dom",
    ]);
    chromium
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()));
    let page = said(chromium.arg(run.folder.join("report.html"))).out;
    page.split("<script").next().unwrap().into()
}

#[test]
fn the_report_shows_lanes_faults_and_the_verdict_in_a_browser() {
    let faults = fault("server", "rx.fpdu", "rst", r#"match.opcode = "send"; nth = 40"#);
    let page = rendered(&Run::of_text(
        &two_peers("count = 30\nsize = 30000", &faults)
            .replace("node.client", &format!("node.\"{NASTY}\"")),
    ));
    for part in [
        "<title>test: fail</title>",
        "it exited with 1",
        ">wire</span>",
        ">server</span>",
        "fault 1: rst on rx.fpdu",
        " folded: ",
        "../&lt;/script&gt;&lt;img",
    ] {
        assert!(page.contains(part), "{part}\n{page}");
    }
    assert!(!page.contains("<img"));
}

#[test]
fn the_report_of_a_million_events_is_small() {
    let run = Run::of_text(&two_peers("count = 70\nsize = 2700000", "")).passed();
    assert!(run.file("trace.jsonl").lines().count() > 1_000_000);
    assert!(run.file("report.html").len() < 1 << 20);
    assert!(rendered(&run).contains("mpa-request"));
}
