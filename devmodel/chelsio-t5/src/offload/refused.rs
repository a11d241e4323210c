//! How the card says no to a request that is right.

use super::connections::{ActiveOpen, Connections};
use super::listeners::PassiveOpen;
use crate::abi::sge::{self, WrHeader};
use crate::abi::{Iq, cpl};
use crate::rings::{Cpl, Ingress};
use card::{Checked, Raw, parse};

/// Answers `request` with `error`, and does nothing else. `ring_queue` gets its ring's replies.
pub fn answer(
    request: &Raw,
    error: u8,
    ring_queue: Iq,
    connections: &mut Connections,
    ingress: &mut Ingress,
) -> Checked {
    let bytes = &request.bytes;
    if parse::<WrHeader>(bytes)?.opcode == sge::TP_WR {
        match parse::<cpl::Request>(bytes)?.opcode {
            opcode @ (cpl::ACT_OPEN_REQ | cpl::ACT_OPEN_REQ6) => {
                ActiveOpen::parse(opcode, bytes)?.fail(error, ingress)
            }
            opcode => PassiveOpen::parse(opcode, bytes)?.answer(error, ingress),
        }
    } else if let Some(reply) = Cpl::reply(bytes, error) {
        match request.conn.and_then(|conn| connections.find(conn)) {
            Some(connection) => connection.tell(reply, ingress),
            None => ingress.post(ring_queue, reply),
        }
    }
    Ok(())
}
