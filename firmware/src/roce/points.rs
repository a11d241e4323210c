//! A packet as the gate sees it. Each is whole in one frame, so any node's can be read and changed on the wire.

use super::mad::{self, Dreq, Ids, Mra, Rej, Rep, Req};
use super::packet::{Aeth, Bth, Deth, Form, ICRC, Kind, Place, Reth, Word, ack};
use crate::ConnId;
use crate::gate::{Message, Value};
use crate::layout::{Field, Layout, be};
use crate::net::{Flow, Frame};
use crate::point::{Boundary, Point};
use std::net::IpAddr;

/// Where a datagram's payload starts.
const MAD: usize = Bth::SIZE + Deth::SIZE;

/// Every point's first field.
const ICRC_FIELD: Field = Field::computed("icrc", 32);
const LENGTH: Field = Field::computed("length", 16).read_only();
/// The word behind the other headers, by what it means.
const IMMEDIATE: Field = Field::computed("immediate", 32);
const INVALIDATE: Field = Field::computed("invalidate", 32);

/// Those of a point: the fields of the base header that all have, and those of the header behind it.
macro_rules! fields {
    ($($own:expr),*; $($extension:expr),*) => { &[ICRC_FIELD, Bth::qp, Bth::psn, Bth::pkey, $($own,)* $($extension.moved(Bth::SIZE)),*] };
}

/// Those of one of the connection manager's messages.
macro_rules! in_mad {
    ($($field:expr),*) => { &[ICRC_FIELD, $($field.moved(MAD)),*] };
}

const fn points(boundary: Boundary) -> [Point; 15] {
    const SEND: &[Field] =
        fields![Bth::opcode, Bth::solicited, Bth::ack_request, LENGTH, IMMEDIATE, INVALIDATE;];
    const WRITE: &[Field] = fields![Bth::opcode, Bth::solicited, Bth::ack_request, LENGTH, IMMEDIATE; Reth::address, Reth::rkey, Reth::dma_length];
    const READ: &[Field] = fields![; Reth::address, Reth::rkey, Reth::dma_length];
    const RESPONSE: &[Field] = fields![Bth::opcode, LENGTH; Aeth::msn];
    const ACK: &[Field] = fields![; Aeth::code.named("credits"), Aeth::msn];
    const NAK: &[Field] = fields![; Aeth::code.names(ack::NAMES), Aeth::msn];
    const RNR: &[Field] = fields![; Aeth::code.named("timer"), Aeth::msn];
    const DATAGRAM: &[Field] =
        fields![Bth::solicited, LENGTH, IMMEDIATE; Deth::qkey, Deth::source_qp];
    const REQ: &[Field] = in_mad![
        Req::local_id,
        Req::port,
        Req::local_qp,
        Req::start_psn,
        Req::ird,
        Req::ord,
        Req::mtu,
        Req::retries,
        Req::rnr_retries,
        Req::ack_timeout,
        Req::cm_retries,
        Req::local_timeout,
        Req::ip_version,
        be(164, 1).named("service_version")
    ];
    const MRA: &[Field] = in_mad![Mra::local_id, Mra::remote_id, Mra::acknowledged, Mra::timeout];
    const REJ: &[Field] = in_mad![Rej::local_id, Rej::remote_id, Rej::rejected, Rej::reason];
    const REP: &[Field] = in_mad![
        Rep::local_id,
        Rep::remote_id,
        Rep::local_qp,
        Rep::start_psn,
        Rep::ird,
        Rep::ord,
        Rep::rnr_retries
    ];
    const IDS: &[Field] = in_mad![Ids::local_id, Ids::remote_id];
    const DREQ: &[Field] = in_mad![Dreq::local_id, Dreq::remote_id, Dreq::remote_qp];
    [
        Point::new(boundary, "send", SEND).bulk(),
        Point::new(boundary, "write", WRITE).bulk(),
        Point::new(boundary, "read-request", READ).bulk(),
        Point::new(boundary, "read-response", RESPONSE).bulk(),
        Point::new(boundary, "ack", ACK).bulk(),
        Point::new(boundary, "nak", NAK),
        Point::new(boundary, "rnr-nak", RNR),
        Point::new(boundary, "datagram", DATAGRAM).bulk(),
        // In the order of their attributes.
        Point::new(boundary, "cm-req", REQ),
        Point::new(boundary, "cm-mra", MRA),
        Point::new(boundary, "cm-rej", REJ),
        Point::new(boundary, "cm-rep", REP),
        Point::new(boundary, "cm-rtu", IDS),
        Point::new(boundary, "cm-dreq", DREQ),
        Point::new(boundary, "cm-drep", IDS),
    ]
}

