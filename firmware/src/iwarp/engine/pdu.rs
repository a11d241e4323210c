//! What crosses between TCP and the layers above it, as the gate sees it.

use crate::ConnId;
use crate::gate::{Message, Value};
use crate::iwarp::ddp::{Control, ReadRequest, Tagged, TerminateControl, Untagged, opcode};
use crate::iwarp::mpa::{Enhanced, Header, KEY_LEN, LENGTH_FIELD, Ulpdu};
use crate::iwarp::rdmap::DdpSegment;
use crate::layout::{Field, Form, Layout, be};
use crate::point::{Boundary, Point};

const KEY_FIELD: Field = be(0, 8).named("key").form(Form::Text);
const STARTUP_FIELDS: &[Field] = &[
    KEY_FIELD,
    Header::markers,
    Header::crc,
    Header::reject,
    Header::enhanced,
    Header::revision,
    Header::length,
    // A frame has the rest only if it says that it is enhanced.
    Enhanced::ird.moved(Header::SIZE),
    Enhanced::ord.moved(Header::SIZE),
    Enhanced::peer_to_peer.moved(Header::SIZE),
    Enhanced::rtr_send.moved(Header::SIZE),
    Enhanced::rtr_write.moved(Header::SIZE),
    Enhanced::rtr_read.moved(Header::SIZE),
];
const KEY: usize = KEY_FIELD.index_in(STARTUP_FIELDS);
const FIRST_ENHANCED: usize = Enhanced::ird.index_in(STARTUP_FIELDS);

const LENGTH_OF_PAYLOAD: Field = Field::computed("length", 16).read_only();
const CRC_OF_FPDU: Field = Field::computed("crc", 32);
/// Where the computed ones lie depends on the kind of segment: see [`place`].
const FPDU_FIELDS: &[Field] = &[
    Control::opcode.names(opcode::NAMES),
    Field::computed("stag", 32),
    Field::computed("offset", 64),
    Field::computed("msn", 32),
    Field::computed("queue", 32),
    LENGTH_OF_PAYLOAD,
    CRC_OF_FPDU,
    Control::last,
    Control::ddp_version,
    Control::rdmap_version,
    TerminateControl::layer.moved(Untagged::SIZE),
    TerminateControl::r#type.moved(Untagged::SIZE),
    TerminateControl::code.moved(Untagged::SIZE),
];
const OPCODE: usize = Control::opcode.index_in(FPDU_FIELDS);
const STAG: usize = Tagged::stag.index_in(FPDU_FIELDS);
const OFFSET: usize = Tagged::offset.index_in(FPDU_FIELDS);
const MSN: usize = Untagged::msn.index_in(FPDU_FIELDS);
const QUEUE: usize = Untagged::queue.index_in(FPDU_FIELDS);
pub(super) const LENGTH: usize = LENGTH_OF_PAYLOAD.index_in(FPDU_FIELDS);
const CRC: usize = CRC_OF_FPDU.index_in(FPDU_FIELDS);
const LAYER: usize = TerminateControl::layer.index_in(FPDU_FIELDS);
const TYPE: usize = TerminateControl::r#type.index_in(FPDU_FIELDS);
const CODE: usize = TerminateControl::code.index_in(FPDU_FIELDS);

const fn points(boundary: Boundary) -> [Point; 3] {
    [
        Point::new(boundary, "mpa-request", STARTUP_FIELDS),
        Point::new(boundary, "mpa-reply", STARTUP_FIELDS),
        Point::new(boundary, "fpdu", FPDU_FIELDS).bulk(),
    ]
}

/// The points above TCP: those received, then those sent.
pub static STREAM_POINTS: [[Point; 3]; 2] =
    [points(Boundary::StreamRx), points(Boundary::StreamTx)];

/// Where field `index` of an FPDU lies in `ulpdu`, if this kind of segment has it.
/// A Read Request's `stag` and `offset` name what it reads.
fn place(ulpdu: &[u8], index: usize) -> Option<Field> {
    let control = Control::parse(ulpdu)?;
    let is_read = control.opcode == opcode::READ_REQUEST;
    match index {
        STAG if control.tagged => Some(Tagged::stag),
        STAG if is_read => Some(ReadRequest::stag.moved(Untagged::SIZE)),
        STAG => Some(Untagged::stag),
        OFFSET if control.tagged => Some(Tagged::offset),
        OFFSET if is_read => Some(ReadRequest::offset.moved(Untagged::SIZE)),
        OFFSET => Some(Untagged::offset),
        MSN | QUEUE if control.tagged => None,
        MSN => Some(Untagged::msn),
        QUEUE => Some(Untagged::queue),
        LAYER | TYPE | CODE if control.opcode != opcode::TERMINATE => None,
        _ => Some(FPDU_FIELDS[index]),
    }
}

/// Where field `index` lies in a start-up frame, if this one has it.
fn startup_place(bytes: &[u8], index: usize) -> Option<Field> {
    if index >= FIRST_ENHANCED && !Header::parse(bytes)?.enhanced {
        return None;
    }
    Some(STARTUP_FIELDS[index])
}

fn edit(ulpdu: &mut [u8], index: usize, number: u64) {
    if let Some(field) = place(ulpdu, index) {
        field.set(ulpdu, number);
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
        segment: DdpSegment,
        /// What a fault puts in place of the right CRC.
        crc: Option<u32>,
    },
    /// The FIN, which keeps its place in the lane.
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
            (Body::Startup { bytes, .. }, _) => startup_place(bytes, field)?.get(bytes),
            (Body::Received(ulpdu), CRC) => Some(ulpdu.crc.into()),
            (Body::ToSend { crc, .. }, CRC) => crc.map(u64::from),
            (_, LENGTH) => {
                let ulpdu = self.ulpdu()?;
                let header = Control::parse(ulpdu)?.header_size();
                Some(ulpdu.len().saturating_sub(header) as u64)
            }
            _ => self.ulpdu().and_then(|ulpdu| place(ulpdu, field)?.get(ulpdu)),
        };
        number.map(Value::Number)
    }

    fn ulpdu(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Received(ulpdu) => Some(&ulpdu.bytes),
            Body::ToSend { segment, .. } => Some(segment.bytes()),
            _ => None,
        }
    }
}

#[cold]
fn key(startup: &[u8]) -> Option<Value> {
    Some(Value::Text(String::from_utf8_lossy(startup.get(..KEY_LEN)?).into_owned()))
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
        match (&mut self.body, value) {
            (Body::Startup { bytes, .. }, Value::Text(key)) => {
                let padded = key.bytes().chain(std::iter::repeat(0)).take(KEY_LEN);
                for (place, byte) in bytes.iter_mut().zip(padded) {
                    *place = byte;
                }
            }
            (Body::Startup { bytes, .. }, &Value::Number(number)) => {
                if let Some(field) = startup_place(bytes, field) {
                    field.set(bytes, number);
                }
            }
            (Body::Received(ulpdu), &Value::Number(number)) if field == CRC => {
                ulpdu.crc = number as u32
            }
            (Body::ToSend { crc, .. }, &Value::Number(number)) if field == CRC => {
                *crc = Some(number as u32)
            }
            (Body::Received(ulpdu), &Value::Number(number)) => {
                let mut bytes = ulpdu.bytes.to_vec();
                edit(&mut bytes, field, number);
                ulpdu.bytes = bytes.into();
            }
            (Body::ToSend { segment, .. }, &Value::Number(number)) => {
                edit(&mut segment.buffer[LENGTH_FIELD..], field, number);
            }
            _ => {}
        }
    }

    fn conn(&self) -> Option<ConnId> {
        Some(self.conn)
    }
}
