//! Fault points: the kinds of message that cross a boundary.

use crate::layout::{Field, Layout, Names};
use std::fmt;

/// Where, and in which direction, a message crosses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// A frame comes from the wire.
    WireRx,
    /// A frame goes to the wire.
    WireTx,
    /// A message comes out of a connection.
    StreamRx,
    /// A message goes into a connection.
    StreamTx,
    /// A frame from the wire is a packet of RoCEv2's.
    PacketRx,
    /// A frame for the wire is one.
    PacketTx,
    /// The card takes a request of its driver.
    Command,
    /// The driver announces requests.
    Doorbell,
    /// The card answers a command.
    Reply,
    /// The card tells its driver of something.
    Event,
    /// The card writes a completion.
    Cqe,
    /// The card interrupts.
    Irq,
}

impl Boundary {
    /// How many there are.
    pub const COUNT: usize = Boundary::Irq as usize + 1;

    /// Whether it lies between a driver and its card.
    pub fn is_inside_host(self) -> bool {
        !self.is_on_wire() && !matches!(self, Self::StreamRx | Self::StreamTx)
    }

    /// Whether its messages are whole frames, which can be lost and can overtake each other.
    pub fn is_on_wire(self) -> bool {
        matches!(self, Self::WireRx | Self::WireTx | Self::PacketRx | Self::PacketTx)
    }

    /// What the names of its points begin with.
    pub fn prefix(self) -> &'static str {
        match self {
            Boundary::WireRx | Boundary::StreamRx | Boundary::PacketRx => "rx",
            Boundary::WireTx | Boundary::StreamTx | Boundary::PacketTx => "tx",
            Boundary::Command => "command",
            Boundary::Doorbell => "doorbell",
            Boundary::Reply => "reply",
            Boundary::Event => "event",
            Boundary::Cqe => "cqe",
            Boundary::Irq => "irq",
        }
    }
}

/// Values for some fields of a message.
pub type Fields = [(Field, u64)];

/// A fault point: one kind of message, with the fields that faults can match and edit.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Point {
    #[doc(hidden)]
    pub boundary: Boundary,
    /// As scenarios spell it after the dot. Empty where the boundary has one kind of message.
    pub name: &'static str,
    /// Those of its layout.
    pub fields: &'static [Field],
    /// The card's own number for it, by which [`Point::find`] goes.
    pub opcode: u16,
    /// Whether reports fold its messages.
    pub is_bulk: bool,
    /// Whether searches pass it over.
    pub is_routine: bool,
    /// The errors with which a fault can have it answered, each with the code for `Raw::refused`.
    pub errors: Names,
    /// The values that its fields must have for that.
    pub refusable_if: &'static Fields,
}

impl Point {
    #[doc(hidden)]
    pub const fn new(boundary: Boundary, name: &'static str, fields: &'static [Field]) -> Point {
        Point {
            boundary,
            name,
            fields,
            opcode: 0,
            is_bulk: false,
            is_routine: false,
            errors: &[],
            refusable_if: &[],
        }
    }

    /// `command.NAME`: a request of the driver's, with the layout `L`.
    pub const fn command<L: Layout>(opcode: u8, name: &'static str) -> Point {
        Point { opcode: opcode as u16, ..Point::new(Boundary::Command, name, L::FIELDS) }
    }

    /// `reply.NAME`: the answer to one.
    pub const fn reply<L: Layout>(opcode: u8, name: &'static str) -> Point {
        Point { boundary: Boundary::Reply, ..Point::command::<L>(opcode, name) }
    }

    /// `event.NAME`: what the card says of its own accord.
    pub const fn event<L: Layout>(opcode: u8, name: &'static str) -> Point {
        Point { boundary: Boundary::Event, ..Point::command::<L>(opcode, name) }
    }

    /// `doorbell`.
    pub const fn doorbell<L: Layout>() -> Point {
        Point::new(Boundary::Doorbell, "", L::FIELDS).bulk()
    }

    /// `cqe`, or with a name `cqe.NAME`.
    pub const fn cqe<L: Layout>(name: &'static str) -> Point {
        Point::new(Boundary::Cqe, name, L::FIELDS).bulk()
    }

    /// Every transfer crosses it.
    pub const fn bulk(self) -> Point {
        Point { is_bulk: true, ..self }
    }

    /// It only carries Ethernet frames or credits.
    pub const fn routine(self) -> Point {
        Point { is_routine: true, ..self.bulk() }
    }

    /// A real card may answer this command with one of these errors, however right it is.
    /// The first is the default.
    pub const fn refusable(self, errors: Names) -> Point {
        Point { errors, ..self }
    }

    /// Where one command both makes and frees, it is refusable only with these values.
    pub const fn only_if(self, refusable_if: &'static Fields) -> Point {
        Point { refusable_if, ..self }
    }

    /// Whether it is a [`Point::reply`].
    pub fn is_reply(&self) -> bool {
        self.boundary == Boundary::Reply
    }

    /// The point with this opcode.
    pub fn find(table: &'static [Point], opcode: u8) -> Option<&'static Point> {
        table.iter().find(|point| point.opcode == opcode.into())
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.boundary.prefix())?;
        if self.name.is_empty() { Ok(()) } else { write!(f, ".{}", self.name) }
    }
}

/// The two points of a command that is always answered.
pub struct Exchange {
    /// `command.NAME`.
    pub command: Point,
    /// `reply.NAME`.
    pub reply: Point,
}

impl Exchange {
    /// With the layouts `C` and `R`.
    pub const fn new<C: Layout, R: Layout>(opcode: u16, name: &'static str) -> Exchange {
        let command = Point { opcode, ..Point::command::<C>(0, name) };
        Exchange { command, reply: Point { opcode, ..Point::reply::<R>(0, name) } }
    }

    /// As [`Point::refusable`].
    pub const fn refusable(self, errors: Names) -> Exchange {
        Exchange { command: self.command.refusable(errors), ..self }
    }

    /// As [`Point::only_if`].
    pub const fn only_if(self, fields: &'static Fields) -> Exchange {
        Exchange { command: self.command.only_if(fields), ..self }
    }

    /// The exchange with this opcode.
    pub fn find(table: &'static [Exchange], opcode: impl Into<u16>) -> Option<&'static Exchange> {
        let opcode = opcode.into();
        table.iter().find(|exchange| exchange.command.opcode == opcode)
    }

    /// Both points of each.
    pub fn points(table: &'static [Exchange]) -> impl Iterator<Item = &'static Point> {
        table.iter().flat_map(|exchange| [&exchange.command, &exchange.reply])
    }
}
