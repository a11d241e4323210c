//! The one mechanism that every message passes: it traces, and may edit, drop or hold.

use crate::ConnId;
use crate::layout::{Field, Layout};
use crate::net::Flow;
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
    /// How many there are.
    pub const COUNT: usize = Boundary::Irq as usize + 1;

    /// Whether it lies between a driver and its card.
    pub fn is_inside_host(self) -> bool {
        !matches!(self, Self::WireRx | Self::WireTx | Self::StreamRx | Self::StreamTx)
    }

    /// What the names of its points begin with.
    pub fn prefix(self) -> &'static str {
        match self {
            Boundary::WireRx | Boundary::StreamRx => "rx",
            Boundary::WireTx | Boundary::StreamTx => "tx",
            Boundary::Command => "command",
            Boundary::Doorbell => "doorbell",
            Boundary::Reply => "reply",
            Boundary::Event => "event",
            Boundary::Cqe => "cqe",
            Boundary::Irq => "irq",
        }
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
    /// The point of messages with the layout `L`.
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

/// The value of a message's field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    Text(String),
}

/// Something that crosses a boundary. Fields go by their index in [`Point::fields`].
pub trait Message {
    /// `None` for an item that only keeps its place in a lane, such as the end of a stream.
    fn point(&self) -> Option<&'static Point>;
    /// `None` if this message lacks the field.
    fn get(&self, field: usize) -> Option<Value>;
    /// Does nothing if this message lacks the field.
    fn set(&mut self, field: usize, value: &Value);
    /// The connection that it is about.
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
    /// One that is about no connection.
    pub fn new(point: &'static Point, bytes: Vec<u8>) -> Raw {
        Raw { point, bytes, conn: None, refused: None, late: false }
    }

    /// The same message, about `conn`.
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

/// Names a message that the gate holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HoldId(pub u64);

/// What the gate does with a message.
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
    /// Every kind.
    pub const ALL: [ViolationKind; 7] = [
        Self::UnmappedDma,
        Self::StaleHandle,
        Self::DoorbellOverrun,
        Self::WrongState,
        Self::CqOverflow,
        Self::Leak,
        Self::BadRequest,
    ];

    /// As scenarios and reports spell it.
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

/// A node's view of the gate.
pub trait Gate {
    /// Traces `message` and applies the fault rules to it. A message is inspected once.
    fn inspect(&mut self, message: &mut dyn Message) -> Decision;
    /// Whether a held message may go on. Says so once.
    fn take_release(&mut self, hold: HoldId) -> bool;
    /// True from a fault's trigger until its action is done, so that no message gets between them.
    fn is_shut(&self) -> bool;
    /// Puts a line that is no message into the trace.
    fn note(&mut self, note: Note, conn: Option<ConnId>, text: fmt::Arguments);
    /// Reports that the driver has broken its contract.
    fn violation(&mut self, kind: ViolationKind, text: fmt::Arguments);
    /// The driver is a new one, or has done what it would not do after a time-out.
    fn driver_goes_on(&mut self) {}
    /// The engine has a new connection. Faults pick connections by their addresses.
    fn connection_added(&mut self, _conn: ConnId, _flow: Flow) {}
    /// The engine has forgotten a connection. Messages about it may still be on their way.
    fn connection_removed(&mut self, _conn: ConnId) {}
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

fn decide(message: &mut impl Message, gate: &mut dyn Gate) -> Decision {
    if message.point().is_some() { gate.inspect(message) } else { Decision::Pass }
}

impl<M: Message> Lane<M> {
    /// Adds a message behind all others.
    pub fn push(&mut self, message: M) {
        self.queue.push_back(message);
    }

    /// How many messages have not crossed yet.
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Whether all have crossed.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Those that have not crossed yet, the oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &M> {
        self.queue.iter()
    }

    /// The next message that has been through the gate, with any decision but a hold.
    pub fn cross(&mut self, gate: &mut dyn Gate) -> Option<(M, Decision)> {
        let message = self.queue.front_mut()?;
        if gate.is_shut() {
            self.blocked = true;
            return None;
        }
        let decision = match self.hold {
            Some(hold) if !gate.take_release(hold) => return None,
            Some(_) => Decision::Pass,
            None => decide(message, gate),
        };
        if let Decision::Hold(hold) = decision {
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
        Some((message, decision))
    }

    /// Takes a message through the gate where it lies, as [`Lane::cross`] would on this empty lane.
    /// `None` says that it must wait: [`Lane::push`] it.
    #[inline(always)]
    pub(crate) fn offer(&mut self, message: &mut M, gate: &mut dyn Gate) -> Option<Decision> {
        if !gate.is_shut() {
            match decide(message, gate) {
                Decision::Hold(hold) => self.hold = Some(hold),
                decision => return Some(decision),
            }
        }
        self.blocked = true;
        None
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
