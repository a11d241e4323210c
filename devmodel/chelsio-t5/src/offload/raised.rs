//! Events that nothing caused.

use super::connections::Connection;
use crate::abi::cpl;
use crate::rings::Cpl;
use card::{Fields, Layout, Point, QpId};

/// The event of `point`. Where `fields` do not say otherwise, it has the ids of `connection` and `qp`.
pub fn event(
    point: &'static Point,
    fields: &Fields,
    connection: Option<&Connection>,
    qp: Option<QpId>,
) -> Option<Cpl> {
    let opcode = point.opcode as u8;
    // No message is longer than this one.
    let mut message = Cpl::event(opcode, cpl::Fw6Msg::zero());
    for field in point.fields {
        let value = match (field.name(), connection) {
            ("tid", Some(connection)) => connection.tid.0,
            ("atid" | "stid", Some(connection)) => connection.opener,
            ("qpid", _) => qp.unwrap_or_default().0,
            ("type", _) => cpl::FW6_CQE.into(),
            _ => continue,
        };
        field.set(&mut message.raw.bytes, value.into());
    }
    message.raw.set_fields(fields);
    if opcode == cpl::RX_DATA {
        let len = cpl::RxData::parse(&message.raw.bytes)?.len;
        message.raw.bytes.truncate(cpl::RxData::SIZE);
        message = message.followed_by(&vec![0; len]);
    }
    Some(message)
}
