//! What crossed in a run: the sites at which something could go wrong, and the order of the messages.

use firmware::ConnId;
use firmware::gate::Value;
use firmware::point::{Boundary, Point};
use firmware::transport::Phase;
use serde::{Deserialize, Serialize};
use sim::faults::{Action, FaultSpec};
use sim::trace::{Crossing, Event, EventKind, Observer};
use sim::{NodeId, NodeSpec};
use std::collections::{BTreeMap, BTreeSet};

/// Of one kind of message, beside the last.
const MOST_SITES: usize = 6;
/// The point that counts every frame on its side of the wire.
const EVERY_FRAME: &str = "frame";

/// One message of a run, at which a fault can be injected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InjectionSite {
    /// A fault that triggers at it, and does nothing.
    pub at: FaultSpec,
    pub phase: Phase,
    /// How often the connect phase has begun: where connections follow each other, the number of its own.
    pub connects: usize,
    /// How many sites of its kind come before it.
    pub rank: usize,
    /// How many messages of its kind the run had.
    pub count: u64,
    pub has_connection: bool,
    /// Its fields that are numbers, in the order of its point's.
    pub numbers: Vec<Option<u64>>,
    /// Whether it came after a fault had triggered.
    pub is_aftermath: bool,
    /// How many messages of any kind came before it.
    pub turn: u64,
}

/// The fields of a message whose values have names. They tell messages at one point apart.
type Variant = Vec<(&'static str, &'static str)>;

/// The messages of one kind at one node.
#[derive(Clone)]
struct MessageKind {
    node: NodeId,
    point: &'static Point,
    variant: Variant,
    count: u64,
    /// The first two, and the first of each stretch.
    sites: Vec<InjectionSite>,
    stretch: usize,
    last: Option<InjectionSite>,
}

/// Watches a run from the scripts' start.
#[derive(Clone, Default)]
pub struct TraceIndex {
    /// For each node, the phases that its transport's messages begin.
    phases: Vec<&'static [(&'static str, Phase)]>,
    /// How many faults the scenario has of its own.
    own_faults: usize,
    has_started: bool,
    is_aftermath: bool,
    phase: Phase,
    /// How often the phase has changed.
    stretch: usize,
    connects: usize,
    turn: u64,
    kinds: Vec<MessageKind>,
    /// How many frames each node has received, and how many it has sent.
    frames: BTreeMap<(NodeId, bool), u64>,
    /// The kind of each connection's last message.
    previous: BTreeMap<(NodeId, Option<ConnId>), usize>,
    /// Each kind that has followed another on a connection.
    successions: BTreeSet<(usize, usize)>,
}

impl TraceIndex {
    pub fn new(nodes: &[NodeSpec], own_faults: usize) -> TraceIndex {
        let phases = nodes.iter().map(|node| node.transport.phases).collect();
        TraceIndex { phases, own_faults, ..TraceIndex::default() }
    }

    /// The scripts have ended, and the audit begins.
    pub fn begin_audit(&mut self) {
        self.enter(Phase::Unload);
    }

    fn enter(&mut self, phase: Phase) {
        if self.phase != phase {
            self.phase = phase;
            self.stretch += 1;
            self.connects += usize::from(phase == Phase::Connect);
        }
    }

    fn kind_of(&mut self, node: NodeId, crossing: &Crossing) -> usize {
        let point = crossing.point;
        let named = point.fields.iter().filter(|field| !field.names.is_empty());
        let variant: Variant = named
            .filter_map(|field| Some((field.name(), crossing.named_value(field.name())?)))
            .collect();
        let is_it = |kind: &MessageKind| {
            kind.node == node && std::ptr::eq(kind.point, point) && kind.variant == variant
        };
        self.kinds.iter().position(is_it).unwrap_or_else(|| {
            let sites = Vec::new();
            self.kinds.push(MessageKind {
                node,
                point,
                variant,
                count: 0,
                sites,
                stretch: 0,
                last: None,
            });
            self.kinds.len() - 1
        })
    }

    fn count(&mut self, node: NodeId, conn: Option<ConnId>, crossing: &Crossing) {
        let point = crossing.point;
        let is_on_wire = matches!(point.boundary, Boundary::WireRx | Boundary::WireTx);
        let frames = self.frames.entry((node, point.boundary == Boundary::WireTx)).or_default();
        *frames += u64::from(is_on_wire);
        let frames = *frames;
        if let Some(&(_, phase)) = self.phases[node].iter().find(|(name, _)| *name == point.name) {
            self.enter(phase);
        }
        let on = point.to_string();
        if point.is_routine {
            return;
        }
        let index = self.kind_of(node, crossing);
        // When these come is chance, and every run would seem new.
        let is_signal = matches!(point.boundary, Boundary::Doorbell | Boundary::Irq);
        if !is_signal
            && point.name != EVERY_FRAME
            && let Some(previous) = self.previous.insert((node, conn), index)
        {
            self.successions.insert((previous, index));
        }

        let kind = &mut self.kinds[index];
        kind.count = if point.name == EVERY_FRAME { frames } else { kind.count + 1 };
        let matches =
            kind.variant.iter().map(|&(field, name)| (field.into(), Value::Text(name.into())));
        let number = |value: &Option<Value>| match value {
            Some(Value::Number(number)) => Some(*number),
            _ => None,
        };
        let site = InjectionSite {
            at: FaultSpec {
                nth: kind.count,
                matches: matches.collect(),
                ..FaultSpec::new(node, &on, Action::Pass)
            },
            phase: self.phase,
            connects: self.connects,
            rank: kind.sites.len(),
            count: 0,
            has_connection: conn.is_some() || is_on_wire && point.name != "arp",
            numbers: crossing.values.iter().map(number).collect(),
            is_aftermath: self.is_aftermath,
            turn: self.turn,
        };
        self.turn += 1;
        if kind.sites.len() < 2 || kind.stretch != self.stretch && kind.sites.len() < MOST_SITES {
            kind.sites.push(site);
            kind.last = None;
        } else {
            kind.last = Some(site);
        }
        kind.stretch = self.stretch;
    }

    /// The sites to try, in the order in which their kinds first came.
    pub fn sites(&self) -> Vec<InjectionSite> {
        let mut sites = Vec::new();
        for kind in &self.kinds {
            let own = kind.sites.iter().chain(&kind.last);
            sites.extend(own.map(|site| InjectionSite { count: kind.count, ..site.clone() }));
        }
        sites
    }

    /// Each pair of messages that came one behind the other on a connection, in words that any run shares.
    pub fn orders(&self) -> BTreeSet<String> {
        let name = |kind: &MessageKind| {
            let values: String = kind.variant.iter().flat_map(|(_, name)| [" ", name]).collect();
            format!("{}{values}", kind.point)
        };
        let pair = |&(first, second): &(usize, usize)| {
            let (first, second) = (&self.kinds[first], &self.kinds[second]);
            format!("{}: {}, {}", first.node, name(first), name(second))
        };
        self.successions.iter().map(pair).collect()
    }
}

impl Observer for TraceIndex {
    fn observe(&mut self, event: &Event) {
        match (&event.kind, &event.node) {
            (EventKind::Start, _) => self.has_started = true,
            (EventKind::Mark(_), _) if self.phase == Phase::Close => self.enter(Phase::SetUp),
            (EventKind::Fault { fault, .. }, _) => self.is_aftermath |= *fault > self.own_faults,
            (EventKind::Message(crossing), Some(node)) if self.has_started => {
                self.count(node.id, event.conn, crossing)
            }
            _ => {}
        }
    }
}
