//! What is measured in a process of its own: like a real run, it has no freed memory to use again.

use crate::work;
use rnicsim_testkit::host::Card;
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, Rig};
use sim::NodeId;
use std::process::Command;

/// Names what the new process is to measure.
pub const VARIABLE: &str = "RNICSIM_BENCH_PART";
const CONNECTIONS: usize = 4000;

pub fn in_new_process(what: &str) -> f64 {
    let output =
        Command::new(std::env::current_exe().unwrap()).env(VARIABLE, what).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    text.trim().parse().unwrap_or_else(|_| panic!("{output:?}"))
}

/// The resident memory that is no file's, in KiB.
fn resident() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// Gives seconds or KiB.
pub fn measure(what: &str) -> f64 {
    match what.split_once(' ').unwrap() {
        ("time", count) => crate::cpu(|| work::clients(count.parse().unwrap())),
        ("memory", count) => {
            let (before, mut peak) = (resident(), 0f64);
            work::clients_watched(count.parse().unwrap(), || peak = peak.max(resident()));
            peak - before
        }
        (_, name) => {
            idle_connection(Card::ALL.into_iter().find(|card| card.name() == name).unwrap())
        }
    }
}

fn idle_connection(card: Card) -> f64 {
    let mut rig = Rig::on(Lab::new(rig::roomy_spec(&[card; 2])), 255);
    let beside_guests = |rig: &Rig| {
        resident()
            - (0..2).map(|node| rig.lab.machine(NodeId(node)).ram.len()).sum::<usize>() as f64
                / 1024.0
    };
    let before = beside_guests(&rig);
    work::open_idle(&mut rig, CONNECTIONS);
    (beside_guests(&rig) - before) / (2 * CONNECTIONS) as f64
}
