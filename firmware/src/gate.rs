//! The one mechanism that every message passes: it traces, and may edit, drop or hold.

use crate::ConnId;
use crate::net::Flow;
use crate::point::{Fields, Point};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The value of a message's field.
#[doc(hidden)]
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
#[non_exhaustive]
pub struct Raw {
    /// What kind of message it is.
    pub point: &'static Point,
    /// Its layout's bytes, and any that follow.
    pub bytes: Vec<u8>,
    /// The connection that it is about, by which faults can pick it.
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

    /// Stores these values in its bytes.
    pub fn set_fields(&mut self, fields: &Fields) {
        fields.iter().for_each(|(field, value)| field.set(&mut self.bytes, *value));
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
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Pass,
    Drop,
    Hold(HoldId),
    /// Only so many bytes of a stream message go out.
    Truncate(usize),
}

/// A way in which a driver breaks its contract with the card.
#[doc(hidden)]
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
#[doc(hidden)]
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

/// Lets a type wait in a `Lane`, by way of its field that is a `Raw`.
#[macro_export]
macro_rules! message_in_field {
    ($type:ty, $field:ident) => {
        impl $crate::gate::Message for $type {
            fn point(&self) -> Option<&'static $crate::point::Point> {
                $crate::gate::Message::point(&self.$field)
            }
            fn get(&self, field: usize) -> Option<$crate::gate::Value> {
                $crate::gate::Message::get(&self.$field, field)
            }
            fn set(&mut self, field: usize, value: &$crate::gate::Value) {
                $crate::gate::Message::set(&mut self.$field, field, value)
            }
            fn conn(&self) -> Option<$crate::ConnId> {
                $crate::gate::Message::conn(&self.$field)
            }
            fn refuse(&mut self, code: u64) {
                $crate::gate::Message::refuse(&mut self.$field, code)
            }
            fn mark_late(&mut self) {
                $crate::gate::Message::mark_late(&mut self.$field)
            }
        }
    };
}
