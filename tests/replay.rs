//! Recordings. `tests/recordings/make` makes those of the real drivers afresh.

mod support;

use std::fs;
use support::*;
use tempfile::TempDir;

fn replay(recording: &[u8], arguments: &[&str]) -> (Said, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("recording.bin"), recording).unwrap();
    (said(rnicsim().arg("replay").arg(folder.path()).args(arguments)), folder)
}

fn stored(name: &str) -> Vec<u8> {
    fs::read(repo("tests/recordings").join(name)).unwrap()
}

fn of_peers(top: &str) -> Vec<u8> {
    let faults = fault("server", "rx.mpa-request", "hold", r#"for = "2s""#);
    fs::read(
        Run::of_text(&format!("{top}\n{}", two_peers("count = 200\nsize = 32768", &faults)))
            .passed()
            .folder
            .join("recording.bin"),
    )
    .unwrap()
}

#[test]
fn the_real_drivers_recordings_replay_exactly() {
    for (name, command) in
        [("iw_cxgb4.bin", "command.act-open-req"), ("iw_c2.bin", "command.qp-connect")]
    {
        let (said, folder) = replay(&stored(name), &[]);
        assert!(
            said.status == 0 && said.out.starts_with("The same as recorded"),
            "{said:?}\nIf the change is meant, run tests/recordings/make"
        );
        assert!(fs::read_to_string(folder.path().join("report.html")).unwrap().contains(command));
    }
}

/// This file is never made afresh: it stands for what users have stored.
#[test]
fn a_recording_of_format_1_opens_and_renders() {
    let (said, folder) = replay(&stored("format-1.bin"), &[]);
    assert!(said.out.starts_with("The same") || said.out.starts_with("Different"), "{said:?}");
    assert!(fs::read_to_string(folder.path().join("report.html")).unwrap().contains("tx.arp"));
}

#[test]
fn one_changed_byte_is_caught_wherever_it_is() {
    let whole = stored("iw_cxgb4.bin");
    for at in (0..40).chain((40..whole.len()).step_by(whole.len() / 12)).chain([whole.len() - 1]) {
        let mut changed = whole.clone();
        changed[at] ^= 0x10;
        assert_eq!(replay(&changed, &[]).0.status, 2, "byte {at}");
    }
}

#[test]
fn the_first_difference_is_named() {
    // The header of a world with another seed, in front of the same records.
    let (seven, eight) = (of_peers("seed = 7"), of_peers("seed = 8"));
    let header = 24 + u32::from_le_bytes(seven[12..16].try_into().unwrap()) as usize;
    let (said, _) = replay(&[&eight[..header], &seven[header..]].concat(), &[]);
    assert!(
        said.status == 1
            && said.out.starts_with("Different: input ")
            && said.out.contains("at 0.000000 s, now gives a frame of 42 bytes"),
        "{said:?}"
    );
}

#[test]
fn a_cut_recording_replays_up_to_the_cut_and_says_so() {
    let whole = of_peers("");
    for (recording, why) in [
        (&whole[..whole.len() - 9], "the file ends early"),
        (&of_peers("record-limit = \"300K\""), "it reached its size limit"),
    ] {
        let (said, _) = replay(recording, &[]);
        assert!(
            said.status == 0
                && said.out.starts_with(&format!("The recording is cut off: {why}"))
                && said.out.contains("up to 2."),
            "{said:?}"
        );
    }
}

#[test]
fn it_stops_at_a_time_or_an_event_and_shows_the_state() {
    let whole = of_peers("");
    let at_one_second = replay(&whole, &["--until", "1s"]).0.out;
    assert!(
        at_one_second.contains("connect on QP 1 unanswered")
            && at_one_second.contains("has held `rx.mpa-request`"),
        "{at_one_second}"
    );
    let state: serde_json::Value =
        serde_json::from_str(&replay(&whole, &["--event", "500", "--json"]).0.out).unwrap();
    assert_eq!(state["nodes"]["server"]["connections"][0]["state"], "rdma");
}

#[test]
fn a_newer_format_and_another_file_are_refused() {
    let mut newer = stored("format-1.bin");
    newer[8] = 2;
    assert!(replay(&newer, &[]).0.err.contains("it has format 2, and this release knows format 1"));
    assert!(replay(b"something else entirely", &[]).0.err.contains("it is not a recording"));
}
