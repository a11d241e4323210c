//! Why an RDMA stream fails, and what its Terminate says (RFC 5040 section 4.8).

use crate::intervention::TerminateCode;
use crate::iwarp::ddp::{Control, ReadRequest, TerminateControl, Untagged, opcode};
use crate::iwarp::mpa::LENGTH_FIELD;
use crate::layout::Layout;
use crate::verbs::VerbsError;
use std::fmt;

/// The layers.
const RDMAP: u8 = 0;
const DDP: u8 = 1;
const LLP: u8 = 2;
/// RDMAP's error types.
const PROTECTION: u8 = 1;
const OPERATION: u8 = 2;
/// DDP's.
const TAGGED: u8 = 1;
const UNTAGGED: u8 = 2;
/// The lower layer's.
const MPA: u8 = 0;

/// The check that a work request or a segment has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// One of those that every transport makes.
    Verbs(VerbsError),
    /// A message sequence number that is not the next.
    Msn,
    /// A segment that does not go on where its message has got to.
    MessageOffset,
    /// A queue number that does not suit the opcode.
    QueueNumber,
    /// An unknown version of DDP.
    DdpVersion,
    /// An unknown version of RDMAP.
    RdmapVersion,
    /// An unknown opcode, or a response to no Read.
    Opcode,
    /// A tagged segment with an untagged opcode, or the other way round.
    TaggedFlag,
    /// More Reads than the IRD allows.
    IrdExceeded,
    /// A segment too short for its headers, or a Read Request that is cut into several.
    Length,
    /// A wrong CRC.
    Crc,
    /// A marker that points elsewhere than at its FPDU.
    Marker,
    /// A first message that is not the agreed ready-to-receive.
    WrongRtr,
    /// A reply that asks for more Reads than our IRD.
    InsufficientIrd,
}

impl From<VerbsError> for Cause {
    fn from(error: VerbsError) -> Cause {
        Cause::Verbs(error)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Cause::Verbs(error) => write!(f, "{error:?}"),
            cause => write!(f, "{cause:?}"),
        }
    }
}

/// What was being done when the error showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// One of our own work requests.
    Local,
    /// The peer's Write.
    Write,
    /// The response to one of our Reads.
    ReadResponse,
    /// The peer's Read.
    ReadRequest,
    /// The peer's Send.
    Send,
    /// A Terminate, or a segment that could not be told apart.
    Stream,
}

impl Site {
    pub(crate) fn error(self, cause: impl Into<Cause>) -> ProtocolError {
        ProtocolError { site: self, cause: cause.into() }
    }
}

/// What halts a stream at our end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProtocolError {
    /// What was being done.
    pub site: Site,
    /// The check that has failed.
    pub cause: Cause,
}

impl ProtocolError {
    /// From RFC 5040 figure 9, RFC 5041 section 7.2, RFC 5044 section 8 and RFC 6581 section 8.
    pub fn code(self) -> TerminateCode {
        use VerbsError::*;
        let family = |layer, kind| move |code| TerminateCode { layer, kind, code };
        let protection = family(RDMAP, PROTECTION);
        let operation = family(RDMAP, OPERATION);
        let tagged = family(DDP, TAGGED);
        let untagged = family(DDP, UNTAGGED);
        let mpa = family(LLP, MPA);
        let placing = matches!(self.site, Site::Write | Site::ReadResponse);
        match self.cause {
            _ if self.site == Site::Local => TerminateCode::default(),
            Cause::Verbs(Dma | BadRequest | StillValid) => TerminateCode::default(),
            Cause::Verbs(InvalidStag) if placing => tagged(0x00),
            Cause::Verbs(OutOfBounds) if placing => tagged(0x01),
            Cause::Verbs(WrongDomain) if placing => tagged(0x02),
            Cause::Verbs(Wrap) if placing => tagged(0x03),
            Cause::DdpVersion if placing => tagged(0x04),
            // The only STag that a Send names is the one to invalidate (RFC 5040 section 5.3).
            Cause::Verbs(InvalidStag | WrongDomain) if self.site == Site::Send => protection(0x09),
            Cause::Verbs(InvalidStag) => protection(0x00),
            Cause::Verbs(OutOfBounds) => protection(0x01),
            Cause::Verbs(NoRights) => protection(0x02),
            Cause::Verbs(WrongDomain) => protection(0x03),
            Cause::Verbs(Wrap) => protection(0x04),
            Cause::Verbs(CannotInvalidate) => protection(0x09),
            Cause::RdmapVersion => operation(0x05),
            Cause::Opcode | Cause::TaggedFlag => operation(0x06),
            Cause::Length => operation(0x07),
            Cause::QueueNumber => untagged(0x01),
            Cause::Verbs(NoReceive) | Cause::IrdExceeded => untagged(0x02),
            Cause::Msn => untagged(0x03),
            Cause::MessageOffset => untagged(0x04),
            Cause::Verbs(TooLong) => untagged(0x05),
            Cause::DdpVersion => untagged(0x06),
            Cause::Crc => mpa(0x02),
            Cause::Marker => mpa(0x03),
            Cause::InsufficientIrd => mpa(0x06),
            Cause::WrongRtr => mpa(0x07),
        }
    }
}

