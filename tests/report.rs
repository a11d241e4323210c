//! `report.html`, in a browser.

mod support;

use serde_json::json;
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// The page after its script has run.
fn rendered(run: &Run) -> String {
    rendered_at(run, "")
}

fn rendered_at(run: &Run, fragment: &str) -> String {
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
    let page =
        said(chromium.arg(format!("file://{}/report.html{fragment}", run.folder.display()))).out;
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

#[test]
fn a_page_is_the_same_from_a_runs_events_its_stored_trace_and_its_replay() {
    let faults = fault("server", "tx.fpdu", "edit", "nth = 200; set.crc = 1");
    let run =
        Run::of_text(&two_peers("count = 30\nsize = 30000\nexpect.exit = 1", &faults)).passed();
    let live = run.file("report.html");
    assert!(live.contains(r#""kind":"fold""#) && live.contains(r#""opcode":"terminate""#));
    for lost in ["report.html", "trace.jsonl"] {
        std::fs::remove_file(run.folder.join(lost)).unwrap();
        assert_eq!(said(rnicsim().arg("replay").arg(&run.folder)).status, 0);
        assert!(run.file("report.html") == live, "without {lost}");
    }
}

#[test]
fn each_cards_work_requests_are_folded() {
    let run = Run::of_text(&two_peers("", "")).passed();
    for (card, point) in [
        ("chelsio-t5", "command.ri-rdma-write"),
        ("amso1100", "command.rdma-write"),
        ("intel-x722", "command.rdma-write"),
    ] {
        let recording = repo(&format!("tests/recordings/format-2-{card}.bin"));
        std::fs::copy(recording, run.folder.join("recording.bin")).unwrap();
        let line = format!(
            r#"{{"ns":0,"kind":"message","node":"client","point":"{point}","fields":{{}}}}"#
        );
        std::fs::write(run.folder.join("trace.jsonl"), (line + "\n").repeat(20_000)).unwrap();
        // An old recording need not repeat.
        std::fs::remove_file(run.folder.join("report.html")).unwrap();
        assert!(said(rnicsim().arg("replay").arg(&run.folder)).status <= 1);
        assert!(
            run.file("report.html").contains(&format!(r#""counts":{{"{point}":19920}}"#)),
            "{point}"
        );
    }
}

/// The row that the page has opened at.
fn chosen(page: &str) -> &str {
    let (_, rest) = page.split_once(r#"class="row chosen"#).expect("a row is chosen, and in view");
    rest.split_once("</div>").unwrap().0
}

#[test]
fn the_page_opens_at_the_cause_and_has_the_output_beside_what_was_expected() {
    let faults = fault("server", "rx.fpdu", "pass", r#"times = "all""#)
        + &fault("server", "rx.syn", "hold", r#"for = "1ms""#)
        + &fault("server", "tx.fpdu", "rst", r#"match.opcode = "write"; nth = 90"#);
    let expect = "count = 100\nexpect.output = 'ping-99'\nexpect.no-output = 'ping-30:'";
    let run = Run::of_text(&two_peers(expect, &faults));
    let excerpts = run.result["excerpts"].as_array().unwrap();
    let line = |index: usize| {
        let at = excerpts[index]["at"].as_u64().unwrap() as usize;
        excerpts[index]["lines"][at].as_str().unwrap()
    };
    assert_eq!((excerpts.len(), line(0)), (2, "disconnected: reset"));
    assert!(line(1).contains("ping-30:") && excerpts[1]["first_line"] == 11);

    let page = rendered(&run);
    assert!(chosen(&page).contains("fault 3: rst on tx.fpdu"), "{page}");
    let excerpt = page.split(r#"class="excerpt""#).nth(1).unwrap();
    for part in ["it exited with 1", "nothing matches `ping-99`", "lines 51 to 90", "ping-88:"] {
        assert!(excerpt.contains(part), "{part}\n{excerpt}");
    }
}

#[test]
fn driver_commands_can_be_hidden_and_a_long_label_gets_more_lines() {
    let run = Run::of_text(&two_peers("", "")).passed();
    let lines = [
        json!({ "kind": "message", "node": "client", "point": "command.qp-connect" }),
        json!({ "kind": "message", "node": "client", "point": "tx.syn" }),
        json!({ "kind": "fault", "node": "client", "do": "rst" }),
        json!({ "kind": "script", "node": "client", "text": "x".repeat(400) }),
    ];
    let trace = run.file("trace.jsonl") + &lines.map(|line| format!("{line}\n")).concat();
    std::fs::write(run.folder.join("trace.jsonl"), trace).unwrap();
    assert_eq!(said(rnicsim().arg("replay").arg(&run.folder)).status, 0);
    assert!(rendered(&run).contains(">qp-connect<"));
    let page = rendered_at(&run, "#no-commands");
    assert!(!page.contains(">qp-connect<") && page.contains(">syn<"), "{page}");
    let last_row = page.rsplit("<div").next().unwrap();
    assert!(last_row.contains("xxx") && !last_row.contains("height: 22px"), "{last_row}");
}
