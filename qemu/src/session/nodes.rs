//! What has been seen of each node so far, and the files in which that is kept.

use super::outcome::{Exit, NodeOutcome, file_name};
use crate::kernel_log::MAX_TEXT;
use crate::machine::Plan;
use error::Result;
use live::files::{CutFile, Log};
use sim::{NodeId, NodeKind, PeerKind, Spec};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

/// The files of a guest's output and kernel log.
struct Logs {
    output: Log,
    console: Log,
}

/// An outcome for each node.
pub struct Nodes {
    outcomes: Vec<NodeOutcome>,
    /// Whether each has a script or is a client, and so ends by itself.
    ends: Vec<bool>,
    /// How many of those have not ended.
    running: usize,
    /// The run's, if it has one. Then each guest has its logs.
    pub folder: Option<PathBuf>,
    logs: Vec<Option<Logs>>,
}

impl Deref for Nodes {
    type Target = Vec<NodeOutcome>;
    fn deref(&self) -> &Vec<NodeOutcome> {
        &self.outcomes
    }
}

impl DerefMut for Nodes {
    fn deref_mut(&mut self) -> &mut Vec<NodeOutcome> {
        &mut self.outcomes
    }
}

impl Nodes {
    pub fn new(spec: &Spec, plans: &[Plan], folder: Option<&Path>) -> Result<Nodes> {
        let is_client = |kind: &NodeKind| matches!(kind, NodeKind::Peer(peer) if peer.kind == PeerKind::RpingClient);
        let mut nodes = Nodes {
            outcomes: vec![NodeOutcome::default(); spec.nodes.len()],
            ends: spec.nodes.iter().map(|node| is_client(&node.kind)).collect(),
            running: 0,
            folder: folder.map(PathBuf::from),
            logs: spec.ids().map(|_| None).collect(),
        };
        for Plan { guest, kernel, accelerator, .. } in plans {
            let node = guest.node();
            nodes[node].kernel = Some(kernel.release.clone());
            nodes[node].accelerator = Some(accelerator);
            nodes.ends[node] = true;
            if let Some(folder) = folder {
                let create =
                    |ending| Log::create(folder, &file_name(&guest.name, ending), MAX_TEXT);
                nodes.logs[node] =
                    Some(Logs { output: create("out")?, console: create("console")? });
            }
        }
        Ok(nodes)
    }

    /// Whether the node has a script or is a client, and has not ended.
    pub fn is_running(&self, node: NodeId) -> bool {
        self.ends[node] && self[node].exit.is_none()
    }

    /// The nodes whose script or client has not ended.
    pub fn running(&self) -> Vec<NodeId> {
        (0..self.len()).map(NodeId).filter(|&node| self.is_running(node)).collect()
    }

    /// The scripts and clients start.
    pub fn start(&mut self) {
        self.running = self.running().len();
    }

    /// They are to run once more.
    pub fn begin_round(&mut self) {
        for node in &mut self.outcomes {
            node.earlier_exits.extend(node.exit.take());
        }
    }

    /// Whether they have started, and some have not ended.
    pub fn any_runs(&self) -> bool {
        self.running > 0
    }

    pub fn ended(&mut self, node: NodeId, exit: Exit) {
        if self[node].exit.is_none() {
            self[node].exit = Some(exit);
            self.running = self.running.saturating_sub(1);
        }
    }

    /// A guest starts again, and so will its script.
    pub fn rebooted(&mut self, node: NodeId) {
        self[node].reboots += 1;
        self[node].kernel_log.note_reboot();
        self.running += usize::from(self[node].exit.take().is_some());
    }

    pub fn keep_output(&mut self, node: NodeId, bytes: &[u8]) {
        if let Some(logs) = &mut self.logs[node] {
            logs.output.write_now(&[bytes]);
        }
        self[node].keep_output(bytes);
    }

    /// Puts a line into the file of a kernel's log, and nowhere else.
    pub fn write_kernel_line(&mut self, node: NodeId, line: &str) {
        if let Some(logs) = &mut self.logs[node] {
            logs.console.write_now(&[line.as_bytes(), b"\n"]);
        }
    }

    /// Finishes the files, and returns those that are cut short.
    pub fn flush(&mut self) -> impl Iterator<Item = CutFile> {
        self.logs
            .iter_mut()
            .flatten()
            .flat_map(|logs| [logs.output.flush(), logs.console.flush()])
            .flatten()
    }
}
