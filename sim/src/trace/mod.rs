//! The trace: what happens in a world, an [`Event`] at a time.

mod json;

pub use json::StoredLine;

use crate::ids::NodeId;
use firmware::ConnId;
use firmware::gate::{Message, Value, ViolationKind};
use firmware::point::Point;
use firmware::time::Time;
use std::cell::RefCell;
use std::rc::Rc;

/// Something that happened. It is a line of `trace.jsonl`.
#[derive(Clone, Debug)]
pub struct Event {
    pub time: Time,
    pub node: Option<EventNode>,
    pub conn: Option<ConnId>,
    pub kind: EventKind,
}

/// The node at which an event happened.
#[derive(Clone, Debug)]
pub struct EventNode {
    pub id: NodeId,
    /// Its name as a JSON string.
    quoted_name: Rc<str>,
}

/// What an [`Event`] tells of. Faults go by their numbers, from 1.
#[derive(Clone, Debug)]
pub enum EventKind {
    /// The scripts start.
    Start,
    Mark(String),
    Message(Crossing),
    /// A fault triggers.
    Fault {
        fault: usize,
        point: String,
        action: &'static str,
    },
    /// A fault acts, after its delay.
    Action {
        fault: usize,
        action: &'static str,
    },
    /// A fault lets go of a message.
    Release {
        fault: usize,
        point: String,
    },
    /// A fault's `for` or `until` is over.
    End {
        fault: usize,
        action: &'static str,
    },
    State(String),
    Timer(String),
    Violation {
        kind: ViolationKind,
        text: String,
    },
    /// A line of a guest's kernel log.
    Kernel(String),
    /// A line of a guest's output.
    Script(String),
}

/// A message as it came to the gate, before any edit.
#[derive(Clone, Debug)]
pub struct Crossing {
    pub point: &'static Point,
    /// One for each of the point's fields: `None` where this message lacks it.
    pub values: Vec<Option<Value>>,
}

/// A consumer of events. It sees all of them, in order, whatever becomes of `trace.jsonl`.
pub trait Observer {
    fn observe(&mut self, event: &Event);
}

/// An observer that its owner can look at again after the run.
pub type SharedObserver = Rc<RefCell<dyn Observer>>;

impl Event {
    /// Becomes a copy of `other`. From one message to another that allocates nothing.
    pub fn copy_from(&mut self, other: &Event) {
        match (&mut self.kind, &other.kind) {
            (EventKind::Message(own), EventKind::Message(crossing)) => {
                own.point = crossing.point;
                own.values.clone_from(&crossing.values);
            }
            (own, kind) => *own = kind.clone(),
        }
        self.time = other.time;
        self.node.clone_from(&other.node);
        self.conn = other.conn;
    }
}

impl EventKind {
    /// The `kind` of its line.
    pub fn name(&self) -> &'static str {
        match self {
            EventKind::Start => "start",
            EventKind::Mark(_) => "mark",
            EventKind::Message(_) => "message",
            EventKind::Fault { .. } => "fault",
            EventKind::Action { .. } => "action",
            EventKind::Release { .. } => "release",
            EventKind::End { .. } => "end",
            EventKind::State(_) => "state",
            EventKind::Timer(_) => "timer",
            EventKind::Violation { .. } => "violation",
            EventKind::Kernel(_) => "kernel",
            EventKind::Script(_) => "script",
        }
    }
}

impl Crossing {
    /// The name of the value in `field`, if the message has that field and the value has a name.
    pub fn named_value(&self, field: &str) -> Option<&'static str> {
        let index = self.point.fields.iter().position(|known| known.name() == field)?;
        match self.values[index] {
            Some(Value::Number(number)) => self.point.fields[index].name_of(number),
            _ => None,
        }
    }
}

/// Gathers the events of one input.
#[derive(Default)]
pub(crate) struct Trace {
    pub on: bool,
    nodes: Vec<EventNode>,
    events: Vec<Event>,
    /// The emptied `values` of earlier messages, so that tracing one allocates nothing.
    spare_values: Vec<Vec<Option<Value>>>,
}

impl Trace {
    pub fn new<'a>(on: bool, names: impl Iterator<Item = &'a str>) -> Trace {
        let node = |(id, name)| EventNode { id, quoted_name: json::quote(name).into() };
        Trace { on, nodes: NodeId::each(names).map(node).collect(), ..Trace::default() }
    }

    /// `kind` is called only if the trace is on.
    pub fn add(
        &mut self,
        time: Time,
        node: Option<NodeId>,
        conn: Option<ConnId>,
        kind: impl FnOnce() -> EventKind,
    ) {
        if self.on {
            let node = node.map(|node| self.nodes[node].clone());
            self.events.push(Event { time, node, conn, kind: kind() });
        }
    }

    pub fn add_message(
        &mut self,
        time: Time,
        node: NodeId,
        point: &'static Point,
        message: &dyn Message,
    ) {
        if self.on {
            let mut values = self.spare_values.pop().unwrap_or_default();
            values.extend((0..point.fields.len()).map(|field| message.get(field)));
            let kind = || EventKind::Message(Crossing { point, values });
            self.add(time, Some(node), message.conn(), kind);
        }
    }

    /// Shows `each` the events so far, and forgets them.
    #[inline]
    pub fn drain(&mut self, mut each: impl FnMut(&Event)) {
        for event in self.events.drain(..) {
            each(&event);
            if let EventKind::Message(Crossing { mut values, .. }) = event.kind {
                values.clear();
                self.spare_values.push(values);
            }
        }
    }
}
