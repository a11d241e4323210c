//! Actions on a node's connections.

use super::World;
use crate::faults::{NoEffect, numbers};
use crate::gate::Subject;
use crate::io::Outside;
use firmware::ConnId;
use firmware::intervention::{Intervention, Unaffected};
use firmware::net::{Frame, Packet};

impl World {
    /// The connections in the node's transport that a rule's action is for.
    fn connections(&mut self, index: usize, subject: &Subject) -> Vec<ConnId> {
        let rule = &self.gates.rules[index];
        let Some(node) = self.stations[rule.spec.node].node() else { return Vec::new() };
        let (transport, flows) = (node.transport(), &self.gates.flows[rule.spec.node]);
        match subject {
            Subject::All => {
                let mut all = transport.connections();
                if !rule.pick.is_any() {
                    all.retain(|conn| flows.get(*conn).is_some_and(|flow| rule.pick.takes(flow)));
                }
                all
            }
            Subject::Conn(conn) => vec![*conn],
            Subject::Flow(flow, _) => transport.conn_of(*flow).into_iter().collect(),
        }
    }

    /// It has an effect if it has one on any connection.
    pub(super) fn act_on_connections(
        &mut self,
        index: usize,
        subject: &Subject,
        what: &Intervention,
        outside: &mut dyn Outside,
    ) -> Result<(), NoEffect> {
        let node = self.gates.rules[index].spec.node;
        let conns = self.connections(index, subject);
        let mut effect = Err(NoEffect::NoConnection);
        if *what == Intervention::Rst
            && conns.is_empty()
            && self.reset_on_wire(index, subject, outside)
        {
            effect = Ok(());
        }
        let mut affected = Vec::new();
        let outcomes = self.step(node, outside, |station, env| {
            let Some(node) = station.node() else { return Vec::new() };
            conns.iter().map(|conn| node.transport().intervene(*conn, what, env)).collect()
        });
        for (conn, outcome) in conns.into_iter().zip(outcomes) {
            affected.extend(outcome.is_ok().then_some(conn));
            effect = effect.or(outcome.map_err(|why| match why {
                Unaffected::Gone | Unaffected::NotOpen => NoEffect::NoConnection,
                Unaffected::Already => NoEffect::ConnectionIsSilent,
            }));
        }
        self.gates.begin(index, affected);
        match what {
            Intervention::Inject(bytes) if bytes.is_empty() => Err(NoEffect::Empty("hex")),
            _ => effect,
        }
    }

    /// Resets what no transport has: connections that a sniffer watches, or else that of a received frame.
    /// Returns whether there was any.
    fn reset_on_wire(
        &mut self,
        index: usize,
        subject: &Subject,
        outside: &mut dyn Outside,
    ) -> bool {
        let rule = &self.gates.rules[index];
        let (node, pick) = (rule.spec.node, rule.pick.clone());
        let picks = |flow| match subject {
            Subject::All => pick.takes(flow),
            Subject::Conn(_) => false,
            Subject::Flow(own, _) => flow == *own,
        };
        if self.sniff(node, outside, |sniffer, _| sniffer.reset(picks)) == Some(true) {
            return true;
        }
        let Subject::Flow(_, Some(frame)) = subject else { return false };
        let Some(refusal) = refusal(frame) else { return false };
        self.leave(node, refusal, outside);
        true
    }

    /// Raises a rule's event for each connection of `subject`, or for none if it has none.
    pub(super) fn raise(&mut self, index: usize, subject: &Subject) -> Result<(), NoEffect> {
        let conns = self.connections(index, subject);
        let rule = &self.gates.rules[index];
        if conns.is_empty() && !rule.pick.is_any() {
            return Err(NoEffect::NoConnection);
        }
        let station = &mut self.stations[rule.spec.node];
        if let Some((slot, event)) = station.slot().zip(rule.event) {
            let fields = numbers(event, &rule.set);
            if conns.is_empty() {
                slot.card.raise(event, &fields, None);
            }
            for conn in conns {
                slot.card.raise(event, &fields, Some(conn));
            }
        }
        station.can_tell_driver()
    }
}

/// The answer of a closed port to `frame`.
fn refusal(frame: &Frame) -> Option<Frame> {
    let packet = Packet::parse(frame.headers())?;
    let (flow, segment) = packet.segment(frame)?;
    Some(Frame::tcp(packet.dst, packet.from, flow, segment.refusal()?))
}
