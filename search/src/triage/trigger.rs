//! What has brought a symptom about: the kinds of mutation, and how far each connection had got.
//!
//! A leak, a stray timer or a wait for references has the same frames whichever path has caused it. Only this tells
//! two such defects apart.

use firmware::ConnId;
use firmware::gate::Value;
use firmware::intervention::Intervention;
use firmware::point::Boundary;
use scenario::defect::{Family, Role, Step};
use serde::{Deserialize, Serialize};
use sim::NodeId;
use sim::faults::{Action, FaultSpec};
use sim::trace::{Crossing, Event, EventKind, Observer};
use std::collections::BTreeSet;

/// How the end of a connection began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Close {
    Open,
    Fin,
    Reset,
}

/// What became of a connection of a guest's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConnectionEnd {
    pub node: NodeId,
    pub role: Role,
    pub step: Step,
    pub end: Close,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// The families of its mutations that a driver has code of its own for.
    pub causes: BTreeSet<Family>,
    /// Whether it has any other: what a peer, the network or a program does.
    pub is_ordinary: bool,
    /// Those that the scenario does not have by itself.
    pub ends: BTreeSet<ConnectionEnd>,
}

impl Trigger {
    pub fn new(families: impl Iterator<Item = Family>, ends: BTreeSet<ConnectionEnd>) -> Trigger {
        let (causes, others): (BTreeSet<_>, _) =
            families.partition(|family| family.is_a_cause_apart());
        Trigger { causes, is_ordinary: !others.is_empty(), ends }
    }

    /// Whether `other` has all that this has, and so would bring the same about.
    pub fn is_part_of(&self, other: &Trigger) -> bool {
        self.causes.is_subset(&other.causes)
            && (other.is_ordinary || !self.is_ordinary)
            && self.ends.is_subset(&other.ends)
    }
}

#[derive(Clone)]
struct Connection {
    state: ConnectionEnd,
    /// Its local and its remote port. On RoCEv2 the first is the client's name for the connection.
    ports: (u64, u64),
    id: Option<ConnId>,
}

/// Follows the guests' connections through a run.
#[derive(Clone, Default)]
pub struct Connections {
    guests: Vec<NodeId>,
    /// For each fault, whether it comes in place of its message.
    takes_message: Vec<bool>,
    all: Vec<Connection>,
    /// The connection of the last message, if that was received, and its state before it.
    last: Option<(usize, ConnectionEnd)>,
}

fn number(crossing: &Crossing, name: &str) -> Option<u64> {
    let index = crossing.point.fields.iter().position(|field| field.name() == name)?;
    if let Some(Value::Number(number)) = crossing.values[index] { Some(number) } else { None }
}

impl Connections {
    pub fn new(guests: Vec<NodeId>, faults: &[FaultSpec]) -> Connections {
        let takes_message = |fault: &FaultSpec| {
            let ends = matches!(
                fault.action,
                Action::Connection(Intervention::Mute | Intervention::Fin | Intervention::Rst)
            );
            fault.delay.is_none()
                && (ends || matches!(fault.action, Action::Drop | Action::LinkDown))
        };
        let takes_message = faults.iter().map(takes_message).collect();
        Connections { guests, takes_message, ..Connections::default() }
    }

    pub fn ends(&self) -> BTreeSet<ConnectionEnd> {
        self.all.iter().map(|connection| connection.state).collect()
    }

    /// The connection that a message is of. Frames have its ports, and the messages of its stream its id.
    fn find(&mut self, node: NodeId, id: Option<ConnId>, crossing: &Crossing) -> Option<usize> {
        let is_sent = crossing.point.boundary == Boundary::WireTx;
        let Some((from, to)) = number(crossing, "src_port").zip(number(crossing, "dst_port"))
        else {
            return self.find_by_id(node, id?, crossing);
        };
        let ports = if is_sent { (from, to) } else { (to, from) };
        let is_syn = crossing.point.name == "syn";
        let found = self
            .all
            .iter()
            .enumerate()
            .rfind(|(_, one)| (one.state.node, one.ports) == (node, ports));
        // A driver that tries again may use the same ports.
        let index = match found.filter(|(_, one)| !is_syn || one.state.end == Close::Open) {
            Some((index, _)) => index,
            None if is_syn => {
                let role = if is_sent { Role::Active } else { Role::Passive };
                let state = ConnectionEnd { node, role, step: Step::Syn, end: Close::Open };
                self.all.push(Connection { state, ports, id });
                self.all.len() - 1
            }
            None => return None,
        };
        self.all[index].id = id.or(self.all[index].id);
        Some(index)
    }

    /// Where TCP is the guest's own, no frame has the id. It comes with the MPA request.
    fn find_by_id(&mut self, node: NodeId, id: ConnId, crossing: &Crossing) -> Option<usize> {
        if let Some(index) =
            self.all.iter().rposition(|one| (one.state.node, one.id) == (node, Some(id)))
        {
            return Some(index);
        }
        let is_sent = crossing.point.boundary == Boundary::StreamTx;
        let role = if is_sent { Role::Active } else { Role::Passive };
        let waiting = ConnectionEnd { node, role, step: Step::Established, end: Close::Open };
        let index = self.all.iter().rposition(|one| one.id.is_none() && one.state == waiting)?;
        if crossing.point.name != "mpa-request" {
            return None;
        }
        self.all[index].id = Some(id);
        Some(index)
    }

