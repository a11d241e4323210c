//! The cards, driven by our own drivers.

mod amso1100;
mod backlog;
mod contract;
mod e810;
mod intel;
mod limits;
mod one_connection;
mod ranges;
mod seeded;
mod shared;
mod socket;
mod strict;
mod t5;
mod time_outs;
mod windows;
mod x722;

use std::time::Duration;

/// Runs the tests of the limits again, in a process whose memory and time are capped.
#[test]
fn reaching_every_limit_takes_less_than_512_mib_and_a_minute() {
    let script =
        r#"ulimit -d 524288 && ulimit -t 60 && exec "$0" --test-threads 1 limits:: backlog::"#;
    let mut shell = std::process::Command::new("sh");
    let output = shell.args(["-c", script]).arg(std::env::current_exe().unwrap()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("limits::a_syn_flood"), "{output:?}");
}

const SECOND: Duration = Duration::from_secs(1);
