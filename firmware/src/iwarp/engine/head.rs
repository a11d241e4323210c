//! The head of a message in a stream that is not ours, as the gate sees it.

use super::pdu::{Body, LENGTH, Pdu};
use crate::ConnId;
use crate::gate::{Message, Value};
use crate::iwarp::ddp::{Control, ReadRequest, TerminateControl, opcode};
use crate::iwarp::mpa::{self, CRC_FIELD, Enhanced, Header, LENGTH_FIELD, plain_size};
use crate::iwarp::rdmap::DdpSegment;
use crate::layout::Layout;
use crate::point::Point;

/// What a message above TCP is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum HeadKind {
    Request,
    Reply,
    /// In a stream without markers.
    Fpdu,
}

fn ulpdu_length(fpdu: &[u8]) -> Option<usize> {
    Some(u16::from_be_bytes(*fpdu.first_chunk()?).into())
}

impl HeadKind {
    /// How many bytes of a message hold its fields, as far as its first `bytes` tell.
    pub fn head_size(self, bytes: &[u8]) -> usize {
        if self != HeadKind::Fpdu {
            let header = Header::parse(bytes).filter(|header| header.enhanced);
            return Header::SIZE + header.map_or(0, |header| header.length.min(Enhanced::SIZE));
        }
        let Some(length) = ulpdu_length(bytes) else { return LENGTH_FIELD };
        let fields = Control::parse(&bytes[LENGTH_FIELD..]).map_or(Control::SIZE, |control| {
            let in_payload = match control.opcode {
                opcode::READ_REQUEST => ReadRequest::SIZE,
                opcode::TERMINATE => TerminateControl::SIZE,
                _ => 0,
            };
            control.header_size() + in_payload
        });
        LENGTH_FIELD + fields.min(length)
    }

    /// The size of the whole message that has this `head`.
    pub fn message_size(self, head: &[u8]) -> usize {
        match self {
            HeadKind::Fpdu => plain_size(ulpdu_length(head).unwrap_or(0)),
            _ => Header::SIZE + Header::parse(head).map_or(0, |header| header.length),
        }
    }
}

/// What an edit does to one byte, which may be yet to come.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum Change {
    /// These bits are turned over.
    Flip(u8),
    Put(u8),
}

/// The first bytes of an MPA request, a reply or an FPDU, with all of its fields but an FPDU's CRC.
pub struct Head {
    kind: HeadKind,
    pdu: Pdu,
    original: Vec<u8>,
    /// How many of the message's bytes have gone on, and can no longer be changed.
    gone: usize,
}

impl Head {
    /// `bytes` are as many as [`HeadKind::head_size`] asks for.
    pub fn new(kind: HeadKind, conn: ConnId, sending: bool, bytes: Vec<u8>, gone: usize) -> Head {
        let body = match kind {
            HeadKind::Fpdu => {
                let segment = DdpSegment { buffer: bytes.clone().into(), ends: None };
                Body::ToSend { segment, crc: None }
            }
            _ => Body::Startup { bytes: bytes.clone(), request: kind == HeadKind::Request },
        };
        Head { kind, pdu: Pdu { conn, sending, body }, original: bytes, gone }
    }

    /// Its bytes as they are now, and what an edit has put in place of its CRC.
    fn edited(&self) -> (&[u8], Option<u32>) {
        match &self.pdu.body {
            Body::ToSend { segment, crc } => (&segment.buffer, *crc),
            Body::Startup { bytes, .. } => (bytes, None),
            _ => unreachable!("a head is made as one of those two"),
        }
    }

    /// What edits have changed, by the place in the message. An FPDU's CRC follows its other bytes.
    pub fn changes(&self) -> Vec<(usize, Change)> {
        let (edited, crc) = self.edited();
        if edited == self.original && crc.is_none() {
            return Vec::new();
        }
        let mut flips: Vec<_> = edited.iter().zip(&self.original).map(|(a, b)| a ^ b).collect();
        let flipped = flips.iter().enumerate().filter(|(_, bits)| **bits != 0);
        let mut changes: Vec<_> = flipped.map(|(at, bits)| (at, Change::Flip(*bits))).collect();
        if self.kind != HeadKind::Fpdu {
            return changes;
        }
        let covered = self.kind.message_size(&self.original) - CRC_FIELD;
        let of_crc = match crc {
            Some(crc) => crc.to_be_bytes().map(Change::Put),
            None => {
                // A CRC is linear, so its change does not depend on the bytes that are yet to come.
                flips.resize(covered, 0);
                let [changed, plain] = [mpa::crc(&flips), mpa::crc(&vec![0; covered])];
                std::array::from_fn(|at| Change::Flip(changed[at] ^ plain[at]))
            }
        };
        changes.extend((covered..).zip(of_crc));
        changes
    }
}

impl Message for Head {
    fn point(&self) -> Option<&'static Point> {
        self.pdu.point()
    }

    fn get(&self, field: usize) -> Option<Value> {
        if self.kind != HeadKind::Fpdu || field != LENGTH {
            return self.pdu.get(field);
        }
        let header = Control::parse(&self.edited().0[LENGTH_FIELD..])?.header_size();
        Some(Value::Number(ulpdu_length(&self.original)?.saturating_sub(header) as u64))
    }

    /// Does nothing if that would change a byte that has gone.
    fn set(&mut self, field: usize, value: &Value) {
        let Pdu { conn, sending, .. } = self.pdu;
        let mut trial = Head::new(self.kind, conn, sending, self.edited().0.into(), self.gone);
        trial.pdu.set(field, value);
        if trial.changes().iter().all(|(at, _)| *at >= self.gone) {
            self.pdu.set(field, value);
        }
    }

    fn conn(&self) -> Option<ConnId> {
        self.pdu.conn()
    }
}
