//! Names the races in a guest's own software that fail a run now and then, with no fault and a sound card.

use crate::outcome::Outcome;
use sim::NodeSpec;

/// What perftest's client prints when its server was quicker to end.
const OF_PERFTEST: [&str; 2] = [
    "Function ibv_post_recv failed for RDMA_CM QP",
    "Failed to close connection between server and client",
];

/// A note for each that a failed run has the signs of.
pub fn notes(outcome: &Outcome, nodes: &[NodeSpec]) -> Vec<String> {
    let mut notes = Vec::new();
    for (node, spec) in outcome.nodes.iter().zip(nodes) {
        let name = &spec.name;
        for (port, bytes) in &node.unread_by_siw {
            notes.push(format!(
                "{name}: siw has not read {bytes} bytes that have come to port {port}. This looks like its defect `defect-siw-unread-fpdu`"
            ));
        }
        let output = String::from_utf8_lossy(&node.output);
        if OF_PERFTEST.iter().all(|line| output.contains(line)) {
            notes.push(format!(
                "{name}: perftest has posted a receive after its server had gone. This looks like its defect `defect-perftest-last-receive`"
            ));
        }
    }
    notes
}
