//! The addresses of a node's connections, by the numbers that its messages have.

use firmware::net::Flow;
use firmware::{ConnId, Map};
use std::collections::VecDeque;

/// A driver hears of a connection's end after the engine has forgotten it. So many stay known.
const MAX_FORGOTTEN: usize = 1024;

#[derive(Default)]
pub struct Flows {
    known: Map<ConnId, Flow>,
    forgotten: VecDeque<(ConnId, Flow)>,
}

impl Flows {
    pub fn add(&mut self, conn: ConnId, flow: Flow) {
        self.known.insert(conn, flow);
    }

    pub fn remove(&mut self, conn: ConnId) {
        self.forgotten.truncate(MAX_FORGOTTEN - 1);
        if let Some(flow) = self.known.swap_remove(&conn) {
            self.forgotten.push_front((conn, flow));
        }
    }

    pub fn get(&self, conn: ConnId) -> Option<Flow> {
        let forgotten = || self.forgotten.iter().find(|entry| entry.0 == conn).map(|entry| entry.1);
        self.known.get(&conn).copied().or_else(forgotten)
    }
}
