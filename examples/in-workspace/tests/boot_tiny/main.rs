//! The example card under its own Linux driver.

mod mistakes;
mod rules;
mod tutorial;

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The status of the example's program in `folder`, and all that it has printed.
fn tiny_card(folder: &TempDir, arguments: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tiny-card"));
    let output = command.args(arguments).current_dir(folder).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.code().unwrap(), text)
}

#[track_caller]
fn succeeds(folder: &TempDir, arguments: &[&str]) -> String {
    let (status, text) = tiny_card(folder, arguments);
    assert_eq!(status, 0, "{text}");
    text
}

#[test]
fn it_conforms() {
    let text = succeeds(&TempDir::new().unwrap(), &["run", "conformance", "--card", "tiny"]);
    assert!(text.contains("30 passed, 0 failed, 0 skipped") && text.contains("VERDICT"), "{text}");
}

#[test]
fn it_talks_to_a_t5_and_that_repeats_and_replays() {
    let folder = TempDir::new().unwrap();
    let node = |name, card, own, peer| {
        format!(
            "[node.{name}]\ncard = '{card}'\naddress = '192.0.2.{own}/24'\nexpect.output = 'rdma-ping-2:'\n\
             run = 'rping -s -a 192.0.2.{own} -C 3 -V & wait-listen 7174; mark {own}; wait-mark {peer}; \
             rping -c -a 192.0.2.{peer} -C 3 -S 5000 -V -v | cut -c 1-30; wait $!'\n"
        )
    };
    let nodes = node("own", "tiny", 1, 2) + &node("other", "chelsio-t5", 2, 1);
    let text = format!(
        "clock = 'lockstep'\naudit = true\n{}",
        nodes.replace("-C 3 -V &", "-C 3 -S 5000 -V &")
    );
    std::fs::write(folder.path().join("pair.toml"), text).unwrap();
    let digests = ["a", "b"].map(|out| {
        succeeds(&folder, &["run", "pair.toml", "--out", out]);
        let result = std::fs::read(folder.path().join(out).join("result.json")).unwrap();
        serde_json::from_slice::<Value>(&result).unwrap()["digest"].as_str().unwrap().to_owned()
    });
    assert_eq!(digests[0], digests[1]);
    succeeds(&folder, &["replay", "a"]);
}

#[test]
#[ignore = "it builds the driver for three more kernels, one of which set-up builds too"]
fn its_driver_builds_and_works_on_the_other_kernels() {
    let folder = TempDir::new().unwrap();
    for kernel in ["6.1", "backports", "debug"] {
        let text = succeeds(
            &folder,
            &["run", "rping", "--card", "tiny", "--kernel", kernel, "--coverage"],
        );
        assert!(text.contains("functions of tiny"), "{text}");
    }
}
