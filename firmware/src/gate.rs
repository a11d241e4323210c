//! The one mechanism that every message passes: it traces, and may edit, drop or hold.

use crate::ConnId;
use crate::layout::{Field, Layout};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::fmt;

/// Where, and in which direction, a message crosses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    WireRx,
    WireTx,
    StreamRx,
    StreamTx,
    Command,
    Doorbell,
    Reply,
    Event,
    Cqe,
    Irq,
}

impl Boundary {
    pub const COUNT: usize = Boundary::Irq as usize + 1;

    pub fn prefix(self) -> &'static str {
        ["rx", "tx", "rx", "tx", "command", "doorbell", "reply", "event", "cqe", "irq"]
            [self as usize]
    }
}

/// A fault point: one kind of message, with the fields that faults can match and edit.
#[derive(Debug)]
pub struct Point {
    pub boundary: Boundary,
    /// Empty where the boundary has one kind of message.
    pub name: &'static str,
    pub fields: &'static [Field],
}

impl Point {
    pub const fn of<L: Layout>(boundary: Boundary, name: &'static str) -> Point {
        Point { boundary, name, fields: L::FIELDS }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.boundary.prefix())?;
        if self.name.is_empty() { Ok(()) } else { write!(f, ".{}", self.name) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Number(u64),
    Text(String),
}

/// Something that crosses a boundary. Fields go by their index in [`Point::fields`].
pub trait Message {
    /// `None` for an item that only keeps its place in a lane, such as the end of a stream.
    fn point(&self) -> Option<&'static Point>;
    fn get(&self, field: usize) -> Option<Value>;
    fn set(&mut self, field: usize, value: &Value);
    fn conn(&self) -> Option<ConnId>;
    /// Has the card answer this command with its error `code`, and not carry it out.
    fn refuse(&mut self, _code: u64) {}
    /// It has waited at the gate, so that messages of other lanes may have passed it.
    fn mark_late(&mut self) {}
}

/// A message that is nothing but its layout's bytes.
#[derive(Clone, Debug)]
pub struct Raw {
    pub point: &'static Point,
    pub bytes: Vec<u8>,
    pub conn: Option<ConnId>,
    /// For a command that has passed the gate, the card's error that a fault has it answered with.
    pub refused: Option<u64>,
    /// Whether a fault has made it wait in its lane.
    pub late: bool,
}

impl Raw {
    pub fn new(point: &'static Point, bytes: Vec<u8>) -> Raw {
        Raw { point, bytes, conn: None, refused: None, late: false }
    }

    pub fn on(self, conn: Option<ConnId>) -> Raw {
        Raw { conn, ..self }
    }
}

impl Message for Raw {
    fn point(&self) -> Option<&'static Point> {
        Some(self.point)
    }

    fn get(&self, field: usize) -> Option<Value> {
        self.point.fields[field].get(&self.bytes).map(Value::Number)
    }

    fn set(&mut self, field: usize, value: &Value) {
        if let Value::Number(number) = value {
            self.point.fields[field].set(&mut self.bytes, *number);
        }
    }

    fn conn(&self) -> Option<ConnId> {
        self.conn
    }

    fn refuse(&mut self, code: u64) {
        self.refused = Some(code);
    }

    fn mark_late(&mut self) {
        self.late = true;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HoldId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Pass,
    Drop,
    Hold(HoldId),
    /// Only so many bytes of a stream message go out.
    Truncate(usize),
}

/// A way in which a driver breaks its contract with the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ViolationKind {
    UnmappedDma,
    StaleHandle,
    DoorbellOverrun,
    WrongState,
    CqOverflow,
    Leak,
    BadRequest,
}

impl ViolationKind {
    pub const ALL: [ViolationKind; 7] = [
        Self::UnmappedDma,
        Self::StaleHandle,
        Self::DoorbellOverrun,
        Self::WrongState,
        Self::CqOverflow,
        Self::Leak,
        Self::BadRequest,
    ];

