//! The gate as one node's firmware sees it.

use super::{Gates, Subject, Violation};
use crate::ids::NodeId;
use crate::trace::EventKind;
use firmware::ConnId;
use firmware::gate::{Decision, Gate, HoldId, Message, Note, ViolationKind};
use firmware::net::Flow;
use std::fmt;

/// Violations of one kind on one node that are kept and logged. The rest are only counted.
const MAX_VIOLATIONS: u64 = 10;

/// The gate of one node.
pub struct NodeGate<'a> {
    pub gates: &'a mut Gates,
    pub node: NodeId,
}

impl Gate for NodeGate<'_> {
    fn inspect(&mut self, message: &mut dyn Message) -> Decision {
        if !self.gates.concerns(self.node, message) {
            return Decision::Pass;
        }
        self.gates.inspect(self.node, message, |message| {
            message.conn().map_or(Subject::All, Subject::Conn)
        })
    }

    fn take_release(&mut self, hold: HoldId) -> bool {
        self.gates.released.remove(&hold)
    }

    fn is_shut(&self) -> bool {
        self.gates.watches[self.node].acting > 0
    }

    fn note(&mut self, note: Note, conn: Option<ConnId>, text: fmt::Arguments) {
        self.gates.trace.add(self.gates.now, Some(self.node), conn, || match note {
            Note::State => EventKind::State(text.to_string()),
            Note::Timer => EventKind::Timer(text.to_string()),
        });
    }

    fn connection_added(&mut self, conn: ConnId, flow: Flow) {
        self.gates.flows[self.node].add(conn, flow);
    }

    fn connection_removed(&mut self, conn: ConnId) {
        self.gates.flows[self.node].remove(conn);
    }

    fn driver_goes_on(&mut self) {
        self.gates.timed_out.remove(&self.node);
    }

    fn violation(&mut self, kind: ViolationKind, text: fmt::Arguments) {
        let (node, time) = (self.node, self.gates.now);
        if kind == ViolationKind::Leak
            && let Some(cause) = self.gates.timed_out.get(&node).cloned()
        {
            return self.note(Note::State, None, format_args!("{text}; {cause}"));
        }
        if let Some(excused) = self.gates.excused.get_mut(&node)
            && excused.excuse.covers(kind)
        {
            excused.count += 1;
            if excused.count <= MAX_VIOLATIONS {
                self.note(Note::State, None, text);
            }
            return;
        }
        let count = self.gates.violation_counts.entry((node, kind)).or_default();
        *count += 1;
        if *count <= MAX_VIOLATIONS {
            log::info!("{} at {time}: {text}", kind.name());
            self.gates.trace.add(time, Some(node), None, || EventKind::Violation {
                kind,
                text: text.to_string(),
            });
            self.gates.violations.push(Violation { node, kind, time, text: text.to_string() });
        }
    }
}