/// How much of the segment to blame a Terminate with `code` quotes (RFC 5040 figure 10).
fn quoted_len(code: TerminateCode, culprit: Control) -> Option<usize> {
    let is_read = !culprit.tagged && culprit.opcode == opcode::READ_REQUEST;
    match (code.layer, code.kind) {
        (RDMAP, PROTECTION) if is_read => Some(Untagged::SIZE + ReadRequest::SIZE),
        (RDMAP, PROTECTION | OPERATION) | (DDP, _) => Some(culprit.header_size()),
        _ => None,
    }
}

/// The payload of a Terminate. `culprit` is the segment that is to blame, or empty.
pub(crate) fn payload(code: TerminateCode, culprit: &[u8]) -> Vec<u8> {
    let quoted =
        Control::parse(culprit).and_then(|control| culprit.get(..quoted_len(code, control)?));
    let control = TerminateControl {
        layer: code.layer,
        r#type: code.kind,
        code: code.code,
        has_length: quoted.is_some(),
        has_ddp_header: quoted.is_some(),
        has_read_request: quoted.is_some_and(|quoted| quoted.len() > Untagged::SIZE),
    };
    let mut bytes = control.to_vec();
    if let Some(quoted) = quoted {
        bytes.extend((culprit.len() as u16).to_be_bytes());
        bytes.extend(quoted);
    }
    bytes
}

/// The longest payload of a Terminate: its control word, a length, and the headers of a Read Request.
pub(crate) const MAX_PAYLOAD: usize =
    TerminateControl::SIZE + LENGTH_FIELD + Untagged::SIZE + ReadRequest::SIZE;

/// The start of `bytes` that is a Terminate's payload, as its flags say.
pub(crate) fn trim(bytes: &[u8; MAX_PAYLOAD]) -> &[u8] {
    let Some((control, rest)) = TerminateControl::split(bytes) else { return bytes };
    let header = Control::parse(&rest[LENGTH_FIELD..]).map_or(0, Control::header_size);
    let parts = [
        (control.has_length || control.has_ddp_header, LENGTH_FIELD),
        (control.has_ddp_header, header),
        (control.has_read_request, ReadRequest::SIZE),
    ];
    let quoted: usize = parts.iter().filter(|part| part.0).map(|part| part.1).sum();
    &bytes[..TerminateControl::SIZE + quoted]
}

/// The start of the FPDU that carried `segment`, as far as any headers go. Empty for no segment.
pub(crate) fn quote(segment: &[u8]) -> Vec<u8> {
    if segment.is_empty() {
        return Vec::new();
    }
    let headers = &segment[..segment.len().min(Untagged::SIZE + MAX_PAYLOAD)];
    [&(segment.len() as u16).to_be_bytes(), headers].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_say_what_is_quoted() {
        let read = [&[0x41, 0x41][..], &[7; 44]].concat();
        for (layer, kind, flags, quoted) in
            [(0, 0, 0, 0), (0, 1, 0xe0, 46), (0, 2, 0xc0, 18), (1, 2, 0xc0, 18), (2, 0, 0, 0)]
        {
            let mut expected = vec![layer << 4 | kind, 3, flags, 0];
            if quoted > 0 {
                expected.extend([0, 46]);
                expected.extend(&read[..quoted]);
            }
            assert_eq!(payload(TerminateCode { layer, kind, code: 3 }, &read), expected);
            let mut padded = [0xee; MAX_PAYLOAD];
            padded[..expected.len()].copy_from_slice(&expected);
            assert_eq!(trim(&padded), expected);
        }
    }
}