    /// The same on RoCEv2. A packet of data counts for the node's newest connection.
    fn find_packets(&mut self, node: NodeId, crossing: &Crossing) -> Option<usize> {
        let names = ["local_id", "remote_id"].map(|name| number(crossing, name));
        let is_its = |one: &Connection| names[0].is_none() || names.contains(&Some(one.ports.0));
        let found = self.all.iter().rposition(|one| one.state.node == node && is_its(one));
        if found.is_some() || crossing.point.name != "cm-req" {
            return found;
        }
        let is_sent = crossing.point.boundary == Boundary::PacketTx;
        let role = if is_sent { Role::Active } else { Role::Passive };
        let state = ConnectionEnd { node, role, step: Step::Syn, end: Close::Open };
        self.all.push(Connection { state, ports: (names[0]?, 0), id: None });
        Some(self.all.len() - 1)
    }

    fn follow(&mut self, node: NodeId, id: Option<ConnId>, crossing: &Crossing) {
        let is_received = match crossing.point.boundary {
            Boundary::WireRx | Boundary::StreamRx | Boundary::PacketRx => true,
            Boundary::WireTx | Boundary::StreamTx | Boundary::PacketTx => false,
            _ => return,
        };
        let found = match crossing.point.boundary {
            Boundary::PacketRx | Boundary::PacketTx => self.find_packets(node, crossing),
            _ => self.find(node, id, crossing),
        };
        let Some(index) = found else { return };
        let state = &mut self.all[index].state;
        self.last = is_received.then_some((index, *state));
        if state.end != Close::Open {
            return;
        }
        let step = match crossing.point.name {
            "syn-ack" | "frame" | "fin" if is_received => Step::Established,
            "mpa-request" | "cm-req" => Step::Request,
            "mpa-reply" | "cm-rep" => Step::Reply,
            "fpdu" | "send" | "write" | "read-request" => Step::Transfer,
            _ => Step::Syn,
        };
        state.step = state.step.max(step);
        state.end = match crossing.point.name {
            "fin" | "cm-dreq" => Close::Fin,
            "rst" | "cm-rej" => Close::Reset,
            _ => Close::Open,
        };
    }
}

impl Observer for Connections {
    fn observe(&mut self, event: &Event) {
        let last = self.last.take();
        match (&event.kind, &event.node) {
            (EventKind::Message(crossing), Some(node)) if self.guests.contains(&node.id) => {
                self.follow(node.id, event.conn, crossing)
            }
            // The guest has never seen that message.
            (EventKind::Fault { fault, .. }, _)
                if self.takes_message.get(fault - 1) == Some(&true) =>
            {
                if let Some((index, before)) = last {
                    self.all[index].state = before;
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use qemu::session::Prepared;
    use runner::run::{RunOptions, run};
    use std::cell::RefCell;
    use std::rc::Rc;

    /// At a built-in server that stands for the guest.
    fn ends(fault: &str) -> Vec<(Role, Step, Close)> {
        let transport = if fault.contains(".cm-") { "roce" } else { "iwarp" };
        let text = format!(
            "node.server = {{ peer = 'rping-server', transport = '{transport}', address = '192.0.2.2/24' }}\n\
             node.client = {{ peer = 'rping-client', transport = '{transport}', address = '192.0.2.1/24', server = '192.0.2.2' }}\n\
             fault = [{{ {fault} }}]"
        );
        let source = scenario::Source::new(
            &scenario::Language::new(cards::ALL),
            "",
            "",
            "".as_ref(),
            text.as_bytes(),
        );
        let scenario = source.unwrap().parse().unwrap();
        let spec = &scenario.topology.spec;
        let server = spec.nodes.iter().position(|node| node.name == "server").map(NodeId).unwrap();
        let connections = Rc::new(RefCell::new(Connections::new(vec![server], &spec.faults)));
        let setup = setup::Setup::new(cards::ALL, Default::default()).unwrap();
        let settings = RunOptions { observers: vec![connections.clone()], ..RunOptions::default() };
        run(&scenario, Prepared::of(&scenario, &setup).unwrap(), settings).unwrap();
        connections.take().ends().iter().map(|one| (one.role, one.step, one.end)).collect()
    }

    #[test]
    fn on_roce_the_connection_managers_messages_are_the_steps() {
        let whole = ends("node = 'client', on = 'rx.cm-rep', do = 'pass'");
        assert_eq!(whole, [(Role::Passive, Step::Transfer, Close::Fin)]);
        let cut = ends("node = 'client', on = 'rx.cm-rep', do = 'die'");
        assert_eq!(cut, [(Role::Passive, Step::Reply, Close::Open)]);
    }

    #[test]
    fn a_reset_is_told_by_what_the_connection_had_seen_before_it() {
        for (fault, step) in [
            ("node = 'client', on = 'tx.mpa-request', do = 'rst'", Step::Established),
            ("node = 'server', on = 'rx.mpa-request', do = 'rst'", Step::Established),
            ("node = 'client', on = 'rx.mpa-reply', do = 'rst'", Step::Reply),
            ("node = 'client', on = 'rx.fpdu', do = 'rst'", Step::Transfer),
        ] {
            assert_eq!(ends(fault), [(Role::Passive, step, Close::Reset)], "{fault}");
        }
        let half_open = ends("node = 'client', on = 'rx.syn-ack', do = 'die'");
        assert!(matches!(half_open[..], [(Role::Passive, Step::Syn, _)]), "{half_open:?}");
    }
}
