//! A message on its way to the driver.

use crate::abi::sge::WrHeader;
use crate::abi::{cpl, points, ri};
use card::{ConnId, Layout, Point, Raw, message_in_field};

/// Where in an ingress queue a message goes.
#[derive(Debug)]
pub enum Carrier {
    Inline,
    /// The message is in a free-list buffer.
    Buffer,
    /// The message is inline, and this is in a buffer.
    With(Vec<u8>),
}

/// A CPL message: an event, or the `FW6_MSG` that answers a work request.
#[derive(Debug)]
pub struct Cpl {
    pub raw: Raw,
    pub carrier: Carrier,
}
message_in_field!(Cpl, raw);

impl Cpl {
    /// The message `opcode`, which is one of the card's events.
    pub fn event(opcode: u8, body: impl Layout) -> Cpl {
        let mut bytes = body.to_vec();
        cpl::Head::opcode.set(&mut bytes, opcode.into());
        let point = Point::find(points::EVENTS, opcode).unwrap_or(&points::UNKNOWN);
        Cpl { raw: Raw::new(point, bytes), carrier: Carrier::Inline }
    }

    /// An `FW6_MSG` that the firmware sends of its own accord.
    pub fn from_firmware(r#type: u8, data: impl Layout) -> Cpl {
        let mut message = Cpl::event(cpl::FW6_MSG, cpl::Fw6Msg { r#type, ..Layout::zero() });
        data.store(&mut message.raw.bytes[cpl::FW6_DATA..]);
        message
    }

    /// The answer to a work request, if it asks for one. It carries the driver's pointer.
    pub fn reply(request: &[u8], status: u8) -> Option<Cpl> {
        let header = WrHeader::parse(request).filter(|header| header.compl)?;
        let point = Point::find(points::REPLIES, header.opcode)?;
        let mut bytes = cpl::WrReply { status, cookie: header.cookie }.to_vec();
        cpl::Head::opcode.set(&mut bytes, cpl::FW6_MSG.into());
        cpl::Fw6Msg::r#type.set(&mut bytes, cpl::FW6_WR_RPL.into());
        if header.opcode == ri::INIT_WR {
            cpl::InitReply::r#type.set(&mut bytes, ri::InitHeader::r#type.get(request)?);
        }
        Some(Cpl { raw: Raw::new(point, bytes), carrier: Carrier::Inline })
    }

    /// With `bytes` behind it, in the same buffer.
    pub fn followed_by(mut self, bytes: &[u8]) -> Cpl {
        self.raw.bytes.extend_from_slice(bytes);
        Cpl { carrier: Carrier::Buffer, ..self }
    }

    /// With `bytes` in a buffer of their own.
    pub fn with_buffer(self, bytes: Vec<u8>) -> Cpl {
        Cpl { carrier: Carrier::With(bytes), ..self }
    }

    /// Names its connection, for faults and the trace.
    pub fn on(self, conn: Option<ConnId>) -> Cpl {
        Cpl { raw: self.raw.on(conn), ..self }
    }

    /// What goes into free-list buffers.
    pub fn buffered(&self) -> Option<&[u8]> {
        match &self.carrier {
            Carrier::Inline => None,
            Carrier::Buffer => Some(&self.raw.bytes),
            Carrier::With(bytes) => Some(bytes),
        }
    }
}