    pub fn name(self) -> &'static str {
        [
            "unmapped-dma",
            "stale-handle",
            "doorbell-overrun",
            "wrong-state",
            "cq-overflow",
            "leak",
            "bad-request",
        ][self as usize]
    }
}

/// What a line of the trace that is no message tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    State,
    Timer,
}

pub trait Gate {
    /// Traces `message` and applies the fault rules to it. A message is inspected once.
    fn inspect(&mut self, message: &mut dyn Message) -> Decision;
    /// Whether a held message may go on. Says so once.
    fn take_release(&mut self, hold: HoldId) -> bool;
    /// True from a fault's trigger until its action is done, so that no message gets between them.
    fn is_shut(&self) -> bool;
    fn note(&mut self, note: Note, conn: Option<ConnId>, text: fmt::Arguments);
    fn violation(&mut self, kind: ViolationKind, text: fmt::Arguments);
}

/// A gate that passes everything, and keeps only the violations.
#[derive(Default)]
pub struct OpenGate(pub Vec<(ViolationKind, String)>);

impl Gate for OpenGate {
    fn inspect(&mut self, _: &mut dyn Message) -> Decision {
        Decision::Pass
    }

    fn take_release(&mut self, _: HoldId) -> bool {
        true
    }

    fn is_shut(&self) -> bool {
        false
    }

    fn note(&mut self, _: Note, _: Option<ConnId>, _: fmt::Arguments) {}

    fn violation(&mut self, kind: ViolationKind, text: fmt::Arguments) {
        self.0.push((kind, text.to_string()));
    }
}

/// Messages in order on their way through the gate. What follows a held one waits behind it.
#[derive(Debug)]
pub struct Lane<M> {
    queue: VecDeque<M>,
    hold: Option<HoldId>,
    /// The first message has had to wait.
    blocked: bool,
    /// How many messages at the front were there when a wait ended.
    late: usize,
}

impl<M> Default for Lane<M> {
    fn default() -> Self {
        Lane { queue: VecDeque::new(), hold: None, blocked: false, late: 0 }
    }
}

impl<M: Message> Lane<M> {
    pub fn push(&mut self, message: M) {
        self.queue.push_back(message);
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &M> {
        self.queue.iter()
    }

    /// The next message that has been through the gate, with any verdict but a hold.
    pub fn cross(&mut self, gate: &mut dyn Gate) -> Option<(M, Decision)> {
        let message = self.queue.front_mut()?;
        if gate.is_shut() {
            self.blocked = true;
            return None;
        }
        let verdict = match self.hold {
            Some(hold) if !gate.take_release(hold) => return None,
            None if message.point().is_some() => gate.inspect(message),
            _ => Decision::Pass,
        };
        if let Decision::Hold(hold) = verdict {
            self.hold = Some(hold);
            self.blocked = true;
            return None;
        }
        self.hold = None;
        if self.blocked {
            self.blocked = false;
            self.late = self.queue.len();
        }
        let mut message = self.queue.pop_front()?;
        if self.late > 0 {
            self.late -= 1;
            message.mark_late();
        }
        Some((message, verdict))
    }

    /// The next message that the gate passes. Dropped ones are skipped.
    pub fn pop(&mut self, gate: &mut dyn Gate) -> Option<M> {
        loop {
            if let (message, Decision::Pass) = self.cross(gate)? {
                return Some(message);
            }
        }
    }
}

/// Implements [`Message`] for a type by way of a field that is one.
#[macro_export]
macro_rules! message_in_field {
    ($type:ty, $field:ident) => {
        impl $crate::gate::Message for $type {
            fn point(&self) -> Option<&'static $crate::gate::Point> {
                self.$field.point()
            }
            fn get(&self, field: usize) -> Option<$crate::gate::Value> {
                self.$field.get(field)
            }
            fn set(&mut self, field: usize, value: &$crate::gate::Value) {
                self.$field.set(field, value)
            }
            fn conn(&self) -> Option<$crate::ConnId> {
                self.$field.conn()
            }
            fn refuse(&mut self, code: u64) {
                self.$field.refuse(code)
            }
            fn mark_late(&mut self) {
                self.$field.mark_late()
            }
        }
    };
}
