//! What has brought a finding about, in the words of a driver's maintainer.

use firmware::gate::Value;
use firmware::intervention::Intervention;
use humantime::format_duration;
use sim::faults::{Action, Assignments, FaultSpec, Order, Rule};
use sim::{NodeKind, NodeSpec};

/// Who has to do something wrong, or unusual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Peer,
    Calls,
    Program,
    Administrator,
    Memory,
    FailingCard,
    BrokenCard,
}

impl Need {
    pub fn of(fault: &FaultSpec, nodes: &[NodeSpec]) -> Need {
        let points = sim::faults::points(&nodes[fault.node]);
        let is_in_the_host = points
            .iter()
            .any(|point| point.to_string() == fault.on && point.boundary.is_inside_host());
        match fault.action {
            _ if Rule::compile(fault, nodes).is_ok_and(|rule| rule.breaks_contract) => {
                Need::BrokenCard
            }
            Action::Unplug | Action::Guest(Order::Reset) => Need::Administrator,
            Action::Guest(Order::FailAllocation(_)) => Need::Memory,
            Action::Guest(_) => Need::Program,
            Action::Fatal
            | Action::Vanish
            | Action::Stall
            | Action::Resume
            | Action::Refuse { .. }
            | Action::Raise { .. } => Need::FailingCard,
            Action::Connection(_) | Action::Die | Action::LinkDown | Action::LinkUp => Need::Peer,
            _ if is_in_the_host => Need::FailingCard,
            _ => Need::Peer,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Need::Peer => "a peer on the network",
            Need::Calls => "a local program that makes the calls of the test below",
            Need::Program => "a local program that is killed or stopped",
            Need::Administrator => "an administrator who removes or resets the card",
            Need::Memory => "an allocation that fails",
            Need::FailingCard => "a card that fails or is slow, as a real one may be",
            Need::BrokenCard => "a broken card, which does what no real one should",
        }
    }
}

fn fields(assignments: &Assignments) -> String {
    let one = |(field, value): &(String, Value)| match value {
        Value::Number(number) => format!("{field} = {number}"),
        Value::Text(text) => format!("{field} = {text}"),
    };
    assignments.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn with(assignments: &Assignments) -> String {
    if assignments.is_empty() { String::new() } else { format!(" with {}", fields(assignments)) }
}

/// A message's name as a driver's source spells it, but for its prefix.
fn constant(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}

fn ordinal(number: u64) -> String {
    let ending = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}

fn moment(fault: &FaultSpec, nodes: &[NodeSpec]) -> String {
    let node = &nodes[fault.node];
    let who = match &node.kind {
        NodeKind::Peer(peer) => format!("the peer at {}", peer.address.ip),
        _ => format!("the machine \"{}\"", node.name),
    };
    let (place, name) = fault.on.split_once('.').unwrap_or((&fault.on, ""));
    let (nth, message, which) = (ordinal(fault.nth), constant(name), with(&fault.matches));
    let packet = message.replace('_', " ");
    match place {
        "command" => format!("the driver of {who} sends its {nth} {message} command{which}"),
        "reply" => format!("the card of {who} answers its {nth} {message} command{which}"),
        "event" => format!("the card of {who} sends its driver the {nth} {message}{which}"),
        "cqe" => format!("the card of {who} writes its {nth} completion{which}"),
        "irq" => format!("the card of {who} raises its {nth} interrupt{which}"),
        "doorbell" => format!("the driver of {who} rings its {nth} doorbell{which}"),
        "tx" => format!("{who} sends its {nth} {packet}{which}"),
        "rx" => format!("{who} receives its {nth} {packet}{which}"),
        "mark" => format!("the test gets to its step \"{name}\" for {who}"),
        _ => format!("{who} starts"),
    }
}

fn deed(fault: &FaultSpec) -> String {
    let words = match &fault.action {
        Action::HoldFor(span) => return format!("the message is {} late", format_duration(*span)),
        Action::Edit(set) => return format!("the message has {}", fields(set)),
        Action::Truncate(bytes) => {
            return format!("only {bytes} bytes of it are sent, and nothing more");
        }
        Action::Raise { event, set } => {
            return format!("the card sends {}{}", constant(event), with(set));
        }
        Action::Refuse { error: Some(error) } => {
            return format!("the card refuses it with `{error}`");
        }
        Action::Guest(Order::FailAllocation(nth)) => {
            return format!("the driver's allocation number {nth} from there fails");
        }
        Action::Drop if fault.times.is_none() => "it is lost, as is each later one",
        Action::Drop => "it is lost",
        Action::Duplicate => "it comes twice",
        Action::Connection(Intervention::Mute) => {
            "the connection falls silent, though TCP still acknowledges"
        }
        Action::Connection(Intervention::Fin) => "the peer closes the connection",
        Action::Connection(Intervention::Rst) => "the peer resets the connection",
        Action::Connection(Intervention::Terminate(_)) => "the peer sends a Terminate",
        Action::Die => "that machine dies",
        Action::LinkDown => "the cable is pulled",
        Action::LinkUp => "the cable is put back",
        Action::Stall => "the firmware pauses",
        Action::Resume => "the firmware goes on",
        Action::Fatal => "the firmware reports its death",
        Action::Vanish => "the card drops off the bus",
        Action::Unplug => "the card is removed through sysfs",
        Action::Guest(Order::Reset) => "the card is reset through sysfs",
        Action::Guest(Order::Kill) => "the programs that use the card get SIGKILL",
        Action::Guest(Order::Stop) => "the programs that use the card get SIGSTOP",
        Action::Guest(Order::Continue) => "the stopped programs get SIGCONT",
        other => return format!("the scenario's `{}` happens", other.name()),
    };
    words.into()
}

/// A sentence for each moment at which some of `faults` act.
pub fn sentences(faults: &[&FaultSpec], nodes: &[NodeSpec]) -> Vec<String> {
    let timed = |fault: &FaultSpec| match fault.delay {
        None => deed(fault),
        Some(delay) if delay.is_zero() => format!("right behind it {}", deed(fault)),
        Some(delay) => format!("{} later {}", format_duration(delay), deed(fault)),
    };
    let sentence = |together: &[&FaultSpec]| {
        let mut together = together.to_vec();
        together.sort_by_key(|fault| fault.delay);
        let deeds = Vec::from_iter(together.iter().map(|fault| timed(fault)));
        format!("When {}, {}.", moment(together[0], nodes), deeds.join(", and "))
    };
    faults.chunk_by(|one, next| moment(one, nodes) == moment(next, nodes)).map(sentence).collect()
}
