//! What crosses between TCP and the layers above it, as the gate sees it.

use crate::ConnId;
use crate::ddp::{Control, OPCODE_NAMES, ReadRequest, Tagged, TerminateControl, Untagged, opcode};
use crate::gate::{Boundary, Message, Point, Value};
use crate::layout::{Field, Form, Layout, be};
use crate::mpa::{self, KEY_LEN, LENGTH_FIELD, Ulpdu};
use crate::rdmap::Segment;

/// The field `index` of `L`, in a message where `L` starts at `start`.
const fn inner<L: Layout>(index: usize, start: usize) -> Field {
    L::FIELDS[index].moved(start)
}

const KEY: usize = 0;
const MPA_FIELDS: &[Field] = &[
    be(0, 8).named("key").form(Form::Text),
    inner::<mpa::Header>(0, 0),
    inner::<mpa::Header>(1, 0),
    inner::<mpa::Header>(2, 0),
    inner::<mpa::Header>(3, 0),
    inner::<mpa::Header>(4, 0),
    inner::<mpa::Header>(5, 0),
    inner::<mpa::Enhanced>(0, mpa::Header::SIZE),
    inner::<mpa::Enhanced>(1, mpa::Header::SIZE),
    inner::<mpa::Enhanced>(2, mpa::Header::SIZE),
    inner::<mpa::Enhanced>(3, mpa::Header::SIZE),
    inner::<mpa::Enhanced>(4, mpa::Header::SIZE),
    inner::<mpa::Enhanced>(5, mpa::Header::SIZE),
];
const FIRST_ENHANCED: usize = 1 + mpa::Header::FIELDS.len();

const OPCODE: usize = 0;
const STAG: usize = 1;
const OFFSET: usize = 2;
const MSN: usize = 3;
const QUEUE: usize = 4;
const LENGTH: usize = 5;
const CRC: usize = 6;
const FIRST_TERMINATE: usize = 10;
const FPDU_FIELDS: &[Field] = &[
    inner::<Control>(4, 0).names(OPCODE_NAMES),
    Field::computed("stag", 32),
    Field::computed("offset", 64),
    Field::computed("msn", 32),
    Field::computed("queue", 32),
    Field::computed("length", 16).read_only(),
    Field::computed("crc", 32),
    inner::<Control>(1, 0),
    inner::<Control>(2, 0),
    inner::<Control>(3, 0),
    inner::<TerminateControl>(0, Untagged::SIZE),
    inner::<TerminateControl>(1, Untagged::SIZE),
    inner::<TerminateControl>(2, Untagged::SIZE),
];

const fn points(boundary: Boundary) -> [Point; 3] {
    [
        Point { boundary, name: "mpa-request", fields: MPA_FIELDS },
        Point { boundary, name: "mpa-reply", fields: MPA_FIELDS },
        Point { boundary, name: "fpdu", fields: FPDU_FIELDS },
    ]
}

/// The points above TCP: those received, then those sent.
pub static STREAM_POINTS: [[Point; 3]; 2] =
    [points(Boundary::StreamRx), points(Boundary::StreamTx)];

/// Where field `index` of an FPDU lies in `ulpdu`, if this kind of segment has it.
/// A Read Request's `stag` and `offset` name what it reads.
fn place(ulpdu: &[u8], index: usize) -> Option<Field> {
    let control = Control::parse(ulpdu)?;
    match index {
        STAG | OFFSET if control.tagged => Some(Tagged::FIELDS[index - STAG]),
        STAG | OFFSET if control.opcode == opcode::READ_REQUEST => {
            Some(inner::<ReadRequest>(index - STAG, Untagged::SIZE))
        }
        STAG | OFFSET | MSN | QUEUE => (!control.tagged).then(|| Untagged::FIELDS[index - STAG]),
        FIRST_TERMINATE.. if control.opcode != opcode::TERMINATE => None,
        _ => Some(FPDU_FIELDS[index]),
    }
}

#[derive(Debug)]
pub(super) enum Body {
    /// An MPA request or reply, or as much of one as came first.
    Startup {
        bytes: Vec<u8>,
        request: bool,
    },
    /// More of the same. It shares the fate of the first part.
    StartupRest(Vec<u8>),
    Received(Ulpdu),
    ToSend {
        segment: Segment,
        crc: Option<u32>,
    },
    End,
}

