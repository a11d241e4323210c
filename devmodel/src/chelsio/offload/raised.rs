//! Events that nothing caused.

use super::connections::Connection;
use crate::Fields;
use crate::chelsio::abi::{cpl, points};
use crate::chelsio::rings::Cpl;
use firmware::QpId;
use firmware::gate::{Message, Point};
use firmware::layout::Layout;

/// The event of `point`. Where `fields` do not say otherwise, it has the ids of `connection` and `qp`.
pub fn event(
    point: &'static Point,
    fields: &Fields,
    connection: Option<&Connection>,
    qp: Option<QpId>,
) -> Option<Cpl> {
    let &(opcode, _) = points::EVENTS.iter().find(|(_, event)| std::ptr::eq(event, point))?;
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
    for (field, value) in fields {
        message.set(*field, value);
    }
    if opcode == cpl::RX_DATA {
        let len = cpl::RxData::parse(&message.raw.bytes)?.len;
        message.raw.bytes.truncate(cpl::RxData::SIZE);
        message = message.followed_by(&vec![0; len]);
    }
    Some(message)
}