/// Those received, then those sent.
pub static POINTS: [[Point; 15]; 2] = [points(Boundary::PacketRx), points(Boundary::PacketTx)];

/// A frame's packet. Its CRC is not checked.
pub struct PacketMessage<'a> {
    frame: &'a mut Frame,
    place: Place,
    point: &'static Point,
    form: Form,
    /// How many of its bytes hold fields.
    head: usize,
    /// As the node sees it, with the QP that the packet is for as that end's port. The other port is 0.
    pub flow: Flow,
    /// The node's connection that it belongs to.
    pub conn: Option<ConnId>,
}

impl PacketMessage<'_> {
    /// `None` unless the frame has a packet of a kind that has a point.
    pub fn new(frame: &mut Frame, sending: bool) -> Option<PacketMessage<'_>> {
        let (place, _, ip) = Place::of(frame)?;
        let bytes = &frame.headers()[place.transport.start..place.transport.end - ICRC];
        let bth = Bth::parse(bytes)?;
        let form = Form::of(bth.opcode)?;
        let mut head = form.headers();
        let payload = bytes.get(head..)?;
        let index = match form.kind {
            Kind::Send => 0,
            Kind::Write => 1,
            Kind::ReadRequest => 2,
            Kind::ReadResponse => 3,
            Kind::Ack => match Aeth::parse(&bytes[Bth::SIZE..])?.kind {
                ack::NAK => 5,
                ack::RNR => 6,
                _ => 4,
            },
            Kind::Datagram => {
                match mad::attribute(payload).filter(|_| bth.qp == mad::QP && head == MAD) {
                    Some(attribute @ mad::REQ..=mad::DREP) => {
                        head = bytes.len();
                        8 + usize::from(attribute - mad::REQ)
                    }
                    _ => 7,
                }
            }
        };
        let end = |address: IpAddr, qp: u32| (address, qp as u16).into();
        let flow = Flow { local: end(ip.dst, bth.qp.0), remote: end(ip.src, 0) };
        let point = &POINTS[usize::from(sending)][index];
        Some(PacketMessage {
            frame,
            place,
            point,
            form,
            head,
            flow: if sending { flow.reversed() } else { flow },
            conn: None,
        })
    }

    /// Where a field lies from the base header on, if this packet has it.
    fn locate(&self, index: usize) -> Option<Field> {
        let (field, word) = (self.point.fields[index], self.form.headers() - 4);
        match field.name() {
            "icrc" => Some(be(self.place.transport.len() - ICRC, ICRC)),
            "immediate" => (self.form.word == Word::Immediate).then_some(be(word, 4)),
            "invalidate" => (self.form.word == Word::Invalidate).then_some(be(word, 4)),
            _ => field
                .fits(if self.form.word == Word::None { self.head } else { word })
                .then_some(field),
        }
    }
}

impl Message for PacketMessage<'_> {
    fn point(&self) -> Option<&'static Point> {
        Some(self.point)
    }

    fn get(&self, field: usize) -> Option<Value> {
        let bytes = &self.frame.headers()[self.place.transport.clone()];
        let number = if self.point.fields[field].name() == LENGTH.name() {
            (bytes.len() - self.form.headers() - ICRC).saturating_sub(Bth::parse(bytes)?.pad) as u64
        } else {
            self.locate(field)?.get(bytes)?
        };
        Some(Value::Number(number))
    }

    /// The CRC follows any other field.
    fn set(&mut self, field: usize, value: &Value) {
        let (Some(place), &Value::Number(number)) = (self.locate(field), value) else { return };
        let mut bytes = self.frame.to_vec();
        place.set(&mut bytes[self.place.transport.clone()], number);
        if field > 0 {
            self.place.seal(&mut bytes);
        }
        self.frame.replace(bytes);
    }

    fn conn(&self) -> Option<ConnId> {
        self.conn
    }
}