#[derive(Debug)]
pub(super) struct Pdu {
    pub conn: ConnId,
    pub sending: bool,
    pub body: Body,
}

impl Pdu {
    #[inline(never)]
    fn get_any(&self, field: usize) -> Option<Value> {
        let number = match (&self.body, field) {
            (Body::Startup { bytes, .. }, KEY) => return key(bytes),
            (Body::Startup { bytes, .. }, _) => {
                MPA_FIELDS[field].get(bytes).filter(|_| has_startup_field(bytes, field))
            }
            (Body::Received(ulpdu), CRC) => Some(ulpdu.crc.into()),
            (Body::ToSend { crc, .. }, CRC) => crc.map(u64::from),
            (_, LENGTH) => {
                let ulpdu = self.ulpdu()?;
                let header =
                    if Control::parse(ulpdu)?.tagged { Tagged::SIZE } else { Untagged::SIZE };
                Some(ulpdu.len().saturating_sub(header) as u64)
            }
            _ => self.ulpdu().and_then(|ulpdu| place(ulpdu, field)?.get(ulpdu)),
        };
        number.map(Value::Number)
    }

    fn ulpdu(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Received(ulpdu) => Some(&ulpdu.bytes),
            Body::ToSend { segment, .. } => Some(&segment.buffer[LENGTH_FIELD..]),
            _ => None,
        }
    }
}

#[cold]
fn key(startup: &[u8]) -> Option<Value> {
    Some(Value::Text(String::from_utf8_lossy(startup.get(..KEY_LEN)?).into_owned()))
}

fn has_startup_field(bytes: &[u8], field: usize) -> bool {
    field < FIRST_ENHANCED || mpa::Header::parse(bytes).is_some_and(|header| header.enhanced)
}

impl Message for Pdu {
    fn point(&self) -> Option<&'static Point> {
        let [request, reply, fpdu] = &STREAM_POINTS[usize::from(self.sending)];
        match self.body {
            Body::Startup { request: true, .. } => Some(request),
            Body::Startup { .. } => Some(reply),
            Body::Received(_) | Body::ToSend { .. } => Some(fpdu),
            Body::StartupRest(_) | Body::End => None,
        }
    }

    /// Rules mostly ask for the first few fields of an FPDU, and each of these arms is a plain load.
    fn get(&self, field: usize) -> Option<Value> {
        let ulpdu = self.ulpdu().unwrap_or_default();
        let number = match (Control::parse(ulpdu), field) {
            (Some(control), OPCODE) => control.opcode.into(),
            (Some(control), STAG) if control.tagged => Tagged::parse(ulpdu)?.stag.0.into(),
            (Some(control), OFFSET) if control.tagged => Tagged::parse(ulpdu)?.offset,
            _ => return self.get_any(field),
        };
        Some(Value::Number(number))
    }

    fn set(&mut self, field: usize, value: &Value) {
        let edit = |ulpdu: &mut [u8], number| {
            place(ulpdu, field).inspect(|place| place.set(ulpdu, number))
        };
        match (&mut self.body, value) {
            (Body::Startup { bytes, .. }, Value::Text(key)) => {
                let padded = key.bytes().chain(std::iter::repeat(0)).take(KEY_LEN);
                bytes.iter_mut().zip(padded).for_each(|(place, byte)| *place = byte);
            }
            (Body::Startup { bytes, .. }, &Value::Number(number))
                if has_startup_field(bytes, field) =>
            {
                MPA_FIELDS[field].set(bytes, number);
            }
            (Body::Received(ulpdu), &Value::Number(number)) if field == CRC => {
                ulpdu.crc = number as u32
            }
            (Body::ToSend { crc, .. }, &Value::Number(number)) if field == CRC => {
                *crc = Some(number as u32)
            }
            (Body::Received(ulpdu), &Value::Number(number)) => {
                let mut bytes = ulpdu.bytes.to_vec();
                edit(&mut bytes, number);
                ulpdu.bytes = bytes.into();
            }
            (Body::ToSend { segment, .. }, &Value::Number(number)) => {
                edit(&mut segment.buffer[LENGTH_FIELD..], number);
            }
            _ => {}
        }
    }

    fn conn(&self) -> Option<ConnId> {
        Some(self.conn)
    }
}
