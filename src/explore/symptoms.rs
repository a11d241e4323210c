//! What counts as a finding, and the signature by which findings are the same.

use qemu::session::{Ending, Session};
use regex::Regex;
use std::sync::LazyLock;

/// Frames at the top of every sleeping task's stack.
const SLEEPING: [&str; 6] =
    ["schedule", "wait_for_co", "msleep", "mutex_lock", "__flush_work", "down"];

pub struct Symptom {
    pub signature: String,
    pub evidence: String,
}

/// Without what differs from run to run: numbers, addresses, offsets and the name of the task.
fn general(text: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"CPU: \d+ |CPU#\d+: |PID: \d+ |\S+/\d+$|\+0x[0-9a-f]+/0x[0-9a-f]+| ?\b(0x)?[0-9a-f]*[0-9][0-9a-f]*\b").expect("it is well formed")
    });
    VARYING.replace_all(text, "").trim().to_owned()
}

/// A clean error or a time-out is none.
pub fn find(session: &Session, ending: &Ending) -> Vec<Symptom> {
    let mut found = Vec::new();
    for (node, spec) in session.nodes.iter().zip(&session.live.world.spec().nodes) {
        let mut add = |what: String, evidence: String| {
            found.push(Symptom { signature: format!("{}: {what}", spec.name), evidence })
        };
        if let Some(report) = node.kernel_log.reports.first() {
            let (heading, text) = (report.heading(), report.text());
            let mut place = "";
            if !heading.starts_with("WARNING") {
                place = text.lines().find(|line| line.starts_with("RIP:")).unwrap_or_default();
            }
            add(general(&format!("{heading} {place}")), node.kernel_log.text.clone());
            // What follows an oops is its consequence.
            continue;
        }
        let culprit = |stack: &[String]| {
            stack
                .iter()
                .find(|frame| !SLEEPING.iter().any(|name| frame.contains(name)))
                .map(|frame| general(frame))
        };
        let mut places: Vec<_> = node
            .stuck
            .iter()
            .map(|task| culprit(&task.stack).unwrap_or_else(|| "the kernel".into()))
            .collect();
        places.sort();
        places.dedup();
        if !places.is_empty() {
            let stacks: String = node
                .stuck
                .iter()
                .map(|task| {
                    format!(
                        "task {} ({}):\n  {}\n",
                        task.name,
                        task.thread,
                        task.stack.join("\n  ")
                    )
                })
                .collect();
            add(format!("stuck in {}", places.join(" and ")), stacks + &node.kernel_log.text);
        }
    }
    for violation in session.live.world.violations().iter().take(1) {
        let name = &session.live.world.spec().nodes[violation.node].name;
        found.push(Symptom {
            signature: format!("{name}: {}: {}", violation.kind.name(), general(&violation.text)),
            evidence: violation.text.clone(),
        });
    }
    if let (Ending::Broken(why), true) = (ending, found.is_empty()) {
        found.push(Symptom {
            signature: general(why),
            evidence: session.nodes.iter().map(|node| &node.kernel_log.text[..]).collect(),
        });
    }
    found
}
